//! Collecting what a transcript shows that the model was given. The tracker is a pure fold over the transcript's
//! events.
//!
//! A message's id alone proves nothing, since any text can quote an id. A receipt needs the message's text itself, in a
//! record that the model is shown, followed by a reply from the model.

use std::collections::{HashMap, HashSet};

use mailbox_core::MessageId;
use mailbox_core::evidence::{Sighting, hash};
use mailbox_core::frame::{self, Ending};
use serde::Deserialize;
use session_core::{Activity, Event, Millis, Role};

use crate::receipts::file_reads::FileRead;

/// A tool result that does not name its message counts as showing an `--ask`'s answer only this soon after the answer
/// was printed. A later result may have the same text from another answer.
const PRINT_TO_RESULT_MS: Millis = 5000;

/// Which message a sighting may belong to. A sighting is part or all of a message's text, found in the transcript.
#[derive(Debug)]
enum Shown {
    Message(MessageId),
    /// An `--ask`'s answer whose message id is unknown, because the label with the id went to a discarded standard
    /// error. The time is when the command's result came.
    BareAnswer(Millis),
}

#[derive(Debug, Default)]
pub struct ReceiptTracker {
    /// The sightings that are in the conversation, and that the model has not replied to yet. The number is how many of
    /// `records` had been written at the time of the sighting.
    unanswered: Vec<(Shown, Sighting, usize)>,
    /// The transcript's records since the model's last reply.
    records: Vec<u64>,
    answered: HashMap<MessageId, Vec<Sighting>>,
    bare_answers: Vec<(Millis, Sighting)>,
    queued: HashSet<MessageId>,
    /// Every message or digest that the client is known to have taken, even if the client later dropped it.
    taken: HashSet<MessageId>,
    /// Open tool calls that print a message's file.
    reads: HashMap<String, FileRead>,
    /// The ids with new evidence since [`ReceiptTracker::take_news`].
    news: HashSet<MessageId>,
    pub activity: Activity,
}

impl ReceiptTracker {
    pub fn add(&mut self, event: &Event) {
        self.activity.add(event);
        match event {
            Event::Queued(text) => {
                let ids: Vec<MessageId> = frame::find(text).into_iter().map(|found| found.id).collect();
                self.taken.extend(ids.clone());
                self.queued.extend(ids);
            }
            Event::Unqueued(text) => self.unqueue_all_in(text),
            Event::Said { role: Role::Notice | Role::Peer, text, .. } => {
                self.unqueue_all_in(text);
                self.add_frames(text);
            }
            Event::Call { id, name, input, .. } => {
                if let Some(read) = FileRead::of(name, input) {
                    self.reads.insert(id.clone(), read);
                }
            }
            Event::Output { call, text, time } => self.add_output(call, text, *time),
            Event::Node(record) => self.records.push(*record),
            // A prompt that continues from the earlier record `parent` removes everything after `parent` from the
            // conversation.
            Event::Rewind(parent) => {
                let kept = self.records.iter().rposition(|record| record == parent).map(|at| at + 1);
                self.unanswered.retain(|(.., written)| Some(*written) <= kept);
            }
            Event::RewindPrompts(_) | Event::Compacted => self.unanswered.clear(),
            Event::CompactedBefore(first_kept) => {
                let summarised = self.records.iter().rposition(|record| record == first_kept);
                self.unanswered.retain(|(.., written)| Some(*written) > summarised);
            }
            Event::Reply(_) => {
                self.records.clear();
                for (shown, sighting, _) in std::mem::take(&mut self.unanswered) {
                    match shown {
                        Shown::Message(id) => self.add_answered(id, sighting),
                        Shown::BareAnswer(time) => self.bare_answers.push((time, sighting)),
                    }
                }
            }
            _ => {}
        }
    }

    fn add_output(&mut self, call: &str, text: &str, time: Option<Millis>) {
        self.add_frames(text);
        let read = self.reads.remove(call).unwrap_or_default();
        let labelled = frame::labelled_answers(text);
        let lines = |text| Sighting::FileLines(read.without_echoes(text));
        let answers = labelled.iter().map(|(id, part)| (id.clone(), lines(part)));
        for (id, sighting) in read.sightings(text).chain(json_fields(text)).chain(answers) {
            self.unanswered.push((Shown::Message(id), sighting, self.records.len()));
        }
        if let Some(time) = time
            && read.prints_answer
            && labelled.is_empty()
        {
            self.unanswered.push((Shown::BareAnswer(time), lines(text), self.records.len()));
        }
    }

    fn add_answered(&mut self, id: MessageId, sighting: Sighting) {
        self.news.insert(id.clone());
        self.answered.entry(id).or_default().push(sighting);
    }

    /// Counts the unlabelled answers that came just after `printed_at` as sightings of message `id`, which was printed
    /// at that time.
    pub fn attribute_bare_answers(&mut self, id: &MessageId, printed_at: Millis) {
        let is_new = |(time, sighting): &&(Millis, Sighting)| {
            (printed_at..printed_at + PRINT_TO_RESULT_MS).contains(time) && !self.sightings(id).contains(sighting)
        };
        let new: Vec<Sighting> =
            self.bare_answers.iter().filter(is_new).map(|(_, sighting)| sighting.clone()).collect();
        for sighting in new {
            self.add_answered(id.clone(), sighting);
        }
    }

    fn unqueue_all_in(&mut self, text: &str) {
        for found in frame::find(text) {
            self.queued.remove(&found.id);
        }
    }

    fn add_frames(&mut self, text: &str) {
        for found in frame::find(text) {
            self.taken.insert(found.id.clone());
            // A preview has no whole text to check, so a preview counts only if the frame's header is there too.
            if found.header.is_some() || matches!(found.ending, Ending::Whole | Ending::Part(_)) {
                let sighting = Sighting::Frame(found.ending, hash(&found.body));
                self.unanswered.push((Shown::Message(found.id), sighting, self.records.len()));
            }
        }
    }

    /// Whether the client has this message or digest in its queue, as far as the transcript shows.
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

    /// Every sighting of message `id` that a reply from the model has followed.
    pub fn sightings(&self, id: &MessageId) -> &[Sighting] {
        self.answered.get(id).map_or(&[], Vec::as_slice)
    }
}

/// The fields of ccmail's JSON that hold a message's text.
#[derive(Deserialize)]
struct Printed {
    id: MessageId,
    body: Option<String>,
    answer_id: Option<MessageId>,
    answer: Option<String>,
}

/// The message texts in the JSON objects that start a line of `output`.
fn json_fields(output: &str) -> impl Iterator<Item = (MessageId, Sighting)> {
    let starts = std::iter::once(0).chain(output.match_indices("\n{").map(|(at, _)| at + 1));
    starts.filter_map(|at| {
        let printed: Printed = serde_json::Deserializer::from_str(&output[at..]).into_iter().next()?.ok()?;
        let (id, text) = printed.answer_id.zip(printed.answer).or(printed.body.map(|body| (printed.id, body)))?;
        Some((id, Sighting::Field(hash(&text))))
    })
}
