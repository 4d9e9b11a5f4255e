//! Decides when a session has come to rest. `ccmail wait` blocks until then, and `--notify-idle` and `watch` report it.

use std::time::Duration;

use mailbox_core::internal::{Endpoint, Message};
use mailbox_core::time::{Millis, now};
use mailbox_core::{Mailbox, State};
use session_core::{Activity, Client, Liveness, Session, Stamp, Status};

use crate::activity::far_rest::{self, FarProbe};
use crate::addressing::address::{self, Purpose};
use crate::addressing::target::Target;
use crate::addressing::{far_sessions, forwarding};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::receipts::recipient::Recipient;
use crate::turn_end::{TurnEnd, TurnEndKind};
use crate::waiting::poll;

/// How long to wait for a transcript to catch up.
/// A client can say that it is idle or waiting before the transcript shows why.
const TRANSCRIPT_LAG_MS: Millis = 2000;

/// How long after a turn ends to wait for another turn to begin. The next turn of an agent's goal, or of a queued
/// prompt, has been seen to begin 30 ms after the previous turn.
const NEXT_TURN_MS: Millis = 500;

/// A session at rest: the session has nothing more to do, and has been shown all the mail that can be shown to it.
#[derive(Clone)]
pub struct Rested {
    /// The session's current id, which `/clear` may have changed.
    pub id: Endpoint,
    pub status: Status,
    /// How many messages to the session are held, are no longer pushed, or cannot be delivered in this status.
    pub unshown: usize,
    /// `None` if the session's status is unknown.
    pub turn_end: Option<TurnEnd>,
}

/// Checks one session repeatedly for rest, and rereads the transcript only when the transcript has changed.
pub struct RestProbe {
    id: Endpoint,
    recipient: Recipient,
    activity: Option<(Stamp, Activity)>,
    /// Set for a session on another host. That host then does the checking.
    pub far: Option<FarProbe>,
}

impl RestProbe {
    pub fn new(context: &Context, id: &Endpoint) -> RestProbe {
        let far = id.far().map(|(host, session)| FarProbe::new(context, host, session));
        RestProbe { id: id.clone(), recipient: Recipient::new(context, id, None), activity: None, far }
    }

    /// The session's status as of the last [`RestProbe::look`].
    pub fn status(&self) -> Status {
        self.far.as_ref().map_or_else(|| self.recipient.status(), FarProbe::status)
    }

    /// The time of the session's latest prompt, reply or API error, if the last look found the session at rest.
    pub fn moved_at(&self) -> Option<Millis> {
        self.activity.as_ref()?.1.moved_at
    }

    /// The session as of the last [`RestProbe::look`].
    pub fn session(&self) -> Option<&Session> {
        self.recipient.session.as_ref()
    }

    /// Checks the session. Returns how the session has come to rest, or `None` while the session has more to do.
    ///
    /// Unshown mail normally means that there is more to do. It does not if the session is stopped, blocked on its
    /// human or failing, because such a session cannot be shown mail. Mail that is quiet, held or no longer pushed
    /// never counts.
    pub fn look(&mut self, mailbox: &Mailbox) -> Result<Option<Rested>> {
        if let Some(far) = &mut self.far {
            return far.look(mailbox).map(|()| far.rested());
        }
        let session_mailbox = mailbox.for_session(&self.id);
        if self.status() == Status::Busy && self.recipient.reload().is_some_and(|now| now.status == Status::Busy) {
            return Ok(None);
        }
        let mut pending = session_mailbox.inbox().pending()?;
        self.recipient.record_receipts(&session_mailbox, &mut pending)?;
        self.recipient.reload();
        pending.retain(|message| !message.status.is_final());
        if pending.is_empty() {
            self.recipient.forget_transcript();
        }
        pending.retain(|message| !message.status.preview_seen && !message.envelope.quiet);
        let status = self.recipient.status();
        if status == Status::Busy || (status == Status::Unknown && self.session().is_some_and(may_be_busy)) {
            return Ok(None);
        }
        let (mut turn_end, mut status) = (self.turn_end(&pending), status);
        if status == Status::Stopped && mailbox.forward_of(&self.id)?.is_some() {
            status = Status::Idle;
            let has_finished = self.activity.as_ref().is_some_and(|(_, activity)| !activity.in_turn);
            turn_end = if has_finished { turn_end.and_then(TurnEnd::before_clear) } else { None };
        }
        if self.is_ending_turn() || turn_end.as_ref().is_some_and(lacks_its_call) {
            return Ok(None);
        }
        // After a failed turn, only mail that was sent after the failure is still expected to start a turn.
        let failed_at = self.activity.as_ref().and_then(|(_, now)| now.error.as_ref().and(now.moved_at));
        let is_on_its_way = |message: &Message| {
            matches!(message.status.state, State::Queued | State::Handed)
                && failed_at.is_none_or(|failed_at| failed_at < message.envelope.sent_at)
        };
        if self.status() == Status::Idle && pending.iter().any(is_on_its_way) {
            return Ok(None);
        }
        Ok(Some(Rested { id: self.id.clone(), status, unshown: pending.len(), turn_end }))
    }

