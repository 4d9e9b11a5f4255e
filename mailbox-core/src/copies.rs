//! One send to several recipients. Each has a message of its own, and the copies share an id.

use std::collections::HashMap;

use crate::{Envelope, Error, Mailbox, Message, Result, SendId};

/// The ending of the file that says that a send is for this session too.
pub(crate) const ADDRESSED: &str = "addressed";

impl Envelope {
    /// What it shares with the other copies of its send, if that had several recipients.
    pub fn shared_id(&self) -> Option<&SendId> {
        self.broadcast.as_ref().map(|broadcast| &broadcast.id).or(self.copy_of.as_ref())
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Every copy that has `shared` for its shared id, and why any session could not be searched.
    pub fn copies(&self, shared: &SendId) -> Result<(Vec<Message>, Vec<Error>)> {
        let (mut copies, mut errors) = (HashMap::new(), Vec::new());
        for session in self.sessions()? {
            let keep = |message: Message| {
                let is_latest = message.status.moved_to.is_none() || !copies.contains_key(message.id());
                if is_latest && message.envelope.shared_id() == Some(shared) {
                    copies.insert(message.id().clone(), message);
                }
            };
            errors.extend(self.for_session(&session).inbox().visit_history(|_| true, keep).err());
        }
        let mut copies: Vec<Message> = copies.into_values().collect();
        copies.sort_by_key(|copy| copy.envelope.seq);
        Ok((copies, errors))
    }
}
