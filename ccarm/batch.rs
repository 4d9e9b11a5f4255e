//! Packing queued messages into the next event, and recording its way out.

use std::time::Instant;

use ccmail::failure::Result;
use ccmail::fetch::{to_json, with_frame};
use ccmail::output::{json_line, warn};
use mailbox_core::frame::{self, MAX_EVENT_UNITS};
use mailbox_core::text::units;
use mailbox_core::{Error, Event, Form, Kind, Message, MessageId, Push, Slot};

use crate::channel::{Progress, Style};

/// What an agent shows whole of a command's output, less room for a digest.
const COLLECTED_BYTES: usize = 23_000;
const JSON_BYTES: usize = 48 << 10;
/// A larger body is certain to go as a preview, so estimating a backlog need not read it.
const SURELY_PREVIEW_BYTES: u64 = 16 << 10;

/// One event on its way to the consumer.
pub struct Batch {
    pub text: String,
    /// Each message that is not known to be taken yet, with where its text starts and ends.
    items: Vec<(MessageId, usize, usize)>,
    pub progress: Progress,
    /// When the consumer last took anything.
    pub moved: Instant,
}

/// What all pushes of one batch have in common.
pub struct Packer<'a> {
    pub slot: &'a Slot,
    pub push: Push,
    /// The command that a digest points to.
    pub inbox_command: &'a str,
}

impl Packer<'_> {
    /// Records the pushes for as many of `queued` as fit. `capacity` is how many events may go before a digest is due.
    pub fn pack(&self, queued: &mut [&mut Message], style: Style, capacity: usize) -> Result<Batch> {
        let mut batch = Batch::of(String::new());
        let (budget, measure): (usize, fn(&str) -> usize) = match style {
            Style::Frames { units: budget, paced } if paced && self.overflows(queued, budget, capacity) => {
                return self.digest(batch, queued);
            }
            Style::Frames { units: budget, .. } => (budget, units),
            Style::Collected => (COLLECTED_BYTES, str::len),
            Style::Json => (JSON_BYTES, str::len),
            Style::Notice | Style::Paused => return Ok(batch),
        };
        let mut used = 0;
        for at in 0..queued.len() {
            let message = &mut *queued[at];
            let (text, form) = match self.render(message, style) {
                Err(error @ (Error::BodyLost { .. } | Error::Untrusted { .. })) => {
                    warn(format!("ccarm: {error}"));
                    self.slot.record(message, Event::Unconfirmed)?;
                    continue;
                }
                other => other?,
            };
            if used > 0 && used + measure(&text) > budget {
                return if style == Style::Collected { self.digest(batch, &mut queued[at..]) } else { Ok(batch) };
            }
            let (repeat, receipts) = (message.may_repeat(), self.push.receipts && message.envelope.kind != Kind::Ping);
            if self.slot.record(message, Event::Pushed(Push { form, receipts, ..self.push.clone() }))? {
                // The record may know of a push that this watcher's memory did not.
                let text =
                    if !repeat && message.status.text_exposures > 1 { self.render(message, style)?.0 } else { text };
                used += measure(&text);
                batch.items.push((message.id().clone(), batch.text.len(), batch.text.len() + text.len()));
                batch.text += &text;
            }
        }
        Ok(batch)
    }

    fn render(&self, message: &Message, style: Style) -> mailbox_core::Result<(String, Form)> {
        with_frame(self.slot, message, message.may_repeat(), |frame| match style {
            Style::Json => (json_line(&to_json(frame)), Form::Whole),
            _ => frame.event(),
        })
    }

    /// Whether `queued` needs more than `capacity` events.
    fn overflows(&self, queued: &[&mut Message], budget: usize, capacity: usize) -> bool {
        let (mut events, mut used) = (1, 0);
        queued.iter().filter(|message| message.envelope.kind != Kind::Ping).count() > capacity
            && queued.iter().any(|message| {
                let rendered = (message.envelope.size < SURELY_PREVIEW_BYTES)
                    .then(|| self.render(message, Style::Collected).ok())
                    .flatten();
                let size = rendered.map_or(MAX_EVENT_UNITS / 2 + 1, |(text, _)| units(&text));
                (events, used) = if used + size > budget { (events + 1, size) } else { (events, used + size) };
                events > capacity
            })
    }

    fn digest(&self, mut batch: Batch, queued: &mut [&mut Message]) -> Result<Batch> {
        let (id, mut covered, mut repeat) = (MessageId::random(), Vec::new(), false);
        for message in queued.iter_mut().filter(|message| message.envelope.kind != Kind::Ping) {
            let again = message.may_repeat() || message.status.exposures > 0;
            if self.slot.record(message, Event::Pushed(Push { form: Form::Digest(id.clone()), ..self.push.clone() }))? {
                repeat |= again;
                covered.push(&message.envelope);
            }
        }
        if !covered.is_empty() {
            let start = batch.text.len();
            batch.text += &frame::digest(&id, &covered, repeat, self.inbox_command);
            batch.items.extend(covered.iter().map(|envelope| (envelope.id.clone(), start, batch.text.len())));
        }
        Ok(batch)
    }
}

impl Batch {
    pub fn of(text: String) -> Batch {
        Batch { text, items: Vec::new(), progress: Progress::default(), moved: Instant::now() }
    }

    pub fn is_taken(&self) -> bool {
        self.progress.taken >= self.text.len()
    }

    pub fn holds(&self, id: &MessageId) -> bool {
        self.items.iter().any(|(item, ..)| item == id)
    }

    /// Records the messages that `progress` shows to be taken, or never to have gone out.
    pub fn advance(
        &mut self,
        progress: Progress,
        slot: &Slot,
        messages: &mut [Message],
        watcher: &MessageId,
    ) -> Result<()> {
        if progress.taken > self.progress.taken {
            self.moved = Instant::now();
        }
        self.progress = progress;
        let mut messages = messages.iter_mut();
        for (id, start, end) in std::mem::take(&mut self.items) {
            let event = if end <= progress.taken {
                Event::Handed { by: watcher.clone() }
            } else if progress.failed && start >= progress.written {
                Event::Unpushed { by: watcher.clone() }
            } else {
                self.items.push((id, start, end));
                continue;
            };
            // Both lists are in the order of delivery. One that is missing has become final meanwhile.
            if let Some(at) = messages.as_slice().iter().position(|message| *message.id() == id) {
                messages.nth(at).map(|message| slot.record(message, event)).transpose()?;
            }
        }
        Ok(())
    }
}
