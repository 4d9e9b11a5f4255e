//! What the human typed while the model was busy, for a client that records only its queue's operations.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::event::Millis;

/// No client queues more than this.
const MAX_WAITING: usize = 200;

/// A client's queue of input, replayed. It is saved with the cursor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    waiting: VecDeque<String>,
    /// What has left the queue for the running turn, and has no record of its own so far.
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

    /// The oldest input leaves the queue, and is returned. It starts a turn, unless a hook of the user's blocks it.
    pub fn dequeue(&mut self) -> Option<String> {
        self.has_dequeued |= !self.waiting.is_empty();
        self.waiting.pop_front()
    }

    /// The oldest input that `is_it` accepts joins the running turn. False if none is known.
    pub fn absorb(&mut self, is_it: impl Fn(&str) -> bool, time: Option<Millis>) -> bool {
        let text = self.waiting.iter().position(|text| is_it(text)).and_then(|at| self.waiting.remove(at));
        text.map(|text| self.absorbed.push((text, time))).is_some()
    }

    /// Keeps input that may yet get a better record, in place of any that was kept before.
    pub fn hold(&mut self, text: String, time: Option<Millis>) {
        self.absorbed = vec![(text, time)];
    }

    /// Queued input has a record of its own after all. That can come before it leaves the queue, or after.
    pub fn note_record(&mut self, text: &str) {
        if !self.absorbed.is_empty() {
            // A client that records one such input records them all.
            self.absorbed.clear();
        } else if let Some(waiting) = self.waiting.iter_mut().find(|waiting| *waiting == text) {
            waiting.clear();
        }
    }

    /// A prompt starts a turn. One that was not queued shows that nothing is, whatever a killed client left.
    pub fn note_prompt(&mut self) {
        if !std::mem::take(&mut self.has_dequeued) {
            self.waiting.clear();
        }
    }

    /// This input has left the queue, and the client records what became of it.
    pub fn forget(&mut self, text: &str) {
        let place = self.waiting.iter().position(|waiting| waiting == text || waiting.is_empty());
        self.waiting.remove(place.unwrap_or(0));
    }

    /// The human has taken everything back.
    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// What the model has been given with no record, now that it has replied.
    pub fn take_absorbed(&mut self) -> Vec<(String, Option<Millis>)> {
        std::mem::take(&mut self.absorbed)
    }
}
