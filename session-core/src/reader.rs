//! What an agent's folder implements so that its sessions are found and listed.

use std::path::{Path, PathBuf};

use crate::client::Client;
use crate::discovery::{Found, Wanted};
use crate::error::Result;
use crate::event::Millis;
use crate::machine::Machine;
use crate::session::Session;
use crate::transcript::{Source, TranscriptFormat};

/// Finds one agent's sessions. [`TranscriptFormat`] reads them.
pub trait Reader: TranscriptFormat {
    /// Adds its transcripts and running clients.
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found);

    /// Adds what the agent keeps outside its transcripts.
    fn annotate(&self, _machine: &Machine, _sessions: &mut [&mut Session]) {}

    /// The titles that it keeps outside a transcript, oldest first, each with whether a human set it.
    fn side_titles(&self, _machine: &Machine, _source: &Source) -> Vec<(String, bool)> {
        Vec::new()
    }

    /// The session that this process acts as, if `id`, from its environment, is only a subagent of that one.
    fn parent_of_caller(&self, _machine: &Machine, _id: &str) -> Option<String> {
        None
    }

    /// The home folders in which its clients keep a registry of themselves.
    fn registries(&self, _machine: &Machine) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Where the registry in `home` describes process `pid`.
    fn registry_path(&self, _home: &Path, _pid: u32) -> Option<PathBuf> {
        None
    }

    /// What that file says, judged against the running processes.
    fn registry_entry(&self, _home: &Path, _pid: u32) -> Result<Option<Client>> {
        Ok(None)
    }

    /// The id that a running client's conversation had before it moved to this one.
    fn moved_from(&self, _client: &Client) -> Option<String> {
        None
    }

    /// Whether `/clear` has given a running client its present id since `time`. `None` if that does not show yet.
    fn has_cleared_since(&self, _client: &Client, _time: Millis) -> Option<bool> {
        Some(false)
    }

    /// Whether a client that was found with no process still has its session open, as it had then.
    fn is_still_open(&self, _client: &Client) -> bool {
        false
    }

    /// Whether a process that holds several sessions has closed this one, and may still be running.
    fn has_closed(&self, _machine: &Machine, _session: &str) -> bool {
        false
    }

    /// Whether such a process opened `new` in the place of `old`, and not beside it.
    fn replaces(&self, _machine: &Machine, _new: &str, _old: &str) -> bool {
        false
    }

    /// A running client's transcript, if it can be found without a search.
    fn transcript_of(&self, _client: &Client) -> Option<Source> {
        None
    }
}
