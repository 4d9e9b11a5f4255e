//! Writes a man page for each command and subcommand, from its help, into the folder that is given.

use std::io;

use clap::Command;

/// Gives each page the help's own synopsis, which has the values of flags and any `--`, and the version.
fn as_in_help(mut command: Command) -> Command {
    let usage = command.render_usage().to_string();
    let command = command.override_usage(usage.trim_start_matches("Usage: ").to_owned());
    command.version(env!("CARGO_PKG_VERSION")).mut_subcommands(as_in_help)
}

fn main() -> io::Result<()> {
    let folder = std::env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: man-pages FOLDER"))?;
    std::fs::create_dir_all(&folder)?;
    for mut command in ccmail::cli::commands() {
        command.build();
        clap_mangen::generate_to(as_in_help(command), &folder)?;
    }
    Ok(())
}
