//! `ccarm`: watch a session's mailbox, and put each message on a channel.

mod batch;
mod channel;
mod chores;
mod courier;
mod errands;
mod plan;
mod platform;
mod review;
mod wake;
mod watch;

use std::process::ExitCode;

use ccmail::cli::ccarm::Args;
use ccmail::failure::{Exit, finish};
use ccmail::world::World;
use clap::Parser;

fn main() -> ExitCode {
    let (args, world) = (Args::parse(), World::from_env());
    finish(
        "ccarm",
        plan::make(&world, &args)
            .and_then(|plan| plan.map_or(Ok(Exit::Done), |(plan, channel)| watch::run(&world, plan, channel))),
    )
}
