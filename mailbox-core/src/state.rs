//! A message's state, as a pure fold over the events in its record.
//!
//! Racing processes never lock a record. Each process appends an event and reads the record back, and the fold ignores
//! an event that came too late. So all the processes agree on who won, and a stopped process blocks nobody.

use serde::{Deserialize, Serialize};

use crate::time::Millis;
use crate::{Endpoint, Envelope, FarStatus, Host, MessageId, ReaderId, Recall, Report, State};

/// How many times one message, or a notice of the message, may go out with no receipt.
pub const MAX_ATTEMPTS: u32 = 3;

/// A kind of attempt to show a message. Each kind is counted separately against `MAX_ATTEMPTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempts {
    /// Pushes that may have reached a consumer.
    Pushes,
    /// Pushes that a consumer is known to have taken.
    TakenPushes,
    /// Times that the recipient printed the message with a command.
    Fetches,
    Notices,
}

/// How much of a message a push carried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Whole,
    Preview,
    /// No text: the message was only counted in a digest, which is a summary of a backlog. This is the digest's id.
    Digest(MessageId),
}

/// What causes a push.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    /// A watcher, which only ever pushes queued mail.
    #[default]
    Watcher,
    /// The recipient fetches the message by running a command.
    Fetch,
    /// The recipient may see the text in passing, as in a listing. A glimpse does not deliver the message, but the
    /// message can no longer be withdrawn.
    Glimpse,
}

/// One attempt to show a message to the recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    /// The watcher or command that pushed.
    pub by: ReaderId,
    pub form: Form,
    /// Whether a transcript can confirm the push.
    pub receipts: bool,
    /// The agent process that consumed the channel. This crate only stores the string, and never interprets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// The watcher's channel, as the lease names it. Recorded only if a receipt is expected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// Whether the push went out as a command's output. The model sees such output only once the client collects it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collected: bool,
    #[serde(default)]
    pub manner: Manner,
    /// The number of the part that the push carried, if the message has several parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
}

impl Push {
    /// A push of the whole text that no transcript confirms, under a new random reader id.
    pub fn new(manner: Manner) -> Push {
        Push { by: ReaderId::random(), ..Push::anonymous(manner) }
    }

    /// As [`Push::new`], but with a fixed reader id, because folding a record has to give the same result each time.
    pub(crate) fn anonymous(manner: Manner) -> Push {
        let (by, collected) = (ReaderId::unknown(), manner != Manner::Watcher);
        Push { by, form: Form::Whole, receipts: false, client: None, channel: None, collected, manner, part: None }
    }

    fn carries_text(&self) -> bool {
        !matches!(self.form, Form::Digest(_))
    }
}

