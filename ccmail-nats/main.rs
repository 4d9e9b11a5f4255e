//! `ccmail-nats`: the NATS carrier, and `ccmail link hub`. Only `ccmail` runs this program.

mod carrier;
mod connection;
mod hub;
mod hub_folder;
mod streams;
mod subjects;

use std::process::ExitCode;

use ccmail::cli::ccmail::{Command, MailArgs};
use ccmail::cli::link::{LinkArgs, LinkCommand};
use ccmail::exit::{Exit, finish};
use ccmail::output::Format;
use clap::Parser;
use engine::failure::{Failure, Result};

fn main() -> ExitCode {
    finish("ccmail", run().map(|()| Exit::Done))
}

fn run() -> Result<()> {
    session_core::platform::use_built_in_resolver();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = if std::env::args_os().nth(1).is_some_and(|word| word == "carry") {
        runtime.block_on(carrier::run())
    } else if let Ok(MailArgs { command: Command::Link(LinkArgs { command: Some(LinkCommand::Hub(args)) }), json }) =
        MailArgs::try_parse()
    {
        runtime.block_on(hub::run(&args, if json { Format::Json } else { Format::Text }))
    } else {
        Err(Failure::usage("ccmail-nats is a part of ccmail link").hint("see: ccmail link --help"))
    };
    // Do not wait for background tasks, because a DNS lookup of the hub's name may still be running.
    runtime.shutdown_background();
    outcome
}
