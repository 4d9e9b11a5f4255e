//! Gathering the data that `top` shows. A separate thread does the gathering, so that key presses never wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use engine::addressing::overview::{self, Row};
use engine::context::Context;
use engine::failure::Result;
use engine::history::spread::Spread;
use engine::history::traffic::{self, Listed, Traffic};
use engine::reachability::Reach;
use engine::reading::edits::{Overlap, Overlaps};
use engine::showing::viewer::Viewer;
use engine::turn_end::blocked_on;
use mailbox_core::internal::{Awaited, Layout, Message, SendId};
use mailbox_core::text::one_line;
use mailbox_core::time::Millis;
use mailbox_core::{Mailbox, MessageId, State};
use session_core::{Activity, Session, Stamp, Status};

use crate::top::far::FarRows;

const REFRESH: Duration = Duration::from_millis(500);
const MAX_MESSAGES: usize = 500;
const WORDS_CHARS: usize = 300;

pub struct Lane {
    pub row: Row,
    pub alert: Option<Alert>,
    /// What the alert is about, or else the session's last words.
    pub words: String,
    /// The session's question to `@human`. A question that a command still waits on comes first, then an unread
    /// question, then an unanswered one.
    pub question: Option<Message>,
    /// The session's files that other running sessions have edited too, with the names of those sessions.
    pub overlap: Option<String>,
}

/// Why a session needs a person, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alert {
    Dialog,
    Asks,
    Failed,
    Unread,
    Stuck,
    Stranded,
    Unarmed,
    Overlap,
}

impl Alert {
    pub fn text(self) -> &'static str {
        match self {
            Alert::Dialog => "needs you",
            Alert::Asks => "asks you",
            Alert::Failed => "failed",
            Alert::Unread => "unread",
            Alert::Stuck => "watcher stuck",
            Alert::Stranded => "mail stranded",
            Alert::Unarmed => "not armed",
            Alert::Overlap => "overlap",
        }
    }
}

/// A row of the traffic pane: one message, or all the copies of a broadcast.
pub struct Exchange {
    pub message: Message,
    /// The start of the message's text.
    pub text: String,
    /// For a broadcast, the states of all its copies.
    pub spread: Option<Spread>,
    /// Whether the message is for the person, and a command is waiting for the answer.
    pub is_awaited: bool,
}

#[derive(Default)]
pub struct Screenful {
    /// The sessions, with those that need attention first.
    pub lanes: Vec<Lane>,
    /// The messages, newest first.
    pub mail: Vec<Exchange>,
    pub fault: Option<String>,
}

struct Gatherer {
    traffic: Traffic,
    latest: BTreeMap<(Millis, u64, MessageId), Message>,
    activities: HashMap<String, (Stamp, Activity)>,
    texts: HashMap<MessageId, Listed>,
    overlaps: Overlaps,
    far: Option<FarRows>,
}

pub fn stream(context: Context, far: Option<FarRows>) -> Receiver<Screenful> {
    let (sender, snapshots) = sync_channel(1);
    std::thread::spawn(move || {
        let mut gatherer = Gatherer {
            traffic: Traffic::new(&context),
            latest: BTreeMap::new(),
            activities: HashMap::new(),
            texts: HashMap::new(),
            overlaps: Overlaps::default(),
            far,
        };
        loop {
            let started = Instant::now();
            let snapshot = gatherer
                .gather(&context)
                .unwrap_or_else(|failure| Screenful { fault: Some(failure.message), ..Screenful::default() });
            if sender.send(snapshot).is_err() {
                return;
            }
            // Sleep ten times as long as the work took, so that `top` does not use a whole core on a busy machine.
            std::thread::sleep((started.elapsed() * 10).clamp(REFRESH, 10 * REFRESH));
        }
    });
    snapshots
}

