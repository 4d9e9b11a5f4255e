//! Ending a message before it has been seen.

use crate::routes::MAX_FORWARDS;
use crate::{Mailbox, Message, Recall, RecordEvent, Result};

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
            self.for_session(&message.envelope.to).records().append_durably(message, event.clone())?;
            if message.status.moved_to.is_none() {
                break;
            }
        }
        Ok(())
    }
}
