//! `ccmail`: set-up, diagnosis, history and session care.

mod ask;
mod care;
mod completions;
mod converge;
mod coordinate;
mod doctor;
mod gc;
mod guesses;
mod hook;
mod link;
mod log;
mod mail;
mod setup;
mod top;
mod watch;
mod whoami;

use std::process::ExitCode;

use ccmail::cli::ccmail::{Command, Hook, MailArgs};
use ccmail::exit::{Exit, finish};
use ccmail::output::Format;
use engine::delivering::call_hook::require_guard;
use engine::notices::bell_command;
use engine::sending::cancel::IfTooLate;
use engine::setup::doctor::examine;
use engine::setup::self_test;

fn main() -> ExitCode {
    let (arguments, context) = (Vec::from_iter(std::env::args_os().skip(1)), &ccmail::context("ccmail"));
    if let Some(args) = Hook::recognise(&arguments) {
        return finish("ccmail", hook::run(context, &args));
    }
    if let Some(failure) = guesses::other_command(&arguments) {
        return finish("ccmail", Err(failure));
    }
    let MailArgs { command, json } = ccmail::cli::parse("ccmail");
    let format = if json { Format::Json } else { Format::Text };
    if let Command::Show(_) | Command::Status(_) | Command::Cancel { .. } | Command::Wait(_) = command
        && let Err(failure) = require_guard(context, agents::CALL_HOOKS)
    {
        return finish("ccmail", Err(failure));
    }
    let result = match &command {
        Command::Setup(args) => setup::run(context, args, format),
        Command::Doctor { self_test: false } => doctor::report(&examine(context, agents::INSTALLERS), format),
        Command::Doctor { self_test: true } => doctor::report(&self_test::run(context), format),
        Command::Completions { shell } => completions::run(*shell),
        Command::Hook(args) => hook::run(context, args),
        Command::Ring => bell_command::supervise(context).map(|()| Exit::Done),
        Command::Whoami => whoami::run(context, format),
        Command::Status(args) => mail::status(context, args, format),
        Command::Show(args) => mail::show(context, args, format),
        Command::Inbox(args) => mail::inbox(context, args, format),
        Command::Cancel { message, force, all } => {
            let cancel = if *all { coordinate::cancel_all } else { coordinate::cancel };
            cancel(context, message, if *force { IfTooLate::StopKeeping } else { IfTooLate::Keep }, format)
        }
        Command::Log(args) => log::run(context, args, format),
        Command::Top(args) => top::run(context, args),
        Command::Link(args) => link::run(context, args, format),
        Command::Name(args) => coordinate::name(context, args, format),
        Command::Wait(args) => watch::wait(context, args, format),
        Command::Watch(args) => watch::watch(context, args, format),
        Command::Resume(args) => care::resume(context, args, format),
        Command::New(args) => care::new(context, args, format),
        Command::Open(args) => care::open(context, args, format),
        Command::Rename(args) => care::rename(context, args, format),
        Command::Recover(args) => care::recover(context, args, format),
        Command::Converge(args) => converge::run(context, args, format),
        Command::Adopt(args) => care::adopt(context, args, format),
        Command::Checkpoint(args) => care::checkpoint(context, args, format),
        Command::Gc(args) => gc::run(context, args, format),
    };
    finish("ccmail", result)
}