/// The alert for a session that mail cannot reach, if there is such a problem.
fn mail_alert(row: &Row) -> Option<Alert> {
    if row.stuck || row.fault.is_some() {
        Some(Alert::Stuck)
    } else if row.reach == Reach::None && row.waiting > 0 {
        Some(if row.id.is_person() { Alert::Unread } else { Alert::Stranded })
    } else {
        (row.reach == Reach::None && row.status().is_running()).then_some(Alert::Unarmed)
    }
}

/// For each session id, a description of the session's first few overlapping edits.
fn by_session(overlaps: &[Overlap], rows: &[Row]) -> HashMap<String, String> {
    let labels: HashMap<&str, String> = rows.iter().map(|row| (row.id.as_str(), label(row))).collect();
    let mut words = HashMap::<String, String>::new();
    for Overlap { file, editors, same_checkout } in overlaps {
        let place = if *same_checkout { "same checkout" } else { "separate worktrees" };
        for editor in editors {
            let said = words.entry(editor.session.clone()).or_default();
            if said.len() < WORDS_CHARS {
                let others = editors.iter().filter(|other| other.session != editor.session);
                let others: Vec<&str> =
                    others.filter_map(|other| Some(labels.get(&*other.session)?.as_str())).collect();
                let separator = if said.is_empty() { "" } else { "; " };
                *said += &format!("{separator}{} with {} ({place})", file.path.display(), others.join(", "));
            }
        }
    }
    words
}

pub fn label(row: &Row) -> String {
    match (row.label(), row.id.far()) {
        (label, _) if label.is_empty() => row.id.short().into_owned(),
        (label, Some((host, _))) if !label.starts_with('@') => format!("{host}: {label}"),
        (label, _) => label,
    }
}

/// Whether `message` is for the person, and is unread or is an unanswered `--ask`.
fn needs_human(message: &Message) -> bool {
    let is_open = match message.status.state {
        State::Answered | State::Cancelled | State::Expired => false,
        _ if message.status.answer.is_some() => !message.status.is_final(),
        _ => !message.status.is_final() || message.envelope.awaited == Some(Awaited::Answer),
    };
    message.envelope.to.is_person() && is_open
}

/// The message that the `@human` row shows. Unread mail comes first, then mail whose answer is awaited, then the
/// oldest.
pub fn next_for_human(mail: &[Exchange]) -> Option<&Exchange> {
    let oldest_first = mail.iter().rev().filter(|one| needs_human(&one.message));
    oldest_first.min_by_key(|one| (one.message.status.is_final(), !one.is_awaited))
}

impl Gatherer {
    fn gather(&mut self, context: &Context) -> Result<Screenful> {
        let mailbox = context.mailbox()?;
        let mail =
            mailbox.as_ref().map(|mailbox| self.mail(context, &mailbox.surveyed()?)).transpose()?.unwrap_or_default();
        let roster = context.finder.roster(&context.cache(), &|_, _| {});
        let (far_rows, far_faults) = self.far.as_ref().map(FarRows::latest).unwrap_or_default();
        let fault = self.traffic.faults.first().or(far_faults.first()).cloned();
        let fault = roster.skipped.first().map(ToString::to_string).or(fault);
        let mut rows = overview::rows(context, mailbox.as_ref(), roster, Instant::now())?;
        rows.extend(far_rows);
        rows.retain(Row::is_worth_listing);
        let sessions: Vec<&Session> = rows.iter().filter_map(|row| row.session.as_ref()).collect();
        let mut overlaps = by_session(&self.overlaps.update(context, &sessions), &rows);
        let lane = |row: Row| {
            let overlap = overlaps.remove(row.id.as_str());
            self.lane(row, &mail, overlap)
        };
        let mut lanes: Vec<Lane> = rows.into_iter().map(lane).collect();
        // Busy and idle share a rank, and ids break ties, so that rows do not jump about at every turn.
        lanes.sort_by_cached_key(|Lane { row, alert, .. }| {
            let present = row.status().is_running() || row.reach != Reach::None;
            let recency = std::cmp::Reverse(if present { None } else { row.last_active() });
            (alert.is_none(), *alert, row.waiting == 0, !present, recency, row.id.clone())
        });
        Ok(Screenful { lanes, mail, fault })
    }