/// Why a message is held. The reason decides which change of policy releases the message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldReason {
    /// The policy stops all mail.
    Closed,
    /// The recipient can act with no permission prompt, and did not ask for the message. This reason is the default
    /// because such a hold is harder to release than a `Closed` hold.
    #[default]
    Unasked,
    /// The receiving host gives this machine too low a permission level for the message.
    /// The receiving host does not store the message while the hold lasts.
    Level,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RecordEvent {
    /// Keeps the envelope, which is still needed after the inbox line is deleted.
    Sent {
        envelope: Box<Envelope>,
    },
    /// The claim: the message is about to be written to a channel.
    /// From now on the message cannot be withdrawn, and any other push may be a repeat.
    Pushed(Push),
    /// The push by this reader failed before the first byte was written.
    Unpushed {
        by: ReaderId,
    },
    /// The consumer took the push by this reader.
    Handed {
        by: ReaderId,
    },
    /// The consumer took the output of a command with which the recipient fetched the message.
    Fetched(Push),
    /// A notice went out to say that mail is waiting. The message itself has not been pushed.
    Noticed,
    Requeued,
    Previewed {
        form: Form,
    },
    Seen,
    Answered {
        by: MessageId,
    },
    /// The recipient answered before seeing the whole text.
    /// The message becomes `answered` only once the message is seen.
    Replied {
        by: MessageId,
    },
    Held {
        #[serde(default)]
        reason: HoldReason,
    },
    Released,
    Refused {
        /// Whether the refusal is ignored if the message was pushed first. Earlier releases write no such field: their
        /// refusal counts even after a push, and the inbox line may then be deleted.
        #[serde(default)]
        if_unshown: bool,
    },
    Expired,
    Cancelled,
    Unconfirmed,
    /// A ping was given up, whether or not the ping had been pushed.
    Dropped,
    /// The sender no longer wants the message kept.
    Abandoned,
    /// The message moves to the session `to`, where its record continues.
    Moved {
        to: Endpoint,
        /// Whether the move is ignored if the message was pushed first.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        if_unshown: bool,
    },
    /// The move is finished: the new session has stored the message durably.
    Copied,
    /// The receiving host reported the message's state, or that the host will never accept the message.
    Reported(Report),
    /// The receiving host does not accept the message, because this machine's permission level there is too low.
    Barred {
        called: Host,
    },
    /// The receiving host no longer knows the message.
    Lost,
    /// The sender wants the message back after an offer, so the link has to ask the receiving host to withdraw it.
    Recalled {
        recall: Recall,
    },
    /// An event from a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MessageStatus {
    pub state: State,
    /// When the last event that counted took place.
    pub changed_at: Millis,
    /// Pushes that may have reached a consumer.
    pub(crate) exposures: u32,
    /// Pushes that may have reached a consumer and carried some of the message's text, which a digest does not.
    pub(crate) text_exposures: u32,
    /// Pushes that may have reached a consumer and carried all of the message's text.
    pub(crate) whole_exposures: u32,
    /// The numbers of the message's parts that were pushed separately.
    pub(crate) parts_exposed: Vec<usize>,
    /// Pushes that a consumer is known to have taken.
    pub(crate) taken_pushes: u32,
    /// How many times the recipient has printed the message, or a preview, by running a command.
    pub(crate) fetches: u32,
    /// When a command of the recipient last began to print the message, a preview or a part.
    pub printed_at: Option<Millis>,
    pub(crate) notices: u32,
    /// The latest push that could deliver the message.
    pub push: Option<Push>,
    /// The pushes since the message was last queued. Readers race, so the push that is taken need not be the latest.
    under_way: Vec<Push>,
    /// Whether the model saw a preview with some of the text, and not only a digest line.
    pub preview_seen: bool,
    pub hold_reason: HoldReason,
    pub answer: Option<MessageId>,
    pub moved_to: Option<Endpoint>,
    pub(crate) copied: bool,
    /// Whether the message was given up, which makes it final although `state` alone would not be final.
    pub abandoned: bool,
    /// Whether the message became final and was deleted since this status was read. `state` is then out of date.
    pub pruned: bool,
    /// How many events have changed the message's status.
    /// Of two reports across a link, the later has the higher revision.
    pub(crate) revision: u32,
    pub far: FarStatus,
}

impl MessageStatus {
    /// Whether this session has nothing more to do for the message, so that the inbox line may be deleted.
    pub fn is_final(&self) -> bool {
        self.moved_to.is_some()
            || self.abandoned
            || self.pruned
            || match self.state {
                State::Seen | State::Answered | State::Refused | State::Expired | State::Cancelled => true,
                State::Handed => self.is_handed_for_good(),
                State::Queued | State::Previewed | State::Held | State::Unconfirmed => false,
            }
    }

    /// Whether the message's text was taken by a channel that gives no receipts, so that `handed` is final.
    pub fn is_handed_for_good(&self) -> bool {
        self.state == State::Handed && self.push.as_ref().is_some_and(|push| !push.receipts && push.carries_text())
    }

    /// Whether the model saw the message or a preview, or a channel that gives no receipts took the text.
    pub fn has_arrived(&self) -> bool {
        matches!(self.state, State::Seen | State::Answered) || self.preview_seen || self.is_handed_for_good()
    }

    /// Whether the message is `unconfirmed` because its body could not be read.
    /// Any other `unconfirmed` message has had a push or a notice.
    pub fn has_lost_text(&self) -> bool {
        self.state == State::Unconfirmed && (self.far.has_lost_text || (self.exposures == 0 && self.notices == 0))
    }

    /// Whether the message is waiting to be pushed to a channel.
    pub fn is_queued(&self) -> bool {
        self.state == State::Queued && !self.is_final()
    }

    /// Whether the message can still be cancelled, expire or be refused.
    /// Each of those states promises that the message was never shown.
    pub fn is_withdrawable(&self) -> bool {
        !self.is_final() && self.exposures == 0
    }

    /// Whether the recipient is known not to have seen all of the message's text.
    /// The message then has to stay in the inbox.
    pub fn has_unread_text(&self) -> bool {
        let partly_pushed = self.push.as_ref().is_some_and(|push| push.form != Form::Whole);
        let only_glimpsed = self.exposures > 0 && self.whole_exposures == 0;
        !self.is_final() && (partly_pushed || only_glimpsed || matches!(self.state, State::Previewed | State::Held))
    }

