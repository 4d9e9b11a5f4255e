//! Sending a message, cancelling a message, and asking for a message's state.

use std::str::FromStr;
use std::time::Duration;

use crate::{
    Destination, Draft, Endpoint, Envelope, Error, Fact, Letter, Mailbox, Message, MessageId, Name, Proofs,
    RecordEvent, ReplyKind, Result, Sender, Sent, SessionId, State, frame, text,
};

/// Where a message is sent.
///
/// ```
/// use mailbox_core::Address;
///
/// assert_eq!("@API".parse::<Address>()?, Address::Name("api".parse()?));
/// assert_eq!("ci-bot".parse::<Address>()?, Address::Session("ci-bot".parse()?));
/// assert!("../elsewhere".parse::<Address>().is_err());
/// # Ok::<(), mailbox_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// A session's whole id, or a program's own address. Mail follows a session whose id `/clear` has changed.
    Session(SessionId),
    /// The session that holds this name, which is given without the `@`. Waiting mail follows the name to a new holder.
    /// The name `human` stands for the person at this machine.
    Name(SessionId),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Address> {
        match text.strip_prefix('@') {
            Some(name) => name.to_ascii_lowercase().parse().map(Address::Name),
            None => text.parse().map(Address::Session),
        }
    }
}

impl From<SessionId> for Address {
    fn from(session: SessionId) -> Address {
        Address::Session(session)
    }
}

/// A message that the mailbox has stored, from [`Mailbox::send`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// The message's id.
    pub id: MessageId,
    /// Whether `id` belongs to an earlier message with the same [key](Outgoing::key), so that nothing was sent now.
    pub is_earlier: bool,
}

/// A message that has yet to be sent, with [`Mailbox::send`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Outgoing {
    to: Address,
    body: Vec<u8>,
    sender: Sender,
    re: Option<MessageId>,
    key: Option<String>,
    ttl: Option<Duration>,
}

impl Outgoing {
    /// A message with no reply address. The body has to be text of at most 16 MiB.
    pub fn new(to: Address, body: impl Into<Vec<u8>>) -> Outgoing {
        Outgoing { to, body: body.into(), sender: Sender::default(), re: None, key: None, ttl: None }
    }

    /// Sets the address that replies go to. The address is not verified: any process of the same OS user can claim it.
    pub fn sender(mut self, address: SessionId) -> Outgoing {
        self.sender.id = Some(address.into());
        self
    }

    /// Sets the sender's name, as the recipient is shown it. The name is cut to one line of 60 characters.
    pub fn label(mut self, label: &str) -> Outgoing {
        self.sender.label = frame::label(label);
        self
    }

    /// Marks the outgoing message as a reply to `message`, which the mailbox must still have.
    /// Replying does not acknowledge `message`.
    ///
    /// If the reply goes from the recipient of `message` to its sender, `message` becomes [`State::Answered`] once
    /// `message` has been acknowledged.
    pub fn replying_to(self, message: MessageId) -> Outgoing {
        Outgoing { re: Some(message), ..self }
    }

    /// Makes a retry harmless: a later send to the same recipient with the same key sends nothing.
    ///
    /// All of a recipient's senders share one set of keys, and a key lasts for as long as its message is kept. The
    /// later send fails if the two bodies differ, or if the earlier message was cancelled or refused. If the earlier
    /// message expired, the key is free to be used again.
    pub fn key(self, key: &str) -> Outgoing {
        Outgoing { key: Some(key.to_owned()), ..self }
    }

    /// Withdraws the message, as [`State::Expired`], if no consumer has received the message within `ttl`.
    ///
    /// If a consumer has received the message and has not acknowledged it by then, the message becomes
    /// [`State::Unconfirmed`] and does not come again.
    pub fn time_to_live(self, ttl: Duration) -> Outgoing {
        Outgoing { ttl: Some(ttl), ..self }
    }
}

impl Mailbox {
    /// Stores a message durably, whether or not the recipient is listening now.
    ///
    /// The recipient's id has to be whole: a UUID, an address that has had a watcher or mail, or the address of the
    /// sender who is replied to. Any other id is [`Error::NoSuchSession`], so that a typo or a short id does not create
    /// an address that nobody reads.
    ///
    /// ```
    /// use mailbox_core::{Mailbox, Outgoing, State};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let mailbox = Mailbox::open(folder.path().join("mailbox"))?;
    /// let session = "8597cf76-df78-4a0e-9c1b-5d2f0e6a7b34".parse()?;
    /// let news = Outgoing::new(session, "PR 14 is merged").key("pr-14");
    /// let first = mailbox.send(news.clone())?;
    /// assert_eq!(mailbox.state(&first.id)?, State::Queued);
    ///
    /// let retry = mailbox.send(news)?;
    /// assert!(retry.is_earlier && retry.id == first.id);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn send(&self, Outgoing { to, body, sender, re, key, ttl }: Outgoing) -> Result<Accepted> {
        self.check_in_place()?;
        text::check(&body)?;
        let re = re.map(|id| self.current(&id)).transpose()?;
        let letter = Letter { from: sender, body: &body, re, key: key.as_deref(), ttl, ..Letter::default() };
        let mut envelope = self.envelope_for(&letter, self.destination_of(to, letter.re.as_ref())?);
        self.prove(&mut envelope, &body)?;
        let Sent { message: mut sent, repeated } =
            self.for_session(&envelope.to).intake().send(Draft { key: letter.key, ..Draft::new(envelope, &body) })?;

