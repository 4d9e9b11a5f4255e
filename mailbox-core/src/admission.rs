//! Who may be shown a message, and what has to be recorded first. These are pure rules, which `reader.rs` applies.

use crate::time::Millis;
use crate::{HoldReason, Kind, Manner, Message, RecordEvent, State};

/// Which mail the recipient's inbound policy lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// Lets through only mail that the session asks for, by running a command or starting a watcher.
    AskedOnly,
    /// Holds a message that has no proof of coming from outside a sandbox, even if the session asks for the message.
    /// `MailReader` picks this gate for such a message when the consumer needs proof.
    ProvenOnly,
    Hold,
    Refuse,
    /// The reader does not know the policy, so the reader holds no mail, and releases no mail that is already held.
    Unknown,
}

/// Who is reading a session's mail, and why. The role decides what is shown and what is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReaderRole {
    /// A watcher that an integration started, without being asked.
    UnaskedChannel,
    /// A watcher that was started by hand.
    Channel,
    /// The recipient, fetching the mail that the recipient has not seen yet.
    Inbox,
    /// The recipient, asking for one message by id. The recipient may already have seen some or all of the message.
    Show,
    /// The recipient, looking through history. A message that is shown in a listing does not count as delivered.
    Listing,
    /// A caller that may or may not be the recipient. The caller is shown no more than the recipient would be, and
    /// records no hold, release, refusal or expiry.
    MaybeRecipient,
    /// Someone other than the recipient, who is shown only what the recipient would be shown. Nothing is recorded.
    Inspector,
    /// Someone other than the recipient, who is shown every message, whatever the policy says. Nothing is recorded.
    Unrestricted,
}

impl ReaderRole {
    /// The kind of push that is recorded when this role is shown a message. `None` if the role records no pushes.
    pub(crate) fn manner(self) -> Option<Manner> {
        match self {
            ReaderRole::UnaskedChannel | ReaderRole::Channel => Some(Manner::Watcher),
            ReaderRole::Inbox | ReaderRole::Show => Some(Manner::Fetch),
            ReaderRole::Listing | ReaderRole::MaybeRecipient => Some(Manner::Glimpse),
            ReaderRole::Inspector | ReaderRole::Unrestricted => None,
        }
    }

    fn is_watcher(self) -> bool {
        self.manner() == Some(Manner::Watcher)
    }

    /// Whether the reader acts for the recipient, and so records the holds, releases,
    /// refusals and expiries that are due.
    pub(crate) fn decides(self) -> bool {
        !matches!(self, ReaderRole::MaybeRecipient | ReaderRole::Inspector | ReaderRole::Unrestricted)
    }
}

/// Whether a reader may be shown a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Granted,
    /// The recipient's inbound policy holds or refuses the message.
    Withheld,
    /// The message was cancelled, or the message's deadline has passed.
    Withdrawn,
    /// The message has moved or been pruned, or has already been delivered to this kind of reader.
    Elsewhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AdmissionStep {
    Settled(Admission),
    /// The caller has to record this event, and then call `rule` on the message again.
    Record(RecordEvent),
}