    /// Whether any push, even a mention in a digest, may have reached a reader or another host.
    pub fn may_have_gone_out(&self) -> bool {
        self.exposures > 0
    }

    /// Whether a push that carried some of the text may have reached a reader.
    pub fn may_have_shown_text(&self) -> bool {
        self.text_exposures > 0
    }

    /// Whether a notice has told the recipient to fetch the message.
    pub fn was_announced(&self) -> bool {
        self.notices > 0
    }

    /// Whether a push or a notice of the message may have started a turn.
    pub fn may_have_prompted(&self) -> bool {
        self.may_have_gone_out() || self.was_announced()
    }

    /// Whether a consumer is known to have taken a push.
    pub fn was_taken(&self) -> bool {
        self.taken_pushes > 0
    }

    pub fn was_taken_repeatedly(&self) -> bool {
        self.taken_pushes > 1
    }

    /// Whether the message has had `MAX_ATTEMPTS` attempts of the given kind,
    /// which is the most allowed with no receipt.
    pub fn has_used_up(&self, attempts: Attempts) -> bool {
        MAX_ATTEMPTS
            <= match attempts {
                Attempts::Pushes => self.exposures,
                Attempts::TakenPushes => self.taken_pushes,
                Attempts::Fetches => self.fetches,
                Attempts::Notices => self.notices,
            }
    }

    fn expose(&mut self, push: &Push) {
        self.exposures += 1;
        self.text_exposures += u32::from(push.carries_text());
        self.whole_exposures += u32::from(push.form == Form::Whole);
        if let Some(part) = push.part {
            self.parts_exposed.push(part);
        }
    }

    /// Takes back the latest push.
    fn unexpose(&mut self) {
        let Some(push) = self.push.take() else { return };
        self.under_way.retain(|other| other.by != push.by);
        self.exposures = self.exposures.saturating_sub(1);
        self.text_exposures = self.text_exposures.saturating_sub(push.carries_text().into());
        self.whole_exposures = self.whole_exposures.saturating_sub((push.form == Form::Whole).into());
        if let Some(at) = self.parts_exposed.iter().rposition(|&part| Some(part) == push.part) {
            self.parts_exposed.remove(at);
        }
    }

    /// Ends the message in the state `withdrawn` if the message was never pushed, and otherwise as `unconfirmed`.
    fn give_up(&mut self, withdrawn: State) {
        if self.exposures == 0 {
            self.state = withdrawn;
        } else {
            self.state = State::Unconfirmed;
            self.abandoned = true;
        }
    }

