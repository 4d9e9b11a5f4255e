//! What a client has told ccmail's hook, and leaves out of its transcript: that it shows a dialog, or has gone idle.
//!
//! A report counts until the transcript moves on, so one that nothing withdraws does no harm.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::event::Millis;
use crate::id::is_valid_id;
use crate::machine::{Machine, read_small, write_private};
use crate::process;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub sign: Sign,
    pub at: Millis,
    /// The transcript of the subagent that it is about. The session's own may move on meanwhile.
    pub subagent: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    Dialog {
        /// What it asks about. It is empty if the client does not say.
        subject: String,
        /// For a client that runs no hook when its user consents.
        command: Option<AwaitedCommand>,
    },
    Idle,
}

/// How to know the process that a client starts once its user has consented.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitedCommand {
    pub client_pid: u32,
    /// When the hook's process started, as [`process::Process::start`] gives that.
    pub asked_at: u64,
    /// A variable that the session's commands have and its hooks do not, with its value.
    pub variable: (String, String),
}

impl AwaitedCommand {
    fn has_started(&self) -> bool {
        let (name, value) = &self.variable;
        let mut children = process::all().into_iter().filter(|child| child.parent == self.client_pid);
        children.any(|child| child.start > self.asked_at && process::variable(child.pid, name).as_ref() == Some(value))
    }
}

fn path(machine: &Machine, session: &str) -> Option<PathBuf> {
    is_valid_id(session).then(|| machine.state_dir().join("reports").join(session))
}

impl Report {
    /// The session's last report. One of a dialog whose command has started is withdrawn.
    pub fn read(machine: &Machine, session: &str) -> Option<Report> {
        let report: Report = serde_json::from_slice(&read_small(&path(machine, session)?).ok()?).ok()?;
        if matches!(&report.sign, Sign::Dialog { command: Some(command), .. } if command.has_started()) {
            Report::withdraw(machine, session);
            return None;
        }
        Some(report)
    }

    pub fn save(&self, machine: &Machine, session: &str) -> io::Result<()> {
        let path = path(machine, session).ok_or_else(|| io::Error::other("invalid session id"))?;
        write_private(&path, &[&serde_json::to_vec(self)?])
    }

    pub fn withdraw(machine: &Machine, session: &str) {
        let _ = path(machine, session).map(std::fs::remove_file);
    }

    /// What its dialog asks about, if the client has said.
    pub fn subject(&self) -> Option<&str> {
        match &self.sign {
            Sign::Dialog { subject, .. } if !subject.is_empty() => Some(subject),
            _ => None,
        }
    }
}
