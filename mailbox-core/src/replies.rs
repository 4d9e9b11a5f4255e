//! Decides whether a reply is the answer to the message that it names. All sending and receiving code uses this rule.

use crate::{Endpoint, Mailbox, Message, Sender, State};

/// How a reply relates to the message that the reply names, which is called the question here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    /// The reply goes to somebody other than the question's sender.
    ToThirdParty,
    /// The reply goes to the question's sender, and is not from the question's recipient.
    Remark,
    /// The reply has no sender's address. Such a reply is the answer only if the question's recipient is a script, and
    /// the mailbox cannot tell a script from an agent.
    Unsigned,
    /// The question went to another host, and the reply is from a different address on that host. Only that host can
    /// tell whether the address is the recipient's new id after `/clear`.
    FromRecipientsHost,
    /// The reply goes from the question's recipient to the question's sender.
    Answer,
}

#[doc(hidden)]
impl Mailbox {
    /// Classifies a reply to `question` that goes from `from` to `to`. Either party may have a new id since `/clear`.
    pub fn judge_reply(&self, from: &Sender, to: &Endpoint, question: &Message) -> ReplyKind {
        if !self.is_asker(to, question) {
            return ReplyKind::ToThirdParty;
        }
        if from.host != question.envelope.to.outbox_of() {
            return ReplyKind::Remark;
        }
        let is_recipient = |sender: &Endpoint| {
            question.recipient() == *sender || self.destination(&question.envelope.to).is_ok_and(|now| now == *sender)
        };
        match &from.id {
            Some(sender) if is_recipient(sender) => ReplyKind::Answer,
            _ if from.host.is_some() => ReplyKind::FromRecipientsHost,
            None if !question.envelope.to.is_person() => ReplyKind::Unsigned,
            _ => ReplyKind::Remark,
        }
    }

    /// Where mail for the sender of `question` goes now, after any forwards. `None` if the sender gave no address.
    pub fn asker_of(&self, question: &Message) -> Option<Endpoint> {
        self.destination(question.envelope.from.id.as_ref()?).ok()
    }

    /// Whether mail for `endpoint` reaches the sender of `question`.
    pub fn is_asker(&self, endpoint: &Endpoint, question: &Message) -> bool {
        self.asker_of(question).is_some_and(|asker| self.destination(endpoint).is_ok_and(|now| now == asker))
    }
}

impl Message {
    /// Whether the message was withdrawn, so that it does not count as anybody's answer.
    pub fn is_withdrawn(&self) -> bool {
        matches!(self.status.state, State::Cancelled | State::Expired)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Clock, FarRoute, Host};

    #[test]
    fn only_the_recipients_reply_to_the_asker_is_an_answer() {
        use ReplyKind::*;
        let folder = tempfile::tempdir().unwrap();
        let mailbox = Mailbox::open(folder.path().join("mailbox")).unwrap();
        let (id, host) = (|text: &str| text.parse::<Endpoint>().unwrap(), "devbox".parse::<Host>().unwrap());
        let sender = |text: &str| Sender { id: text.parse().ok(), ..Sender::default() };
        let far = |text: &str| Sender { host: Some(host.clone()), ..sender(&format!("link---devbox---{text}")) };
        let question_to =
            |to| Message::unrecorded(mailbox.plain_envelope(to, sender("alice"), b"why"), &Clock::default());
        let (local, to_person) = (question_to(id("bob")), question_to(Endpoint::Person));
        let mut distant = question_to(host.outbox());
        distant.envelope.far = Some(FarRoute { to: id("bob"), name: None, answers: false, former_ids: <_>::default() });
        mailbox.forward(&id("alice"), &id("alice2")).unwrap();
        mailbox.forward(&id("bob"), &id("bob2")).unwrap();
        for (from, to, question, expected) in [
            (sender("bob"), "alice", &local, Answer),
            (sender("bob2"), "alice2", &local, Answer),
            (sender("bob"), "carol", &local, ToThirdParty),
            (sender("carol"), "alice", &local, Remark),
            (sender(""), "alice", &local, Unsigned),
            (far("bob"), "alice", &local, Remark),
            (sender("human"), "alice", &to_person, Answer),
            (sender(""), "alice", &to_person, Remark),
            (far("bob"), "alice", &distant, Answer),
            (far("carol"), "alice", &distant, FromRecipientsHost),
            (sender("link---devbox---bob"), "alice", &distant, Remark),
            (sender(""), "alice", &distant, Remark),
        ] {
            assert_eq!(mailbox.judge_reply(&from, &id(to), question), expected, "{from:?} to {to}");
        }
    }
}
