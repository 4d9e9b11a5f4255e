//! `ccmail show`: prints one message.

use mailbox_core::internal::{Admission, Claimed, Layout, Message, ReaderRole};
use mailbox_core::{MessageId, State};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::observer::Warning;
use crate::showing::command_output::CommandOutput;
use crate::showing::json::message_line;
use crate::showing::viewer::{Viewer, withheld};
use crate::showing::writer::MailWriter;
use crate::wording::count;

/// How many times to look up a message that keeps moving to another session.
const MAX_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Showing {
    /// The message in its frame. `Some` selects one part. With `None`, an agent gets part 1, and anyone else gets all.
    Framed(Option<usize>),
    Json,
    /// The bytes that were sent, and nothing else.
    Raw,
    /// The bytes of the attachment with this number, counted from 1.
    Attachment(usize),
}

/// Prints message `id` to `writer`.
pub fn print(context: &Context, id: &MessageId, showing: Showing, writer: &mut dyn MailWriter) -> Result<()> {
    let mut output = CommandOutput::new(context, writer);
    for _ in 0..MAX_ATTEMPTS {
        let (mailbox, mut message) = context.message(id)?;
        let (mut viewer, to) = (Viewer::new(context, &mailbox), message.envelope.to.clone());
        let reader = viewer.reader(&to, output.role(viewer.role(&to, ReaderRole::Show)?))?;
        let layout = match showing {
            Showing::Framed(part) => part.or(viewer.may_be_agent().then_some(1)).map_or(Layout::Whole, Layout::Part),
            Showing::Json | Showing::Raw => Layout::Bare,
            Showing::Attachment(number) => return print_attachment(&mut viewer, &mut message, number, writer),
        };
        if viewer.is_anothers_copy(&message)?
            && !matches!(viewer.glimpse(&mut message, Layout::Bare)?.1, Claimed::Yes(_))
        {
            return Err(Failure::no(format!(
                "{id} was sent to this session too, whose own copy is withheld or withdrawn"
            )));
        }
        let parcel = match reader.take(&mut message, layout)? {
            Claimed::Yes(parcel) => parcel,
            Claimed::No(Admission::Withheld) => return Err(withheld(&format!("message {id}"))),
            Claimed::No(Admission::Withdrawn) => {
                let state = if message.status.state == State::Cancelled { State::Cancelled } else { State::Expired };
                return Err(Failure::no(format!("message {id} is {state}: its sender withdrew it")));
            }
            Claimed::No(_) => continue,
        };
        if showing == Showing::Raw && parcel.repeat {
            context.warn(Warning::Repeat(id.clone()));
        }
        let bytes = match showing {
            Showing::Framed(_) => parcel.text.clone().into_bytes(),
            Showing::Json => message_line(&parcel).into_bytes(),
            Showing::Raw | Showing::Attachment(_) => parcel.bytes().to_vec(),
        };
        return output.print(reader.session_mailbox(), &mut message, *parcel, &bytes);
    }
    Err(Failure::no(format!("message {id} is on its way to another session"))
        .next("see", NextStep::CheckStatus(id.clone())))
}

/// Prints one attachment. The inbound policy applies as it does to the message, but the message is not marked as read.
fn print_attachment(
    viewer: &mut Viewer,
    message: &mut Message,
    number: usize,
    writer: &mut dyn MailWriter,
) -> Result<()> {
    let id = message.id().clone();
    let (reader, Claimed::Yes(parcel)) = viewer.glimpse(message, Layout::Excerpt(1))? else {
        return Err(Failure::no(format!("message {id} is withheld or withdrawn"))
            .next("see", NextStep::CheckStatus(id.clone())));
    };
    let bytes = reader.attachment(&parcel, number)?.ok_or_else(|| {
        let listed = count(parcel.envelope.attachments.len(), "attachment");
        Failure::no(format!("message {id} has {listed}, and number {number} is not there"))
    })?;
    Ok(writer.write_all(&bytes)?)
}
