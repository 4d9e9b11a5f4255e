//! Letting quiet mail ride a running turn. A model request follows each finished tool call, and mail that is pushed at
//! that moment joins the request.
//!
//! The hook that runs after the call carries no text itself, since a model takes a hook's output as coming from the
//! user. The hook only holds up the turn while the session's watcher pushes.

use std::time::Duration;

use log::debug;
use mailbox_core::State;
use mailbox_core::internal::{Endpoint, Message, Presence, SessionMailbox};

use crate::context::Context;
use crate::delivering::call_hook::CallHook;
use crate::failure::Result;
use crate::receipts::recipient::Recipient;
use crate::waiting::poll;

/// How long a tool call waits for the watcher.
const PUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn waits_for_ride(message: &Message) -> bool {
    message.envelope.quiet && message.status.is_queued()
}

/// Whether `queued` has quiet mail, and no message that would still wake the session.
///
/// The records are read again, since another process may have cancelled or fetched a message. Call this after packing,
/// because a message can be cancelled or fetched until the message is claimed.
pub(super) fn is_only_quiet(session_mailbox: &SessionMailbox, queued: &mut [&mut Message]) -> Result<bool> {
    if !queued.iter().any(|message| message.envelope.quiet) {
        return Ok(false);
    }
    for message in queued.iter_mut().filter(|message| message.wakes()) {
        session_mailbox.records().refresh(message)?;
        if message.wakes() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Lets the watcher of `session` push the session's quiet mail now. Returns at once if no quiet mail is waiting.
pub fn offer(context: &Context, hook: &dyn CallHook, session: &Endpoint) -> Result<()> {
    let Some(mailbox) = context.mailbox()? else { return Ok(()) };
    let own = mailbox.for_session(session);
    let mut quiet = own.inbox().pending()?;
    quiet.retain(waits_for_ride);
    if quiet.is_empty() || !matches!(own.lease_file().presence()?, Presence::Live(_)) {
        return Ok(());
    }
    let ride = own.rides().offer()?;
    let was_answered = poll(PUSH_TIMEOUT, || Ok(ride.is_declined()))?;
    drop(ride);
    for message in &mut quiet {
        own.records().refresh(message)?;
    }
    let pushed = quiet.iter().rfind(|message| message.status.state == State::Handed);
    debug!("offered {session} a ride: answered {was_answered}, pushed up to {:?}", pushed.map(Message::id));
    if let Some((last, uptake)) = pushed.zip(hook.uptake()) {
        let (mut recipient, since) = (Recipient::new(context, session, Some(hook.agent())), last.status.changed_at);
        poll(uptake, || Ok(recipient.read_transcript(since).is_ok() && recipient.tracker.was_taken(last.id())))?;
    }
    Ok(())
}
