//! Packing queued messages into the next event, and recording its way out.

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

/// What an agent shows whole of a command's output, less room for a digest.
const COLLECTED_BYTES: usize = 23_000;
const JSON_BYTES: usize = 48 << 10;
/// A larger body is certain to go as a preview, so estimating a backlog need not read it.
const SURELY_PREVIEW_BYTES: u64 = 16 << 10;
/// A claim may find that another reader came first, and then adds the label of a repeat.
const LABEL_ROOM: usize = 50;
const HEADLINE_ROOM: usize = 100;
/// A headline is taken from this much of a body.
const HEADLINE_SOURCE_BYTES: usize = 1000;

/// One event on its way to the consumer.
pub struct Batch {
    pub text: String,
    /// Each message that is not known to be taken yet.
    items: Vec<Item>,
    pub progress: Progress,
    /// When the consumer last took anything.
    pub moved: Instant,
}

struct Item {
    id: MessageId,
    ticket: Ticket,
    /// Where its text is in the batch's.
    start: usize,
    end: usize,
}

/// What all pushes of one batch have in common.
pub struct Packer<'a> {
    pub context: &'a Context,
    pub reader: &'a MailReader,
    /// The command that a digest points to.
    pub inbox_command: &'a str,
    pub trim: Trim,
    /// Whether an event starts with a line for the client's user.
    pub has_headline: bool,
}

impl Packer<'_> {
    /// Claims as many of `queued` as fit. `capacity` is how many events may go before a digest is due.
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
            // The human wants to know what woke the session, and not what came along.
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
        // A message that fills an event is not cut for its headline.
        if let Some(headline) = headline.filter(|headline| used + units(headline) <= budget) {
            batch.prepend(&headline);
        }
        Ok(batch)
    }

    /// Whether `queued` needs more than `capacity` events.
    fn overflows(&self, queued: &[&mut Message], budget: usize, capacity: usize) -> bool {
        let (mut events, mut used) = (1, 0);
        queued.iter().filter(|message| message.envelope.kind != Kind::Ping).count() > capacity
            && queued.iter().any(|message| {
                let is_small = message.envelope.size < SURELY_PREVIEW_BYTES;
                let sealed = is_small.then(|| self.reader.wrap(message, Layout::Event(self.trim)).ok()).flatten();
                let size = sealed.map_or(MAX_EVENT_UNITS / 2 + 1, |sealed| sealed.units());
                (events, used) = if used + size > budget { (events + 1, size) } else { (events, used + size) };
                events > capacity
            })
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
            // A headline may quote any of them, which has then begun to go out.
            (item.start, item.end) = (0, item.end + text.len());
        }
    }

    pub fn is_taken(&self) -> bool {
        self.progress.taken >= self.text.len()
    }

    pub fn ids(&self) -> std::collections::HashSet<MessageId> {
        self.items.iter().map(|item| item.id.clone()).collect()
    }

    /// Records that its messages were written to a consumer that may or may not have read them.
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

    /// Records the messages that `progress` shows to be taken, or never to have gone out.
    pub fn advance(
        &mut self,
        progress: Progress,
        session_mailbox: &SessionMailbox,
        messages: &mut [Message],
    ) -> Result<()> {
        // Where reads cannot be seen, room for another write is the only sign of one.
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
            // Both lists are in the order of delivery. One that is missing has become final meanwhile.
            let place = messages.as_slice().iter().position(|message| *message.id() == item.id);
            if let Some(message) = place.and_then(|at| messages.nth(at)) {
                record(item.ticket, session_mailbox, message)?;
            }
        }
        Ok(())
    }
}