    fn mail(&mut self, context: &Context, mailbox: &Mailbox) -> Result<Vec<Exchange>> {
        self.traffic.update(mailbox, |message| {
            self.latest.insert((message.envelope.sent_at, message.envelope.seq, message.id().clone()), message);
            if self.latest.len() > MAX_MESSAGES {
                self.latest.pop_first();
            }
        })?;
        let (mut viewer, mut mail, mut earlier) = (None, Vec::new(), std::mem::take(&mut self.texts));
        let mut broadcasts = HashMap::<SendId, usize>::new();
        for message in self.latest.values_mut().rev() {
            let row =
                message.envelope.broadcast.as_ref().map(|one| *broadcasts.entry(one.id.clone()).or_insert(mail.len()));
            if let Some(Exchange { spread: Some(spread), .. }) = row.and_then(|row| mail.get_mut(row)) {
                spread.add(message.status.state);
                continue;
            }
            let listed = earlier.remove(message.id()).unwrap_or_else(|| {
                let viewer = viewer.get_or_insert_with(|| Viewer::new(context, mailbox));
                traffic::list(viewer, message, Layout::Excerpt(WORDS_CHARS))
            });
            // Do not cache a refusal to show the text, because the recipient's inbound policy may change.
            if !matches!(listed, Listed::Withheld) {
                self.texts.insert(message.id().clone(), listed.clone());
            }
            let mut spread = row.map(|_| Spread::default());
            if let Some(spread) = &mut spread {
                spread.add(message.status.state);
            }
            let is_awaited = needs_human(message) && mailbox.is_awaited(message);
            mail.push(Exchange { message: message.clone(), text: listed.describe(message), spread, is_awaited });
        }
        Ok(mail)
    }

    fn lane(&mut self, row: Row, mail: &[Exchange], overlap: Option<String>) -> Lane {
        let is_from_here = |one: &&Exchange| one.message.envelope.from.id.as_ref() == Some(&row.id);
        let oldest_first = mail.iter().rev().filter(|one| needs_human(&one.message)).filter(is_from_here);
        let asked = oldest_first.min_by_key(|one| (!one.is_awaited, one.message.status.is_final()));
        let unknown = Activity::default();
        let activity = row.session.as_ref().and_then(|session| self.activity(session)).unwrap_or(&unknown);
        let (alert, words) = match (row.session.as_ref(), asked, &activity.error) {
            (Some(session), ..) if session.status == Status::Waiting => {
                (Some(Alert::Dialog), blocked_on(session, activity))
            }
            (_, Some(asked), _) => (Some(Alert::Asks), asked.text.clone()),
            (.., Some(error)) if row.status() == Status::Idle => (Some(Alert::Failed), error.clone()),
            _ => match (mail_alert(&row), &overlap) {
                (Some(Alert::Unread), _) => {
                    (Some(Alert::Unread), next_for_human(mail).map(|one| one.text.clone()).unwrap_or_default())
                }
                (None, Some(overlap)) => (Some(Alert::Overlap), overlap.clone()),
                (alert, _) => (alert, activity.last_words.clone().unwrap_or_default()),
            },
        };
        Lane {
            alert,
            words: one_line(&words, WORDS_CHARS),
            question: asked.map(|one| one.message.clone()),
            overlap,
            row,
        }
    }

    fn activity(&mut self, session: &Session) -> Option<&Activity> {
        let source = session.transcript()?;
        if self.activities.get(&source.id).is_none_or(|(stamp, _)| *stamp != source.stamp) {
            let mut activity = Activity::of(source).unwrap_or_default();
            activity.last_words = activity.last_words.map(|words| one_line(&words, WORDS_CHARS));
            self.activities.insert(source.id.clone(), (source.stamp, activity));
        }
        self.activities.get(&source.id).map(|(_, activity)| activity)
    }
}
