//! `--self`, `--ping` and `--arm`: checking whether a session can be reached, and saying what to run if it cannot.

use std::time::Duration;

use ccmail::cli::ccsend::SendArgs;
use ccmail::exit::Exit;
use ccmail::hints::warn_of_hints;
use ccmail::output::{Out, warn};
use ccmail::results::mail::{ArmLine, VerdictLine};
use engine::addressing::actor::Actor;
use engine::addressing::address::{self, Purpose};
use engine::addressing::reach;
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::sending::ping::Ping;
use mailbox_core::internal::Presence;

const PING_TIMEOUT: Duration = Duration::from_secs(8);

fn verdict(args: &SendArgs, word: &'static str, reason: &str, exit: Exit) -> Result<Exit> {
    let mut out = Out::for_verdict();
    let _ = if args.json {
        out.json(&VerdictLine { verdict: word, reason: reason.to_owned() })
    } else {
        out.line(format!("{word}: {reason}"))
    };
    Ok(exit)
}

fn cannot_tell(args: &SendArgs, failure: &Failure) -> Result<Exit> {
    verdict(args, "CANNOT TELL", &failure.message, Exit::CannotTell).inspect(|_| warn_of_hints(failure))
}

fn deaf(context: &Context, args: &SendArgs, word: &'static str, actor: &Actor, presence: &Presence) -> Result<Exit> {
    let exit = verdict(args, word, &format!("{}: {}", actor.id.short(), reach::explain(presence)), Exit::No);
    warn(format!("  {}", reach::arming(context, actor.session.as_ref().map(|caller| caller.agent), &actor.id)));
    exit
}

pub fn own(context: &Context, args: &SendArgs) -> Result<Exit> {
    match reach::own_presence(context, args.actor.as_ref()) {
        Ok((actor, live @ Presence::Live(_))) => {
            verdict(args, "FRESH LEASE", &format!("{}: {}", actor.id.short(), reach::explain(&live)), Exit::Done)
        }
        Ok((actor, presence)) => deaf(context, args, "NO LEASE", &actor, &presence),
        Err(failure) => cannot_tell(args, &failure),
    }
}

pub fn ping(context: &Context, args: &SendArgs) -> Result<Exit> {
    let (actor, holder) = match reach::own_presence(context, args.actor.as_ref()) {
        Ok((actor, Presence::Live(holder))) => (actor, holder),
        Ok((actor, presence)) => return deaf(context, args, "NO WATCHER", &actor, &presence),
        Err(failure) => return cannot_tell(args, &failure),
    };
    let timeout = args.timeout.unwrap_or(PING_TIMEOUT);
    let ping = Ping::send(context, &actor, timeout)?;
    let id = ping.token();
    if let Some(obstacle) = &ping.obstacle {
        return verdict(args, "NOT DRAINED", &format!("token {id}: {obstacle}"), Exit::No);
    }
    verdict(args, "DRAINED", &format!("token {id} was taken from the watcher"), Exit::Done)?;
    if !args.wait {
        return Ok(Exit::Done);
    }
    if !holder.receipts {
        return verdict(args, "NOT RECEIVED", "no transcript can show what this watcher hands over", Exit::Unmet);
    }
    if ping.is_received(context, &actor, timeout)? {
        verdict(args, "RECEIVED", &format!("the transcript shows that the client took token {id}"), Exit::Done)
    } else {
        verdict(args, "NOT RECEIVED", &format!("the transcript does not show token {id}"), Exit::Unmet)
    }
}

pub fn arm(context: &Context, args: &SendArgs) -> Result<Exit> {
    let query = args.session.as_deref().unwrap_or_default();
    let target = address::resolve(context, query, Purpose::Send { sender: None })?;
    if let Some((host, id)) = target.id.far() {
        return Err(Failure::no(format!("{target} is on another host")).hint(format!("on {host}: ccsend {id} --arm")));
    }
    let agent = context.finder.session(None, target.id.as_str()).map(|session| session.agent);
    let how = reach::arming(context, agent.or_else(|| reach::likely_agent(context, &target.id)), &target.id);
    let mut out = Out::default();
    if args.json {
        out.json(&ArmLine { id: target.id, agent: agent.map(|agent| agent.to_string()), arm: how })
    } else {
        out.line(format!("{target}: {how}"))
    }?;
    Ok(Exit::Done)
}