    /// Whether the session went idle so recently that its last words, or its next turn, may not be in the transcript
    /// yet.
    fn is_ending_turn(&self) -> bool {
        let (Some(session), Some((_, activity))) = (self.session(), &self.activity) else { return false };
        let is_within = |limit_ms, at: Option<Millis>| at.is_some_and(|at| at.abs_diff(now()) < limit_ms);
        // A turn can begin after the status was read and before the transcript was read.
        let is_changing = |client: &Client| {
            if activity.in_turn {
                [session.stated_at(client), activity.moved_at, activity.turn_started_at]
                    .into_iter()
                    .any(|at| is_within(TRANSCRIPT_LAG_MS, at))
            } else {
                client.status.is_none() && is_within(NEXT_TURN_MS, activity.turn_ended_at)
            }
        };
        session.status == Status::Idle && session.clients.iter().any(is_changing)
    }

    fn turn_end(&mut self, pending: &[Message]) -> Option<TurnEnd> {
        let session = self.recipient.session.as_ref()?;
        let Some(source) = session.transcript() else { return TurnEnd::of(session, &Activity::default(), pending) };
        let known = self.activity.take().filter(|(stamp, _)| *stamp == source.stamp);
        let read = || (source.stamp, Activity::of(source).unwrap_or_default());
        TurnEnd::of(session, &self.activity.insert(known.unwrap_or_else(read)).1, pending)
    }
}

/// Whether a dialog has only just opened, and the transcript does not yet show the tool call that the dialog is about.
fn lacks_its_call(turn_end: &TurnEnd) -> bool {
    turn_end.mark.kind == TurnEndKind::Blocked
        && turn_end.detail.is_empty()
        && turn_end.mark.since.abs_diff(now()) < TRANSCRIPT_LAG_MS
}

/// Whether the session may be working unobserved. For example, a client that is not known to be alive or dead was busy
/// when it last wrote anything.
fn may_be_busy(session: &Session) -> bool {
    let in_turn = || session.transcript().is_some_and(|source| Activity::briefly(source).is_ok_and(|now| now.in_turn));
    let was_busy = |client: &Client| client.status.map_or_else(in_turn, |status| status == Status::Busy);
    session.may_run_unseen
        || session.clients.iter().any(|client| client.liveness == Liveness::CannotTell && was_busy(client))
}

/// The session that `query` names, for a command that follows its status.
pub fn target(context: &Context, mailbox: &Mailbox, query: &str) -> Result<Target> {
    match far_sessions::split(context, query) {
        Some((host, there)) => far_rest::target(context, &host, &there),
        None => address_of_script(mailbox, query).map_or_else(|| address::resolve(context, query, Purpose::Change), Ok),
    }
}

/// The target for `query` if `query` is an address that the mailbox knows. A script's address has no session, so the
/// usual look-up would say "not found". With this target, the status is reported as "cannot tell", which is truer.
pub fn address_of_script(mailbox: &Mailbox, query: &str) -> Option<Target> {
    query.parse().ok().filter(|id: &Endpoint| !id.is_link() && mailbox.for_session(id).is_known()).map(Target::of)
}

