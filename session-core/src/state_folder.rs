//! The state folder, `~/.local/state/ccmail`: what it holds, and when each file can be deleted.
//!
//! A sandbox cannot write to the folder. Every path in the folder is built in this file, except the paths of proofs,
//! which `mailbox-core` keeps and prunes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::machine::Machine;

/// How long a file is kept when its session is not known to exist. A session that seems gone may only be in a home that
/// the caller's environment variables do not name.
const KEEP_IN_DOUBT: Duration = Duration::from_secs(365 * 86_400);

/// A file or a folder in the state folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateEntry {
    /// What `ccmail setup` has done to each file.
    SetupRecord,
    MachineId,
    Trace,
    /// A file whose modification time says when a link's process was last started.
    LinkStarted,
    /// `PID.SESSION`: which process has which session open.
    Owners,
    /// The locks that keep a hook from starting a second watcher.
    WatcherLocks,
    /// The events for which the user's `notify_command` has already been run.
    Bell,
    /// The worktrees that ccmail has seen.
    Worktrees,
    /// The hard links that the `converge` command has made in each repository.
    Converged,
    /// `SESSION`: the flags with which the session's client was started.
    Starts,
    /// `SESSION/…`: what a hook has reported of the session's status.
    Reports,
    /// `SESSION`: the ended watcher that the model was last asked to replace, or else the client in which the model was
    /// asked to start one. Keeps a model that declines from being asked again.
    AskedToArm,
    /// `READER/SESSION`: what `ccread --new` has printed.
    Bookmarks,
    /// A folder, with this name, of notes that ccmail keeps about one agent's clients.
    AgentNotes(&'static str),
}

/// When [`Machine::sweep_state`] deletes a file. Entries that are not swept are needed for good, or are deleted by the
/// code that writes them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retention {
    /// Delete the file after a year, unless it is named after a session that still exists.
    Cautious,
    /// As `Cautious`. If the file's session is gone, also delete the file once it is older than mail is kept.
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

/// Whether the session that a file or folder is named after still exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existence {
    Exists,
    Gone,
    /// The name is not an agent's session id, or may be the id of a session that this process cannot see.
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
    /// Deletes the stale files under `folder`. A file that cannot be deleted is left for the next sweep.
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
