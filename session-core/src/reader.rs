//! The trait that each agent implements so that its sessions are found and listed.

use std::path::{Path, PathBuf};

use crate::client::Client;
use crate::discovery::{Found, Wanted};
use crate::error::Result;
use crate::event::Millis;
use crate::machine::Machine;
use crate::session::Session;
use crate::transcript::{Source, TranscriptFormat};

/// Finds one agent's sessions. [`TranscriptFormat`] reads their transcripts.
pub trait Reader: TranscriptFormat {
    /// Adds the agent's wanted transcripts and running clients to `found`.
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found);

    /// Fills in what the agent stores about these sessions outside their transcripts.
    fn annotate(&self, _machine: &Machine, _sessions: &mut [&mut Session]) {}

    /// The titles that the agent stores outside a transcript, oldest first, each with whether a human set it.
    fn side_titles(&self, _machine: &Machine, _source: &Source) -> Vec<(String, bool)> {
        Vec::new()
    }

    /// If `id`, from this process's environment, is a subagent's, returns the parent session that the process acts as.
    fn parent_of_caller(&self, _machine: &Machine, _id: &str) -> Option<String> {
        None
    }

    /// The home folders that have a registry: a file for each client, saying which session the client has open.
    fn registries(&self, _machine: &Machine) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The path of the registry entry for process `pid` in `home`.
    fn registry_path(&self, _home: &Path, _pid: u32) -> Option<PathBuf> {
        None
    }

    /// Reads the registry entry for process `pid` in `home`, and checks whether that client is still alive.
    fn registry_entry(&self, _home: &Path, _pid: u32) -> Result<Option<Client>> {
        Ok(None)
    }

    /// The session id that a running client's conversation had before it moved to its present id.
    fn moved_from(&self, _client: &Client) -> Option<String> {
        None
    }

    /// Whether `/clear` has given a running client its present id since `time`. `None` if the files do not show yet.
    fn has_cleared_since(&self, _client: &Client, _time: Millis) -> Option<bool> {
        Some(false)
    }

    /// For a client that was found without a pid: whether the same client still has the same session open.
    fn is_still_open(&self, _client: &Client) -> bool {
        false
    }

    /// Whether a process that holds several sessions has closed `session`. The process itself may still be running.
    fn has_closed(&self, _machine: &Machine, _session: &str) -> bool {
        false
    }

    /// Whether a process that holds several sessions opened `new` to replace `old`, and not alongside `old`.
    fn replaces(&self, _machine: &Machine, _new: &str, _old: &str) -> bool {
        false
    }

    /// A running client's transcript, if it can be found without a search.
    fn transcript_of(&self, _client: &Client) -> Option<Source> {
        None
    }
}
