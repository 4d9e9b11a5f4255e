//! A session's watches (standing requests for notices) and bookmarks (how far it has read other sessions). The mailbox
//! only stores these files, and the `engine` crate defines their content.

use std::fs::File;
use std::time::Duration;

use crate::filesystem::sync_data;
use crate::{Endpoint, Result, SessionMailbox};

const WATCHES: &str = "watches";

/// The file of a session's standing watches, locked against changes by other processes. The engine defines the content.
pub struct WatchFile {
    session_mailbox: SessionMailbox,
    _lock: File,
}

impl WatchFile {
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        self.session_mailbox.notes().watches()
    }

    /// Replaces the file's content durably. `None` deletes the file.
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

/// The files that the engine keeps in one session's spool.
pub struct Notes<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn notes(&self) -> Notes<'_> {
        Notes { own: self }
    }
}

impl Notes<'_> {
    /// The content of the session's file of watches. `None` if the session has no watches.
    pub fn watches(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.own.spool()?.map(|spool| spool.read(WATCHES)).transpose()?.flatten())
    }

    /// This session's bookmark of how far it has read the session `read`. A bookmark is kept in the mailbox only if the
    /// state folder could not be written, as in a sandbox.
    pub fn bookmark(&self, read: &Endpoint) -> Result<Option<Vec<u8>>> {
        const MAX_BYTES: u64 = 16 << 20;
        Ok(self.own.spool()?.map(|spool| spool.read_up_to(&format!("{read}.read"), MAX_BYTES)).transpose()?.flatten())
    }

    pub fn set_bookmark(&self, read: &Endpoint, marks: &[u8]) -> Result<()> {
        self.own.in_spool(|spool| spool.replace(&format!("{read}.read"), marks).map(drop))
    }

    pub fn lock_watches(&self, timeout: Duration) -> Result<WatchFile> {
        let lock = self.own.in_spool(|spool| spool.lock("watching", timeout))?;
        Ok(WatchFile { session_mailbox: self.own.clone(), _lock: lock })
    }
}
