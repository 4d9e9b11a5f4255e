//! All the mail that the mailbox remembers, kept up to date at the cost of what has changed.

use std::collections::HashMap;

use ccmail::failure::Result;
use ccmail::recipient::Recipient;
use ccmail::world::World;
use mailbox_core::time::{Millis, now};
use mailbox_core::{Kind, Mailbox, Message, MessageId, SessionId, text};

/// A longer body is not read for a listing.
const MAX_LISTED_BYTES: u64 = 256 << 10;
/// File times are coarse, so a folder that changed this recently is looked at again.
const TIME_GRAIN_MS: u64 = 2000;

#[derive(Default)]
pub struct Traffic {
    pub messages: HashMap<MessageId, Message>,
    /// What could not be read in the last update.
    pub faults: Vec<String>,
    looked_at: Option<Millis>,
    recipients: HashMap<SessionId, Recipient>,
}

impl Traffic {
    /// Catches up, and returns the messages that are new or in a new state, oldest first.
    pub fn update(&mut self, world: &World, mailbox: &Mailbox) -> Result<Vec<Message>> {
        let (since, with_lines) = (self.looked_at.replace(now()), mailbox.sessions_with_lines()?);
        let mut found: Vec<Message> = Vec::new();
        self.faults.clear();
        for session in mailbox.sessions()? {
            let slot = mailbox.slot(&session);
            if since.is_none_or(|since| slot.last_change().is_some_and(|at| at + TIME_GRAIN_MS >= since)) {
                match slot.history(|id| self.messages.get(id).is_some_and(|known| known.envelope.to == session)) {
                    Ok(history) => found.extend(history),
                    Err(error) => self.faults.push(error.to_string()),
                }
            }
        }
        found.retain(|message| message.status.moved_to.is_none() && message.envelope.kind != Kind::Ping);

        // A message that is not final can change, and so can one that has just been answered.
        let questions: Vec<&MessageId> = found
            .iter()
            .filter_map(|message| message.envelope.re.as_ref())
            .filter(|id| self.messages.contains_key(id))
            .collect();
        let mut open: HashMap<SessionId, Vec<Message>> = HashMap::new();
        for message in self
            .messages
            .values()
            .chain(&found)
            .filter(|message| !message.status.is_final() || questions.contains(&message.id()))
        {
            open.entry(message.envelope.to.clone()).or_default().push(message.clone());
        }
        self.recipients.retain(|session, _| open.contains_key(session));
        for (session, mut messages) in open {
            let slot = mailbox.slot(&session);
            let recipient =
                self.recipients.entry(session.clone()).or_insert_with(|| Recipient::new(world, &session, None));
            let refreshed = messages.iter_mut().try_for_each(|message| slot.refresh(message)).map_err(Into::into);
            let settled = refreshed.and_then(|()| {
                if with_lines.contains(&session) { recipient.settle(&slot, &mut messages) } else { Ok(()) }
            });
            self.faults.extend(settled.err().map(|failure| failure.message));
            found.extend(messages.into_iter().filter(|message| message.status.moved_to.is_none()));
        }

        let mut changed: HashMap<MessageId, Message> =
            found.into_iter().map(|message| (message.id().clone(), message)).collect();
        changed.retain(|id, message| {
            let before = self.messages.insert(id.clone(), message.clone());
            before.is_none_or(|before| {
                (before.status.state, &before.envelope.to) != (message.status.state, &message.envelope.to)
            })
        });
        Ok(in_order(changed.into_values().collect()))
    }
}

pub fn in_order(mut messages: Vec<Message>) -> Vec<Message> {
    messages.sort_by_key(|message| (message.envelope.sent_at, message.envelope.seq));
    messages
}

/// The id that all the messages of one conversation share.
pub fn thread_of(message: &Message) -> &MessageId {
    message.envelope.thread.as_ref().unwrap_or(message.id())
}

/// A message's text, unless it is too long to list or has gone.
pub fn body(mailbox: &Mailbox, message: &Message) -> Option<String> {
    let bytes = (message.envelope.size <= MAX_LISTED_BYTES)
        .then(|| mailbox.slot(&message.envelope.to).body(&message.envelope).ok())??;
    Some(text::decode(&bytes))
}

/// What stands for a body that is not listed.
pub fn placeholder(message: &Message) -> String {
    format!("[{} bytes: ccmail show {}]", message.envelope.size, message.id())
}
