//! The input and the output of a search for sessions: which ids are wanted, and what has been found.

use std::io;
use std::path::{Path, PathBuf};

use crate::agent::Agent;
use crate::client::{Client, Status};
use crate::error::ReadError;
use crate::id::is_valid_id;
use crate::machine::is_absent;
use crate::transcript::{Source, TranscriptFormat};

/// Which ids to look for.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    pub prefix: &'a str,
    /// Whether `prefix` is the whole id, which saves listing folders.
    pub exact: bool,
}

impl Wanted<'_> {
    pub fn accepts(&self, id: &str) -> bool {
        is_valid_id(id) && if self.exact { id == self.prefix } else { id.starts_with(self.prefix) }
    }
}

/// What discovery has found so far.
#[derive(Default)]
pub struct Found {
    /// Every known agent, for working out which agent a process belongs to.
    pub agents: Vec<Agent>,
    /// Each transcript, with the status that its session has if no client is found.
    pub sources: Vec<(Source, Status)>,
    pub clients: Vec<Client>,
    pub skipped: Vec<ReadError>,
    pub torn_entries: Vec<TornEntry>,
}

/// A registry entry that its running client is halfway through rewriting. The client could have any session open.
#[derive(Clone, Debug)]
pub struct TornEntry {
    pub agent: Agent,
    pub path: PathBuf,
}

impl Found {
    /// The id and transcript path of each wanted session of `agent` whose hook or extension has reported that path.
    pub fn reported(&self, agent: Agent) -> Vec<(String, PathBuf)> {
        let clients = self.clients.iter().filter(|client| client.agent == agent);
        clients.filter_map(|client| Some((client.session.clone(), client.transcript.clone()?))).collect()
    }

    pub fn skip(&mut self, path: &Path, source: io::Error) {
        if !is_absent(&source) {
            self.skipped.push(ReadError { path: path.to_owned(), source });
        }
    }

    /// The name and path of each entry in `folder`. A folder that does not exist counts as empty.
    pub fn list(&mut self, folder: &Path) -> Vec<(String, PathBuf)> {
        let listing = match std::fs::read_dir(folder) {
            Ok(listing) => listing,
            Err(error) => {
                self.skip(folder, error);
                return Vec::new();
            }
        };
        listing.flatten().filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect()
    }

    /// Adds the transcript at `path`, if the file exists. `without_client` is the session's status if no client is
    /// found. Pass `Stopped` only if the search cannot miss a running client.
    pub fn add(&mut self, format: &'static dyn TranscriptFormat, id: &str, path: PathBuf, without_client: Status) {
        match path.metadata() {
            Ok(meta) if meta.is_file() => {
                let source = Source::new(format, id, path);
                self.sources.push((Source { stamp: source.stamp_from(&meta), ..source }, without_client));
            }
            Ok(_) => self.skip(&path, io::Error::other("not a regular file")),
            Err(error) => self.skip(&path, error),
        }
    }
}
