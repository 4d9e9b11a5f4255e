//! A message that has just been sent, and what can be reported to its sender.

use mailbox_core::frame::Frame;
use mailbox_core::internal::{AnswerClaim, ChannelName, Form, Holder, Message, Pin, Presence, Proofs, Trim};
use mailbox_core::{Mailbox, MessageId, text};

use crate::context::Context;
use crate::hosts::settings::{Level, LinkSettings};
use crate::powers::hosts;
use crate::reachability::Reach;
use crate::receipts::recipient::Recipient;

pub enum Question {
    /// The command that asked the question is still waiting for the answer.
    Awaited,
    /// The command that asked the question has ended, so the answer is kept for a later command.
    Left(MessageId),
}

pub struct Posted {
    pub message: Message,
    pub reach: Reach,
    pub presence: Presence,
    /// Whether an earlier send had the same idempotency key, in which case this send stored nothing.
    pub repeated: bool,
    /// The question that the message answers, if the question was sent with `--ask`.
    pub question: Option<Question>,
    pub claim: Option<AnswerClaim>,
    /// Keeps the message from being pruned between the send and the start of a wait for the message.
    pub pin: Option<Pin>,
    pub(super) far_obstacle: Option<String>,
}

impl Posted {
    /// The watcher that is expected to take the message.
    pub fn holder(&self) -> Option<&Holder> {
        match &self.presence {
            Presence::Live(holder) | Presence::Lingering(holder) => Some(holder),
            _ => None,
        }
    }

    /// What will keep the message from being shown, and how to lift that obstacle.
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
        let mut obstacle = match self.holder() {
            Some(watcher) if !is_collected => recipient.obstacle_to(watcher),
            _ => None,
        };
        let is_answer = |re| mailbox.for_session(to).questions().is_own_answer(re, envelope, &Proofs::of(mailbox));
        if obstacle.is_none() && envelope.confined && !envelope.re.as_ref().is_some_and(is_answer) {
            recipient.reload();
            obstacle = recipient.obstacle_to_confined();
        }
        obstacle.map(|obstacle| obstacle.for_sender(to))
    }

    /// The form, such as whole or preview, in which the recipient's watcher will show the message.
    pub fn form(&self, mailbox: &Mailbox, body: &[u8]) -> Form {
        if self.holder().is_some_and(|holder| holder.channel == ChannelName::Json) {
            return Form::Whole;
        }
        let envelope = &self.message.envelope;
        // 32 KiB of a body overflows any event in any encoding, so the rest need not be decoded.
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
