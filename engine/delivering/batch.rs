//! Packing queued messages into the next event (one piece of a watcher's output), and recording which of them the
//! consumer (whatever reads that output) has taken.

use std::collections::HashMap;
use std::time::Instant;

use log::debug;
use mailbox_core::frame::{self, MAX_EVENT_UNITS};
use mailbox_core::internal::{Claimed, Kind, Layout, MailReader, Message, RecordEvent, SessionMailbox, Ticket, Trim};
use mailbox_core::text::{decode, units};
use mailbox_core::{Error, MessageId};

use crate::context::Context;
use crate::delivering::channel::Style;
use crate::failure::Result;
use crate::observer::Warning;
use crate::showing::json::message_line;
use crate::showing::progress::Progress;
use crate::wording::count;

/// The most command output that an agent shows uncut, minus room for a digest, which is one summary of a backlog.
const COLLECTED_BYTES: usize = 23_000;
const JSON_BYTES: usize = 48 << 10;
/// A larger body always goes out as a preview, so the body need not be read to estimate the size of a backlog.
const SURELY_PREVIEW_BYTES: u64 = 16 << 10;
/// Room for the label that marks a message as a repeat. The label is added late, when the message is claimed for a
/// push, if another reader got to the message first.
const LABEL_ROOM: usize = 50;
const HEADLINE_ROOM: usize = 100;
/// A headline, the first line of an event that a client shows its user, quotes from this many bytes of a body's start.
const HEADLINE_SOURCE_BYTES: usize = 1000;

/// One event on its way to the consumer.
pub struct Batch {
    pub text: String,
    /// The messages in the event that the consumer is not yet known to have taken.
    items: Vec<Item>,
    pub progress: Progress,
    /// When the consumer last took anything.
    pub moved: Instant,
}

struct Item {
    id: MessageId,
    ticket: Ticket,
    /// Where the message's text starts in the batch's text.
    start: usize,
    end: usize,
}

/// Packs messages into a batch, with the settings that all pushes of the batch share.
pub struct Packer<'a> {
    pub context: &'a Context,
    pub reader: &'a MailReader,
    /// The command that a digest tells the model to run.
    pub inbox_command: &'a str,
    pub trim: Trim,
    /// Whether an event starts with a headline, which the client shows to its user.
    pub has_headline: bool,
}

impl Packer<'_> {
    /// Claims as many of `queued` as fit in one event. On a paced channel, a backlog that needs more than `capacity`
    /// events goes out as a digest instead.
    pub fn pack(&self, queued: &mut [&mut Message], style: Style, capacity: usize) -> Result<Batch> {
        let mut batch = Batch::of(String::new());
        let (budget, layout) = match style {
            Style::Frames { units: budget, paced } if paced && self.overflows(queued, budget, capacity) => {
                return self.digest(batch, queued);
            }
            Style::Frames { units: budget, .. } => (budget, Layout::Event(self.trim)),
            Style::Collected => (COLLECTED_BYTES, Layout::Event(self.trim)),
            Style::Json => (JSON_BYTES, Layout::Bare),
            Style::Notice | Style::Paused => return Ok(batch),
        };
        let counts_units = matches!(style, Style::Frames { .. });
        let (mut used, mut first, mut first_wakes) = (0, None, false);
        let reserved = LABEL_ROOM + if self.has_headline { HEADLINE_ROOM } else { 0 };
        for at in 0..queued.len() {
            let message = &mut *queued[at];
            let sealed = match self.reader.wrap(message, layout) {
                Err(error @ (Error::BodyLost { .. } | Error::Untrusted { .. })) => {
                    self.context.warn(Warning::Recovered(error.into()));
                    self.reader.session_mailbox().records().append(message, RecordEvent::Unconfirmed)?;
                    continue;
                }
                other => other?,
            };
            let size = if counts_units { sealed.units() } else { sealed.bytes() };
            if used > 0 && used + size + reserved > budget {
                if style == Style::Collected {
                    return self.digest(batch, &mut queued[at..]);
                }
                break;
            }
            let Claimed::Yes(parcel) = self.reader.claim(message, sealed)? else { continue };
            debug!("claimed {}, as a repeat: {}", message.id(), parcel.repeat);
            // The headline quotes the message that woke the session, in preference to quiet mail in the same event.
            let is_better = first.is_none() || (!first_wakes && !parcel.envelope.quiet);
            if self.has_headline && is_better && parcel.envelope.kind != Kind::Ping {
                first_wakes = !parcel.envelope.quiet;
                let start = &parcel.bytes()[..parcel.bytes().len().min(HEADLINE_SOURCE_BYTES)];
                first = Some((parcel.envelope.from.clone(), decode(start)));
            }
            let text = if style == Style::Json { message_line(&parcel) } else { parcel.text };
            used += if counts_units { units(&text) } else { text.len() };
            batch.add(&text, [(message.id().clone(), parcel.ticket)]);
        }
        let headline = first.map(|(from, text)| frame::headline(&from, &text, batch.items.len() - 1));
        // If the headline does not fit, leave the headline out rather than cut a message.
        if let Some(headline) = headline.filter(|headline| used + units(headline) <= budget) {
            batch.prepend(&headline);
        }
        Ok(batch)
    }

    /// Whether `queued` needs more than `capacity` events.
    fn overflows(&self, queued: &[&mut Message], budget: usize, capacity: usize) -> bool {
        let (mut events, mut used) = (1, 0);
        if queued.iter().filter(|message| message.envelope.kind != Kind::Ping).count() <= capacity {
            return false;
        }
        for message in queued {
            let is_small = message.envelope.size < SURELY_PREVIEW_BYTES;
            let sealed = if is_small { self.reader.wrap(message, Layout::Event(self.trim)).ok() } else { None };
            let size = sealed.map_or(MAX_EVENT_UNITS / 2 + 1, |sealed| sealed.units());
            if used + size > budget {
                events += 1;
                used = size;
            } else {
                used += size;
            }
            if events > capacity {
                return true;
            }
        }
        false
    }

    fn digest(&self, mut batch: Batch, queued: &mut [&mut Message]) -> Result<Batch> {
        let (text, tickets) = self.reader.claim_digest(queued, self.inbox_command)?;
        debug!("claimed {} for a digest", count(tickets.len(), "message"));
        batch.add(&text, tickets);
        Ok(batch)
    }
}

