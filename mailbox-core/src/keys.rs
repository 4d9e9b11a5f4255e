//! Keys, which make a retry harmless.
//!
//! A key is bound to a message for its recipient, and for the name that the message was sent to. It is stored before
//! the commit, and counts only if its message exists. So a sender that dies between the two has not used it up.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use crate::dir::Dir;
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::send::LOCK_TIMEOUT;
use crate::{
    Attachment, Envelope, Error, Mailbox, Message, MessageId, Name, Result, SessionMailbox, State, derived_token,
};

/// In `names/`: the folder of the keys that were used for a name, which last whoever holds the name, and of the locks.
const NAME_KEYS: &str = ".keys";

fn file_of(key: &str) -> String {
    format!("{}.key", derived_token(key))
}

/// The file that stands for a session's `file` among the keys of `name`.
fn file_for_name(name: &Name, file: &str) -> String {
    file_of(&format!("{name} {file}"))
}

fn bind(folder: &Dir, file: &str, id: &MessageId) -> Result<()> {
    folder.replace_with(file, id.as_str().as_bytes(), sync_data)?;
    folder.sync()
}

/// What a send finds of its key.
pub(crate) enum Reservation {
    /// The key is this send's.
    Made {
        _lock: KeyLock,
    },
    Earlier(Box<Message>),
}

/// Makes the sends under one key take turns. `/clear`, or a name's move, can take them to different sessions.
pub(crate) struct KeyLock {
    folder: Dir,
    name: String,
    _lock: File,
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        let _ = self.folder.remove(&self.name);
    }
}

/// Fails unless `earlier`, which has the key of a send, can stand for that send.
pub(crate) fn check_retry(
    earlier: &Message,
    body: &[u8],
    attachments: &[Attachment],
    re: Option<&MessageId>,
) -> Result<()> {
    let (id, state) = (earlier.id().clone(), earlier.status.state);
    let envelope = &earlier.envelope;
    if !envelope.describes(body) || envelope.attachments != attachments || envelope.re.as_ref() != re {
        Err(Error::KeyOfOther { id })
    } else if matches!(state, State::Cancelled | State::Refused) {
        Err(Error::KeyOfWithdrawn { id, state })
    } else {
        Ok(())
    }
}

impl Mailbox {
    fn make_name_keys(&self) -> Result<Dir> {
        self.root.make_child("names")?.make_child(NAME_KEYS)
    }

    pub(crate) fn name_keys(&self) -> Result<Option<Dir>> {
        optional(self.root.child("names").and_then(|names| names.child(NAME_KEYS)))
    }
}

/// The keys that have been used for one session.
pub struct Keys<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn keys(&self) -> Keys<'_> {
        Keys { own: self }
    }
}

impl Keys<'_> {
    /// Binds `key` to the message in `envelope`, unless an earlier one has it. The caller holds the senders' lock.
    pub(crate) fn reserve(&self, spool: &Dir, key: &str, envelope: &Envelope) -> Result<Reservation> {
        let (folder, name) = (self.own.mailbox.make_name_keys()?, format!("{}.lock", derived_token(key)));
        let lock = KeyLock { _lock: folder.lock(&name, LOCK_TIMEOUT)?, folder, name };
        if let Some(earlier) = self.sent_under(key, envelope.name.as_ref())? {
            return Ok(Reservation::Earlier(Box::new(earlier)));
        }
        bind(spool, &file_of(key), &envelope.id)?;
        if let Some(name) = &envelope.name {
            bind(&lock.folder, &file_for_name(name, &file_of(key)), &envelope.id)?;
        }
        Ok(Reservation::Made { _lock: lock })
    }

    /// Frees the key of a send that has failed.
    pub(crate) fn free(&self, key: &str, name: Option<&Name>) -> Result<()> {
        self.own.in_spool(|spool| spool.remove(&file_of(key)))?;
        match name.zip(self.own.mailbox.name_keys()?) {
            Some((name, folder)) => folder.remove(&file_for_name(name, &file_of(key))),
            None => Ok(()),
        }
    }

    /// Makes `key` one more key of a message that has been sent.
    pub(crate) fn add(&self, key: &str, envelope: &Envelope) -> Result<()> {
        self.own.in_spool(|spool| self.reserve(spool, key, envelope)).map(drop)
    }

    /// The message that was sent under `key` to this session, or to `name`. One that expired unshown has freed its key.
    pub fn sent_under(&self, key: &str, name: Option<&Name>) -> Result<Option<Message>> {
        let mut ids: Vec<MessageId> = Vec::new();
        // A send that `/clear` overtook has bound its key under the earlier id, and may be this one.
        for own in self
            .own
            .mailbox
            .for_session(&self.own.mailbox.destination(&self.own.session)?)
            .forwards()
            .own_ids()
            .iter()
            .chain([self.own])
        {
            if let Some(spool) = own.spool()? {
                ids.extend(spool.read_id(&file_of(key))?);
            }
        }
        if let Some(name) = name
            && let Some(folder) = self.own.mailbox.name_keys()?
        {
            ids.extend(folder.read_id(&file_for_name(name, &file_of(key)))?);
        }
        ids.dedup();
        for id in ids {
            // The message may be another session's.
            let Some(mut message) = self.own.mailbox.follow_or_find(&self.own.session, &id)? else { continue };
            self.own.mailbox.for_session(&message.envelope.to).records().expire(&mut message);
            if message.status.state != State::Expired {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Takes over `old`'s keys, so that a retry to this session's id sends nothing. With a `name`, it takes only those of
    /// the messages to that name that have moved here.
    pub(crate) fn inherit_from(&self, old: &SessionMailbox, name: Option<&Name>) -> Result<()> {
        let Some(theirs) = old.spool()? else { return Ok(()) };
        let mut keys = HashMap::new();
        for key in theirs.list_ending(".key")? {
            keys.extend(theirs.read_id::<MessageId>(&key)?.map(|id| (id, key)));
        }
        if let Some(name) = name.filter(|_| !keys.is_empty()) {
            let (folder, mut here) = (self.own.mailbox.make_name_keys()?, HashSet::new());
            for message in self.own.mailbox.find_all(&keys.keys().cloned().collect())?.into_values() {
                let Some(file) = keys.get(message.id()).filter(|_| message.envelope.name.as_ref() == Some(name)) else {
                    continue;
                };
                // Format 1 keeps a key only with the name's holder.
                let file = file_for_name(name, file);
                if folder.stat(&file).is_none() {
                    bind(&folder, &file, message.id())?;
                }
                if message.envelope.to == self.own.session {
                    here.insert(message.envelope.id);
                }
            }
            keys.retain(|id, _| here.contains(id));
        }
        for (id, key) in keys {
            self.own.in_spool(|spool| spool.replace(&key, id.as_str().as_bytes()))?;
        }
        Ok(())
    }
}
