//! `ccarm`: watch a session's mailbox, and put each message on a channel.

use std::process::ExitCode;

use agents::INTEGRATIONS;
use ccmail::cli::ccarm::ArmArgs;
use ccmail::exit::{Exit, finish};
use ccmail::output::warn;
use ccmail::trace;
use engine::context::Context;
use engine::delivering::plan::{self, WatchRequest};
use engine::delivering::wake::WatchEnd;
use engine::delivering::watch;
use engine::failure::Result;
use log::debug;

fn main() -> ExitCode {
    let (args, context) = (ccmail::cli::parse("ccarm"), ccmail::context("ccarm"));
    trace::start(&context, "ccarm");
    let result = run(&context, args);
    debug!("ends: {:?}", result.as_ref().map_err(|failure| &failure.message));
    finish("ccarm", result)
}

fn run(context: &Context, ArmArgs { id, once, timeout, force, json, via }: ArmArgs) -> Result<Exit> {
    let request = WatchRequest { id, once, timeout, force, json, resumed: None }.resumed_if_replaced();
    let planned = match INTEGRATIONS.iter().find(|integration| Some(integration.name()) == via.as_deref()) {
        Some(integration) => integration.plan(context, &request)?,
        None => Some(plan::by_hand(context, &request)?),
    };
    let Some((plan, channel)) = planned else { return Ok(Exit::Done) };
    Ok(match watch::run(context, plan, channel)? {
        WatchEnd::Done => Exit::Done,
        WatchEnd::Superseded => {
            warn("ccarm: another watcher has taken over");
            Exit::Done
        }
        WatchEnd::NoMail => Exit::No,
        WatchEnd::OutputFailed => {
            warn("ccarm: standard output cannot be written. The mail is kept for the next watcher");
            Exit::No
        }
        WatchEnd::Interrupted => Exit::Interrupted,
        WatchEnd::Terminated => Exit::Terminated,
    })
}
