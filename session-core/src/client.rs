//! Live evidence: the agent processes that have a session open.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::process::Process;
use crate::{Agent, Millis};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
    /// It was recorded in another pid namespace.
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
    /// Whether ccmail's hooks run in it.
    pub hooked: bool,
}

impl Client {
    pub(crate) fn new(agent: Agent, session: String, key: String, liveness: Liveness) -> Client {
        Client {
            agent,
            session,
            liveness,
            key,
            pid: None,
            process: None,
            status: None,
            background: false,
            status_at: None,
            waiting_for: None,
            started_at: None,
            cwd: None,
            title: None,
            home: None,
            hooked: false,
        }
    }

    /// Judges a recorded process. `same` tells it from a later one with its pid, and `foreign` is whether it was
    /// recorded in another pid namespace.
    pub(crate) fn judge(&mut self, pid: u32, same: impl Fn(&Process) -> bool, foreign: impl Fn() -> bool) {
        (self.pid, self.process) = (Some(pid), Process::find(pid).filter(same));
        self.liveness = match self.process {
            Some(_) => Liveness::Alive,
            None if foreign() => Liveness::CannotTell,
            None => Liveness::Dead,
        };
    }
}
