//! When to ring (run `notify_command`): for mail to `@human`, and for a session that has long been blocked or failed.
//!
//! There is no daemon, so the watchers take turns to check. A process claims an event with a file in the state folder
//! before it starts the command, so each event rings at most once. A sandboxed process cannot write to the state
//! folder, so the command never runs inside a sandbox.

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use log::debug;
use mailbox_core::filesystem::retry_creation;
use mailbox_core::internal::{
    Awaited, Claimed, Consumer, Endpoint, Gate, Kind, Layout, MailReader, Message, Presence, ReaderRole, derived_token,
    heartbeat,
};
use mailbox_core::text::one_line;
use mailbox_core::time::{self, distance, millis, since};
use mailbox_core::{Mailbox, State};
use serde_json::{Value, json};
use session_core::{Activity, Session, StateEntry, Status, modified_at};

use crate::activity::rest::Rested;
use crate::activity::status_watcher::{Observation, StatusWatcher};
use crate::addressing::address;
use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::notices::bell_command;
use crate::observer::Warning;
use crate::settings::Settings;
use crate::turn_end::{TurnEndKind, TurnEndMark};
use crate::waiting::poll;

/// Events beyond this many in a minute wait for a later minute.
const MAX_RINGS_A_MINUTE: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);
/// An older event does not ring. An event's claim file is kept for twice this long.
const MAX_EVENT_AGE: Duration = Duration::from_secs(86_400);
const DETAIL_CHARS: usize = 300;
/// After a check, the watchers pause this many times as long as the check took, within limits. This bounds the share of
/// time that checking takes.
const REST_PER_WORK: u32 = 50;
const SENDER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn folder(context: &Context) -> PathBuf {
    context.machine().state_path(StateEntry::Bell)
}

/// Checks for events to ring for, unless another process has just checked. Called at each heartbeat.
pub fn take_turn(context: &Context, mailbox: &Mailbox) -> Result<()> {
    let Some(settings) = context.settings().ok().filter(|settings| !settings.notify_command.is_empty()) else {
        return Ok(());
    };
    // The turn file's modification time is when the next check is due. A time far in the future is ignored, because the
    // clock must have stepped back.
    let due = modified_at(&folder(context).join("turn"));
    if due.is_some_and(|due| since(due).is_zero() && distance(due) < MINUTE) {
        return Ok(());
    }
    let (mut bell, started) = (Bell::take(context, mailbox, Duration::ZERO)?, Instant::now());
    // Keep the other watchers from checking too. If this process is suspended, they take over after one heartbeat.
    let _ = bell.turn.set_modified(SystemTime::now() + heartbeat());
    let rung = bell.ring_for_mail().and_then(|()| bell.ring_for_turn_ends(&settings));
    let pause = time::period(started.elapsed() * REST_PER_WORK).clamp(heartbeat() / 2, MINUTE / 2);
    let _ = bell.turn.set_modified(SystemTime::now() + pause);
    rung
}

/// Rings at once for mail to `@human`. A sandboxed sender cannot write the claim file, so it leaves the ringing to its
/// watcher.
pub fn ring_for_sender(context: &Context, mailbox: &Mailbox) {
    let has_watcher = |id: &Endpoint| matches!(mailbox.for_session(id).lease_file().presence(), Ok(Presence::Live(_)));
    let is_left_to_watcher =
        is_set(context) && open_turn(context).is_err() && context.candidates().iter().any(has_watcher);
    if !is_left_to_watcher {
        ring_now(context, mailbox, SENDER_TIMEOUT);
    }
}

/// Runs the user's `notify_command` for new mail to `@human`, as a watcher exits. A sandboxed session leaves that job to
/// its watcher, so the user would otherwise not be told of mail that the session sent just before ending.
pub fn ring_on_leaving(context: &Context) {
    // A watcher that is itself in a sandbox cannot ring.
    if is_set(context)
        && open_turn(context).is_ok()
        && let Ok(Some(mailbox)) = context.mailbox()
    {
        ring_now(context, &mailbox, Duration::ZERO);
    }
}

fn is_set(context: &Context) -> bool {
    context.settings().is_ok_and(|settings| !settings.notify_command.is_empty())
}

/// Rings for mail to `@human`, after waiting up to `timeout` for the lock on the turn file.
pub fn ring_now(context: &Context, mailbox: &Mailbox, timeout: Duration) {
    let ring = || {
        if context.settings()?.notify_command.is_empty() {
            return Ok(());
        }
        Bell::take(context, mailbox, timeout)?.ring_for_mail()
    };
    if let Err(failure) = ring() {
        context.warn(Warning::Problem(format!("notify_command did not ring: {}", failure.message)));
    }
}

/// Opens the turn file, which the watchers lock in order to take turns.
pub(super) fn open_turn(context: &Context) -> Result<File> {
    let (claims, path) = (folder(context).join("rung"), folder(context).join("turn"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&claims).map_err(Failure::at(&claims))?;
    retry_creation(|| File::options().create(true).append(true).open(&path)).map_err(Failure::at(&path))
}

/// One process's turn to ring.
struct Bell<'a> {
    context: &'a Context,
    mailbox: &'a Mailbox,
    claims: PathBuf,
    turn: File,
    rings_left: usize,
}