    /// Applies `event` if the event is legal in the current state. Returns whether the event was applied.
    pub(crate) fn apply(&mut self, event: &RecordEvent, at: Millis) -> bool {
        use State::*;
        let open = !self.is_final();
        let from = |states: &[State]| open && states.contains(&self.state);
        let (queued, showable) = (from(&[Queued]), from(&[Queued, Handed, Previewed, Unconfirmed]));
        let is_print = showable && matches!(event, RecordEvent::Pushed(push) if push.manner == Manner::Fetch);
        let printed_at = if is_print { Some(at) } else { self.printed_at };
        match event {
            RecordEvent::Pushed(push) if queued && push.manner != Manner::Glimpse => {
                self.expose(push);
                self.push = Some(push.clone());
                self.printed_at = printed_at;
                self.under_way.push(push.clone());
            }
            // Return early to leave `changed_at` alone. Timeouts run from `changed_at`, and have to measure the time
            // since the last push that could deliver the message.
            RecordEvent::Pushed(push) if showable && push.manner != Manner::Watcher => {
                self.expose(push);
                self.printed_at = printed_at;
                return true;
            }
            RecordEvent::Unpushed { by } if queued && self.push.as_ref().is_some_and(|push| push.by == *by) => {
                self.unexpose();
            }
            RecordEvent::Handed { by } if queued && self.under_way.iter().any(|push| push.by == *by) => {
                self.push = self.under_way.iter().rfind(|push| push.by == *by).cloned();
                self.taken_pushes += 1;
                self.state = Handed;
            }
            RecordEvent::Fetched(push) if showable => {
                self.fetches += u32::from(push.part.is_none());
                // A fetch that an earlier release recorded has no `manner`, which then defaults to `Watcher`. Such a
                // fetch may have no `Pushed` event before it, so count the push here.
                if push.manner == Manner::Watcher {
                    self.expose(push);
                }
                self.push = Some(push.clone());
                if queued || !push.receipts {
                    self.taken_pushes += 1;
                    self.state = Handed;
                }
            }
            RecordEvent::Noticed if queued => self.notices += 1,
            RecordEvent::Requeued if from(&[Handed, Previewed, Unconfirmed]) => {
                self.state = Queued;
                self.push = None;
                self.preview_seen = false;
                self.under_way.clear();
            }
            RecordEvent::Previewed { form } if showable => {
                self.preview_seen |= *form == Form::Preview;
                self.state = Previewed;
            }
            RecordEvent::Seen if open => self.state = Seen,
            RecordEvent::Answered { by } | RecordEvent::Replied { by }
                if self.answer.is_none()
                    && self.moved_to.is_none()
                    && !matches!(self.state, Refused | Expired | Cancelled) =>
            {
                self.answer = Some(by.clone());
                if matches!(event, RecordEvent::Answered { .. }) && !self.abandoned {
                    self.state = Answered;
                }
            }
            RecordEvent::Held { reason } if queued => {
                self.state = Held;
                self.hold_reason = *reason;
            }
            RecordEvent::Released if from(&[Held]) => self.state = Queued,
            RecordEvent::Refused { if_unshown } if from(&[Queued, Held]) && (!if_unshown || self.exposures == 0) => {
                self.give_up(Refused);
            }
            RecordEvent::Expired if self.is_withdrawable() => self.state = Expired,
            RecordEvent::Dropped if open => self.give_up(Expired),
            RecordEvent::Cancelled if self.is_withdrawable() => self.state = Cancelled,
            RecordEvent::Unconfirmed if from(&[Queued, Handed]) => self.state = Unconfirmed,
            RecordEvent::Abandoned if from(&[Handed, Previewed]) => self.abandoned = true,
            RecordEvent::Abandoned if open => self.give_up(Cancelled),
            RecordEvent::Moved { to, if_unshown } if open && (!if_unshown || self.exposures == 0) => {
                self.moved_to = Some(to.clone());
            }
            RecordEvent::Copied if self.moved_to.is_some() => {
                self.copied = true;
                return true;
            }
            RecordEvent::Reported(report) if open && self.exposures > 0 && self.far.is_news(report) => {
                self.mirror(report)
            }
            RecordEvent::Barred { called } if queued && self.far.stored.is_none() => {
                self.state = Held;
                self.hold_reason = HoldReason::Level;
                self.far.called = Some(called.clone());
            }
            RecordEvent::Lost if open && self.far.stored.is_some() => {
                self.state = Queued;
                self.preview_seen = false;
                self.far.stored = None;
            }
            RecordEvent::Recalled { recall } if open && Some(*recall) > self.far.recall => {
                self.far.recall = Some(*recall)
            }
            _ => return false,
        }
        self.revision = self.revision.saturating_add(1);
        if self.answer.is_some() && (self.state == Seen || self.is_handed_for_good()) {
            self.state = Answered;
        }
        self.changed_at = at;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries every sequence of up to five events.
    /// A withdrawn message must never have been pushed, and a final state must stay final.
    #[test]
    fn no_order_of_events_breaks_a_promise() {
        let by = ReaderId::random();
        let push = |receipts, manner| Push { by: by.clone(), receipts, ..Push::new(manner) };
        let events = [
            RecordEvent::Pushed(push(true, Manner::Watcher)),
            RecordEvent::Pushed(push(false, Manner::Fetch)),
            RecordEvent::Pushed(push(false, Manner::Glimpse)),
            RecordEvent::Handed { by: by.clone() },
            RecordEvent::Fetched(push(true, Manner::Watcher)),
            RecordEvent::Requeued,
            RecordEvent::Previewed { form: Form::Preview },
            RecordEvent::Seen,
            RecordEvent::Held { reason: HoldReason::Closed },
            RecordEvent::Released,
            RecordEvent::Refused { if_unshown: false },
            RecordEvent::Expired,
            RecordEvent::Cancelled,
            RecordEvent::Unconfirmed,
            RecordEvent::Dropped,
            RecordEvent::Abandoned,
        ];
        for mut choice in 0..events.len().pow(5) {
            let (mut status, mut exposed) = (MessageStatus::default(), false);
            for _ in 0..5 {
                let (event, before) = (&events[choice % events.len()], status.clone());
                choice /= events.len();
                exposed |= status.apply(event, 0) && matches!(event, RecordEvent::Pushed(_) | RecordEvent::Fetched(_));
                assert!(!(exposed && matches!(status.state, State::Cancelled | State::Expired | State::Refused)));
                assert!(!before.is_final() || before == status, "{event:?} changed {before:?}");
            }
        }
    }
}
