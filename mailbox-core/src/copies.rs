//! One send to several recipients. Each recipient gets a separate message, and the messages share a `SendId`.

use std::collections::HashMap;

use crate::{Envelope, Error, Mailbox, Message, Result, SendId};

/// The extension of the empty spool file that marks a session as one of a send's several recipients.
pub(crate) const ADDRESSED: &str = "addressed";

impl Envelope {
    /// The id that all the messages of one send share.
    /// `None` unless the send was a broadcast or had several recipients.
    pub fn shared_id(&self) -> Option<&SendId> {
        self.broadcast.as_ref().map(|broadcast| &broadcast.id).or(self.copy_of.as_ref())
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Every message of the send `shared`, and an error for each session that could not be searched.
    pub fn copies(&self, shared: &SendId) -> Result<(Vec<Message>, Vec<Error>)> {
        let (mut copies, mut errors) = (HashMap::new(), Vec::new());
        for session in self.sessions()? {
            let keep = |message: Message| {
                let is_latest = message.status.moved_to.is_none() || !copies.contains_key(message.id());
                if is_latest && message.envelope.shared_id() == Some(shared) {
                    copies.insert(message.id().clone(), message);
                }
            };
            if let Err(error) = self.for_session(&session).inbox().visit_history(|_| true, keep) {
                errors.push(error);
            }
        }
        let mut copies: Vec<Message> = copies.into_values().collect();
        copies.sort_by_key(|copy| copy.envelope.seq);
        Ok((copies, errors))
    }
}
