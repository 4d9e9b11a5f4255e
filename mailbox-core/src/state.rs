//! A message's state, as a pure fold over the events in its record.
//!
//! Racing processes never lock a record. Each appends its event and reads the record back, and the fold ignores an
//! event that came too late. So all of them agree on who won, and a stopped process blocks nobody.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::time::Millis;
use crate::{Envelope, MessageId, SessionId};

/// How often a channel may take one message, or a notice of it, with no receipt.
pub const MAX_HANDOVERS: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Queued,
    Handed,
    Previewed,
    Seen,
    Answered,
    Held,
    Refused,
    Expired,
    Cancelled,
    Unconfirmed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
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

/// One attempt to put a message before its recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    /// The watcher or command that pushed.
    pub by: MessageId,
    pub form: Form,
    /// Whether a transcript can confirm it.
    pub receipts: bool,
    /// The agent process that consumed the channel. To this crate it is only a label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// Whether it went out as a command's output, which a client shows only when it collects it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collected: bool,
}

impl Push {
    fn carries_text(&self) -> bool {
        !matches!(self.form, Form::Digest(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Keeps the envelope for after the inbox line is released.
    Sent {
        envelope: Box<Envelope>,
    },
    /// A watcher is about to write it. From here on, any other push is a possible repeat.
    Pushed(Push),
    /// That write failed before its first byte.
    Unpushed {
        by: MessageId,
    },
    /// The consumer took that write.
    Handed {
        by: MessageId,
    },
    /// The recipient printed it with a command of its own.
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
    Held,
    Released,
    Refused,
    Expired,
    Cancelled,
    Unconfirmed,
    /// A ping was given up, whether or not a channel had it.
    Dropped,
    /// It continues in another session's mailbox.
    Moved {
        to: SessionId,
    },
    /// An event from a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub state: State,
    /// When the last event that counted took place.
    pub changed_at: Millis,
    /// Pushes that may have reached a consumer.
    pub exposures: u32,
    /// Those of them that carried its text.
    pub text_exposures: u32,
    /// Pushes that a consumer is known to have taken.
    pub handovers: u32,
    pub notices: u32,
    /// The latest push.
    pub push: Option<Push>,
    /// Whether the model saw a real preview, which is more than a digest line.
    pub preview_seen: bool,
    pub answer: Option<MessageId>,
    pub moved_to: Option<SessionId>,
}

impl Status {
    /// Whether nothing more is owed to this message here, so that its inbox line may be released.
    pub fn is_final(&self) -> bool {
        self.moved_to.is_some()
            || match self.state {
                State::Seen | State::Answered | State::Refused | State::Expired | State::Cancelled => true,
                State::Handed => self.push.as_ref().is_some_and(|p| !p.receipts && p.carries_text()),
                State::Queued | State::Previewed | State::Held | State::Unconfirmed => false,
            }
    }

    /// Whether `watcher`'s push is the one under way.
    pub fn is_pushed_by(&self, watcher: &MessageId) -> bool {
        self.state == State::Queued
            && self.moved_to.is_none()
            && self.push.as_ref().is_some_and(|push| push.by == *watcher)
    }

    fn expose(&mut self, push: &Push) {
        self.exposures += 1;
        self.text_exposures += u32::from(push.carries_text());
        self.push = Some(push.clone());
    }

    /// Applies `event` if it is legal now, and says whether it was.
    pub(crate) fn apply(&mut self, event: &Event, at: Millis) -> bool {
        use State::*;
        let open = !self.is_final();
        let from = |states: &[State]| open && states.contains(&self.state);
        let untouched = from(&[Queued, Held, Unconfirmed]) && self.exposures == 0;
        match event {
            Event::Pushed(push) if from(&[Queued]) => {
                self.expose(push);
            }
            Event::Unpushed { by } if self.is_pushed_by(by) => {
                self.exposures = self.exposures.saturating_sub(1);
                let had_text = self.push.take().is_some_and(|push| push.carries_text());
                self.text_exposures = self.text_exposures.saturating_sub(had_text.into());
            }
            Event::Handed { by } if self.is_pushed_by(by) => {
                self.handovers += 1;
                self.state = Handed;
            }
            Event::Fetched(push) if from(&[Queued, Handed, Previewed, Unconfirmed]) => {
                self.expose(push);
                if self.state == Queued || !push.receipts {
                    self.handovers += 1;
                    self.state = Handed;
                }
            }
            Event::Noticed if from(&[Queued]) => self.notices += 1,
            Event::Requeued if from(&[Handed, Previewed, Unconfirmed]) => {
                (self.state, self.push, self.preview_seen) = (Queued, None, false)
            }
            Event::Previewed { form } if from(&[Queued, Handed, Previewed, Unconfirmed]) => {
                self.preview_seen |= *form == Form::Preview;
                self.state = Previewed;
            }
            Event::Seen if open => self.state = Seen,
            Event::Answered { by } if self.answer.is_none() && !matches!(self.state, Refused | Expired | Cancelled) => {
                (self.state, self.answer) = (Answered, Some(by.clone()));
            }
            Event::Held if from(&[Queued]) => self.state = Held,
            Event::Released if from(&[Held]) => self.state = Queued,
            Event::Refused if from(&[Queued, Held]) => self.state = Refused,
            Event::Expired if untouched => self.state = Expired,
            Event::Dropped if open => self.state = Expired,
            Event::Cancelled if untouched => self.state = Cancelled,
            Event::Unconfirmed if from(&[Queued, Handed]) => self.state = Unconfirmed,
            Event::Moved { to } if open => self.moved_to = Some(to.clone()),
            _ => return false,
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
        let by = MessageId::derived("watcher");
        let push = |receipts| Push { by: by.clone(), form: Form::Whole, receipts, client: None, collected: false };
        let events = [
            Event::Pushed(push(true)),
            Event::Pushed(push(false)),
            Event::Handed { by: by.clone() },
            Event::Fetched(push(true)),
            Event::Requeued,
            Event::Previewed { form: Form::Preview },
            Event::Seen,
            Event::Held,
            Event::Released,
            Event::Expired,
            Event::Cancelled,
            Event::Unconfirmed,
        ];
        for mut choice in 0..events.len().pow(5) {
            let (mut status, mut exposed) = (Status::default(), false);
            for _ in 0..5 {
                let (event, before) = (&events[choice % events.len()], status.clone());
                choice /= events.len();
                exposed |= status.apply(event, 0) && matches!(event, Event::Pushed(_) | Event::Fetched(_));
                assert!(!(exposed && matches!(status.state, State::Cancelled | State::Expired)));
                assert!(!before.is_final() || before == status, "{event:?} changed {before:?}");
            }
        }
    }
}
