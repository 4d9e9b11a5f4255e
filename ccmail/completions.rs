//! `ccmail completions`.

use ccmail::failure::{Exit, Result};
use ccmail::output::Out;
use clap_complete::Shell;

/// One script that completes all four commands.
pub fn run(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    for mut command in ccmail::cli::commands() {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    Out::default().raw(&script)?;
    Ok(Exit::Done)
}
