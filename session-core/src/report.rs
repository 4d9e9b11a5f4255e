//! Status reports that a client gives ccmail's hook but leaves out of its transcript: a dialog is open, or the client
//! has gone idle.
//!
//! A report counts only until the transcript shows later activity, so a report that is never withdrawn does no harm.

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
    /// The transcript of the subagent that the report is about, if any. Activity in the parent session's transcript
    /// does not outdate such a report.
    pub subagent: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    Dialog {
        /// What the dialog asks about. Empty if the client does not say.
        subject: String,
        /// The command whose start shows that the dialog has closed, for a client that runs no hook on consent.
        command: Option<AwaitedCommand>,
    },
    Idle,
}

/// How to recognise the process that a client starts once its user has consented.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitedCommand {
    pub client_pid: u32,
    /// When the hook's process started, in the units of [`process::Process::start`].
    pub asked_at: u64,
    /// The name and value of an environment variable that the session's commands have and its hooks do not.
    pub variable: (String, String),
}

impl AwaitedCommand {
    fn has_started(&self) -> bool {
        let (name, value) = &self.variable;
        let mut children = process::all().into_iter().filter(|child| child.parent == self.client_pid);
        children.any(|child| child.start > self.asked_at && process::variable(child.pid, name).as_ref() == Some(value))
    }
}

/// The folder of a session's reports. Several subagents can each show a dialog at once, so the folder has a file for
/// each subagent, and one for the session itself.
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
    /// A report of a dialog is withdrawn, and left out, once the command that the dialog asked about has started.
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

    /// Deletes this report's file, unless a later report has replaced it.
    pub fn withdraw(&self, machine: &Machine, session: &str) {
        if let Some(path) = self.path(machine, session).filter(|path| Report::read(path).as_ref() == Some(self)) {
            let _ = std::fs::remove_file(path);
        }
    }

    pub fn withdraw_all(machine: &Machine, session: &str) {
        for path in files(machine, session) {
            let _ = std::fs::remove_file(path);
        }
        if let Some(folder) = folder(machine, session) {
            let _ = std::fs::remove_dir(folder);
        }
    }

    /// What the reported dialog asks about, if the client has said.
    pub fn subject(&self) -> Option<&str> {
        match &self.sign {
            Sign::Dialog { subject, .. } if !subject.is_empty() => Some(subject),
            _ => None,
        }
    }
}
