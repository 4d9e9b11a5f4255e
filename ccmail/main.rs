//! `ccmail`: set-up, diagnosis, history and session care.

mod ask;
mod care;
mod completions;
mod coordinate;
mod doctor;
mod gc;
mod hook;
mod log;
mod mail;
mod setup;
mod top;
mod traffic;
mod whoami;

use std::process::ExitCode;

use ccmail::cli::ccmail::{Args, Command};
use ccmail::failure::finish;
use ccmail::world::World;
use clap::Parser;

fn main() -> ExitCode {
    let (Args { command, json }, world) = (Args::parse(), &World::from_env());
    let result = match &command {
        Command::Setup(args) => setup::run(world, args, json),
        Command::Doctor => doctor::run(world, json),
        Command::Completions { shell } => completions::run(*shell),
        Command::Hook(args) => hook::run(world, args),
        Command::Whoami => whoami::run(world, json),
        Command::Status(args) => mail::status(world, args, json),
        Command::Show(args) => mail::show(world, args, json),
        Command::Inbox(args) => mail::inbox(world, args, json),
        Command::Cancel { message } => coordinate::cancel(world, message, json),
        Command::Log(args) => log::run(world, args, json),
        Command::Top => top::run(world),
        Command::Name(args) => coordinate::name(world, args, json),
        Command::Wait(args) => coordinate::wait(world, args, json),
        Command::Resume(args) => care::launch::resume(world, args, json),
        Command::New(args) => care::launch::new(world, args, json),
        Command::Open(args) => care::desktop::open(world, args, json),
        Command::Rename(args) => care::rename::run(world, args, json),
        Command::Recover(args) => care::recover::run(world, args, json),
        Command::Converge(args) => care::converge::run(world, args, json),
        Command::Adopt(args) => care::adopt::run(world, args, json),
        Command::Checkpoint(args) => care::checkpoint::run(world, args, json),
        Command::Gc(args) => gc::run(world, args, json),
    };
    finish("ccmail", result)
}
