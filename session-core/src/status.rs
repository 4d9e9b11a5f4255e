//! The one place that decides whether a session runs, and what it is doing.

use std::cell::{LazyCell, OnceCell};
use std::collections::HashMap;
use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use crate::activity::Activity;
use crate::agent::Agent;
use crate::client::{Client, Liveness, Status};
use crate::discovery::Wanted;
use crate::process::{self, Process};
use crate::report::{Report, Sign};
use crate::session::Session;
use crate::transcript::Source;

/// If a transcript ends in an unfinished tool call and was written within this time, the call may still be running in a
/// client of which there is no record.
const LONGEST_CALL: Duration = Duration::from_secs(15 * 60);

/// What a session's lease shows about its client. A sandbox hides the client's process, but not the lease's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// Nothing holds the lease, or only a program that does not belong to an agent.
    Free,
    /// The lease is held by a watcher that could have outlived the client.
    Held,
    /// The lease is held by a watcher that ends when the client does, so the client is running.
    HeldForClient,
}

pub type LeaseOf = Box<dyn Fn(&str) -> Lease>;

/// Access to the leases. The caller implements this, because leases are in the mailbox and this crate knows no mail.
pub trait Leases: Debug + Send + Sync {
    /// Returns a function that gives the lease of any wanted session, by id.
    fn survey(&self, wanted: Wanted<'_>) -> LeaseOf;
}

/// What one search for sessions knows about whether they run, apart from their running clients and transcripts.
pub(crate) struct Evidence<'a> {
    agents: &'a [Agent],
    lease: &'a dyn Fn(&str) -> Lease,
    /// For each session, the start time of the newest recorded process that has ended or has left the session.
    ended: HashMap<String, u64>,
    /// The start time and command line of each running process of an agent whose process holds several sessions.
    command_lines: OnceCell<Vec<(u64, Vec<String>)>>,
}

impl<'a> Evidence<'a> {
    pub fn new(agents: &'a [Agent], lease: &'a dyn Fn(&str) -> Lease) -> Evidence<'a> {
        Evidence { agents, lease, ended: HashMap::new(), command_lines: OnceCell::new() }
    }

    pub fn add_ended(&mut self, client: Client) {
        let start = client.key.split_once('@').and_then(|(_, start)| start.parse().ok()).unwrap_or(0);
        let latest = self.ended.entry(client.session).or_default();
        *latest = start.max(*latest);
    }

    /// Whether a process that is newer than the session's ended clients names the session on its command line. Such a
    /// process may have resumed the session, and gets an owner record only at its first prompt.
    fn may_be_resumed(&self, session: &Session) -> bool {
        let read = || {
            let holds_several = |process: &Process| {
                Agent::of_process(self.agents, process).is_some_and(|one| one.facts().shares_process)
            };
            let clients = process::all().into_iter().filter(holds_several);
            clients.filter_map(|client| Some((client.start, process::arguments(client.pid)?))).collect()
        };
        let names_it = |word: &String| word.rsplit('=').next() == Some(&session.id);
        let is_its = |(start, words): &(u64, Vec<String>)| {
            Some(start) > self.ended.get(&session.id) && words.iter().any(names_it)
        };
        session.agent.facts().shares_process && self.command_lines.get_or_init(read).iter().any(is_its)
    }
}

/// Sets the final status of `session`. On entry, `session.status` is the status to use if no client was found.
pub(crate) fn settle(session: &mut Session, evidence: &Evidence<'_>) {
    let lease = evidence.lease;
    if !session.clients.is_empty() {
        settle_by_clients(session, lease);
    } else if evidence.may_be_resumed(session) {
        session.status = Status::Unknown;
    } else if evidence.ended.contains_key(&session.id) {
        session.status = Status::Stopped;
    } else if session.status == Status::Stopped && session.agent.facts().has_registry {
        // Some clients keep no registry entry, so a missing entry means "stopped" only if nothing suggests otherwise.
        session.may_run_unseen = lease(&session.id) != Lease::Free || is_in_recent_call(session);
        if session.may_run_unseen {
            session.status = Status::Unknown;
        }
    }
}

/// Sets the status of a session that has clients.
pub(crate) fn settle_by_clients(session: &mut Session, lease: &dyn Fn(&str) -> Lease) {
    let own = session.copies.first();
    // `activity` is `None` if the transcript cannot be read. It is lazy, because the transcript is not needed for a
    // client that states its own status.
    let activity = LazyCell::new(|| own.map_or(Some(Activity::default()), |own| Activity::briefly(own).ok()));
    let is_current = |report: &&Report| {
        let has_not_moved = |activity: &Activity| Some(report.at) >= activity.changed_at;
        match report.subagent.as_deref().zip(own) {
            Some((path, own)) => subagents_activity(path, own).as_ref().is_some_and(has_not_moved),
            None => activity.as_ref().is_some_and(has_not_moved),
        }
    };
    session.report = session.reports.iter().find(is_current).cloned();
    let of_client = |client: &Client| {
        if client.liveness == Liveness::Alive || lease(&session.id) == Lease::HeldForClient {
            client.status.unwrap_or_else(|| from_records(activity.as_ref(), session.report.as_ref(), client))
        } else {
            Status::Unknown
        }
    };
    session.status = session.clients.iter().map(of_client).min().unwrap_or(session.status);
}

fn is_in_recent_call(session: &Session) -> bool {
    session.transcript().is_some_and(|source| {
        let written = std::time::UNIX_EPOCH + Duration::from_nanos(source.stamp.modified_ns.unsigned_abs());
        written.elapsed().unwrap_or_default() < LONGEST_CALL
            && Activity::briefly(source).is_ok_and(|activity| !activity.open_calls.is_empty())
    })
}

fn subagents_activity(path: &Path, parent: &Source) -> Option<Activity> {
    let mut source = Source { path: path.to_owned(), subagent: true, ..parent.clone() };
    source.stamp = source.stamp_from(&path.metadata().ok()?);
    Activity::briefly(&source).ok()
}

/// The status of a running client that does not state one: from its hook's report if that is current, and otherwise
/// from its transcript.
fn from_records(activity: Option<&Activity>, report: Option<&Report>, client: &Client) -> Status {
    let Some(activity) = activity else { return Status::Unknown };
    let report = report.filter(|report| Some(report.at) >= client.started_at);
    match report.map(|report| &report.sign) {
        Some(Sign::Dialog { .. }) => Status::Waiting,
        Some(Sign::Idle) => Status::Idle,
        None if activity.predates(client.started_at) => Status::Idle,
        None if activity.awaits_human() => Status::Waiting,
        None if activity.in_turn => Status::Busy,
        None => Status::Idle,
    }
}
