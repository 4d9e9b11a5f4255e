//! Background sessions. Each runs in a process that was started in advance, so the process's command line does not show
//! the session's flags.

use serde::Deserialize;
use session_core::{Client, is_valid_id, read_small};

use super::registry::{self, entry_path};

/// A background session's state, from `jobs/<job>/state.json`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Job {
    /// The flags that the session runs under. `None` if they cannot be read.
    pub respawn_flags: Option<Vec<String>>,
    /// The id that the session had before it was moved to the background.
    pub moved_from_session_id: Option<String>,
}

impl Job {
    /// The job that `client` runs. `None` for a client in the foreground.
    pub fn of(client: &Client) -> Option<Job> {
        let home = client.home.as_ref()?;
        let entry = read_small(&entry_path(home, client.pid?)).ok()?;
        let entry = registry::parse(&entry).ok()?;
        let id = Some(entry.word("jobId")).filter(|id| is_valid_id(id));
        let state = || serde_json::from_slice(&read_small(&home.join("jobs").join(id?).join("state.json")).ok()?).ok();
        (entry.word("kind") == "bg").then(|| state().unwrap_or_default())
    }
}
