//! Keeping the state of open mail current, from other processes' records and from the transcript.

use std::time::{Duration, Instant};

use mailbox_core::internal::{Message, heartbeat};
use mailbox_core::time::distance;

use super::{Delivery, WakeReason};
use crate::delivering::batch::Batch;
use crate::delivering::review::{Reviewed, review};
use crate::failure::{Failure, Result};
use crate::observer::Warning;

/// The records of unfinished messages are re-read at each heartbeat, skipping one heartbeat for every this many
/// messages.
const MANY_OPEN: usize = 200;

impl Delivery {
    /// Reads what other processes have recorded about the open messages, and expires overdue mail.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let (session_mailbox, messages) = self.drain.messages();
        self.beats += 1;
        if self.beats.is_multiple_of(1 + messages.len() / MANY_OPEN) {
            for message in messages.iter_mut() {
                session_mailbox.records().refresh(message)?;
            }
        }
        for message in messages {
            session_mailbox.records().expire(message);
            session_mailbox.records().requeue_unread_digest(message, Some(&self.watcher))?;
        }
        Ok(())
    }

    /// Looks for receipts, and requeues lost messages. Returns whether the watcher's output evidently reaches no model.
    pub(super) fn review(&mut self, wake_reason: WakeReason) -> Result<bool> {
        let (session_mailbox, messages) = self.drain.messages();
        let Some(freshest) =
            messages.iter().filter(|message| is_out(message)).map(|message| distance(message.status.changed_at)).min()
        else {
            self.recipient.forget_transcript();
            return Ok(false);
        };
        if wake_reason == WakeReason::News && Instant::now() < self.next_review {
            return Ok(false);
        }
        self.next_review = Instant::now() + (freshest / 4).clamp(Duration::from_millis(50), heartbeat());
        if let Err(failure) = self.recipient.record_receipts(session_mailbox, messages) {
            // With the transcript unreadable, nothing is known to be lost.
            self.context.warn(Warning::Recovered(Failure::no(failure.message)));
            self.next_review = Instant::now() + heartbeat();
            return Ok(false);
        }
        let in_batch = self.batch.as_ref().map(Batch::ids).unwrap_or_default();
        let mut out: Vec<&mut Message> =
            messages.iter_mut().filter(|message| is_out(message) && !in_batch.contains(message.id())).collect();
        let timeout = self.settings.redeliver_after;
        let reviewed = review(session_mailbox, &mut out, &mut self.recipient, &self.watcher, timeout)?;
        if reviewed == Reviewed::Again {
            self.next_review = Instant::now();
        }
        Ok(reviewed == Reviewed::Nowhere)
    }
}

/// Whether `message` is still open and has been pushed or announced, so that the transcript may show a receipt.
pub(super) fn is_out(message: &Message) -> bool {
    !message.status.is_final() && message.status.may_have_prompted()
}
