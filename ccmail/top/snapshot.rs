//! What `top` shows. It is gathered on a thread of its own, so that keys are never kept waiting.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use ccmail::failure::Result;
use ccmail::overview::{self, Row};
use ccmail::reach::Reach;
use ccmail::world::World;
use mailbox_core::text::one_line;
use mailbox_core::{Message, MessageId};
use session_core::{Activity, Roster, Source, Status};

use crate::traffic::{self, Traffic};

const REFRESH: Duration = Duration::from_millis(500);
const MAX_MESSAGES: usize = 500;
const WORDS_CHARS: usize = 300;

pub struct Lane {
    pub row: Row,
    /// Why it needs a person, if it does.
    pub alert: Option<&'static str>,
    pub last_words: String,
}

#[derive(Default)]
pub struct Snapshot {
    /// Those that need attention come first.
    pub lanes: Vec<Lane>,
    /// The newest first, each with the start of its text.
    pub mail: Vec<(Message, String)>,
    pub fault: Option<String>,
}

#[derive(Default)]
struct Gatherer {
    traffic: Traffic,
    words: HashMap<String, (Source, String)>,
    texts: HashMap<MessageId, String>,
}

pub fn stream(world: World) -> Receiver<Snapshot> {
    let (sender, snapshots) = sync_channel(1);
    std::thread::spawn(move || {
        let mut gatherer = Gatherer::default();
        loop {
            let started = Instant::now();
            let snapshot = gatherer
                .gather(&world)
                .unwrap_or_else(|failure| Snapshot { fault: Some(failure.message), ..Snapshot::default() });
            if sender.send(snapshot).is_err() {
                return;
            }
            // On a large machine, look less often rather than take a core.
            std::thread::sleep((started.elapsed() * 10).clamp(REFRESH, 10 * REFRESH));
        }
    });
    snapshots
}

fn alert(row: &Row) -> Option<&'static str> {
    if row.status() == Status::Waiting {
        Some("needs you")
    } else if row.stuck || row.fault.is_some() {
        Some("watcher stuck")
    } else if row.reach == Reach::None && row.waiting > 0 {
        Some("mail stranded")
    } else {
        (row.reach == Reach::None && row.status().is_running()).then_some("not armed")
    }
}

impl Gatherer {
    fn gather(&mut self, world: &World) -> Result<Snapshot> {
        let (mailbox, mut mail) = (world.mailbox()?, Vec::new());
        if let Some(mailbox) = &mailbox {
            self.traffic.update(world, mailbox)?;
            let mut latest: Vec<&Message> = self.traffic.messages.values().collect();
            latest.sort_unstable_by_key(|message| std::cmp::Reverse((message.envelope.sent_at, message.envelope.seq)));
            for message in latest.into_iter().take(MAX_MESSAGES) {
                let read = || {
                    traffic::body(mailbox, message)
                        .map_or_else(|| traffic::placeholder(message), |body| one_line(&body, WORDS_CHARS))
                };
                mail.push((message.clone(), self.texts.remove(message.id()).unwrap_or_else(read)));
            }
            self.texts = mail.iter().map(|(message, text)| (message.id().clone(), text.clone())).collect();
        }

        let roster = Roster::load(&world.machine, &world.cache(), &|_, _| {});
        let fault = roster.skipped.first().map(ToString::to_string).or(self.traffic.faults.first().cloned());
        let rows =
            overview::rows(world, mailbox.as_ref(), roster, Instant::now())?.into_iter().filter(Row::is_worth_listing);
        let mut lanes: Vec<Lane> =
            rows.map(|row| Lane { alert: alert(&row), last_words: self.last_words(&row), row }).collect();
        // Busy and idle share a rank, and ids break ties, so that rows do not jump about at every turn.
        lanes.sort_by_cached_key(|Lane { row, alert, .. }| {
            let present = row.status().is_running() || row.reach != Reach::None;
            let recency = std::cmp::Reverse(if present { None } else { row.last_active() });
            (row.status() != Status::Waiting, alert.is_none(), row.waiting == 0, !present, recency, row.id.clone())
        });
        Ok(Snapshot { lanes, mail, fault })
    }

    fn last_words(&mut self, row: &Row) -> String {
        let Some(source) = row.session.as_ref().and_then(|session| session.transcript()) else { return String::new() };
        if let Some((_, words)) = self.words.get(&source.id).filter(|(known, _)| known.stamp == source.stamp) {
            return words.clone();
        }
        let activity = Activity::of(source).unwrap_or_default();
        let question = activity.open_calls.into_iter().find(|call| call.asks).map(|call| call.input);
        let words = one_line(&question.or(activity.last_words).unwrap_or_default(), WORDS_CHARS);
        self.words.insert(source.id.clone(), (source.clone(), words.clone()));
        words
    }
}
