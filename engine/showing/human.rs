//! Shows a message for `@human` on the screen of the person at this machine.

use mailbox_core::Mailbox;
use mailbox_core::internal::{Claimed, Consumer, Gate, Layout, MailReader, Message, ReaderRole};

use crate::context::Context;
use crate::failure::Result;
use crate::powers::person::require_person;

/// Records `message` as read by the person, for a screen that is about to draw it.
/// Returns the text, and whether the message is a repeat.
pub fn read(context: &Context, mailbox: &Mailbox, message: &mut Message) -> Result<Option<(String, bool)>> {
    if !message.envelope.to.is_person() || message.status.is_final() || require_person(context).is_err() {
        return Ok(None);
    }
    let own = mailbox.for_session(&message.envelope.to);
    let reader = MailReader::new(own.clone(), Gate::Open, ReaderRole::Inbox, Consumer::of_command());
    let Claimed::Yes(parcel) = reader.take(message, Layout::Bare)? else { return Ok(None) };
    parcel.ticket.taken(&own, message)?;
    Ok(Some((parcel.text, parcel.repeat)))
}