        // The message is committed, so neither following the name nor marking a question as
        // answered may fail the send. Nothing is lost if one fails: a reader looks the name up
        // again, and an asker searches its inbox for the answer.
        let _ = self.follow_name(&mut sent);
        if let Some(mut question) = letter.re
            && self.judge_reply(&sent.envelope.from, &sent.envelope.to, &question) == ReplyKind::Answer
        {
            let replied = RecordEvent::Replied { by: sent.id().clone() };
            let _ = self.for_session(&question.envelope.to).records().append(&mut question, replied);
        }
        Ok(Accepted { id: sent.envelope.id, is_earlier: repeated })
    }

    fn destination_of(&self, address: Address, re: Option<&Message>) -> Result<Destination> {
        match address {
            Address::Session(session) => {
                let addressed = Endpoint::from(session.clone());
                let is_asker = re.is_some_and(|question| question.envelope.from.id.as_ref() == Some(&addressed));
                let is_known = !addressed.is_link() && self.for_session(&addressed).is_known();
                if !(is_asker || addressed.is_uuid() || addressed.is_person() || is_known) {
                    return Err(Error::NoSuchSession { session });
                }
                Ok(Destination { to: self.destination(&addressed)?, addressed, name: None })
            }
            Address::Name(typed) => {
                let name = Name::typed(typed.as_str())?;
                self.look_up(&name)?.ok_or_else(|| Error::NoSuchName { name: SessionId::trusted(name.to_string()) })
            }
        }
    }

    /// Writes the message's proof, if one is needed. The caller is a program and not an agent's session, so the
    /// envelope is marked `confined` (unable to write a proof) only if the program itself runs in a sandbox.
    fn prove(&self, envelope: &mut Envelope, body: &[u8]) -> Result<()> {
        let (proofs, presence) = (Proofs::of(self), self.for_session(&envelope.to).lease_file().presence()?);
        let is_default = std::env::home_dir().is_some_and(|home| Mailbox::path_under(&home) == self.path());
        // Write no proof for a mailbox that no agent uses, so that nothing is left in the user's state folder.
        if (is_default || proofs.are_in_use()) && presence.calls_for_proof(envelope) {
            envelope.confined = !proofs.write_for(&presence, &Fact::mail(envelope, &[body]))?;
        }
        Ok(())
    }

    /// The state that has been recorded for a message. [`State::Seen`] is recorded by the recipient's watcher.
    pub fn state(&self, id: &MessageId) -> Result<State> {
        Ok(self.current(id)?.status.state)
    }

    /// Withdraws a message. True means that the message was never shown and never will be.
    /// False means that withdrawing came too late.
    ///
    /// ```
    /// use mailbox_core::{Mailbox, Outgoing, State};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let mailbox = Mailbox::open(folder.path().join("mailbox"))?;
    /// let session = "8597cf76-df78-4a0e-9c1b-5d2f0e6a7b34".parse()?;
    /// let id = mailbox.send(Outgoing::new(session, "wrong branch"))?.id;
    /// assert!(mailbox.cancel(&id)?);
    /// assert_eq!(mailbox.state(&id)?, State::Cancelled);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cancel(&self, id: &MessageId) -> Result<bool> {
        let mut message = self.current(id)?;
        self.withdraw(&mut message)?;
        Ok(matches!(message.status.state, State::Cancelled | State::Expired | State::Refused))
    }

    /// Fails if the mailbox's folder was moved, deleted or replaced. A program may keep a `Mailbox` open for a long
    /// time, and mail that is written to the old folder would reach nobody.
    pub(super) fn check_in_place(&self) -> Result<()> {
        if self.root.in_place() { Ok(()) } else { Err(Error::Gone { path: self.path().to_owned() }) }
    }

    /// Finds a message in the session that has it now, and expires the message if its deadline has passed.
    fn current(&self, id: &MessageId) -> Result<Message> {
        self.check_in_place()?;
        let mut message = self.find(id)?.ok_or_else(|| Error::NoSuchMessage { id: id.clone() })?;
        // Finishing a move needs a write. If the write fails, the message is still reported, under the old recipient.
        let _ = self.catch_up(&mut message);
        self.for_session(&message.envelope.to).records().expire(&mut message);
        Ok(message)
    }
}
