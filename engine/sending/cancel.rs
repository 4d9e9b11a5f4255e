//! Cancels a sent message, or every copy of a send to several recipients.

use std::time::Duration;

use mailbox_core::internal::{Message, ReaderRole, Recall};
use mailbox_core::{MessageId, State};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::settings::LinkSettings;
use crate::next_step::NextStep;
use crate::sending::awaiting::{Followed, follower};
use crate::sending::states::state_word;
use crate::waiting::poll;

const CONFIRMATION_TIMEOUT: Duration = Duration::from_millis(2800);

/// What to do with a message that cannot be cancelled, because a channel may already have shown it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfTooLate {
    Keep,
    StopKeeping,
}

/// A message after an attempt to cancel it, and the reason if the attempt came too late.
pub type Cancellation = (Followed, Option<Failure>);

/// Cancels message `id`, unless it is too late.
pub fn cancel(context: &Context, id: &MessageId, if_too_late: IfTooLate) -> Result<Cancellation> {
    let (mailbox, message) = context.message(id)?;
    cancel_followed(context, follower(context)(&mailbox, message)?, if_too_late)
}

/// Cancels every copy of the send that message `id` belongs to. Calls `report` for each copy, and for each session
/// whose mail cannot be read and so may include a copy.
pub fn cancel_all(
    context: &Context,
    id: &MessageId,
    if_too_late: IfTooLate,
    mut report: impl FnMut(Result<Cancellation>),
) -> Result<()> {
    let (mailbox, message) = context.message(id)?;
    let (mailbox, mut follow) = (mailbox.surveyed()?, follower(context));
    let (copies, errors) = match message.envelope.shared_id() {
        Some(shared) => mailbox.copies(shared)?,
        None => (vec![message], Vec::new()),
    };
    for copy in copies {
        let outcome = follow(&mailbox, copy).and_then(|followed| cancel_followed(context, followed, if_too_late));
        // An expired or refused copy was never shown and never will be, which is as good as cancelled.
        report(outcome.map(|(followed, refusal)| {
            let is_unshown = matches!(followed.message.status.state, State::Expired | State::Refused);
            (followed, if is_unshown { None } else { refusal })
        }));
    }
    for error in errors {
        report(Err(Failure::cannot_tell(format!("a copy may be left, since {error}"))));
    }
    Ok(())
}

/// Cancels one message. A sender needs no notice of its own cancellation, and the sender's watcher could notice the
/// cancellation at once. So the subscription is ended first, and restored if the message is still not final.
fn cancel_followed(context: &Context, mut followed: Followed, if_too_late: IfTooLate) -> Result<Cancellation> {
    let id = followed.message.id().clone();
    let asker = followed.asker()?;
    let own = if followed.role == ReaderRole::Show { asker } else { None };
    let subscription = own.as_ref().and_then(|own| Some((own, own.subscriptions().get(&id).ok()??)));
    if let Some((own, _)) = &subscription {
        own.subscriptions().end(&id)?;
    }
    let refusal = withdraw(context, &mut followed, if_too_late);
    if let Some((own, subscription)) = subscription
        && !followed.message.status.is_final()
    {
        own.subscriptions().add(&id, &subscription)?;
    }
    Ok((followed, refusal?))
}

fn withdraw(context: &Context, followed: &mut Followed, if_too_late: IfTooLate) -> Result<Option<Failure>> {
    let (mailbox, id) = (followed.mailbox().clone(), followed.message.id().clone());
    followed.keep();
    // Read the transcript first, because it may show a receipt that the message's record lacks.
    followed.update()?;
    let host = followed.message.envelope.to.outbox_of();
    let is_linked = host.as_ref().is_some_and(|host| !matches!(LinkSettings::of(context).link(host), Ok(None)));
    match if_too_late {
        IfTooLate::StopKeeping if !is_linked => mailbox.abandon(&mut followed.message)?,
        _ => mailbox.withdraw(&mut followed.message)?,
    }
    if let Some(host) = host
        && !is_confirmed(followed, if_too_late)?
    {
        let doubt = Failure::cannot_tell(format!("{host} may have {id}, and has not confirmed its withdrawal"))
            .next("the link goes on asking. See the outcome with", NextStep::CheckStatus(id.clone()));
        return Ok(Some(doubt));
    }
    let status = &followed.message.status;
    let is_abandoned = if_too_late == IfTooLate::StopKeeping && status.is_final() && status.moved_to.is_none();
    Ok((status.state != State::Cancelled && !is_abandoned).then(|| too_late(&followed.message)))
}

/// Waits briefly for the recipient's host to report whether the withdrawal worked. Returns whether the host reported.
fn is_confirmed(followed: &mut Followed, if_too_late: IfTooLate) -> Result<bool> {
    if if_too_late == IfTooLate::StopKeeping {
        followed.mailbox().clone().recall(&mut followed.message, Recall::OrAbandon)?;
    }
    poll(CONFIRMATION_TIMEOUT, || {
        followed.update()?;
        let status = &followed.message.status;
        Ok(status.is_final() || (if_too_late == IfTooLate::Keep && status.far.is_exposed))
    })
}

/// How many other copies of `id`'s send are not final.
pub fn count_other_copies(context: &Context, id: &MessageId) -> Result<usize> {
    let (mailbox, message) = context.message(id)?;
    let Some(shared) = message.envelope.shared_id() else { return Ok(0) };
    let (mailbox, mut count) = (mailbox.surveyed()?, 0);
    for session in mailbox.sessions_with_lines()? {
        // Another session's damaged folder must not keep message `id` from being withdrawn.
        let pending = mailbox.for_session(&session).inbox().pending().unwrap_or_default();
        count += pending.iter().filter(|other| other.envelope.shared_id() == Some(shared) && other.id() != id).count();
    }
    Ok(count)
}

fn too_late(message: &Message) -> Failure {
    let (id, status) = (message.id(), &message.status);
    let for_whom =
        message.envelope.shared_id().map_or(String::new(), |_| format!(", for {}", message.recipient().short()));
    let state = match status.state {
        state @ (State::Expired | State::Refused) => {
            return Failure::no(format!("too late: {id} is {state} already, and was never shown"));
        }
        State::Queued if !status.pruned => "on its way to the model".to_owned(),
        State::Held if !status.pruned => "held, and may have been shown before that".to_owned(),
        _ => state_word(message),
    };
    let failure = Failure::no(format!("too late: {id} is {state}{for_whom}"))
        .next("send a correction with", NextStep::send_to(message.recipient().short()));
    if status.is_final() { failure } else { failure.next("or stop keeping it with", NextStep::StopKeeping(id.clone())) }
}
