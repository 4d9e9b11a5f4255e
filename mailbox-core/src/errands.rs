//! What a sender leaves in its own folder: things for its watcher to look after, and claims on answers.

use std::fs::{File, TryLockError};

use serde::{Deserialize, Serialize};

use crate::dir::{READ, UPDATE};
use crate::envelope::json;
use crate::error::optional;
use crate::time::Millis;
use crate::{Mailbox, Message, MessageId, Result, SessionId, Slot};

pub(crate) const ERRANDS: &str = "errands";

/// Something that a session wants one notice about. With no daemon, its own watcher keeps an eye on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "errand", rename_all = "snake_case")]
pub enum Errand {
    /// The fate of the message whose id names the errand. `reachable` is whether it was sent to a listening session.
    Mail { to: SessionId, at: Millis, reachable: bool },
    /// The moment when a session has nothing more to do.
    Idle { session: SessionId, at: Millis },
}

/// While this lives, the asker's watcher leaves answers to one question alone. A killed asker's claim ends with it.
pub struct AnswerClaim {
    slot: Slot,
    name: String,
    _lock: File,
}

impl Drop for AnswerClaim {
    fn drop(&mut self) {
        if let Ok(Some(spool)) = self.slot.spool() {
            let _ = spool.remove(&self.name);
        }
    }
}

impl Mailbox {
    /// Whether a command is waiting for an answer to `question`.
    pub fn is_awaited(&self, question: &Message) -> bool {
        let asker = question.envelope.from.id.as_ref().and_then(|asker| self.destination(asker).ok());
        asker.is_some_and(|asker| self.slot(&asker).is_answer_claimed(question.id()))
    }

    /// Whether mail from `sender` can answer `question`: it is the recipient, under its old id or its new one.
    pub fn is_recipient(&self, sender: &SessionId, question: &Message) -> bool {
        question.envelope.to == *sender || self.destination(&question.envelope.to).is_ok_and(|to| to == *sender)
    }
}

impl Slot {
    pub fn add_errand(&self, id: &MessageId, errand: &Errand) -> Result<()> {
        self.make_spool()?.make_child(ERRANDS)?.replace(id.as_str(), &json(errand)).map(drop)
    }

    fn errands_dir(&self) -> Result<Option<crate::dir::Dir>> {
        Ok(self.spool()?.map(|spool| optional(spool.child(ERRANDS))).transpose()?.flatten())
    }

    pub fn errands(&self) -> Result<Vec<MessageId>> {
        let names = self.errands_dir()?.map(|dir| dir.list("")).transpose()?.unwrap_or_default();
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub fn errand(&self, id: &MessageId) -> Result<Option<Errand>> {
        let bytes = self.errands_dir()?.map(|dir| dir.read(id.as_str())).transpose()?.flatten();
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn finish_errand(&self, id: &MessageId) -> Result<()> {
        self.errands_dir()?.map_or(Ok(()), |dir| dir.remove(id.as_str()))
    }

    pub fn claim_answer(&self, question: &MessageId) -> Result<AnswerClaim> {
        let (spool, name) = (self.make_spool()?, format!("{question}.asking"));
        let lock = spool.open(&name, UPDATE)?;
        // Failing to lock means that another command waits for the same answer, which serves as well.
        let _ = lock.try_lock();
        Ok(AnswerClaim { slot: self.mailbox.slot(&self.session), name, _lock: lock })
    }

    pub fn is_answer_claimed(&self, question: &MessageId) -> bool {
        let file = self.spool().ok().flatten().and_then(|spool| spool.open(&format!("{question}.asking"), READ).ok());
        file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