impl<'a> Bell<'a> {
    /// Waits up to `timeout` for the lock on the turn file, and then goes on even without the lock. The lock only keeps
    /// the count of rings exact, and the holder may be suspended.
    fn take(context: &'a Context, mailbox: &'a Mailbox, timeout: Duration) -> Result<Bell<'a>> {
        let (claims, turn) = (folder(context).join("rung"), open_turn(context)?);
        poll(timeout, || Ok(turn.try_lock().is_ok()))?;
        let rings_left = MAX_RINGS_A_MINUTE.saturating_sub(sweep(&claims));
        Ok(Bell { context, mailbox, claims, turn, rings_left })
    }

    fn has_rung(&self, key: &str) -> bool {
        self.claims.join(key).exists()
    }

    fn ring(&mut self, key: &str, event: impl FnOnce(&Bell<'_>) -> Value) -> Result<()> {
        if self.rings_left == 0 || self.has_rung(key) {
            return Ok(());
        }
        let (event, claim) = (event(self), self.claims.join(key));
        match File::create_new(&claim) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Ok(()),
            claimed => claimed.map_err(Failure::at(&claim))?,
        };
        self.rings_left -= 1;
        debug!("ringing for {key}: {}", event["event"]);
        bell_command::start(self.context, &event)
    }

    fn ring_for_mail(&mut self) -> Result<()> {
        let human = self.mailbox.for_session(&Endpoint::Person);
        let mut mail = Vec::new();
        // After a recent change, read delivered mail too. A script that watches `@human` takes the mail before this
        // check runs.
        if human.last_change().is_some_and(|at| distance(at) < MINUTE) {
            human.inbox().visit_history(
                |id| !self.has_rung(id.as_str()),
                |message| {
                    if rings(&message) {
                        mail.push(message);
                    }
                },
            )?;
            mail.sort_by_key(|message| message.envelope.seq);
        } else {
            mail = human.inbox().pending()?.into_iter().filter(rings).collect();
        }
        let reader = MailReader::new(human, Gate::Open, ReaderRole::Unrestricted, Consumer::of_command());
        for mut message in mail {
            self.ring(&message.id().to_string(), |bell| {
                let detail = match reader.take(&mut message, Layout::Excerpt(DETAIL_CHARS)) {
                    Ok(Claimed::Yes(parcel)) => parcel.text,
                    _ => String::new(),
                };
                let from = &message.envelope.from;
                let mut event = bell.event("mail", from.id.as_ref(), &detail);
                event["message"] = json!(message.id());
                event["host"] = json!(from.host);
                if message.envelope.awaited == Some(Awaited::Answer) {
                    event["asks"] = json!(true);
                }
                if from.host.is_some() {
                    event["names"] = json!(from.names);
                }
                if event["title"].is_null() && !from.label.is_empty() {
                    event["title"] = json!(from.label);
                }
                event
            })?;
        }
        Ok(())
    }

    fn ring_for_turn_ends(&mut self, settings: &Settings) -> Result<()> {
        let sessions = self.context.finder.starting_with("").sessions;
        let ids =
            sessions.iter().filter(|session| may_need_person(session)).filter_map(|session| session.id.parse().ok());
        let (mut status_watcher, ids) = (StatusWatcher::new(self.context), ids.collect());
        status_watcher.look(self.mailbox, &ids)?;
        for id in ids {
            let Observation { probe, rested: Some(Rested { turn_end: Some(turn_end), .. }) } =
                status_watcher.observation(&id)
            else {
                continue;
            };
            let (TurnEndMark { kind, since }, after) = (turn_end.mark, settings.notify_after);
            // Measure how long a failure has lasted from the session's last activity. `since` may be much earlier: it
            // can be when the mail that started the failed turn was sent.
            let began = if kind == TurnEndKind::Failed { probe.moved_at().unwrap_or(since) } else { since };
            let is_lasting = time::since(began) >= after && time::since(since) < MAX_EVENT_AGE + after;
            if !is_lasting || !matches!(kind, TurnEndKind::Blocked | TurnEndKind::Failed) {
                continue;
            }
            let key = derived_token(&format!("{id} {kind} {since}"));
            self.ring(&key, |bell| bell.event(&kind.to_string(), Some(&id), &turn_end.detail))?;
        }
        Ok(())
    }

    fn event(&self, kind: &str, id: Option<&Endpoint>, detail: &str) -> Value {
        let book = NameBook::read(self.mailbox);
        let title =
            id.and_then(|id| address::described(self.context, id.as_str())?.title).map(|title| one_line(&title, 200));
        json!({
            "event": kind, "id": id.map(|id| id.located().1), "names": id.map(|id| book.of(id)).unwrap_or_default(),
            "title": title, "message": null, "detail": one_line(detail, DETAIL_CHARS), "host": null,
        })
    }
}

/// A cheap test of whether `session` may be blocked or failed, which saves the full check for most sessions.
fn may_need_person(session: &Session) -> bool {
    let has_failed = |source| Activity::briefly(source).is_ok_and(|activity| activity.error.is_some());
    session.status == Status::Waiting
        || (session.status == Status::Idle && session.transcript().is_some_and(has_failed))
}

fn rings(message: &Message) -> bool {
    let (envelope, status) = (&message.envelope, &message.status);
    let max_age = if status.is_final() { MINUTE } else { MAX_EVENT_AGE };
    envelope.kind == Kind::Mail
        && !envelope.quiet
        && !message.is_overdue()
        && !matches!(status.state, State::Cancelled | State::Expired | State::Answered)
        && since(envelope.sent_at) < max_age
}

/// Deletes the claim files that are too old to matter, and returns how many claims were made in the last minute.
fn sweep(claims: &Path) -> usize {
    let mut recent = 0;
    for entry in std::fs::read_dir(claims).into_iter().flatten().flatten() {
        let Ok(made) = entry.metadata().and_then(|metadata| metadata.modified()).map(millis) else { continue };
        recent += usize::from(distance(made) < MINUTE);
        if since(made) > 2 * MAX_EVENT_AGE {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    recent
}
