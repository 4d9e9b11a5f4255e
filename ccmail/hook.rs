//! `ccmail hook`.

use agents::{CALL_HOOKS, HOOKS};
use ccmail::cli::ccmail::Hook;
use ccmail::exit::Exit;
use ccmail::output::Out;
use ccmail::trace;
use engine::context::Context;
use engine::delivering::hooks::{Moment, respond};
use engine::delivering::payload::Payload;
use engine::delivering::ride;
use engine::failure::{Failure, Result};
use engine::observer::Warning;

/// A failing hook would disturb the user's session, so a failure is only reported.
pub fn run(context: &Context, args: &Hook) -> Result<Exit> {
    trace::start(context, "hook");
    if let Err(failure) = reply(context, args) {
        context.warn(Warning::Survived(failure));
    }
    Ok(Exit::Done)
}

fn reply(context: &Context, &Hook { agent, moment }: &Hook) -> Result<()> {
    let unhooked = || Failure::no(format!("ccmail installs no such hook in {}", agent.title()));
    let reply = if moment == Moment::Call {
        let hook = *CALL_HOOKS.iter().find(|hook| hook.agent() == agent).ok_or_else(unhooked)?;
        let payload = Payload::read_as()?;
        // The ruling on the call must not depend on the mailbox.
        if let Some(Err(failure)) = hook.rider(&payload).map(|session| ride::offer(context, hook, &session)) {
            context.warn(Warning::Survived(failure));
        }
        hook.decide(&payload)
    } else {
        let payload = Payload::read()?;
        respond(context, *HOOKS.iter().find(|hooks| hooks.agent() == agent).ok_or_else(unhooked)?, moment, &payload)?
    };
    let Some(reply) = reply else { return Ok(()) };
    let mut out = Out::for_verdict();
    Ok(out.json(&reply).and_then(|()| out.flush())?)
}
