//! The one place that decides whether a session runs, and what it is doing.

use std::fmt::Debug;
use std::time::Duration;

use crate::activity::Activity;
use crate::client::{Client, Liveness, Status};
use crate::discovery::Wanted;
use crate::report::Sign;
use crate::session::Session;

/// A tool call whose transcript was written this recently may be running, in a client of which there is no record.
const LONGEST_CALL: Duration = Duration::from_secs(15 * 60);

/// What a session's lease shows of its client. The lease's lock shows through a sandbox, where a process does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// Nothing holds it, or only a program that is no agent's.
    Free,
    /// A watcher holds it that could have outlived the client.
    Held,
    /// A watcher holds it that ends when the client does.
    HeldForClient,
}

pub type LeaseOf = Box<dyn Fn(&str) -> Lease>;

/// The way to the leases, which are in the mailbox. This crate knows no mail.
pub trait Leases: Debug + Send + Sync {
    /// Prepares to look at the leases of the wanted sessions.
    fn survey(&self, wanted: Wanted<'_>) -> LeaseOf;
}

/// What a search has found of a session's earlier clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    /// A recorded process has ended, or has gone on to another session.
    Recorded,
    NotRecorded,
}

/// Sets the status of `session`, which so far is the one that its transcript was found with.
pub(crate) fn settle(session: &mut Session, death: Death, lease: &dyn Fn(&str) -> Lease) {
    if !session.clients.is_empty() {
        session.status = of_clients(session, lease);
    } else if death == Death::Recorded {
        session.status = Status::Stopped;
    } else if session.status == Status::Stopped && session.agent.facts().has_registry {
        // Some clients keep no entry, so a missing one shows only what nothing else speaks against.
        session.may_run_unseen = lease(&session.id) != Lease::Free || is_in_recent_call(session);
        if session.may_run_unseen {
            session.status = Status::Unknown;
        }
    }
}

pub(crate) fn of_clients(session: &Session, lease: &dyn Fn(&str) -> Lease) -> Status {
    let of_client = |client: &Client| {
        if client.liveness == Liveness::Alive || lease(&session.id) == Lease::HeldForClient {
            client.status.unwrap_or_else(|| from_records(session, client))
        } else {
            Status::Unknown
        }
    };
    session.clients.iter().map(of_client).min().unwrap_or(session.status)
}

fn is_in_recent_call(session: &Session) -> bool {
    session.transcript().is_some_and(|source| {
        let written = std::time::UNIX_EPOCH + Duration::from_nanos(source.stamp.modified_ns.unsigned_abs());
        written.elapsed().unwrap_or_default() < LONGEST_CALL
            && Activity::briefly(source).is_ok_and(|activity| !activity.open_calls.is_empty())
    })
}

/// The status of a running client that does not state it: the later of its transcript and its hook's report.
fn from_records(session: &Session, client: &Client) -> Status {
    let Ok(activity) = session.transcript().map(Activity::briefly).transpose() else { return Status::Unknown };
    let activity = activity.unwrap_or_default();
    let report = session.report.as_ref().filter(|report| Some(report.at) >= client.started_at.max(activity.changed_at));
    match report.map(|report| &report.sign) {
        Some(Sign::Dialog { .. }) => Status::Waiting,
        Some(Sign::Idle) => Status::Idle,
        None if activity.predates(client.started_at) => Status::Idle,
        None if activity.awaits_human() => Status::Waiting,
        None if activity.in_turn => Status::Busy,
        None => Status::Idle,
    }
}
