//! Replaying Gemini CLI's log, which records operations on a list of messages, to find every message and its fate.
//!
//! The log says that messages were removed, but not why. Cancelling a turn removes the end of the list. A compaction,
//! or loading a saved chat, removes every message and adds the kept ones back as copies with new ids.

use std::collections::{HashMap, HashSet};

use session_core::json::{Object, Raw};

use super::message::{Author, Message};

/// The reply that the client writes in the model's role after a summary.
const SUMMARY_ACKNOWLEDGEMENT: &str = "Got it. Thanks for the additional context!";

/// A message's status in the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Current,
    Abandoned,
    /// A copy of an earlier message, or something that the client made up.
    Hidden,
    /// The summary of a compaction. `drops_unanswered` is whether the summary replaced input that the model had not yet
    /// answered.
    Summary {
        drops_unanswered: bool,
    },
}

pub(super) struct Step {
    pub message: Message,
    pub standing: Standing,
    /// Whether the message was the latest one when the conversation went back to an earlier point.
    pub ends_branch: bool,
    /// The indices in `steps` at which this message first appeared: its own index, unless the message is a copy.
    originals: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Replay {
    /// Every message that the list ever had, in the order of writing.
    pub steps: Vec<Step>,
    /// For each message id that is in the list now, the index of its step.
    listed: HashMap<String, usize>,
}

impl Replay {
    /// Adds a message, or replaces the listed message that has the same id.
    pub fn put(&mut self, record: &Object<'_>) {
        let message = Message::new(record);
        match self.listed.get(record.word("id")) {
            Some(&at) => self.steps[at].message = message,
            None => {
                let at = self.steps.len();
                self.listed.insert(record.word("id").to_owned(), at);
                self.steps.push(Step { message, standing: Standing::Current, ends_branch: false, originals: vec![at] });
                // Detect a summary by the acknowledgement after it. A fork's file can start with a summary, and then
                // has no removal that would reveal the compaction.
                if at > 0 && self.is_acknowledgement(at) {
                    self.steps[at - 1].standing = Standing::Summary { drops_unanswered: true };
                    self.steps[at].standing = Standing::Hidden;
                }
            }
        }
    }

    /// Replaces the whole list. Older versions write the whole list after every change.
    pub fn set(&mut self, messages: Raw<'_>) {
        let mut ids = HashSet::new();
        for record in messages.objects() {
            ids.insert(record.word("id"));
            if !self.listed.contains_key(record.word("id")) {
                self.put(&record);
            }
        }
        let removed = self.unlist(|id, _| !ids.contains(id));
        self.account_for(&removed);
    }

    pub fn rewind(&mut self, id: &str) {
        if let Some(&from) = self.listed.get(id) {
            let removed = self.unlist(|_, at| at >= from);
            self.abandon(&removed);
        }
    }

    pub fn patch(&mut self, patch: &Object<'_>) {
        // Ignore updates to messages up to the last reply. Such an update masks old tool output to save tokens, and the
        // model has already seen that output in full.
        let last_reply = self.steps.iter().rposition(|step| step.message.author == Author::Model);
        for update in patch.get("updates").objects() {
            if let Some(&at) = self.listed.get(update.word("id")).filter(|&&at| Some(at) > last_reply) {
                self.steps[at].message.update(&update);
            }
        }
        let ids: HashSet<&str> = patch.get("removeIds").items().into_iter().map(Raw::word).collect();
        let removed = self.unlist(|id, _| ids.contains(id));
        self.account_for(&removed);
        self.hide_insertions(patch.get("orderIds"));
    }

    /// Takes messages off the list. Returns their step indices in order, without the client's own messages.
    fn unlist(&mut self, is_removed: impl Fn(&str, usize) -> bool) -> Vec<usize> {
        let removed: Vec<usize> = self.listed.extract_if(|id, at| is_removed(id, *at)).map(|(_, at)| at).collect();
        self.turns_among(removed)
    }

    fn turns_among(&self, mut steps: Vec<usize>) -> Vec<usize> {
        steps.retain(|&at| self.steps[at].message.author != Author::Client);
        steps.sort_unstable();
        steps
    }

