//! Which process owns which session, as ccmail's hooks record it for agents that keep no registry of their own.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::machine::{is_absent, modified_at, read_small};
use crate::process::{self, Process};
use crate::{Agent, Client, Liveness, Machine, is_valid_id, write_private};

/// How long a dead owner's record is kept, as evidence that its session has stopped.
const KEEP: Duration = Duration::from_secs(30 * 86_400);

#[derive(Serialize, Deserialize)]
struct Record {
    agent: Agent,
    session: String,
    start: u64,
    namespace: Option<String>,
    cwd: Option<PathBuf>,
    hooked: bool,
    /// Whether the process has gone on to another session.
    left: bool,
}

/// A record's file, named `<pid>.<session>`.
pub(crate) struct Entry {
    pub pid: u32,
    session: String,
    path: PathBuf,
}

impl Entry {
    fn record(&self) -> io::Result<Record> {
        let record: Record = serde_json::from_slice(&read_small(&self.path)?)?;
        if is_valid_id(&record.session) { Ok(record) } else { Err(io::Error::other("it holds an invalid session id")) }
    }

    pub fn read(&self) -> io::Result<Client> {
        let record = self.record()?;
        let mut client =
            Client::new(record.agent, record.session, format!("{}@{}", self.pid, record.start), Liveness::Dead);
        if !record.left {
            client.judge(
                self.pid,
                |process| process.start == record.start,
                || record.namespace != process::namespace(),
            );
        }
        // The other agents' records are made after the first prompt.
        let started_at = matches!(record.agent, Agent::Pi | Agent::Gemini).then(|| modified_at(&self.path)).flatten();
        Ok(Client { cwd: record.cwd, hooked: record.hooked, started_at, ..client })
    }
}

pub(crate) fn entries(machine: &Machine) -> io::Result<Vec<Entry>> {
    let listing = match std::fs::read_dir(machine.state_dir().join("owners")) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        other => other?,
    };
    let entry = |entry: std::fs::DirEntry| {
        let name = entry.file_name();
        let (pid, session) = name.to_str()?.split_once('.')?;
        Some(Entry { pid: pid.parse().ok()?, session: session.to_owned(), path: entry.path() })
    };
    Ok(listing.flatten().filter_map(entry).collect())
}

/// The recorded owners of the sessions whose ids start with `prefix`.
pub fn clients(machine: &Machine, prefix: &str) -> Vec<Client> {
    let entries = entries(machine).unwrap_or_default();
    entries.iter().filter(|entry| entry.session.starts_with(prefix)).filter_map(|entry| entry.read().ok()).collect()
}

/// The session that a running process has open.
pub fn session_of(machine: &Machine, pid: u32) -> Option<Client> {
    let entries = entries(machine).ok()?;
    entries
        .iter()
        .filter(|entry| entry.pid == pid)
        .filter_map(|entry| entry.read().ok())
        .find(|client| client.liveness == Liveness::Alive)
}

/// The nearest ancestor that is a process of `agent`.
pub fn nearest(agent: Agent) -> Option<Process> {
    let named = agent.traits().pid_variable.and_then(crate::machine::variable).and_then(|pid| pid.parse().ok());
    process::ancestors().find(|process| Some(process.pid) == named || Agent::of_process(process) == Some(agent))
}

/// Records that `owner` has `session` open, and returns the session that it had open before, if that was another.
pub fn record(
    machine: &Machine,
    agent: Agent,
    session: &str,
    owner: &Process,
    hooked: bool,
) -> io::Result<Option<String>> {
    if !is_valid_id(session) {
        return Err(io::Error::other("invalid session id"));
    }
    let mut previous = None;
    for entry in entries(machine)? {
        let Ok(record) = entry.record() else { continue };
        let ours = entry.pid == owner.pid && record.start == owner.start && !record.left;
        let old = || {
            entry
                .path
                .metadata()
                .and_then(|meta| meta.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEEP))
        };
        if ours && record.session == session && record.hooked >= hooked {
            return Ok(None);
        } else if ours && record.session != session && !agent.traits().shares_process {
            previous = Some(record.session.clone());
            write_private(&entry.path, &[&serde_json::to_vec(&Record { left: true, ..record })?])?;
        } else if old() && entry.read().is_ok_and(|client| client.liveness != Liveness::Alive) {
            let _ = std::fs::remove_file(&entry.path);
        }
    }
    let (namespace, cwd) = (process::namespace(), std::env::current_dir().ok().filter(|cwd| cwd.to_str().is_some()));
    let record = Record { agent, session: session.to_owned(), start: owner.start, namespace, cwd, hooked, left: false };
    write_private(
        &machine.state_dir().join(format!("owners/{}.{session}", owner.pid)),
        &[&serde_json::to_vec(&record)?],
    )?;
    Ok(previous)
}
