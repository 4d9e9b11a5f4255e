//! Tracks what the human typed while the model was busy, for a client whose transcript records only the operations on
//! its input queue.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::event::Millis;

/// The most inputs that are tracked. No client queues more.
const MAX_WAITING: usize = 200;

/// A client's input queue, rebuilt from the operations in its transcript. It is saved with the reading position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    waiting: VecDeque<String>,
    /// Input that has left the queue to join the running turn, and has no transcript record of its own so far.
    absorbed: Vec<(String, Option<Millis>)>,
    /// Whether the next prompt comes off the queue.
    has_dequeued: bool,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        *self == Backlog::default()
    }

    pub fn enqueue(&mut self, text: String) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(text);
        }
    }

    /// Takes the oldest input off the queue, and returns it. That input starts a turn, unless a user's hook blocks it.
    pub fn dequeue(&mut self) -> Option<String> {
        self.has_dequeued |= !self.waiting.is_empty();
        self.waiting.pop_front()
    }

    /// Moves the oldest input that `is_it` accepts from the queue into the running turn. False if no input matches.
    pub fn absorb(&mut self, is_it: impl Fn(&str) -> bool, time: Option<Millis>) -> bool {
        let text = self.waiting.iter().position(|text| is_it(text)).and_then(|at| self.waiting.remove(at));
        let Some(text) = text else { return false };
        self.absorbed.push((text, time));
        true
    }

    /// Keeps the input `text` without making a turn of it yet, since the transcript may go on to record the same input
    /// in a better form. Replaces any input that was kept before.
    pub fn hold(&mut self, text: String, time: Option<Millis>) {
        self.absorbed = vec![(text, time)];
    }

    /// Notes that the queued input `text` has a transcript record of its own after all. The record can come before or
    /// after the input leaves the queue.
    pub fn note_record(&mut self, text: &str) {
        if !self.absorbed.is_empty() {
            // A client that writes a record for one queued input writes one for each.
            self.absorbed.clear();
        } else if let Some(waiting) = self.waiting.iter_mut().find(|waiting| *waiting == text) {
            waiting.clear();
        }
    }

    /// Notes that a prompt starts a turn. If the prompt did not come off the queue, the queue is empty, so any input
    /// that a killed client left there is dropped.
    pub fn note_prompt(&mut self) {
        if !std::mem::take(&mut self.has_dequeued) {
            self.waiting.clear();
        }
    }

    /// Drops `text` from the queue, because the client writes its own record of what became of that input.
    pub fn forget(&mut self, text: &str) {
        let place = self.waiting.iter().position(|waiting| waiting == text || waiting.is_empty());
        self.waiting.remove(place.unwrap_or(0));
    }

    /// Empties the queue, because the human has taken all queued input back.
    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Takes the input that joined the turn and got no transcript record. Call this once the model has replied.
    pub fn take_absorbed(&mut self) -> Vec<(String, Option<Millis>)> {
        std::mem::take(&mut self.absorbed)
    }
}
