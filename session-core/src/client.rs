//! Live evidence: the agent processes that have a session open.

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
    /// Blocked on its human.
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
    /// It was recorded in another pid namespace, or its process cannot be inspected.
    CannotTell,
}

#[derive(Clone, Debug)]
pub struct Client {
    pub agent: Agent,
    pub session: String,
    pub liveness: Liveness,
    /// Names this run of the agent: its pid and start time, where they are recorded.
    pub key: String,
    /// The recorded pid, which may mean nothing here.
    pub pid: Option<u32>,
    /// The process, if it is alive and visible from here.
    pub process: Option<Process>,
    /// What the agent says that it is doing. Without its word, the transcript decides.
    pub status: Option<Status>,
    /// Whether its process runs with no conversation open: it has yet to be given one, or has passed its own on.
    pub dormant: bool,
    /// Whether it says that a background command or a monitor is running.
    pub background: bool,
    pub status_at: Option<Millis>,
    pub waiting_for: Option<String>,
    pub started_at: Option<Millis>,
    pub cwd: Option<PathBuf>,
    /// Its title, and whether a human set it.
    pub title: Option<(String, bool)>,
    /// The agent's home folder that holds this evidence.
    pub home: Option<PathBuf>,
    /// Where its hook or extension has said that its transcript is.
    pub transcript: Option<PathBuf>,
    /// Whether ccmail's hooks run in it.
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

    /// Judges a recorded process. `same` tells it from a later one with its pid, and `unsure` is whether a
    /// mismatch proves nothing, as for a pid from another namespace.
    pub fn judge(&mut self, pid: u32, same: impl Fn(&Process) -> bool, unsure: impl Fn() -> bool) {
        self.pid = Some(pid);
        (self.liveness, self.process) = match Process::inspect(pid) {
            Inspection::Running(process) if same(&process) => (Liveness::Alive, Some(process)),
            Inspection::Running(_) | Inspection::Gone if !unsure() => (Liveness::Dead, None),
            Inspection::Running(_) | Inspection::Gone | Inspection::Hidden => (Liveness::CannotTell, None),
        };
    }
}
