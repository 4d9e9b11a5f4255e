//! A ping: a token that a session sends itself, to test its own watcher and channel.

use std::time::Duration;

use mailbox_core::internal::{Draft, Envelope, Kind, Message, Presence, RecordEvent};
use mailbox_core::{MessageId, State, time};

use crate::addressing::actor::Actor;
use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::Result;
use crate::powers::proving;
use crate::receipts::recipient::Recipient;
use crate::sending::author::Author;
use crate::sending::states;
use crate::waiting::poll;

/// A ping that has been sent and waited for.
pub struct Ping {
    message: Message,
    /// Why the watcher's channel did not take the ping. `None` if the channel took the ping.
    pub obstacle: Option<String>,
}

impl Ping {
    /// Sends a token to `actor`, and waits up to `timeout` for the channel of `actor`'s watcher to take the token.
    pub fn send(context: &Context, actor: &Actor, timeout: Duration) -> Result<Ping> {
        let session_mailbox = context.create_mailbox()?.for_session(&actor.id);
        let (sender, id) =
            (Author::new(context, Some(actor), Some("ping"), &NameBook::default()).sender, MessageId::random());
        let body = format!("ping {id}");
        let expires_at = Some(time::now() + timeout.as_millis() as u64);
        let envelope = Envelope {
            id,
            kind: Kind::Ping,
            expires_at,
            ..session_mailbox.mailbox().plain_envelope(actor.id.clone(), sender, body.as_bytes())
        };
        proving::prove_own(context, session_mailbox.mailbox(), &envelope, body.as_bytes())?;
        let mut message = session_mailbox.intake().send(Draft::new(envelope, body.as_bytes()))?.message;

        let is_drained = |message: &Message| message.status.was_taken() || message.status.was_announced();
        poll(timeout, || {
            session_mailbox.records().refresh(&mut message)?;
            Ok(is_drained(&message)
                || message.status.state != State::Queued
                || !matches!(session_mailbox.lease_file().presence()?, Presence::Live(_)))
        })?;
        session_mailbox.records().refresh(&mut message)?;
        let obstacle = match message.status.state {
            _ if is_drained(&message) => return Ok(Ping { message, obstacle: None }),
            State::Held | State::Refused => states::explain(&message),
            _ => "nothing took it from the watcher".to_owned(),
        };
        session_mailbox.records().observe(&mut message, RecordEvent::Dropped);
        Ok(Ping { message, obstacle: Some(obstacle) })
    }

    pub fn token(&self) -> &MessageId {
        self.message.id()
    }

    /// Waits up to `timeout` for the transcript to show that the client took the token.
    pub fn is_received(&self, context: &Context, actor: &Actor, timeout: Duration) -> Result<bool> {
        let mut recipient = Recipient::new(context, &actor.id, actor.session.as_ref().map(|caller| caller.agent));
        poll(timeout, || {
            Ok(recipient.read_transcript(self.message.envelope.sent_at).is_ok()
                && recipient.tracker.was_taken(self.token()))
        })
    }
}
