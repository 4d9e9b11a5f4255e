//! Selects the latest messages of a history that is too large to hold in memory.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, HashMap};
use std::rc::Rc;

use mailbox_core::internal::{Endpoint, Index, Message};
use mailbox_core::time::Millis;
use mailbox_core::{Mailbox, MessageId, State};

/// Enough to sort a message and to find it again. Whole messages would take too much memory.
struct SortKey {
    sent_at: Millis,
    seq: u64,
    id: MessageId,
    to: Rc<Endpoint>,
    /// The state when the message was added. A read-only mailbox cannot record a receipt, so a reread would lose it.
    state: State,
    was_final: bool,
}

impl Ord for SortKey {
    fn cmp(&self, other: &SortKey) -> Ordering {
        (self.sent_at, self.seq, &self.id, &self.to).cmp(&(other.sent_at, other.seq, &other.id, &other.to))
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &SortKey) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &SortKey) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortKey {}

pub enum Reread {
    /// The message, and the state that the message had when it was added to [`Latest`].
    Found(Box<Message>, State),
    /// The message's files cannot be read, or its id no longer finds it. A plain line that a script appended to an
    /// inbox gets a new id when the inbox is claimed.
    Missing,
}

/// Keeps the latest of the messages that are added, up to a limit.
pub struct Latest {
    limit: usize,
    entries: BinaryHeap<Reverse<SortKey>>,
    pub left_out: usize,
    last_recipient: Option<Rc<Endpoint>>,
}

impl Latest {
    pub fn new(limit: Option<usize>) -> Latest {
        Latest { limit: limit.unwrap_or(usize::MAX), entries: BinaryHeap::new(), left_out: 0, last_recipient: None }
    }

    pub fn add(&mut self, Message { envelope, status, .. }: Message) {
        let to = self.last_recipient.take().filter(|last| **last == envelope.to).unwrap_or_else(|| envelope.to.into());
        self.last_recipient = Some(Rc::clone(&to));
        let (sent_at, seq, id) = (envelope.sent_at, envelope.seq, envelope.id);
        self.entries.push(Reverse(SortKey { sent_at, seq, id, to, state: status.state, was_final: status.is_final() }));
        if self.entries.len() > self.limit {
            self.entries.pop();
            self.left_out += 1;
        }
    }

    /// Reads the messages again, oldest first. Messages that have been pruned meanwhile are left out.
    pub fn oldest_first(self, mailbox: &Mailbox) -> impl Iterator<Item = Reread> {
        let mut indexes = HashMap::<Rc<Endpoint>, Index>::new();
        self.entries.into_sorted_vec().into_iter().rev().filter_map(
            move |Reverse(SortKey { id, to, state, was_final, .. })| match mailbox
                .for_session(&to)
                .inbox()
                .find_indexed(indexes.entry(to).or_default(), &id)
            {
                Ok(Some(message)) => Some(Reread::Found(Box::new(message), state)),
                Ok(None) if was_final => None,
                Ok(None) | Err(_) => Some(Reread::Missing),
            },
        )
    }
}
