//! A message that has just been sent, and what its sender can be told of it.

use mailbox_core::frame::Frame;
use mailbox_core::internal::{AnswerClaim, ChannelName, Form, Holder, Message, Pin, Presence, Proofs, Trim};
use mailbox_core::{Mailbox, MessageId, text};

use crate::context::Context;
use crate::hosts::settings::{Level, LinkSettings};
use crate::powers::hosts;
use crate::reachability::Reach;
use crate::receipts::recipient::Recipient;

pub enum Question {
    /// The command that asked it is waiting for the answer.
    Awaited,
    /// That command has ended, and the answer is kept for a later one.
    Left(MessageId),
}

pub struct Posted {
    pub message: Message,
    pub reach: Reach,
    pub presence: Presence,
    /// Whether an earlier send had the same key, so that this one sent nothing.
    pub repeated: bool,
    /// The question that it answers, if that was sent with `--ask`.
    pub question: Option<Question>,
    pub claim: Option<AnswerClaim>,
    /// Keeps a message that is waited for from being pruned before the wait begins.
    pub pin: Option<Pin>,
    pub(super) far_obstacle: Option<String>,
}

impl Posted {
    /// The watcher that is expected to take it.
    pub fn holder(&self) -> Option<&Holder> {
        match &self.presence {
            Presence::Live(holder) | Presence::Lingering(holder) => Some(holder),
            _ => None,
        }
    }

    /// What is going to keep it from being shown, and what lifts that.
    pub fn obstacle(&self, context: &Context, mailbox: &Mailbox) -> Option<String> {
        let envelope = &self.message.envelope;
        let (to, is_collected) = (&envelope.to, matches!(self.question, Some(Question::Awaited)));
        if self.repeated {
            return None;
        }
        if let Some(host) = to.outbox_of() {
            let level = || LinkSettings::of(context).link(&host).ok()?.map(|link| link.sandboxed);
            let is_held = envelope.confined
                && level() < Some(Level::Send)
                && !hosts::is_within_reply(&Proofs::of(mailbox), &host, envelope);
            let there = || self.far_obstacle.as_ref().map(|why| format!("{host} says: {why}"));
            return is_held.then(|| hosts::why_held(&host)).or_else(there);
        }
        let mut recipient = Recipient::new(context, to, None);
        let mut obstacle = self.holder().filter(|_| !is_collected).and_then(|watcher| recipient.obstacle_to(watcher));
        let is_answer = |re| mailbox.for_session(to).questions().is_own_answer(re, envelope, &Proofs::of(mailbox));
        if obstacle.is_none() && envelope.confined && !envelope.re.as_ref().is_some_and(is_answer) {
            recipient.reload();
            obstacle = recipient.obstacle_to_confined();
        }
        obstacle.map(|obstacle| obstacle.for_sender(to))
    }

    /// The form in which that watcher is going to show it.
    pub fn form(&self, mailbox: &Mailbox, body: &[u8]) -> Form {
        if self.holder().is_some_and(|holder| holder.channel == ChannelName::Json) {
            return Form::Whole;
        }
        let envelope = &self.message.envelope;
        // Enough of a long body to overflow any event, in any encoding.
        let (text, path) = (
            text::decode(&body[..body.len().min(32 << 10)]),
            mailbox.for_session(&envelope.to).bodies().path(&envelope.id),
        );
        Frame { envelope, text: &text, path: &path, repeat: false, now: envelope.sent_at }.event(Trim::Nothing).1
    }
}

/// What to do when nothing listens for a recipient.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IfUnreachable {
    #[default]
    Refuse,
    Queue,
}
