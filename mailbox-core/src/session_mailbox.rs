//! One session's part of the mailbox: its files' names, its spool folder, and the bodies in it.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

use crate::dir::{Dir, READ};
use crate::error::optional;
use crate::lines::LineEntry;
use crate::scan::Place;
use crate::time::Millis;
use crate::{Envelope, Error, MAX_BODY_BYTES, Mailbox, MessageId, Result, SessionId};

#[derive(Clone, Debug)]
pub struct SessionMailbox {
    pub(crate) mailbox: Mailbox,
    pub(crate) session: SessionId,
    /// The spool folder, once it has been opened. Clones share it.
    spool: Arc<Mutex<Option<Arc<Dir>>>>,
}

/// A message's exact bytes.
pub(crate) struct Body {
    pub bytes: Vec<u8>,
    /// Whether its file is not the one that was sent. A mailbox that was restored from a copy has lost records.
    pub is_copy: bool,
}

/// While this lives, its message is not pruned.
#[derive(Debug)]
pub struct Pin {
    _lock: File,
}

impl SessionMailbox {
    pub(crate) fn new(mailbox: Mailbox, session: SessionId) -> SessionMailbox {
        SessionMailbox { mailbox, session, spool: Arc::default() }
    }

    pub fn session(&self) -> &SessionId {
        &self.session
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(crate) fn root(&self) -> &Dir {
        &self.mailbox.root
    }

    /// The name of this session's file with the given ending, in the mailbox's top folder.
    pub(crate) fn name(&self, ending: &str) -> String {
        format!("{}.{ending}", self.session)
    }

    pub fn inbox_path(&self) -> PathBuf {
        self.root().path().join(self.name("inbox"))
    }

    pub fn lease_path(&self) -> PathBuf {
        self.root().path().join(self.name("armed"))
    }

    pub fn body_path(&self, id: &MessageId) -> PathBuf {
        self.root().path().join(format!("msgs/{}/{id}.md", self.session))
    }

    fn opened_spool(&self) -> MutexGuard<'_, Option<Arc<Dir>>> {
        self.spool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The session's spool folder, if it exists.
    pub(crate) fn spool(&self) -> Result<Option<Arc<Dir>>> {
        let mut opened = self.opened_spool();
        if opened.is_none() {
            let found = self.root().child("msgs").and_then(|msgs| msgs.child(self.session.as_str()));
            *opened = optional(found)?.map(Arc::new);
        }
        Ok(opened.clone())
    }

    /// Runs `act` on the spool folder, which is made if need be.
    ///
    /// Pruning removes the folder of a session that has long been unused, and may do so just as that session comes
    /// back. Nothing can be created in a removed folder, so `act` then fails, and is run again in a new one.
    pub(crate) fn in_spool<T>(&self, mut act: impl FnMut(&Dir) -> Result<T>) -> Result<T> {
        let mut attempt = || match self.spool()? {
            Some(spool) => act(&spool),
            None => {
                let spool = Arc::new(self.root().make_child("msgs")?.make_child(self.session.as_str())?);
                *self.opened_spool() = Some(Arc::clone(&spool));
                act(&spool)
            }
        };
        for _ in 0..2 {
            match optional(attempt())? {
                Some(done) => return Ok(done),
                None => *self.opened_spool() = None,
            }
        }
        attempt()
    }

    /// Whether the folders that this has open are still the mailbox's.
    pub fn in_place(&self) -> bool {
        self.root().in_place() && self.opened_spool().as_deref().is_none_or(Dir::in_place)
    }

    /// Whether this session ever armed or was sent mail, as far as the mailbox remembers.
    pub fn is_known(&self) -> bool {
        let has_files =
            ["armed", "inbox", "forward"].iter().any(|ending| self.root().stat(&self.name(ending)).is_some())
                || !matches!(self.spool(), Ok(None));
        has_files && !matches!(self.check_spelling(), Err(Error::CaseClash { .. }))
    }

    pub(crate) fn has_spooled(&self, id: &MessageId) -> Result<bool> {
        Ok(self.spool()?.is_some_and(|spool| spool.stat(&format!("{id}.md")).is_some()))
    }

    /// Keeps a message from being pruned while somebody waits for its outcome.
    pub fn pin(&self, id: &MessageId) -> Option<Pin> {
        let body = self.spool().ok()??.open(&format!("{id}.md"), READ).ok()?;
        body.try_lock_shared().is_ok().then_some(Pin { _lock: body })
    }

    /// A message's bytes. Outside this crate they are had only through a [`crate::Handover`].
    pub(crate) fn body(&self, envelope: &Envelope, last_place: Option<&Place>) -> Result<Body> {
        if let Some(body) = self.spooled_body(envelope)? {
            return Ok(body);
        }
        let carried = self.restore_body(&envelope.id, last_place)?.filter(|bytes| envelope.describes(bytes));
        let bytes = carried.ok_or_else(|| Error::BodyLost { id: envelope.id.clone() })?;
        Ok(Body { bytes, is_copy: false })
    }

    fn spooled_body(&self, envelope: &Envelope) -> Result<Option<Body>> {
        let (Some(spool), name) = (self.spool()?, format!("{}.md", envelope.id)) else { return Ok(None) };
        let Some(file) = optional(spool.open(&name, READ))? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(1024);
        (&file).take(MAX_BODY_BYTES as u64).read_to_end(&mut bytes).map_err(|source| spool.error(&name, source))?;
        let is_copy = envelope.spooled_ns.is_some() && envelope.spooled_ns != created_ns(&file);
        Ok(envelope.describes(&bytes).then_some(Body { bytes, is_copy }))
    }

    /// Returns what `wanted`'s line carries, if it has a line.
    ///
    /// A small body is synced only in its line, and a script's is nowhere else at first. So that the path in a frame is
    /// true, it is put in the spool. Unless the line is still at `last_place`, every line is read, and all bodies that
    /// are missing are put there: one pass then serves a whole backlog, if the spool can be written.
    pub(crate) fn restore_body(&self, wanted: &MessageId, last_place: Option<&Place>) -> Result<Option<Vec<u8>>> {
        let restore_line = |entry: LineEntry, place: &Place| -> Result<Option<Vec<u8>>> {
            let LineEntry::Mail { envelope, body, plain } = entry else { return Ok(None) };
            let (is_wanted, id_lasts) = (envelope.id == *wanted, !(plain && place.is_inbox()));
            if id_lasts && envelope.describes(&body) && (is_wanted || !self.has_spooled(&envelope.id)?) {
                let _ = self.restore(&envelope.id, &body);
            }
            Ok(is_wanted.then_some(body))
        };
        if let Some(place) = last_place
            && let Some(entry) = self.entry_at(place)?
            && let Some(body) = restore_line(entry, place)?
        {
            return Ok(Some(body));
        }
        let mut carried = None;
        self.scan(&mut |entry, place| {
            carried = restore_line(entry, &place)?.or(carried.take());
            Ok(())
        })?;
        Ok(carried)
    }

    pub(crate) fn restore(&self, id: &MessageId, body: &[u8]) -> Result<()> {
        self.in_spool(|spool| spool.replace(&format!("{id}.md"), body).map(drop))
    }

    /// The files that hold damaged inbox lines.
    pub fn set_aside(&self) -> Result<Vec<PathBuf>> {
        let Some(spool) = self.spool()? else { return Ok(Vec::new()) };
        Ok(spool.list_ending(".damaged")?.iter().map(|name| spool.path().join(name)).collect())
    }

    /// When a message was last added or first touched. It lets a poller skip a quiet session.
    pub fn last_change(&self) -> Option<Millis> {
        self.spool().ok().flatten().and_then(|spool| spool.modified("."))
    }
}

/// A file's time of birth, where the file system keeps one. No copy has the same, and a hard link does.
pub(crate) fn created_ns(file: &File) -> Option<u64> {
    Some(file.metadata().ok()?.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64)
}
