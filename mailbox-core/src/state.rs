//! A message's state, as a pure fold over the events in its record.
//!
//! Racing processes never lock a record. Each appends its event and reads the record back, and the fold ignores an
//! event that came too late. So all of them agree on who won, and a stopped process blocks nobody.

use serde::{Deserialize, Serialize};

use crate::time::Millis;
use crate::{Endpoint, Envelope, FarStatus, Host, MessageId, ReaderId, Recall, Report, State};

/// How often a channel may take one message, or a notice of it, with no receipt.
pub const MAX_ATTEMPTS: u32 = 3;

/// A way of trying to show a message. Each way has its own count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempts {
    /// Pushes that may have reached a consumer.
    Pushes,
    /// Pushes that a consumer is known to have taken.
    TakenPushes,
    /// Printings by the recipient's own commands.
    Fetches,
    Notices,
}

/// How much of a message a push carried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Whole,
    Preview,
    /// A mention in the digest with this id.
    Digest(MessageId),
}

/// Who sets a push going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    /// A watcher, which only ever pushes queued mail.
    #[default]
    Watcher,
    /// The recipient, with a command of its own.
    Fetch,
    /// The recipient may see the text in passing, as in a listing. That delivers nothing, and rules out withdrawing it.
    Glimpse,
}

/// One attempt to put a message before its recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    /// The watcher or command that pushed.
    pub by: ReaderId,
    pub form: Form,
    /// Whether a transcript can confirm it.
    pub receipts: bool,
    /// The agent process that consumed the channel. To this crate it is only a label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// What the lease calls the watcher's channel. It is kept only where a receipt is expected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// Whether it went out as a command's output, which a client shows only when it collects it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collected: bool,
    #[serde(default)]
    pub manner: Manner,
    /// Which part it carried, of a message that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
}

impl Push {
    /// A push of the whole text that no transcript confirms, under an id of its own.
    pub fn new(manner: Manner) -> Push {
        Push { by: ReaderId::random(), ..Push::anonymous(manner) }
    }

    /// The same under a fixed id, for a fold, which has to give the same result each time.
    pub(crate) fn anonymous(manner: Manner) -> Push {
        let (by, collected) = (ReaderId::unknown(), manner != Manner::Watcher);
        Push { by, form: Form::Whole, receipts: false, client: None, channel: None, collected, manner, part: None }
    }

    fn carries_text(&self) -> bool {
        !matches!(self.form, Form::Digest(_))
    }
}

/// Why a message is held, which decides what releases it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldReason {
    /// The policy stops all mail.
    Closed,
    /// The recipient can act with no prompt, and did not ask for it. This is the default because it lasts longer.
    #[default]
    Unasked,
    /// The host that it is for gives this one too low a level. That host does not store it meanwhile.
    Level,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RecordEvent {
    /// Keeps the envelope for after the inbox line is released.
    Sent {
        envelope: Box<Envelope>,
    },
    /// The claim: it is about to be written. From here on it cannot be withdrawn, and any other push may be a repeat.
    Pushed(Push),
    /// That write failed before its first byte.
    Unpushed {
        by: ReaderId,
    },
    /// The consumer took that write.
    Handed {
        by: ReaderId,
    },
    /// The consumer took what the recipient printed with a command of its own.
    Fetched(Push),
    /// A notice that mail is waiting went out. The message itself is still in no channel.
    Noticed,
    Requeued,
    Previewed {
        form: Form,
    },
    Seen,
    Answered {
        by: MessageId,
    },
    /// The recipient answered before it had the whole text. That makes it `answered` only once it is seen.
    Replied {
        by: MessageId,
    },
    Held {
        #[serde(default)]
        reason: HoldReason,
    },
    Released,
    Refused {
        /// Whether the refusal loses a race against a claim. In format 1 it wins, and the line is released.
        #[serde(default)]
        if_unshown: bool,
    },
    Expired,
    Cancelled,
    Unconfirmed,
    /// A ping was given up, whether or not a channel had it.
    Dropped,
    /// Its sender no longer wants it kept.
    Abandoned,
    /// It continues in another session's mailbox.
    Moved {
        to: Endpoint,
        /// Whether the move loses a race against a claim.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        if_unshown: bool,
    },
    /// The session that it moved to has it, durably.
    Copied,
    /// The host that it is for has it, in this state, or has settled never to take it.
    Reported(Report),
    /// That host does not take it at the level that it gives this one.
    Barred {
        called: Host,
    },
    /// That host no longer knows it.
    Lost,
    /// It has been offered to that host, which is to be asked to withdraw it.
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
    /// Those of them that carried its text.
    pub(crate) text_exposures: u32,
    /// Those of them that carried all of its text.
    pub(crate) whole_exposures: u32,
    /// The parts that went out on their own.
    pub(crate) parts_exposed: Vec<usize>,
    /// Pushes that a consumer is known to have taken.
    pub(crate) taken_pushes: u32,
    /// How often its recipient has printed it, or its preview, with a command of its own.
    pub(crate) fetches: u32,
    /// When it last began to do so, or to print a part.
    pub printed_at: Option<Millis>,
    pub(crate) notices: u32,
    /// The latest push that could deliver it.
    pub push: Option<Push>,
    /// The pushes since it was last queued. Readers race, so the one that is taken need not be the latest.
    under_way: Vec<Push>,
    /// Whether the model saw a real preview, which is more than a digest line.
    pub preview_seen: bool,
    pub hold_reason: HoldReason,
    pub answer: Option<MessageId>,
    pub moved_to: Option<Endpoint>,
    pub(crate) copied: bool,
    /// Whether it is no longer kept, in a state that would otherwise not be final.
    pub abandoned: bool,
    /// Whether someone here has asked that it be kept no longer.
    pub called_off: bool,
    /// Whether it became final and was deleted since it was last read. `state` is then out of date.
    pub pruned: bool,
    /// How many events have changed its state. Of two reports across a link, this tells the later.
    pub(crate) revision: u32,
    pub far: FarStatus,
}