/// Whether an agent reports the status of the session that gets `id`'s mail on this machine.
pub fn reports_status(context: &Context, mailbox: &Mailbox, id: &Endpoint) -> Result<bool> {
    let session = context.finder.session(None, mailbox.destination(id)?.as_str());
    Ok(session.is_some_and(|session| session.status != Status::Unknown || !session.clients.is_empty()))
}

pub fn has_no_status(target: &Target) -> Failure {
    Failure::cannot_tell(format!("cannot tell what {target} is doing: no agent reports its status"))
        .next("check the set-up with", NextStep::RunDoctor)
}

/// For how many of several sessions to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    All,
    Any,
}

/// Blocks until the sessions that `queries` name have come to rest, and calls `report` as each session does so.
pub fn wait(
    context: &Context,
    queries: &[String],
    quorum: Quorum,
    timeout: Duration,
    mut report: impl FnMut(&Rested) -> Result<()>,
) -> Result<()> {
    let context = &context.for_many_sessions();
    let (mailbox, caller) = (context.create_mailbox()?, context.caller().ok().flatten());
    let mut open: Vec<(Target, RestProbe)> = Vec::new();
    for query in queries {
        let target = target(context, &mailbox, query)?;
        if caller.as_ref().is_some_and(|caller| caller.id == target.id.as_str()) {
            return Err(Failure::no("a session is busy for as long as it waits, so it cannot wait for itself"));
        }
        if open.iter().all(|(other, _)| other.id != target.id) {
            let mut probe = RestProbe::new(context, &target.id);
            // Wait for one answer from the other host, however short the timeout is.
            if let Some(far) = &mut probe.far
                && !far.has_mail_on_its_way(&mailbox)?
            {
                far.look_now()?;
            }
            open.push((target, probe));
        }
    }
    let (count, mut untold) = (open.len(), Vec::new());
    let is_met = |open: usize, untold: usize| open == 0 || (quorum == Quorum::Any && open + untold < count);
    poll(timeout, || {
        context.finder.forget_lookups();
        let mailbox = mailbox.for_visits_to(open.len())?;
        for (target, mut probe) in std::mem::take(&mut open) {
            let now = forwarding::destination(context, &mailbox, &target.id)?;
            if now != probe.id {
                probe = RestProbe::new(context, &now);
            }
            match probe.look(&mailbox)? {
                Some(rested) if rested.turn_end.is_none() => untold.push(target),
                Some(rested) => report(&rested)?,
                None => open.push((target, probe)),
            }
        }
        Ok(is_met(open.len(), untold.len()))
    })?;
    match untold.first() {
        _ if quorum == Quorum::Any && open.len() + untold.len() < count => Ok(()),
        _ if !open.is_empty() => Err(unmet(&open, quorum)),
        Some(target) => Err(has_no_status(target)),
        None => Ok(()),
    }
}

fn unmet(open: &[(Target, RestProbe)], quorum: Quorum) -> Failure {
    let why = |(target, probe): &(Target, RestProbe)| match probe.status() {
        Status::Unknown if probe.far.is_some() => {
            format!("cannot tell what {target} is doing: its host does not answer, or has yet to take its mail")
        }
        Status::Unknown => {
            format!("cannot tell what {target} is doing: it may be at work, and its process is out of sight")
        }
        Status::Busy => format!("{target} is still busy"),
        Status::Waiting => format!("{target} is still opening a dialog"),
        _ if probe.is_ending_turn() => format!("{target} is still ending its turn"),
        _ => format!("{target} has not been shown all its mail"),
    };
    let message = open.iter().map(why).collect::<Vec<_>>().join("; ");
    let is_unknown = open.iter().all(|(_, probe)| probe.status() == Status::Unknown);
    let sessions = open.iter().map(|(_, probe)| probe.id.clone()).collect();
    let failure = if is_unknown { Failure::cannot_tell(message) } else { Failure::unmet(message) };
    failure.next("go on waiting with", NextStep::Wait { sessions, for_any: quorum == Quorum::Any })
}