impl Batch {
    pub fn of(text: String) -> Batch {
        Batch { text, items: Vec::new(), progress: Progress::default(), moved: Instant::now() }
    }

    fn add(&mut self, text: &str, tickets: impl IntoIterator<Item = (MessageId, Ticket)>) {
        let (start, end) = (self.text.len(), self.text.len() + text.len());
        self.text += text;
        self.items.extend(tickets.into_iter().map(|(id, ticket)| Item { id, ticket, start, end }));
    }

    fn prepend(&mut self, text: &str) {
        self.text.insert_str(0, text);
        for item in &mut self.items {
            // The headline may quote any message, so every message counts as partly sent once the first byte is
            // written.
            item.start = 0;
            item.end += text.len();
        }
    }

    pub fn is_taken(&self) -> bool {
        self.progress.taken >= self.text.len()
    }

    pub fn ids(&self) -> std::collections::HashSet<MessageId> {
        self.items.iter().map(|item| item.id.clone()).collect()
    }

    /// Records that the batch's messages were written to a consumer that may or may not have read them.
    pub fn leave_in_doubt(self, session_mailbox: &SessionMailbox, messages: &mut [Message]) -> Result<()> {
        let mut tickets: HashMap<MessageId, Ticket> =
            self.items.into_iter().map(|item| (item.id, item.ticket)).collect();
        for message in messages {
            if let Some(ticket) = tickets.remove(message.id()) {
                ticket.in_doubt(session_mailbox, message)?;
            }
        }
        Ok(())
    }

    /// Records each message that `progress` shows was taken by the consumer, or was never written.
    pub fn advance(
        &mut self,
        progress: Progress,
        session_mailbox: &SessionMailbox,
        messages: &mut [Message],
    ) -> Result<()> {
        // Where the system does not show the consumer's reads, a successful further write is the only sign of a read.
        if progress.taken > self.progress.taken || (progress.in_doubt && progress.written > self.progress.written) {
            self.moved = Instant::now();
        }
        self.progress = progress;
        let mut messages = messages.iter_mut();
        for item in std::mem::take(&mut self.items) {
            let record = if item.end <= progress.taken {
                Ticket::taken
            } else if progress.failed && item.start >= progress.written {
                Ticket::unsent
            } else {
                self.items.push(item);
                continue;
            };
            // `items` and `messages` are both in delivery order, so one pass is enough. An item that is missing from
            // `messages` has become final meanwhile.
            let place = messages.as_slice().iter().position(|message| *message.id() == item.id);
            if let Some(message) = place.and_then(|at| messages.nth(at)) {
                record(item.ticket, session_mailbox, message)?;
            }
        }
        Ok(())
    }
}