impl MessageStatus {
    /// Whether nothing more is owed to this message here, so that its inbox line may be released.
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

    /// Whether a channel that can confirm nothing took its text.
    pub fn is_handed_for_good(&self) -> bool {
        self.state == State::Handed && self.push.as_ref().is_some_and(|push| !push.receipts && push.carries_text())
    }

    /// Whether the model saw it or its preview, or a channel that can confirm nothing took it.
    pub fn has_arrived(&self) -> bool {
        matches!(self.state, State::Seen | State::Answered) || self.preview_seen || self.is_handed_for_good()
    }

    /// Whether a channel could not read its text. Every other way to `unconfirmed` leads through a push or a notice.
    pub fn has_lost_text(&self) -> bool {
        self.state == State::Unconfirmed && (self.far.has_lost_text || (self.exposures == 0 && self.notices == 0))
    }

    /// Whether it waits for a channel.
    pub fn is_queued(&self) -> bool {
        self.state == State::Queued && !self.is_final()
    }

    /// Whether it can still be cancelled, expire or be refused, each of which promises that it was never shown.
    pub fn is_withdrawable(&self) -> bool {
        !self.is_final() && self.exposures == 0
    }

    /// Whether its recipient is known to lack some of its text, which must then stay in its inbox.
    pub fn has_unread_text(&self) -> bool {
        let partly_pushed = self.push.as_ref().is_some_and(|push| push.form != Form::Whole);
        let only_glimpsed = self.exposures > 0 && self.whole_exposures == 0;
        !self.is_final() && (partly_pushed || only_glimpsed || matches!(self.state, State::Previewed | State::Held))
    }

    /// Whether any push, even a digest's, may have reached a reader or another host.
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

    /// Whether the message has had as many of `attempts` as any message may have with no receipt.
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
        self.parts_exposed.extend(push.part);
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

    /// Ends it as `withdrawn` if that is true, and otherwise as `unconfirmed`.
    fn give_up(&mut self, withdrawn: State) {
        if self.exposures == 0 {
            self.state = withdrawn;
        } else {
            (self.state, self.abandoned) = (State::Unconfirmed, true);
        }
    }

    /// Applies `event` if it is legal now, and says whether it was.
    pub(crate) fn apply(&mut self, event: &RecordEvent, at: Millis) -> bool {
        use State::*;
        let open = !self.is_final();
        let from = |states: &[State]| open && states.contains(&self.state);
        let (queued, showable) = (from(&[Queued]), from(&[Queued, Handed, Previewed, Unconfirmed]));
        let is_print = showable && matches!(event, RecordEvent::Pushed(push) if push.manner == Manner::Fetch);
        let printed_at = is_print.then_some(at).or(self.printed_at);
        match event {
            RecordEvent::Pushed(push) if queued && push.manner != Manner::Glimpse => {
                self.expose(push);
                (self.push, self.printed_at) = (Some(push.clone()), printed_at);
                self.under_way.push(push.clone());
            }
            // This leaves `changed_at` alone, since the waits that start there are for the last push that delivers.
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
                // In format 1 a fetch has no manner, and may have no claim before it.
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
                (self.state, self.push, self.preview_seen) = (Queued, None, false);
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
            RecordEvent::Held { reason } if queued => (self.state, self.hold_reason) = (Held, *reason),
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
                (self.state, self.hold_reason, self.far.called) = (Held, HoldReason::Level, Some(called.clone()))
            }
            RecordEvent::Lost if open && self.far.stored.is_some() => {
                (self.state, self.preview_seen, self.far.stored) = (Queued, false, None)
            }
            RecordEvent::Recalled { recall } if open && Some(*recall) > self.far.recall => {
                self.far.recall = Some(*recall)
            }
            _ => return false,
        }
        self.called_off |= matches!(event, RecordEvent::Abandoned) || self.far.recall == Some(Recall::OrAbandon);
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

    /// Every sequence of up to five events: a withdrawn message was never exposed, and a final state stays final.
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
