//! `ccmail hook`: the command that agents' hooks run.

use agents::{CALL_HOOKS, HOOKS};
use ccmail::cli::ccmail::Hook;
use ccmail::exit::Exit;
use ccmail::output::Out;
use ccmail::trace;
use engine::context::Context;
use engine::delivering::hooks::{Moment, respond};
use engine::delivering::payload::Payload;
use engine::delivering::{call_hook, extension};
use engine::failure::{Failure, Result};
use engine::observer::Warning;

/// Runs the hook. A failure is only printed, because a hook that exits with an error would disturb the user's session.
pub fn run(context: &Context, args: &Hook) -> Result<Exit> {
    trace::start(context, "hook");
    if let Err(failure) = reply(context, args) {
        context.warn(Warning::Recovered(failure));
    }
    Ok(Exit::Done)
}

fn reply(context: &Context, &Hook { agent, moment }: &Hook) -> Result<()> {
    let unhooked = || Failure::no(format!("ccmail installs no such hook in {}", agent.title()));
    let reply = if moment == Moment::Call {
        let hook = *CALL_HOOKS.iter().find(|hook| hook.agent() == agent).ok_or_else(unhooked)?;
        call_hook::respond(context, hook, &Payload::read_bytes()?)?
    } else if let Some(hooks) = HOOKS.iter().find(|hooks| hooks.agent() == agent) {
        respond(context, *hooks, moment, &Payload::read()?)?
    } else if moment == Moment::Start {
        return extension::note_powers(context, agent);
    } else {
        return Err(unhooked());
    };
    let Some(reply) = reply else { return Ok(()) };
    let mut out = Out::for_verdict();
    Ok(out.json(&reply).and_then(|()| out.flush())?)
}
