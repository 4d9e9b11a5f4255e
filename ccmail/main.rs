//! `ccmail`: set-up, diagnosis, history and session care.

mod gc;
mod mail;
mod whoami;

use std::process::ExitCode;

use ccmail::cli::ccmail::{Args, Command};
use ccmail::failure::finish;
use ccmail::world::World;
use clap::Parser;

fn main() -> ExitCode {
    let (Args { command, json }, world) = (Args::parse(), &World::from_env());
    let result = match &command {
        Command::Whoami => whoami::run(world, json),
        Command::Status(args) => mail::status(world, args, json),
        Command::Show(args) => mail::show(world, args, json),
        Command::Inbox(args) => mail::inbox(world, args, json),
        Command::Gc(args) => gc::run(world, args, json),
    };
    finish("ccmail", result)
}
