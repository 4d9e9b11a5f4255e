//! Whether mail to a session would get there, and why not.

use std::fmt;
use std::time::Instant;

use mailbox_core::time::brief;
use mailbox_core::{Presence, Slot};
use session_core::{Liveness, Roster, Status, owners};

use crate::failure::Result;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Live,
    /// Mail waits until the session next runs a hook or re-arms.
    NextTurn,
    None,
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Reach::Live => "live",
            Reach::NextTurn => "next-turn",
            Reach::None => "none",
        })
    }
}

pub fn reach(world: &World, slot: &Slot, patience: Instant) -> Result<(Reach, Presence)> {
    let presence = slot.presence_by(patience)?;
    let hooked = || {
        let clients = owners::clients(&world.machine, slot.session().as_str());
        clients.iter().any(|client| {
            client.session == slot.session().as_str() && client.hooked && client.liveness != Liveness::Dead
        })
    };
    let has_stopped = || {
        Roster::session(&world.machine, None, slot.session().as_str())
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
    }
}
