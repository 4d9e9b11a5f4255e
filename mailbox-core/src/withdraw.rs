//! Ending a message before it has been seen.

use crate::routes::MAX_FORWARDS;
use crate::{Kind, Mailbox, Message, Recall, RecordEvent, Result, SessionMailbox};

#[doc(hidden)]
impl Mailbox {
    /// Cancels a message if no reader can have had it. Its state afterwards tells whether that was so.
    pub fn withdraw(&self, message: &mut Message) -> Result<()> {
        if !message.may_have_left() {
            self.end(message, &RecordEvent::Cancelled)?;
        }
        self.recall(message, Recall::IfUnshown)
    }

    /// Stops keeping a message. It is cancelled if it still can be, and otherwise its state becomes final.
    pub fn abandon(&self, message: &mut Message) -> Result<()> {
        self.withdraw(message)?;
        self.end(message, &RecordEvent::Abandoned)?;
        self.tell_link_of(message);
        Ok(())
    }

    fn end(&self, message: &mut Message, event: &RecordEvent) -> Result<()> {
        for _ in 0..MAX_FORWARDS {
            self.catch_up(message)?;
            if message.status.is_final() {
                break;
            }
            self.for_session(&message.envelope.to).record_durably(message, event.clone())?;
            if message.status.moved_to.is_none() {
                break;
            }
        }
        Ok(())
    }
}

impl SessionMailbox {
    /// Ends a message whose deadline has passed. One that a channel may have had is not withdrawn, only no longer pushed.
    ///
    /// If that cannot be recorded it has not happened, since the clock may yet step back.
    pub fn expire(&self, message: &mut Message) {
        if !message.is_overdue() || message.status.is_final() {
            return;
        }
        if message.status.is_withdrawable() && !message.may_have_left() {
            let _ = self.record(message, RecordEvent::Expired);
        } else if message.envelope.kind == Kind::Ping {
            let _ = self.record(message, RecordEvent::Dropped);
        }
    }
}
