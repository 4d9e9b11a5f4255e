//! Clients: the agent processes that have a session open, and whether each is still alive.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::agent::Agent;
use crate::event::Millis;
use crate::process::{Inspection, Process};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The session is blocked until its human answers.
    Waiting,
    Busy,
    Idle,
    #[default]
    Unknown,
    Stopped,
}

impl Status {
    pub fn is_running(self) -> bool {
        matches!(self, Status::Waiting | Status::Busy | Status::Idle)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Dead,
    /// The client was recorded in another pid namespace, or its process cannot be inspected.
    CannotTell,
}

#[derive(Clone, Debug)]
pub struct Client {
    pub agent: Agent,
    pub session: String,
    pub liveness: Liveness,
    /// Identifies this run of the agent: the pid and start time, where those are recorded.
    pub key: String,
    /// The recorded pid. A pid from another pid namespace means nothing to this process.
    pub pid: Option<u32>,
    /// The client's process, if that is alive and visible to this process.
    pub process: Option<Process>,
    /// The status that the client itself states. If the client states none, the transcript decides.
    pub status: Option<Status>,
    /// Whether the client runs with no conversation open: it has not been given one yet, or has passed its conversation
    /// to another process.
    pub dormant: bool,
    /// Whether the client says that a background command or a monitor is running.
    pub background: bool,
    pub status_at: Option<Millis>,
    pub waiting_for: Option<String>,
    pub started_at: Option<Millis>,
    pub cwd: Option<PathBuf>,
    /// The session's title, and whether a human set it.
    pub title: Option<(String, bool)>,
    /// The agent's home folder in which this client was found.
    pub home: Option<PathBuf>,
    /// The transcript's path, as the client's hook or extension reported it.
    pub transcript: Option<PathBuf>,
    /// Whether ccmail's hooks run in the client.
    pub hooked: bool,
}

impl Client {
    pub fn new(agent: Agent, session: String, key: String, liveness: Liveness) -> Client {
        Client {
            agent,
            session,
            liveness,
            key,
            pid: None,
            process: None,
            status: None,
            dormant: false,
            background: false,
            status_at: None,
            waiting_for: None,
            started_at: None,
            cwd: None,
            title: None,
            home: None,
            transcript: None,
            hooked: false,
        }
    }

    /// Sets `liveness` and `process` by inspecting the recorded `pid`. `same` tells the recorded process from a later
    /// one that reuses the pid. `unsure` says whether a mismatch proves nothing, as for a pid from another namespace.
    pub fn judge(&mut self, pid: u32, same: impl Fn(&Process) -> bool, unsure: impl Fn() -> bool) {
        self.pid = Some(pid);
        let (liveness, process) = match Process::inspect(pid) {
            Inspection::Running(process) if same(&process) => (Liveness::Alive, Some(process)),
            Inspection::Running(_) | Inspection::Gone if !unsure() => (Liveness::Dead, None),
            Inspection::Running(_) | Inspection::Gone | Inspection::Hidden => (Liveness::CannotTell, None),
        };
        self.liveness = liveness;
        self.process = process;
    }
}
