//! One listing of the mailbox's top folder, for a command that visits many sessions.
//!
//! Inflight files are found only by listing the top folder. Listing the folder once per session would be quadratic.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::sync::{Mutex, PoisonError};

use nix::sys::stat::{FileStat, fstat};

use crate::dir::Dir;
use crate::lines::InflightName;
use crate::{Result, SessionMailbox};

/// A file's inode, size and change time. The value changes whenever the file is written, renamed or replaced.
type FileVersion = [i128; 4];

fn stamp(stat: FileStat) -> FileVersion {
    [stat.st_ino.into(), stat.st_size.into(), stat.st_ctime.into(), stat.st_ctime_nsec.into()]
}

#[derive(Debug, Default)]
struct Files {
    inbox: Option<FileVersion>,
    inflight: BTreeSet<InflightName>,
}

#[derive(Debug)]
pub(crate) struct Survey {
    sessions: Mutex<HashMap<String, Files>>,
}

impl Survey {
    pub fn take(root: &Dir) -> Result<Survey> {
        let mut sessions: HashMap<String, Files> = HashMap::new();
        let first = root.list("")?;
        for name in &first {
            if let Some(session) = name.strip_suffix(".inbox") {
                sessions.entry(session.to_owned()).or_default().inbox = root.stat(name).map(stamp);
            }
        }
        // List the inflight files after reading the inboxes' versions, so that an inbox that is claimed meanwhile is
        // either listed or seen to have changed. Use the `first` listing too: a file that is renamed during this second
        // listing may appear here under neither name.
        for name in first.into_iter().chain(root.list("")?) {
            if let Some((session, _)) = name.split_once(".inflight.") {
                sessions.entry(session.to_owned()).or_default().inflight.insert(InflightName::parse(name));
            }
        }
        Ok(Survey { sessions: Mutex::new(sessions) })
    }

    fn with<T>(&self, session_mailbox: &SessionMailbox, act: impl FnOnce(&mut Files) -> T) -> T {
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        act(sessions.entry(session_mailbox.session.to_string()).or_default())
    }

    /// A session's inflight files at the time of the survey. Files may have been added or removed since.
    pub fn listed(&self, session_mailbox: &SessionMailbox) -> Vec<InflightName> {
        self.with(session_mailbox, |files| files.inflight.iter().cloned().collect())
    }

    /// A session's inflight files as surveyed. `None` if `inbox` has changed since the survey,
    /// so that a file may be missing.
    ///
    /// A new inflight file is either a renamed inbox, which this function detects, or a renamed inflight file. In the
    /// second case the caller finds that a listed file is gone.
    pub fn inflight_of(&self, session_mailbox: &SessionMailbox, inbox: Option<&File>) -> Option<Vec<InflightName>> {
        let now = inbox.map(fstat).transpose().ok()?.map(stamp);
        self.with(session_mailbox, |files| files.inbox == now).then(|| self.listed(session_mailbox))
    }

    /// Notes that this process has renamed the surveyed inbox to `claimed`, and has created `inbox`.
    pub fn note_claim(&self, session_mailbox: &SessionMailbox, claimed: InflightName, inbox: &File) {
        if let Ok(stat) = fstat(inbox) {
            self.with(session_mailbox, |files| {
                files.inbox = Some(stamp(stat));
                files.inflight.insert(claimed);
            });
        }
    }
}
