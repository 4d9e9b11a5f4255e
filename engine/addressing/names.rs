//! Taking a name, together with the mail that waits for the name, and releasing a name.

use mailbox_core::internal::{Endpoint, MoveTarget, Name, SessionMailbox};

use crate::addressing::reach;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::reachability::Reach;
use crate::receipts::recipient::Recipient;

/// What to do about a name that another session holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherHolder {
    /// Never release another session's name, and take the name only if its holder has stopped.
    Respect,
    Override,
}

fn is_running(context: &Context, session_mailbox: &SessionMailbox) -> Result<bool> {
    let has_client = Recipient::new(context, session_mailbox.session(), None)
        .reload()
        .is_some_and(|session| !session.clients.is_empty());
    Ok(has_client
        || reach::reach(context, session_mailbox, mailbox_core::internal::heartbeat_deadline())?.0 != Reach::None)
}

fn refusal(name: &Name, holder: &Endpoint, remark: &str) -> Failure {
    Failure::no(format!("@{name} belongs to {}{remark}", holder.short())).hint("to go ahead anyway, add --force")
}

pub fn refuse_reserved(name: &Name) -> Result<()> {
    if name.is_person() {
        return Err(Failure::no("@human is reserved for the person at this machine").hint("pick another name"));
    }
    Ok(())
}

/// The session that holds `@name`, if any. Returns an error if the holder is running.
pub fn stopped_holder(context: &Context, name: &Name) -> Result<Option<Endpoint>> {
    let Some(mailbox) = context.mailbox()? else { return Ok(None) };
    match mailbox.holder_of(name)? {
        Some(holder) if is_running(context, &mailbox.for_session(&holder))? => {
            Err(refusal(name, &holder, ", which is running"))
        }
        holder => Ok(holder),
    }
}

/// Releases `@name`.
/// Mail that waits for the name goes to the next holder, unless the old holder is shown the mail first.
pub fn release(context: &Context, name: &Name, actor: &Endpoint, other: OtherHolder) -> Result<()> {
    let mailbox = context.create_mailbox()?;
    let _one_at_a_time = mailbox.lock_names()?;
    if let Some(holder) = mailbox.holder_of(name)?.filter(|holder| holder != actor && other == OtherHolder::Respect) {
        let remark = if is_running(context, &mailbox.for_session(&holder))? { ", which is running" } else { "" };
        return Err(refusal(name, &holder, remark));
    }
    Ok(mailbox.set_name(name, None)?)
}

/// Gives `@name` to `actor`. Returns how many messages had waited for the name.
pub fn take(context: &Context, name: &Name, actor: &Endpoint, other: OtherHolder) -> Result<usize> {
    refuse_reserved(name)?;
    let mailbox = context.create_mailbox()?;
    let _one_at_a_time = mailbox.lock_names()?;
    let holder = mailbox.holder_of(name)?.filter(|holder| holder != actor);
    let stopped = match &holder {
        Some(holder) if !is_running(context, &mailbox.for_session(holder))? => Some(holder),
        Some(holder) if other == OtherHolder::Respect => return Err(refusal(name, holder, ", which is running")),
        _ => None,
    };
    // Check every session, not only the holder. If the name was released, or an earlier move was interrupted, mail for
    // the name waits with sessions that no longer hold the name.
    let hand_down = || {
        let (surveyed, mut moved) = (mailbox.surveyed()?, 0);
        for session in surveyed.sessions_with_lines()?.iter().filter(|session| *session != actor) {
            let target = if stopped == Some(session) { MoveTarget::OtherSession } else { MoveTarget::NameHolder };
            match move_mail(context, &surveyed.for_session(session), name, actor, target) {
                Ok(count) => moved += count,
                Err(failure) if holder.as_ref() == Some(session) => return Err(failure),
                // Another session's damaged folder must not keep a name from being taken.
                Err(_) => {}
            }
        }
        if let Some(holder) = &holder {
            mailbox.for_session(actor).forwards().inherit_from(&mailbox.for_session(holder), Some(name))?;
        }
        Ok(moved)
    };
    // Move the mail before the name, so that no newer message reaches `actor` ahead of the older ones.
    let moved = hand_down()?;
    mailbox.set_name(name, Some(actor))?;
    // Move mail once more, because a sender may have looked up the old holder just before the name changed.
    Ok(moved + hand_down()?)
}

/// Moves the messages to `@name` that wait in `old`, and returns how many were moved.
fn move_mail(context: &Context, old: &SessionMailbox, name: &Name, to: &Endpoint, target: MoveTarget) -> Result<usize> {
    let mut waiting = old.moves().movable()?;
    waiting.retain(|message| message.envelope.name.as_ref() == Some(name));
    Recipient::new(context, old.session(), None).record_receipts(old, &mut waiting)?;
    let mut moved = 0;
    for message in &mut waiting {
        moved += usize::from(old.moves().move_to(message, to, target)?);
    }
    Ok(moved)
}
