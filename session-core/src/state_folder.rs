//! The state folder, `~/.local/state/ccmail`: what it holds, and when each file can go. A sandbox cannot write there.
//!
//! Every path in the folder comes from here, except those of the proofs, which `mailbox-core` keeps and prunes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::machine::Machine;

/// A session that seems gone may only be in a folder that the caller's variables do not lead to.
const KEEP_IN_DOUBT: Duration = Duration::from_secs(365 * 86_400);

/// A file or a folder in the state folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateEntry {
    /// What `ccmail setup` has done to each file.
    SetupRecord,
    MachineId,
    Trace,
    /// Its time says when a link's process was last started.
    LinkStarted,
    /// `PID.SESSION`: which process has which session open.
    Owners,
    /// The locks that keep a hook from starting a second watcher.
    WatcherLocks,
    /// The events for which `notify_command` has rung.
    Bell,
    /// The worktrees that ccmail has seen.
    Worktrees,
    /// The links that `converge` has made.
    Converged,
    /// `SESSION`: the flags with which the session's client was started.
    Starts,
    /// `SESSION/…`: what a hook has reported of the session's status.
    Reports,
    /// `SESSION`: the watcher after whose end the model was asked to start another.
    AskedToArm,
    /// `READER/SESSION`: what `ccread --new` has printed.
    Bookmarks,
    /// A folder of notes that one agent keeps about its clients.
    AgentNotes(&'static str),
}

/// When [`Machine::sweep_state`] deletes a file. The other entries are needed for good, or their writers delete them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retention {
    /// After a year, unless the file's name is a session that still exists.
    Cautious,
    /// As `Cautious`, and also as soon as old mail goes if the file is about a session that is gone.
    WithSession,
}

impl StateEntry {
    fn name(self) -> &'static str {
        match self {
            StateEntry::SetupRecord => "setup.json",
            StateEntry::MachineId => "machine-id",
            StateEntry::Trace => "trace.log",
            StateEntry::LinkStarted => "link-started",
            StateEntry::Owners => "owners",
            StateEntry::WatcherLocks => "watchers",
            StateEntry::Bell => "bell",
            StateEntry::Worktrees => "worktrees",
            StateEntry::Converged => "converged",
            StateEntry::Starts => "starts",
            StateEntry::Reports => "reports",
            StateEntry::AskedToArm => "asked",
            StateEntry::Bookmarks => "read",
            StateEntry::AgentNotes(name) => name,
        }
    }
}

/// What a sweep is told of one name in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existence {
    Exists,
    Gone,
    /// The name is no agent's session, or may be a session that cannot be seen from here.
    CannotTell,
}

impl Machine {
    pub fn state_dir(&self) -> PathBuf {
        self.xdg_folder("XDG_STATE_HOME", ".local/state").join("ccmail")
    }

    pub fn state_path(&self, entry: StateEntry) -> PathBuf {
        self.state_dir().join(entry.name())
    }

    /// Deletes the files that nothing will read again. `keep` is how long old mail is kept.
    pub fn sweep_state(&self, agent_notes: &[&'static str], keep: Duration, existence: &dyn Fn(&str) -> Existence) {
        let sweep = |entry, retention| Sweep { retention, keep, existence }.folder(&self.state_path(entry), false);
        for entry in [StateEntry::Reports, StateEntry::AskedToArm, StateEntry::Bookmarks] {
            sweep(entry, Retention::WithSession);
        }
        for entry in agent_notes.iter().copied().map(StateEntry::AgentNotes).chain([StateEntry::Starts]) {
            sweep(entry, Retention::Cautious);
        }
    }
}

struct Sweep<'a> {
    retention: Retention,
    keep: Duration,
    existence: &'a dyn Fn(&str) -> Existence,
}

impl Sweep<'_> {
    /// A file that cannot be deleted is left for the next sweep.
    fn folder(&self, folder: &Path, is_of_gone_session: bool) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(meta) = entry.metadata() else { continue };
            let existence = (self.existence)(&entry.file_name().to_string_lossy());
            let is_gone = is_of_gone_session || existence == Existence::Gone;
            let age = meta.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
            let is_stale = (is_gone && self.retention == Retention::WithSession && age >= self.keep)
                || (existence != Existence::Exists && age >= KEEP_IN_DOUBT);
            if meta.is_dir() {
                self.folder(&entry.path(), is_gone);
                if is_stale {
                    let _ = std::fs::remove_dir(entry.path());
                }
            } else if is_stale {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}