pub(crate) fn rule(message: &Message, now: Millis, gate: Gate, role: ReaderRole) -> AdmissionStep {
    use Admission::{Elsewhere, Granted, Withdrawn, Withheld};
    let (status, is_overdue) = (&message.status, message.is_overdue_at(now));
    let record_or = |event, otherwise| {
        if role.decides() { AdmissionStep::Record(event) } else { AdmissionStep::Settled(otherwise) }
    };
    // A session that fetches mail only because a notice said to do so does not count as having asked for the mail.
    let follows_notice = !role.is_watcher() && status.notices > 0 && status.exposures == 0;
    let hold = match gate {
        Gate::Hold | Gate::Refuse => Some(HoldReason::Closed),
        Gate::ProvenOnly => Some(HoldReason::Unasked),
        Gate::AskedOnly if role == ReaderRole::UnaskedChannel || follows_notice => Some(HoldReason::Unasked),
        Gate::AskedOnly | Gate::Open | Gate::Unknown => None,
    };
    if role == ReaderRole::Unrestricted {
        return AdmissionStep::Settled(Granted);
    }
    if status.is_final() {
        let was_shown = status.state == State::Seen || (status.text_exposures > 0 && !status.abandoned);
        return AdmissionStep::Settled(match status.state {
            _ if status.moved_to.is_some() || status.pruned => Elsewhere,
            State::Cancelled | State::Expired => Withdrawn,
            State::Refused => Withheld,
            _ if role.is_watcher() || role == ReaderRole::Inbox => Elsewhere,
            _ if hold.is_some() && !was_shown => Withheld,
            _ => Granted,
        });
    }
    if is_overdue && status.is_withdrawable() {
        return record_or(RecordEvent::Expired, Withdrawn);
    }
    let is_spent_ping = message.envelope.kind == Kind::Ping && status.exposures > 0;
    match (status.state, hold) {
        (State::Queued, _) if is_spent_ping && role.is_watcher() => AdmissionStep::Record(RecordEvent::Dropped),
        // `refused` promises that the message was never shown. So mail that may have been shown is held instead.
        (State::Queued | State::Held, _) if gate == Gate::Refuse && status.is_withdrawable() => {
            record_or(RecordEvent::Refused { if_unshown: true }, Withheld)
        }
        (State::Queued, Some(reason)) => record_or(RecordEvent::Held { reason }, Withheld),
        (_, Some(_)) => AdmissionStep::Settled(Withheld),
        (State::Held, None) if gate == Gate::Unknown => AdmissionStep::Settled(Withheld),
        (State::Held, None) if gate == Gate::AskedOnly && status.hold_reason == HoldReason::Unasked => {
            AdmissionStep::Settled(Withheld)
        }
        (State::Held, None) => {
            record_or(RecordEvent::Released, if role == ReaderRole::Inspector { Granted } else { Withheld })
        }
        (State::Queued, None) if is_overdue && role.is_watcher() => AdmissionStep::Record(RecordEvent::Unconfirmed),
        (State::Queued, None) => AdmissionStep::Settled(Granted),
        (_, None) => AdmissionStep::Settled(if role.is_watcher() { Elsewhere } else { Granted }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Clock, Envelope, Push, Sender};

    fn after(events: &[RecordEvent]) -> Message {
        let mut message =
            Message::unrecorded(Envelope::new("bob".parse().unwrap(), Sender::default(), b"hi", 0), &Clock::default());
        for event in events {
            assert!(message.status.apply(event, 0), "{event:?}");
        }
        message
    }

    #[test]
    fn the_policy_binds_every_reader_that_may_be_the_recipient() {
        use Admission::*;
        use AdmissionStep::*;
        let pushed = RecordEvent::Pushed(Push::new(Manner::Watcher));
        let closed = RecordEvent::Held { reason: HoldReason::Closed };
        let unasked = RecordEvent::Held { reason: HoldReason::Unasked };
        for (events, gate, role, expected) in [
            (vec![], Gate::Open, ReaderRole::Channel, Settled(Granted)),
            (vec![], Gate::AskedOnly, ReaderRole::Inbox, Settled(Granted)),
            (vec![], Gate::AskedOnly, ReaderRole::UnaskedChannel, Record(unasked.clone())),
            (vec![RecordEvent::Noticed], Gate::AskedOnly, ReaderRole::Inbox, Record(unasked.clone())),
            (vec![], Gate::Refuse, ReaderRole::Listing, Record(RecordEvent::Refused { if_unshown: true })),
            (vec![], Gate::Refuse, ReaderRole::MaybeRecipient, Settled(Withheld)),
            (vec![], Gate::Refuse, ReaderRole::Unrestricted, Settled(Granted)),
            (vec![pushed.clone()], Gate::Refuse, ReaderRole::Inbox, Record(closed.clone())),
            (vec![closed.clone()], Gate::AskedOnly, ReaderRole::Inbox, Record(RecordEvent::Released)),
            (vec![unasked.clone()], Gate::AskedOnly, ReaderRole::Channel, Settled(Withheld)),
            (vec![unasked], Gate::Open, ReaderRole::Inbox, Record(RecordEvent::Released)),
            (vec![closed], Gate::Open, ReaderRole::MaybeRecipient, Settled(Withheld)),
            (vec![RecordEvent::Refused { if_unshown: true }], Gate::Open, ReaderRole::Show, Settled(Withheld)),
            (vec![RecordEvent::Cancelled], Gate::Open, ReaderRole::Listing, Settled(Withdrawn)),
            (vec![pushed.clone(), RecordEvent::Seen], Gate::Hold, ReaderRole::Show, Settled(Granted)),
            (vec![pushed.clone(), RecordEvent::Seen], Gate::Open, ReaderRole::Inbox, Settled(Elsewhere)),
            (vec![pushed, RecordEvent::Abandoned], Gate::Hold, ReaderRole::Show, Settled(Withheld)),
        ] {
            assert_eq!(rule(&after(&events), 0, gate, role), expected, "{events:?} {gate:?} {role:?}");
        }
    }
}
