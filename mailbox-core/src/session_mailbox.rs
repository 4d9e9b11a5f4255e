//! One session's part of the mailbox: the names of the session's files, and the session's spool folder.
//!
//! Each job has a separate handle, such as `records()`, `inbox()` or `lease_file()`,
//! defined in the module for that job.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::dir::Dir;
use crate::error::optional;
use crate::time::Millis;
use crate::{Clock, Endpoint, Error, Mailbox, Result};

#[derive(Clone, Debug)]
pub struct SessionMailbox {
    pub(crate) mailbox: Mailbox,
    pub(crate) session: Endpoint,
    /// The spool folder, once it has been opened. Clones of this value share the open folder.
    spool: Arc<Mutex<Option<Arc<Dir>>>>,
}

impl SessionMailbox {
    pub(crate) fn new(mailbox: Mailbox, session: Endpoint) -> SessionMailbox {
        SessionMailbox { mailbox, session, spool: Arc::default() }
    }

    pub fn session(&self) -> &Endpoint {
        &self.session
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(crate) fn clock(&self) -> &Clock {
        self.mailbox.clock()
    }

    pub(crate) fn root(&self) -> &Dir {
        &self.mailbox.root
    }

    /// The name of this session's file with the given ending, in the mailbox's top folder.
    pub(crate) fn name(&self, ending: &str) -> String {
        format!("{}.{ending}", self.session)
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
    /// Pruning removes the folder of a session that has long been unused, and may do so just as the session comes back.
    /// Nothing can be created in a removed folder, so `act` then fails, and is run again in a new folder.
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

    /// Whether the open top folder and spool folder are still at their paths, and have not been deleted or replaced.
    pub fn in_place(&self) -> bool {
        self.root().in_place() && self.opened_spool().as_deref().is_none_or(Dir::in_place)
    }

    /// Whether this session ever had a watcher or was sent mail, as far as the mailbox remembers.
    pub fn is_known(&self) -> bool {
        let has_files =
            ["armed", "inbox", "forward"].iter().any(|ending| self.root().stat(&self.name(ending)).is_some())
                || !matches!(self.spool(), Ok(None));
        has_files && !matches!(self.check_spelling(), Err(Error::CaseClash { .. }))
    }

    /// When a file in the spool was last created or deleted, as for a new message or a message's first event. A poller
    /// uses the time to skip a session where nothing is new.
    pub fn last_change(&self) -> Option<Millis> {
        self.spool().ok().flatten().and_then(|spool| spool.modified("."))
    }
}
