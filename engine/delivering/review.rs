//! Deciding what to do about a message that went out and has no receipt.

use std::time::Duration;

use log::debug;
use mailbox_core::internal::{Attempts, Form, Manner, Message, ReaderId, RecordEvent, SessionMailbox};
use mailbox_core::time::distance;
use mailbox_core::{MessageId, State};
use session_core::{Status, WokenBy};

use crate::failure::Result;
use crate::receipts::recipient::Recipient;

/// If a command's exit or a queued event has not started a turn within this time, it never will.
const WAKING_TIMEOUT: Duration = Duration::from_secs(30);

/// What is known about the client that a message was pushed to.
#[derive(Clone, Copy, Debug)]
struct ClientFacts {
    /// Whether the client is known to be gone. If the record of the push names no client, true if the push came from a
    /// watcher other than this one.
    gone: bool,
    queued: bool,
    status: Status,
    /// The time since the message went out or the client's status changed, whichever came later.
    quiet_for: Duration,
    /// Whether the message is in a command's output that the client may still collect, even while the client is at
    /// rest.
    collects: bool,
    turn_ended_since: bool,
}

/// Whether the client has lost the message, rather than holding the message for later.
fn is_lost(facts: ClientFacts, timeout: Duration) -> bool {
    let at_rest = matches!(facts.status, Status::Idle | Status::Unknown) && facts.quiet_for >= timeout;
    let is_long_idle = facts.status == Status::Idle && facts.quiet_for >= WAKING_TIMEOUT;
    // An idle client runs its queue at once, so a message that stays queued in a long-idle client is lost. A change of
    // session discards the queue, and the transcript does not show the discard.
    let queued = facts.queued && !is_long_idle;
    facts.gone || (!queued && at_rest && (!facts.collects || facts.turn_ended_since || is_long_idle))
}

/// The id under which a transcript shows the message's last push: the digest's id if the message was only summarised in
/// a digest, and otherwise the message's own.
pub fn marker(message: &Message) -> &MessageId {
    match message.status.push.as_ref().map(|push| &push.form) {
        Some(Form::Digest(digest)) => digest,
        _ => message.id(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reviewed {
    Done,
    /// A message seems lost, so review again after a full search for the session. The transcript may continue in
    /// another file.
    Again,
    /// This watcher's output evidently reaches no model.
    Nowhere,
}

/// Requeues each of `messages` that the client has lost.
pub fn review(
    session_mailbox: &SessionMailbox,
    messages: &mut [&mut Message],
    recipient: &mut Recipient,
    watcher: &ReaderId,
    timeout: Duration,
) -> Result<Reviewed> {
    let mut reviewed = Reviewed::Done;
    let is_woken_by_exit = recipient.agent().is_none_or(|agent| agent.facts().woken_by != WokenBy::Nothing);
    for message in messages {
        let Some(push) = message.status.push.clone().filter(|push| push.receipts) else { continue };
        let marker = marker(message).clone();
        let client = push.client.as_ref().map(|key| recipient.client(key));
        let activity = &recipient.tracker.activity;
        let status = match client.flatten().and_then(|client| client.status).unwrap_or(recipient.status()) {
            Status::Unknown if !activity.open_calls.is_empty() => Status::Busy,
            status => status,
        };
        let changed_at = message.status.changed_at;
        let stated_at = client.flatten().and_then(|client| recipient.session.as_ref()?.stated_at(client));
        let facts = ClientFacts {
            gone: push.client.as_ref().map_or(push.by != *watcher && !push.collected, |key| recipient.has_lost(key)),
            queued: recipient.tracker.is_queued(&marker),
            status,
            quiet_for: stated_at.into_iter().map(distance).fold(distance(changed_at), Duration::min),
            // An idle session has no reason to check on a background command, unless the command is a watcher whose
            // exit wakes the session.
            collects: push.collected
                && (status != Status::Idle || (push.manner == Manner::Watcher && is_woken_by_exit)),
            turn_ended_since: recipient.turn_ended_since(changed_at),
        };
        match message.status.state {
            // The live client has the message, but the watcher that pushed it died before recording that it was taken.
            State::Queued if !facts.gone && recipient.tracker.was_taken(&marker) && !message.status.was_taken() => {
                session_mailbox.records().append(message, RecordEvent::Handed { by: push.by })?;
            }
            State::Handed if is_lost(facts, timeout) && !recipient.has_searched => {
                recipient.search_next_time();
                return Ok(Reviewed::Again);
            }
            State::Handed if is_lost(facts, timeout) => {
                debug!("{} is lost to its client: {facts:?}", message.id());
                let spent = message.status.has_used_up(Attempts::TakenPushes);
                if spent && push.by == *watcher && !recipient.tracker.was_taken(&marker) {
                    reviewed = Reviewed::Nowhere;
                }
                give_up_on_push(session_mailbox, message)?;
                recipient.tracker.unqueue(&marker);
            }
            _ => {}
        }
    }
    Ok(reviewed)
}

/// Requeues a message whose last push was lost. A message that is overdue, or has used up its pushes, ends as
/// `unconfirmed` instead.
pub fn give_up_on_push(session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
    let is_spent = message.status.has_used_up(Attempts::TakenPushes) || message.is_overdue();
    session_mailbox
        .records()
        .append(message, if is_spent { RecordEvent::Unconfirmed } else { RecordEvent::Requeued })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_mail_is_not_lost_mail() {
        let timeout = Duration::from_secs(10);
        let dropped = ClientFacts {
            gone: false,
            queued: false,
            status: Status::Idle,
            quiet_for: timeout,
            collects: false,
            turn_ended_since: false,
        };
        assert!(is_lost(dropped, timeout));
        assert!(is_lost(ClientFacts { gone: true, queued: true, quiet_for: Duration::ZERO, ..dropped }, timeout));
        assert!(is_lost(ClientFacts { collects: true, turn_ended_since: true, ..dropped }, timeout));
        assert!(is_lost(ClientFacts { collects: true, quiet_for: WAKING_TIMEOUT, ..dropped }, timeout));
        let passed_over = ClientFacts { queued: true, quiet_for: WAKING_TIMEOUT, ..dropped };
        assert!(is_lost(passed_over, timeout));
        for waiting in [
            ClientFacts { queued: true, ..dropped },
            ClientFacts { status: Status::Waiting, ..passed_over },
            ClientFacts { status: Status::Unknown, ..passed_over },
            ClientFacts { status: Status::Busy, ..dropped },
            ClientFacts { status: Status::Waiting, ..dropped },
            ClientFacts { quiet_for: timeout / 2, ..dropped },
            ClientFacts { collects: true, ..dropped },
        ] {
            assert!(!is_lost(waiting, timeout), "{waiting:?}");
        }
    }
}
