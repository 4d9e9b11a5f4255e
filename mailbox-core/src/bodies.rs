//! Reading a message's body from the spool, and restoring a missing body from the message's inbox line.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use crate::dir::READ;
use crate::error::optional;
use crate::lines::LineEntry;
use crate::scan::Place;
use crate::{Attachment, Envelope, Error, MAX_ATTACHED_BYTES, MAX_BODY_BYTES, MessageId, Result, SessionMailbox};

/// A message's exact bytes.
pub(crate) struct Body {
    pub bytes: Vec<u8>,
    /// Whether the body's file is a copy of the file that the sender wrote. If so, the mailbox was restored from a
    /// backup, and may have lost records.
    pub is_copy: bool,
}

/// A guard that keeps one message from being pruned until the guard is dropped.
#[derive(Debug)]
pub struct Pin {
    _lock: File,
}

/// A file's creation time, if the file system keeps one.
/// A copy has a different creation time, and a hard link has the same.
pub(crate) fn created_ns(file: &File) -> Option<u64> {
    Some(file.metadata().ok()?.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64)
}

/// The bodies and attachments in one session's spool.
pub struct Bodies<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn bodies(&self) -> Bodies<'_> {
        Bodies { own: self }
    }
}

impl Bodies<'_> {
    pub fn path(&self, id: &MessageId) -> PathBuf {
        self.own.root().path().join(format!("msgs/{}/{id}.md", self.own.session))
    }

    pub(crate) fn has(&self, id: &MessageId) -> Result<bool> {
        Ok(self.own.spool()?.is_some_and(|spool| spool.stat(&format!("{id}.md")).is_some()))
    }

    /// Keeps a message from being pruned while somebody waits for its outcome.
    pub fn pin(&self, id: &MessageId) -> Option<Pin> {
        let body = self.own.spool().ok()??.open(&format!("{id}.md"), READ).ok()?;
        body.try_lock_shared().is_ok().then_some(Pin { _lock: body })
    }

    /// Reads a message's body. Other crates can get a body only through a [`crate::MailReader`].
    pub(crate) fn read(&self, envelope: &Envelope, last_place: Option<&Place>) -> Result<Body> {
        if let Some(body) = self.spooled_body(envelope)? {
            return Ok(body);
        }
        let carried = self.restore_from_line(&envelope.id, last_place)?.filter(|bytes| envelope.describes(bytes));
        let bytes = carried.ok_or_else(|| Error::BodyLost { id: envelope.id.clone() })?;
        Ok(Body { bytes, is_copy: false })
    }

    fn spooled_body(&self, envelope: &Envelope) -> Result<Option<Body>> {
        let (Some(spool), name) = (self.own.spool()?, format!("{}.md", envelope.id)) else { return Ok(None) };
        let Some(file) = optional(spool.open(&name, READ))? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(1024);
        (&file).take(MAX_BODY_BYTES as u64).read_to_end(&mut bytes).map_err(|source| spool.error(&name, source))?;
        let is_copy = envelope.spooled_ns.is_some() && envelope.spooled_ns != created_ns(&file);
        Ok(envelope.describes(&bytes).then_some(Body { bytes, is_copy }))
    }

    /// Returns the body that the inbox line of `wanted` carries, if the message has a line,
    /// and restores that body to the spool.
    ///
    /// A small body is synced only in the inbox line, and a script's body is at first only in the line. Restoring the
    /// body makes the path in a frame point to a real file. If the line is no longer at `last_place`, every line is
    /// read and every missing body is restored. One pass then serves a whole backlog, provided that the spool can be
    /// written.
    pub(crate) fn restore_from_line(&self, wanted: &MessageId, last_place: Option<&Place>) -> Result<Option<Vec<u8>>> {
        let restore_line = |entry: LineEntry, place: &Place| -> Result<Option<Vec<u8>>> {
            let LineEntry::Mail { envelope, body, plain } = entry else { return Ok(None) };
            let (is_wanted, id_lasts) = (envelope.id == *wanted, !(plain && place.is_inbox()));
            if id_lasts && envelope.describes(&body) && (is_wanted || !self.has(&envelope.id)?) {
                let _ = self.restore(&envelope.id, &body);
            }
            Ok(is_wanted.then_some(body))
        };
        if let Some(place) = last_place
            && let Some(entry) = self.own.inbox().entry_at(place)?
            && let Some(body) = restore_line(entry, place)?
        {
            return Ok(Some(body));
        }
        let mut carried = None;
        self.own.inbox().scan(&mut |entry, place| {
            carried = restore_line(entry, &place)?.or(carried.take());
            Ok(())
        })?;
        Ok(carried)
    }

    pub(crate) fn restore(&self, id: &MessageId, body: &[u8]) -> Result<()> {
        self.own.in_spool(|spool| spool.replace(&format!("{id}.md"), body).map(drop))
    }

    /// The files that hold damaged inbox lines.
    pub fn set_aside(&self) -> Result<Vec<PathBuf>> {
        let Some(spool) = self.own.spool()? else { return Ok(Vec::new()) };
        Ok(spool.list_ending(".damaged")?.iter().map(|name| spool.path().join(name)).collect())
    }

    /// The bytes of each attachment. `None` stands for an attachment that was deleted or whose size has changed.
    pub(crate) fn attached_bytes(&self, envelope: &Envelope) -> Result<Vec<Option<Vec<u8>>>> {
        let read = |(attachment, name): (&Attachment, String)| {
            let bytes =
                self.own.spool()?.map(|spool| spool.read_up_to(&name, MAX_ATTACHED_BYTES as u64)).transpose()?;
            Ok(bytes.flatten().filter(|bytes| bytes.len() as u64 == attachment.size))
        };
        envelope.attached_names().map(read).collect()
    }
}
