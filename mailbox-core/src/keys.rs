//! Idempotency keys, which make retrying a send harmless.
//!
//! A key is bound to a message under the recipient's id, and also under the name that the message was sent to. The key
//! is stored before the commit, and counts only if the message exists. So if a sender dies between storing the key and
//! committing, a retry can still use the key.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use crate::dir::Dir;
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::send::LOCK_TIMEOUT;
use crate::{
    Attachment, Envelope, Error, Mailbox, Message, MessageId, Name, Result, SessionMailbox, State, derived_token,
};

/// The folder in `names/` that holds the keys that were used for a name, and the lock file of every key. A name's keys
/// stay valid when the name gets a new holder.
const NAME_KEYS: &str = ".keys";

fn file_of(key: &str) -> String {
    format!("{}.key", derived_token(key))
}

/// The file name in `NAME_KEYS` for a key that was used for `name`. `file` is the same key's file name in a spool.
fn file_for_name(name: &Name, file: &str) -> String {
    file_of(&format!("{name} {file}"))
}

fn bind(folder: &Dir, file: &str, id: &MessageId) -> Result<()> {
    folder.replace_with(file, id.as_str().as_bytes(), sync_data)?;
    folder.sync()
}

/// The outcome of trying to reserve a key for a send.
pub(crate) enum Reservation {
    /// The key was free, and is now bound to this send's message.
    Made {
        _lock: KeyLock,
    },
    Earlier(Box<Message>),
}

/// Makes all sends under one key take turns. One session's lock is not enough, because `/clear` or a name's move can
/// take two such sends to different sessions.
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

/// Checks that a send is a true retry of `earlier`, which has the same key. Fails if the content differs, or if
/// `earlier` was cancelled or refused.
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
    /// Binds `key` to the message in `envelope`, unless an earlier message has the key.
    /// The caller holds the senders' lock.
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

    /// Binds one more key to a message that has already been sent.
    pub(crate) fn add(&self, key: &str, envelope: &Envelope) -> Result<()> {
        self.own.in_spool(|spool| self.reserve(spool, key, envelope)).map(drop)
    }

    /// The message that was sent under `key` to this session, or to `name`.
    /// An expired message does not count, so its key can be used again.
    pub fn sent_under(&self, key: &str, name: Option<&Name>) -> Result<Option<Message>> {
        let mut ids: Vec<MessageId> = Vec::new();
        // Look under every id that the session has had. If `/clear` came during a send, that send bound the key under
        // the earlier id. The current send may itself be using an earlier id.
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
            // The message may have moved to another session, or have been sent to the name's earlier holder.
            let Some(mut message) = self.own.mailbox.follow_or_find(&self.own.session, &id)? else { continue };
            self.own.mailbox.for_session(&message.envelope.to).records().expire(&mut message);
            if message.status.state != State::Expired {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Copies the keys of `old` to this session, so that a retry to this session's id sends nothing. With a `name`,
    /// copies only the keys of messages that were sent to the name and have moved to this session.
    pub(crate) fn inherit_from(&self, old: &SessionMailbox, name: Option<&Name>) -> Result<()> {
        let Some(theirs) = old.spool()? else { return Ok(()) };
        let mut keys = HashMap::new();
        for key in theirs.list_ending(".key")? {
            if let Some(id) = theirs.read_id::<MessageId>(&key)? {
                keys.insert(id, key);
            }
        }
        if let Some(name) = name
            && !keys.is_empty()
        {
            let (folder, mut here) = (self.own.mailbox.make_name_keys()?, HashSet::new());
            for message in self.own.mailbox.find_all(&keys.keys().cloned().collect())?.into_values() {
                let Some(file) = keys.get(message.id()) else { continue };
                if message.envelope.name.as_ref() != Some(name) {
                    continue;
                }
                // Earlier releases store a key only in the spool of the name's holder, so bind the
                // key under the name too.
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
