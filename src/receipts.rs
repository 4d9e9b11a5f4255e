//! What a transcript proves about mail. This is a pure fold over its events.
//!
//! A marker alone proves nothing, since anything can quote one. A receipt needs the text itself, in a record that the
//! model is shown, with a reply from the model after it.

use std::collections::{HashMap, HashSet};

use mailbox_core::frame::{self, Ending};
use mailbox_core::{Form, MessageId};
use session_core::{Activity, Event, Role};
use xxhash_rust::xxh64::xxh64;

/// Some of one message, as the model was given it.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Sighting {
    /// A frame, with a hash of its guttered lines.
    Frame(Ending, u64),
    /// The result of a tool call that named the message, as a hash of each line.
    Lines(Vec<u64>),
    /// The same, where the tool numbered the lines.
    Numbered(Vec<(usize, u64)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receipt {
    Seen,
    Previewed(Form),
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// In the conversation, and not yet followed by a reply.
    /// The number is how many of `records` had been written by then.
    unanswered: Vec<(MessageId, Sighting, usize)>,
    /// The records since the last reply.
    records: Vec<u64>,
    answered: HashMap<MessageId, Vec<Sighting>>,
    queued: HashSet<MessageId>,
    /// Everything that the client is known to have taken, whatever became of it.
    taken: HashSet<MessageId>,
    /// Open tool calls that name a message's spool file or ask for its raw text.
    reads: HashMap<String, MessageId>,
    /// The ids with new evidence since [`Ledger::take_news`].
    news: HashSet<MessageId>,
    pub activity: Activity,
}

fn hash(text: &str) -> u64 {
    xxh64(text.as_bytes(), 0)
}

impl Ledger {
    pub fn add(&mut self, event: &Event) {
        self.activity.add(event);
        match event {
            Event::Queued(text) => {
                let ids: Vec<MessageId> = frame::find(text).into_iter().map(|found| found.id).collect();
                self.taken.extend(ids.clone());
                self.queued.extend(ids);
            }
            Event::Unqueued(text) => frame::find(text).iter().for_each(|found| _ = self.queued.remove(&found.id)),
            Event::Said { role: Role::Notice | Role::Peer, text, .. } => self.add_frames(text, true),
            Event::Call { id, input, .. } => {
                self.reads.extend(message_read_by(input).map(|message| (id.clone(), message)))
            }
            Event::Output { call, text, .. } => {
                self.add_frames(text, false);
                if let Some(id) = self.reads.remove(call) {
                    self.unanswered.push((
                        id.clone(),
                        Sighting::Lines(text.lines().map(|line| hash(line.trim())).collect()),
                        self.records.len(),
                    ));
                    self.unanswered.push((
                        id,
                        Sighting::Numbered(text.lines().filter_map(numbered).collect()),
                        self.records.len(),
                    ));
                }
            }
            Event::Node(record) => self.records.push(*record),
            // A prompt that continues from an earlier record leaves out all that came after that one.
            Event::Rewind(parent) => {
                let kept = self.records.iter().rposition(|record| record == parent).map(|at| at + 1);
                self.unanswered.retain(|(.., written)| Some(*written) <= kept);
            }
            Event::RewindPrompts(_) | Event::Compacted => self.unanswered.clear(),
            Event::Reply(_) => {
                self.records.clear();
                for (id, sighting, _) in self.unanswered.drain(..) {
                    self.news.insert(id.clone());
                    self.answered.entry(id).or_default().push(sighting);
                }
            }
            _ => {}
        }
    }

    fn add_frames(&mut self, text: &str, from_queue: bool) {
        for found in frame::find(text) {
            if from_queue {
                self.queued.remove(&found.id);
            }
            self.taken.insert(found.id.clone());
            // A preview has no whole text to check, so it must at least have come under its header.
            if found.header.is_some() || matches!(found.ending, Ending::Whole | Ending::Part(_)) {
                self.unanswered.push((found.id, Sighting::Frame(found.ending, hash(&found.body)), self.records.len()));
            }
        }
    }

    /// Whether the client has this message or digest in its queue, as far as its transcript shows.
    pub fn is_queued(&self, id: &MessageId) -> bool {
        self.queued.contains(id)
    }

    pub fn was_taken(&self, id: &MessageId) -> bool {
        self.taken.contains(id)
    }

    /// Whether there is evidence about `id` that has not been judged yet.
    pub fn take_news(&mut self, id: &MessageId) -> bool {
        self.news.remove(id)
    }

    /// Drops what is known about a message or digest that needs no more receipts, or that starts over.
    pub fn forget(&mut self, id: &MessageId) {
        self.answered.remove(id);
        self.taken.remove(id);
        self.unqueue(id);
    }

    pub fn unqueue(&mut self, id: &MessageId) {
        self.queued.remove(id);
    }

    pub fn saw_digest(&self, digest: &MessageId) -> bool {
        self.answered
            .get(digest)
            .is_some_and(|seen| seen.iter().any(|sighting| matches!(sighting, Sighting::Frame(Ending::Digest, _))))
    }

    /// What the model has seen of the message whose decoded body is `text`.
    pub fn receipt(&self, id: &MessageId, text: &str) -> Option<Receipt> {
        let sightings = self.answered.get(id)?;
        let parts = frame::parts(text);
        let has = |ending, body: &str| sightings.contains(&Sighting::Frame(ending, hash(body)));
        let lines: Vec<u64> = text.trim_end().lines().map(|line| hash(line.trim())).collect();
        let mut numbered: HashSet<&(usize, u64)> = HashSet::new();
        let mut unbroken = false;
        for sighting in sightings {
            match sighting {
                Sighting::Lines(shown) => {
                    unbroken |= !lines.is_empty() && shown.windows(lines.len()).any(|run| run == lines)
                }
                Sighting::Numbered(shown) => numbered.extend(shown),
                Sighting::Frame(..) => {}
            }
        }
        let whole = has(Ending::Whole, &parts.concat())
            || parts.iter().zip(1..).all(|(part, number)| has(Ending::Part(number), part))
            || unbroken
            || (!lines.is_empty() && lines.iter().zip(1..).all(|(&line, number)| numbered.contains(&(number, line))));
        if whole {
            Some(Receipt::Seen)
        } else {
            (has(Ending::Preview, &frame::preview_lines(text)) || has(Ending::Part(1), parts.first()?))
                .then_some(Receipt::Previewed(Form::Preview))
        }
    }
}

/// The message whose exact text a tool call asks for.
fn message_read_by(input: &str) -> Option<MessageId> {
    let by_path = || input.split_once("msgs/")?.1.split_once(".md")?.0.rsplit('/').next()?.parse().ok();
    let by_command = || {
        input
            .split_once("ccmail show ")?
            .1
            .split_whitespace()
            .find_map(|word| word.parse().ok())
            .filter(|_| input.contains("--raw"))
    };
    by_path().or_else(by_command)
}

/// A line as file-reading tools print it: its number, a separator, and the text.
fn numbered(line: &str) -> Option<(usize, u64)> {
    let (number, text) = line.trim_start().split_once(['\t', '→', ':', '.', '|']).unwrap_or((line.trim(), ""));
    Some((number.parse().ok()?, hash(text.trim().trim_start_matches('\u{feff}'))))
}
