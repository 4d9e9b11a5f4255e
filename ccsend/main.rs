//! `ccsend`: put a message in a session's mailbox.

mod arguments;
mod body;
mod checks;
mod list;
mod report;
mod send;

use std::process::ExitCode;

use ccmail::cli::ccsend::SendArgs;
use ccmail::exit::{Exit, finish};
use engine::context::Context;
use engine::failure::Result;

fn main() -> ExitCode {
    finish("ccsend", run(&ccmail::context("ccsend")))
}

fn run(context: &Context) -> Result<Exit> {
    let args = arguments::parse(context)?;
    let command = match &args {
        SendArgs { list: true, .. } => list::run,
        SendArgs { own: true, .. } => checks::own,
        SendArgs { ping: true, .. } => checks::ping,
        SendArgs { arm: true, .. } => checks::arm,
        _ => send::run,
    };
    command(context, &args)
}
