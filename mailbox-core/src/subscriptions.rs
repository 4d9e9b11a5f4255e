//! What a sender leaves in its own folder: things for its watcher to look after, and claims on answers.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::envelope::json;
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::time::{Millis, distance};
use crate::{Mailbox, Message, MessageId, Result, SessionId, SessionMailbox};

/// The folder of subscriptions, under its name in format 1.
pub(crate) const SUBSCRIPTIONS: &str = "errands";
const WATCHES: &str = "watches";

/// A command that has not renewed its claim on an answer for this long has been stopped.
const CLAIM_STALE_AFTER: Duration = Duration::from_secs(15);

/// Something that a session wants one notice about. With no daemon, its own watcher keeps an eye on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "errand", rename_all = "snake_case")]
pub enum Subscription {
    /// The fate of the message whose id names the subscription. `reachable` is whether it was sent to a listening session.
    Mail { to: SessionId, at: Millis, reachable: bool },
    /// The moment when a session has nothing more to do.
    Idle { session: SessionId, at: Millis },
}

/// A session's standing watches, locked against other changes. What the file holds is the engine's concern.
pub struct WatchFile {
    session_mailbox: SessionMailbox,
    _lock: File,
}

impl WatchFile {
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        self.session_mailbox.watches()
    }

    /// Replaces the content durably, or with `None` deletes it.
    pub fn write(&self, content: Option<&[u8]>) -> Result<()> {
        self.session_mailbox.in_spool(|spool| {
            match content {
                Some(bytes) => drop(spool.replace_with(WATCHES, bytes, sync_data)?),
                None => spool.remove(WATCHES)?,
            }
            spool.sync()
        })
    }
}

/// While this lives, the asker's watcher leaves answers to one question alone. A killed asker's claim ends with it.
pub struct AnswerClaim {
    session_mailbox: SessionMailbox,
    name: String,
    lock: File,
}

impl AnswerClaim {
    /// Shows that the asker still runs. If this fails, the answer may come by the watcher too.
    pub fn beat(&self) {
        let _ = self.lock.set_modified(SystemTime::now());
    }
}

impl Drop for AnswerClaim {
    fn drop(&mut self) {
        // Commands that wait for one answer share the file. Only the last can lock it alone, and removes it.
        if let (Ok(()), Ok(Some(spool))) = (self.lock.try_lock(), self.session_mailbox.spool()) {
            let _ = spool.remove(&self.name);
        }
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Whether a command is waiting for an answer to `question`.
    pub fn is_awaited(&self, question: &Message) -> bool {
        let asker = question.envelope.from.id.as_ref().and_then(|asker| self.destination(asker).ok());
        asker.is_some_and(|asker| self.for_session(&asker).claim_renewed_at(question.id()).is_some())
    }

    /// Whether mail from `sender` can answer `question`: it is the recipient, under its old id or its new one.
    pub fn is_recipient(&self, sender: &SessionId, question: &Message) -> bool {
        question.recipient() == *sender || self.destination(&question.envelope.to).is_ok_and(|to| to == *sender)
    }
}

impl SessionMailbox {
    pub fn add_subscription(&self, id: &MessageId, subscription: &Subscription) -> Result<()> {
        self.in_spool(|spool| spool.make_child(SUBSCRIPTIONS)?.replace(id.as_str(), &json(subscription)).map(drop))
    }

    fn subscriptions_dir(&self) -> Result<Option<crate::dir::Dir>> {
        Ok(self.spool()?.map(|spool| optional(spool.child(SUBSCRIPTIONS))).transpose()?.flatten())
    }

