//! Deciding what to do about a message that went out and has no receipt.

use std::time::Duration;

use ccmail::failure::Result;
use ccmail::recipient::Recipient;
use mailbox_core::time::since;
use mailbox_core::{Event, Form, MAX_HANDOVERS, Message, MessageId, Slot, State};
use session_core::Status;

/// What is known about the client that was handed a message.
#[derive(Clone, Copy, Debug)]
struct Facts {
    /// Whether it is known to have died, or is unknown and was served by another watcher.
    gone: bool,
    queued: bool,
    status: Status,
    /// Since the message went out or the client's status changed, whichever came later.
    quiet_for: Duration,
    /// Whether it shows a command's output only when it collects it.
    collects: bool,
    turn_ended_since: bool,
}

/// Whether the message is lost to that client, rather than waiting in it.
fn is_lost(facts: Facts, patience: Duration) -> bool {
    let at_rest = matches!(facts.status, Status::Idle | Status::Unknown) && facts.quiet_for >= patience;
    facts.gone || (!facts.queued && at_rest && (!facts.collects || facts.turn_ended_since))
}

/// Requeues what was lost. Returns whether this watcher's output evidently goes nowhere.
pub fn review(
    slot: &Slot,
    messages: &mut [&mut Message],
    recipient: &mut Recipient,
    watcher: &MessageId,
    patience: Duration,
) -> Result<bool> {
    let mut nowhere = false;
    for message in messages {
        let Some(push) = message.status.push.clone().filter(|push| push.receipts) else { continue };
        let marker = if let Form::Digest(digest) = &push.form { digest.clone() } else { message.id().clone() };
        let client = push.client.as_ref().map(|key| recipient.client(key));
        let activity = &recipient.ledger.activity;
        let status = match client.flatten().and_then(|client| client.status).unwrap_or(recipient.status()) {
            Status::Unknown if !activity.open_calls.is_empty() => Status::Busy,
            status => status,
        };
        let facts = Facts {
            gone: client.map_or(push.by != *watcher && !push.collected, |client| client.is_none()),
            queued: recipient.ledger.is_queued(&marker),
            status,
            quiet_for: since(
                message.status.changed_at.max(client.flatten().and_then(|client| client.status_at).unwrap_or(0)),
            ),
            collects: push.collected,
            turn_ended_since: activity.turn_ended_at.is_some_and(|at| at >= message.status.changed_at),
        };
        match message.status.state {
            // Its watcher died before it could record the hand-over, and the live client has it.
            State::Queued if !facts.gone && recipient.ledger.was_taken(&marker) && message.status.handovers == 0 => {
                slot.record(message, Event::Handed { by: push.by })?;
            }
            State::Handed if is_lost(facts, patience) => {
                let spent = message.status.handovers >= MAX_HANDOVERS;
                nowhere |= spent && push.by == *watcher && !recipient.ledger.was_taken(&marker);
                slot.record(message, if spent || message.is_overdue() { Event::Unconfirmed } else { Event::Requeued })?;
                recipient.ledger.unqueue(&marker);
            }
            _ => {}
        }
    }
    Ok(nowhere)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_mail_is_not_lost_mail() {
        let patience = Duration::from_secs(10);
        let dropped = Facts {
            gone: false,
            queued: false,
            status: Status::Idle,
            quiet_for: patience,
            collects: false,
            turn_ended_since: false,
        };
        assert!(is_lost(dropped, patience));
        assert!(is_lost(Facts { gone: true, queued: true, quiet_for: Duration::ZERO, ..dropped }, patience));
        assert!(is_lost(Facts { collects: true, turn_ended_since: true, ..dropped }, patience));
        for waiting in [
            Facts { queued: true, ..dropped },
            Facts { status: Status::Busy, ..dropped },
            Facts { status: Status::Waiting, ..dropped },
            Facts { quiet_for: patience / 2, ..dropped },
            Facts { collects: true, ..dropped },
        ] {
            assert!(!is_lost(waiting, patience), "{waiting:?}");
        }
    }
}
