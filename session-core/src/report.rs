//! What a client has told ccmail's hook, and leaves out of its transcript: that it shows a dialog, or has gone idle.
//!
//! A report counts until the transcript moves on, so one that nothing withdraws does no harm.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::event::Millis;
use crate::id::is_valid_id;
use crate::machine::{Machine, read_small, write_private};
use crate::{StateEntry, hash, process};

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

/// A session's subagents can each be at a dialog, so its folder has a file for each, and one for the session itself.
fn folder(machine: &Machine, session: &str) -> Option<PathBuf> {
    is_valid_id(session).then(|| machine.state_path(StateEntry::Reports).join(session))
}

fn files(machine: &Machine, session: &str) -> impl Iterator<Item = PathBuf> {
    let entries = folder(machine, session).and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|extension| extension == "json"))
}

impl Report {
    /// The last report of the session and of each of its subagents, the latest first.
    ///
    /// One of a dialog whose command has started is withdrawn.
    pub fn read_all(machine: &Machine, session: &str) -> Vec<Report> {
        let mut reports = Vec::new();
        for report in files(machine, session).filter_map(|path| Report::read(&path)) {
            if matches!(&report.sign, Sign::Dialog { command: Some(command), .. } if command.has_started()) {
                report.withdraw(machine, session);
            } else {
                reports.push(report);
            }
        }
        reports.sort_by_key(|report| std::cmp::Reverse(report.at));
        reports
    }

    fn read(path: &Path) -> Option<Report> {
        serde_json::from_slice(&read_small(path).ok()?).ok()
    }

    fn path(&self, machine: &Machine, session: &str) -> Option<PathBuf> {
        let subagent = self.subagent.as_deref().map(Path::to_string_lossy).unwrap_or_default();
        Some(folder(machine, session)?.join(format!("{:016x}.json", hash(&*subagent))))
    }

    pub fn save(&self, machine: &Machine, session: &str) -> io::Result<()> {
        let path = self.path(machine, session).ok_or_else(|| io::Error::other("invalid session id"))?;
        write_private(&path, &[&serde_json::to_vec(self)?])
    }

    /// Removes this report, unless a later one has replaced it.
    pub fn withdraw(&self, machine: &Machine, session: &str) {
        if let Some(path) = self.path(machine, session).filter(|path| Report::read(path).as_ref() == Some(self)) {
            let _ = std::fs::remove_file(path);
        }
    }

    pub fn withdraw_all(machine: &Machine, session: &str) {
        for path in files(machine, session) {
            let _ = std::fs::remove_file(path);
        }
        let _ = folder(machine, session).map(std::fs::remove_dir);
    }

    /// What its dialog asks about, if the client has said.
    pub fn subject(&self) -> Option<&str> {
        match &self.sign {
            Sign::Dialog { subject, .. } if !subject.is_empty() => Some(subject),
            _ => None,
        }
    }
}
