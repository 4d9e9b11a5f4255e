//! `ccmail completions`: printing a shell completion script.

use ccmail::exit::Exit;
use ccmail::output::Out;
use clap_complete::Shell;
use engine::failure::Result;

/// Prints one script that completes all four commands.
pub fn run(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    for whole in ccmail::cli::commands() {
        // Remove the hidden subcommands that only hooks run, because clap's generators would offer them.
        let offered = whole.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
        let mut command = clap::Command::default().args(whole.get_arguments().cloned()).subcommands(offered);
        let name = whole.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    Out::default().raw(&script)?;
    Ok(Exit::Done)
}
