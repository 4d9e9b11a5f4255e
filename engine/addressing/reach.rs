//! Finds whether mail to a session would be delivered, and explains why not.

use std::time::Instant;

use mailbox_core::internal::{Endpoint, Presence, SessionMailbox};
use mailbox_core::time::brief;
use session_core::{Agent, Liveness, Status};

use crate::addressing::actor::{Actor, Claim};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::reachability::Reach;

pub fn reach(
    context: &Context,
    session_mailbox: &SessionMailbox,
    heartbeat_deadline: Instant,
) -> Result<(Reach, Presence)> {
    let presence = session_mailbox.lease_file().presence_by(heartbeat_deadline)?;
    let hooked = || {
        let owners = context.finder.owners_of(session_mailbox.session().as_str());
        owners.iter().any(|client| client.hooked && client.liveness != Liveness::Dead)
    };
    let has_stopped = || {
        context
            .finder
            .session(None, session_mailbox.session().as_str())
            .is_some_and(|session| session.status == Status::Stopped)
    };
    let reach = match presence {
        Presence::Live(_) => Reach::Live,
        Presence::Lingering(_) if !has_stopped() => Reach::NextTurn,
        _ if hooked() => Reach::NextTurn,
        _ => Reach::None,
    };
    Ok((reach, presence))
}

/// The state of a session's watcher, in words.
pub fn explain(presence: &Presence) -> String {
    match presence {
        Presence::Live(holder) => format!("a watcher is listening ({}, pid {})", holder.channel, holder.pid),
        Presence::Lingering(_) => "its one-shot watcher has ended".to_owned(),
        Presence::Wedged(holder, silent) => {
            format!("its watcher (pid {}) is wedged: it runs, with no heartbeat for {}", holder.pid, brief(*silent))
        }
        Presence::Unread(holder) => format!("its watcher (pid {}) runs, but nothing reads its output", holder.pid),
        Presence::Dead => "its watcher is dead".to_owned(),
        Presence::Absent => "no watcher is armed".to_owned(),
        Presence::Unreadable => "a process holds its lease, and the lease cannot be read".to_owned(),
        Presence::OutOfTouch(why) => why.clone(),
    }
}

/// The agent to assume for an id that no agent knows yet: the first agent in the list, if the id is a UUID.
pub fn likely_agent(context: &Context, session: &Endpoint) -> Option<Agent> {
    if session.is_uuid() { context.finder.agents().first().copied() } else { None }
}

/// Instructions that say how `session` starts its watcher. `agent` is `None` for a script's address.
pub fn arming(context: &Context, agent: Option<Agent>, session: &Endpoint) -> String {
    match agent.and_then(|agent| context.addressee(agent)) {
        Some(addressee) => addressee.arming(session),
        None => format!("listen with: ccarm {session}"),
    }
}

/// The session that a command acts as, and the state of its watcher.
pub fn own_presence(context: &Context, claimed: Option<&Claim>) -> Result<(Actor, Presence)> {
    let actor = Actor::require(context, claimed)?;
    let Some(mailbox) = context.mailbox()? else { return Ok((actor, Presence::Absent)) };
    match mailbox.for_session(&actor.id).lease_file().presence_by(mailbox_core::internal::heartbeat_deadline())? {
        unreadable @ Presence::Unreadable => Err(Failure::cannot_tell(explain(&unreadable))),
        presence => Ok((actor, presence)),
    }
}