    pub fn subscriptions(&self) -> Result<Vec<MessageId>> {
        let names = self.subscriptions_dir()?.map(|dir| dir.list("")).transpose()?.unwrap_or_default();
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub fn subscription(&self, id: &MessageId) -> Result<Option<Subscription>> {
        let bytes = self.subscriptions_dir()?.map(|dir| dir.read(id.as_str())).transpose()?.flatten();
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Whether it has subscription `id`, under any of its ids.
    pub(crate) fn is_subscribed_to(&self, id: &MessageId) -> bool {
        // They move from the earlier ids to the later, so this order misses none.
        self.ids().iter().rev().any(|own| matches!(own.subscription(id), Ok(Some(_))))
    }

    pub fn end_subscription(&self, id: &MessageId) -> Result<()> {
        self.subscriptions_dir()?.map_or(Ok(()), |dir| dir.remove(id.as_str()))
    }

    /// Ends a subscription that may not have been taken over since `/clear`.
    pub fn end_subscription_everywhere(&self, id: &MessageId) -> Result<()> {
        self.ids().iter().rev().try_for_each(|own| own.end_subscription(id))
    }

    /// Takes over the subscriptions that the session had under an id from before `/clear`.
    pub fn inherit_subscriptions(&self, old: &SessionMailbox) -> Result<()> {
        for id in old.subscriptions()? {
            if let Some(subscription) = old.subscription(&id)? {
                self.add_subscription(&id, &subscription)?;
            }
            old.end_subscription(&id)?;
        }
        Ok(())
    }

    /// What the file of its watches holds, if it has any.
    pub fn watches(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.spool()?.map(|spool| spool.read(WATCHES)).transpose()?.flatten())
    }

    /// What this session has read of session `read`, if it has had to keep that here.
    pub fn bookmark(&self, read: &SessionId) -> Result<Option<Vec<u8>>> {
        const MAX_BYTES: u64 = 16 << 20;
        Ok(self.spool()?.map(|spool| spool.read_up_to(&format!("{read}.read"), MAX_BYTES)).transpose()?.flatten())
    }

    pub fn set_bookmark(&self, read: &SessionId, marks: &[u8]) -> Result<()> {
        self.in_spool(|spool| spool.replace(&format!("{read}.read"), marks).map(drop))
    }

    pub fn lock_watches(&self, timeout: Duration) -> Result<WatchFile> {
        let lock = self.in_spool(|spool| spool.lock("watching", timeout))?;
        Ok(WatchFile { session_mailbox: self.clone(), _lock: lock })
    }

    /// Notes the latest question that this session has put to `asked`, so that `asked` can find it without a search.
    pub fn note_question(&self, asked: &SessionId, question: &MessageId) -> Result<()> {
        self.in_spool(|spool| spool.replace(&format!("{asked}.awaits"), question.as_str().as_bytes()).map(drop))
    }

    /// The question to `asked` whose answer a command of this session is waiting for.
    pub fn open_question_to(&self, asked: &SessionId) -> Option<MessageId> {
        let of_asked = self.mailbox.for_session(asked).ids();
        self.ids().iter().filter_map(|own| own.spool().ok()?).find_map(|spool| {
            let mut questions = of_asked.iter().filter_map(|one| spool.read_id(&one.name("awaits")).ok()?);
            questions.find(|question| spool.is_locked(&format!("{question}.asking")))
        })
    }

    pub fn claim_answer(&self, question: &MessageId) -> Result<AnswerClaim> {
        let name = format!("{question}.asking");
        let lock = self.in_spool(|spool| spool.lock_shared(&name, Duration::from_secs(2)))?;
        let claim = AnswerClaim { session_mailbox: self.clone(), name, lock };
        claim.beat();
        Ok(claim)
    }

    /// Whether a command is going to print the answer to `question`. One that is stopped must not hold up mail.
    pub fn is_answer_claimed(&self, question: &MessageId) -> bool {
        self.claim_renewed_at(question).is_some_and(|at| distance(at) < CLAIM_STALE_AFTER)
    }

    /// A command that waits for an answer can outlive the id under which it asked.
    fn claim_renewed_at(&self, question: &MessageId) -> Option<Millis> {
        let name = format!("{question}.asking");
        self.ids()
            .iter()
            .filter_map(|own| own.spool().ok()?)
            .filter(|spool| spool.is_locked(&name))
            .find_map(|spool| spool.modified(&name))
    }
}
