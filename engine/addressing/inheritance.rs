//! After `/clear`, a session takes over the mail, subscriptions and watches that are stored under its earlier ids.
//!
//! Names and idempotency keys need no move here, because the forward has already moved them. The claim by which a
//! waiting command reserves its question's answer stays in place, and is looked up under every id.

use mailbox_core::Error;
use mailbox_core::internal::{Adoption, Drain, MoveTarget, Presence, ReaderId, SessionMailbox};

use crate::context::Context;
use crate::failure::Result;
use crate::observer::Warning;
use crate::receipts::recipient::Recipient;
use crate::watch_file;

/// As [`take_over_while`], but never stops early. For a command, as opposed to a watcher.
pub fn take_over(context: &Context, own: &SessionMailbox) -> Result<()> {
    take_over_while(context, own, &ReaderId::random(), &mut || true).map(drop)
}

/// Moves the unseen mail, subscriptions and watches of `own`'s earlier ids to `own`. Returns whether all were moved.
///
/// Each message costs a disk sync, so a backlog is slow.
/// `goes_on` is called before each message, and false stops the move.
pub fn take_over_while(
    context: &Context,
    own: &SessionMailbox,
    claimant: &ReaderId,
    goes_on: &mut dyn FnMut() -> bool,
) -> Result<bool> {
    let predecessors = own.forwards().predecessors()?;
    if predecessors.is_empty() {
        return Ok(true);
    }
    let (with_lines, mut is_complete) = (own.mailbox().sessions_with_lines()?, true);
    for id in predecessors.iter().rev() {
        let old = own.mailbox().for_session(id);
        // A watcher that has not yet moved to the new id keeps the mail that it has claimed.
        if matches!(old.lease_file().presence()?, Presence::Live(_)) {
            is_complete = false;
            continue;
        }
        if with_lines.contains(id) && !move_mail(context, old.clone(), own, claimant, goes_on)? {
            return Ok(false);
        }
        own.subscriptions().inherit_from(&old)?;
        watch_file::inherit(own, &old)?;
    }
    Ok(is_complete)
}

fn move_mail(
    context: &Context,
    old: SessionMailbox,
    own: &SessionMailbox,
    claimant: &ReaderId,
    goes_on: &mut dyn FnMut() -> bool,
) -> Result<bool> {
    let mut drain = Drain::new(old, claimant.clone());
    drain.collect(Adoption::Always)?;
    let (old, messages) = drain.messages();
    Recipient::new(context, old.session(), None).record_receipts(old, messages)?;
    for message in messages.iter_mut().filter(|message| !message.status.is_final()) {
        if !goes_on() {
            return Ok(false);
        }
        match old.moves().move_to(message, own.session(), MoveTarget::SameClient) {
            // A lost body will not come back, so skip the message. The other messages must not wait behind it.
            Err(error @ Error::BodyLost { .. }) => context.warn(Warning::Recovered(error.into())),
            moved => drop(moved?),
        }
    }
    drain.release()?;
    Ok(true)
}
