//! `ccsend`: put a message in a session's mailbox.

mod body;
mod checks;
mod list;
mod recipients;
mod send;

use std::process::ExitCode;

use ccmail::cli::ccsend::Args;
use ccmail::failure::finish;
use ccmail::world::World;
use clap::Parser;

fn main() -> ExitCode {
    let (args, world) = (Args::parse(), World::from_env());
    let command = match &args {
        Args { list: true, .. } => list::run,
        Args { own: true, .. } => checks::own,
        Args { ping: true, .. } => checks::ping,
        Args { arm: true, .. } => checks::arm,
        _ => send::run,
    };
    finish("ccsend", command(&world, &args))
}
