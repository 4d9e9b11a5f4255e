//! Cancelling or abandoning a message that has not been seen.

use crate::routes::MAX_FORWARDS;
use crate::{Mailbox, Message, Recall, RecordEvent, Result};

#[doc(hidden)]
impl Mailbox {
    /// Cancels a message if no reader can have been shown it. Check the state of `message` afterwards for the outcome.
    pub fn withdraw(&self, message: &mut Message) -> Result<()> {
        if !message.may_have_left() {
            self.end(message, &RecordEvent::Cancelled)?;
        }
        self.recall(message, Recall::IfUnshown)
    }

    /// Stops keeping a message. The message is cancelled if that is still possible, and otherwise is made final.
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
            self.for_session(&message.envelope.to).records().append_durably(message, event.clone())?;
            if message.status.moved_to.is_none() {
                break;
            }
        }
        Ok(())
    }
}
