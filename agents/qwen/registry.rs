//! Qwen Code's registry: the file `sessions/<pid>.json` in which each running client says how to reach it.

use std::path::PathBuf;

use serde::Deserialize;
use session_core::{Machine, read_small};

use super::AGENT;

/// The only version of a registry entry that ccmail reads. A later version may give the same fields another shape.
const SCHEMA_VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RegistryEntry {
    schema_version: u32,
    kind: Option<String>,
    pub session_id: String,
    /// Absent while the client has no socket.
    pub ipc_path: Option<PathBuf>,
    pub ipc_token: Option<String>,
}

impl RegistryEntry {
    /// The entry for `pid`, if that client runs in a terminal. A client that a program drives, or that answers one
    /// prompt, takes no messages.
    pub fn of_terminal(machine: &Machine, pid: u32) -> Option<RegistryEntry> {
        let bytes = read_small(&AGENT.home(machine).join(format!("sessions/{pid}.json"))).ok()?;
        let entry: RegistryEntry = serde_json::from_slice(&bytes).ok()?;
        (entry.schema_version == SCHEMA_VERSION && entry.kind.as_deref().is_none_or(|kind| kind == "tui"))
            .then_some(entry)
    }
}
