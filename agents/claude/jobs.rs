//! Background sessions. Each runs in a process that was started ahead of time, so its command line says nothing of it.

use serde::Deserialize;
use session_core::{Client, is_valid_id, read_small};

use super::registry::{self, entry_path};

/// `jobs/<job>/state.json`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Job {
    /// The flags that the session runs under. `None` if they cannot be read.
    pub respawn_flags: Option<Vec<String>>,
    /// The session that was moved to the background to become this one.
    pub moved_from_session_id: Option<String>,
}

impl Job {
    /// `None` for a client in the foreground.
    pub fn of(client: &Client) -> Option<Job> {
        let home = client.home.as_ref()?;
        let entry = read_small(&entry_path(home, client.pid?)).ok()?;
        let entry = registry::parse(&entry).ok()?;
        let id = Some(entry.word("jobId")).filter(|id| is_valid_id(id));
        let state = || serde_json::from_slice(&read_small(&home.join("jobs").join(id?).join("state.json")).ok()?).ok();
        (entry.word("kind") == "bg").then(|| state().unwrap_or_default())
    }
}
