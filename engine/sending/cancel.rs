//! Withdrawing a message.

use std::time::Duration;

use mailbox_core::internal::{Message, Recall};
use mailbox_core::{MessageId, State};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::links::settings::LinkSettings;
use crate::sending::awaiting::Followed;
use crate::sending::states::state_word;
use crate::waiting::poll;

const CONFIRMATION_TIMEOUT: Duration = Duration::from_millis(2800);

/// What to do about a message that a channel may have had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfTooLate {
    Keep,
    StopKeeping,
}

/// Cancels message `id` if it still can be. Returns it as it stands now, and why it is too late, if it is.
pub fn cancel<'a>(
    context: &'a Context,
    id: &MessageId,
    if_too_late: IfTooLate,
) -> Result<(Followed<'a>, Option<Failure>)> {
    let (mailbox, message) = context.message(id)?;
    let mut followed = Followed::new(context, &mailbox, message);
    followed.keep();
    // The transcript may show what the record does not.
    followed.update()?;
    let host = followed.message.envelope.to.outbox_of();
    let is_linked = host.as_ref().is_some_and(|host| !matches!(LinkSettings::of(context).link(host), Ok(None)));
    match if_too_late {
        IfTooLate::StopKeeping if !is_linked => mailbox.abandon(&mut followed.message)?,
        _ => mailbox.withdraw(&mut followed.message)?,
    }
    if let Some(host) = host
        && !is_confirmed(&mut followed, if_too_late)?
    {
        let doubt = Failure::cannot_tell(format!("{host} may have {id}, and has not confirmed its withdrawal"))
            .hint(format!("the link goes on asking. See the outcome with: ccmail status {id}"));
        return Ok((followed, Some(doubt)));
    }
    let status = &followed.message.status;
    let is_abandoned = if_too_late == IfTooLate::StopKeeping && status.is_final() && status.moved_to.is_none();
    let refusal = (status.state != State::Cancelled && !is_abandoned).then(|| too_late(&followed.message));
    Ok((followed, refusal))
}

/// Waits a moment for the word of the host that a message was sent to.
fn is_confirmed(followed: &mut Followed<'_>, if_too_late: IfTooLate) -> Result<bool> {
    if if_too_late == IfTooLate::StopKeeping {
        followed.mailbox().clone().recall(&mut followed.message, Recall::OrAbandon)?;
    }
    poll(CONFIRMATION_TIMEOUT, || {
        followed.update()?;
        let status = &followed.message.status;
        Ok(status.is_final() || (if_too_late == IfTooLate::Keep && status.far.is_exposed))
    })
}

/// The other messages of `id`'s broadcast that are not final.
pub fn other_copies(context: &Context, id: &MessageId) -> Result<Vec<MessageId>> {
    let (mailbox, message) = context.message(id)?;
    if message.envelope.broadcast.is_none() {
        return Ok(Vec::new());
    }
    let (mailbox, mut copies) = (mailbox.surveyed()?, Vec::new());
    for session in mailbox.sessions_with_lines()? {
        // Another session's damaged folder must not keep these from being withdrawn.
        let pending = mailbox.for_session(&session).pending().unwrap_or_default().into_iter();
        let same = pending.filter(|other| other.envelope.broadcast == message.envelope.broadcast && other.id() != id);
        copies.extend(same.map(|other| other.envelope.id));
    }
    Ok(copies)
}

fn too_late(message: &Message) -> Failure {
    let (id, status) = (message.id(), &message.status);
    let state = match status.state {
        state @ (State::Expired | State::Refused) => {
            return Failure::no(format!("too late: {id} is {state} already, and was never shown"));
        }
        State::Queued if !status.pruned => "on its way to the model".to_owned(),
        State::Held if !status.pruned => "held, and may have been shown before that".to_owned(),
        _ => state_word(message),
    };
    Failure::no(format!("too late: {id} is {state}"))
        .hint(format!("send a correction with: ccsend {} '...'", message.recipient().short()))
        .hints((!status.is_final()).then(|| format!("or stop keeping it with: ccmail cancel {id} --force")))
}