    /// Infers from the remaining messages why the `removed` steps were removed, and updates each step's standing.
    fn account_for(&mut self, removed: &[usize]) {
        let Some(&last_removed) = removed.last() else { return };
        let left = self.turns_among(self.listed.values().copied().collect());
        let is_by = |at: usize, author| self.steps[at].message.author == author;
        let is_written_anew = !left.is_empty()
            && left.iter().all(|&at| at > last_removed && !is_by(at, Author::Model))
            && removed.iter().any(|&at| !is_by(at, Author::User));
        match left.as_slice() {
            [summary, ack, kept @ ..] if is_written_anew && self.is_acknowledgement(*ack) => {
                self.compact(removed, *summary, kept)
            }
            copies if is_written_anew => self.restate(removed, copies),
            // Abandon only the turns removed from the end. A turn removed from the middle was answered, and later turns
            // build on it.
            _ => self.abandon(&removed[removed.partition_point(|at| Some(at) < left.last())..]),
        }
    }

    fn is_acknowledgement(&self, at: usize) -> bool {
        let message = &self.steps[at].message;
        message.author == Author::Ghostwriter && message.text() == SUMMARY_ACKNOWLEDGEMENT
    }

    /// Handles a compaction, in which `summary` replaced `removed`. `kept` are copies of the last steps of `removed`.
    fn compact(&mut self, removed: &[usize], summary: usize, kept: &[usize]) {
        let message = |at: &usize| &self.steps[*at].message;
        let unanswered = removed.iter().rev().take_while(|&&at| !self.is_reply(at));
        let drops_unanswered = unanswered
            .filter(|at| message(at).author == Author::User)
            .any(|at| !kept.iter().any(|copy| message(copy).holds_all_of(message(at))));
        self.steps[summary].standing = Standing::Summary { drops_unanswered };
        let mut candidates: Vec<usize> = removed.to_vec();
        for &copy in kept.iter().rev() {
            let copied = self.take_copied(&mut candidates, copy);
            self.steps[copy].originals = copied.iter().flat_map(|&at| self.steps[at].originals.clone()).collect();
            self.steps[copy].standing = Standing::Hidden;
        }
    }

    /// Handles a list that was written anew as `copies`. The first copies repeat some earlier branch of the
    /// conversation, and that branch becomes current again.
    fn restate(&mut self, removed: &[usize], copies: &[usize]) {
        self.abandon(removed);
        let mut candidates = self.turns_among((0..copies.first().copied().unwrap_or(0)).collect());
        candidates.retain(|&at| self.steps[at].originals == [at]);
        candidates.reverse();
        for &copy in copies {
            let originals = self.take_copied(&mut candidates, copy);
            if originals.is_empty() {
                break;
            }
            self.change_standing(&originals, Standing::Abandoned, Standing::Current);
            self.steps[copy].standing = Standing::Hidden;
            self.steps[copy].originals = originals;
        }
    }

    /// Returns the last of `candidates` that `copy` repeats, or several if `copy` joins them. Only the steps before the
    /// returned ones stay in `candidates`.
    fn take_copied(&self, candidates: &mut Vec<usize>, copy: usize) -> Vec<usize> {
        let copy = &self.steps[copy].message;
        let is_copied = |at: &usize| copy.is_copy_of(&self.steps[*at].message);
        let Some(last) = candidates.iter().rposition(is_copied) else { return Vec::new() };
        candidates.truncate(last + 1);
        let joined = candidates.iter().rev().take_while(|at| copy.author == Author::User && is_copied(at)).count();
        candidates.split_off(candidates.len() - joined.max(1))
    }

    /// Hides each message that was inserted ahead of an older message. Nobody speaks out of order, so the client made
    /// the inserted message up.
    fn hide_insertions(&mut self, order: Raw<'_>) {
        let mut oldest_behind = usize::MAX;
        for &at in order.items().into_iter().rev().filter_map(|id| self.listed.get(id.word())) {
            if at > oldest_behind {
                self.steps[at].standing = Standing::Hidden;
            } else if self.steps[at].message.author != Author::Client {
                oldest_behind = at;
            }
        }
    }

    fn abandon(&mut self, steps: &[usize]) {
        if let Some(&last) = steps.last() {
            self.steps[last].ends_branch = true;
        }
        let originals: Vec<usize> = steps.iter().flat_map(|&at| self.steps[at].originals.clone()).collect();
        self.change_standing(&originals, Standing::Current, Standing::Abandoned);
    }

    fn change_standing(&mut self, steps: &[usize], from: Standing, to: Standing) {
        for &at in steps {
            if self.steps[at].standing == from {
                self.steps[at].standing = to;
            }
        }
    }

    fn is_reply(&self, at: usize) -> bool {
        self.steps[at].originals.iter().any(|&original| self.steps[original].message.author == Author::Model)
    }
}
