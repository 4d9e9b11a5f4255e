//! Owner records: which process has which session open. ccmail's hooks write them for agents that keep no registry.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::StateEntry;
use crate::agent::Agent;
use crate::client::{Client, Liveness};
use crate::id::is_valid_id;
use crate::machine::{Machine, is_absent, modified_at, read_small, write_private};
use crate::process::{self, Process};
use crate::report::Report;

/// How long a dead owner's record is kept, as evidence that its session has stopped.
const KEEP: Duration = Duration::from_secs(30 * 86_400);

#[derive(Serialize, Deserialize)]
struct OwnerRecord {
    agent: String,
    session: String,
    start: u64,
    namespace: Option<String>,
    cwd: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    transcript: Option<PathBuf>,
    hooked: bool,
    /// Whether the process has gone on to another session, or is known to have ended.
    left: bool,
}

/// The file of one owner record, named `<pid>.<session>`.
pub(crate) struct OwnerFile {
    pub pid: u32,
    session: String,
    path: PathBuf,
}

impl OwnerFile {
    fn record(&self) -> io::Result<OwnerRecord> {
        let record: OwnerRecord = serde_json::from_slice(&read_small(&self.path)?)?;
        if is_valid_id(&record.session) { Ok(record) } else { Err(io::Error::other("it holds an invalid session id")) }
    }

    fn mark_left(&self, record: OwnerRecord) -> io::Result<()> {
        write_private(&self.path, &[&serde_json::to_vec(&OwnerRecord { left: true, ..record })?])
    }

    pub fn read(&self, agents: &[Agent]) -> io::Result<Client> {
        let record = self.record()?;
        let agent = agents.iter().copied().find(|agent| agent.name() == record.agent);
        let agent = agent.ok_or_else(|| io::Error::other("it names an unknown agent"))?;
        let mut client = Client::new(agent, record.session, format!("{}@{}", self.pid, record.start), Liveness::Dead);
        if !record.left {
            client.judge(
                self.pid,
                |process| process.start == record.start,
                || record.namespace != process::namespace(),
            );
        }
        let started_at = agent.facts().owner_recorded_at_start.then(|| modified_at(&self.path)).flatten();
        Ok(Client { cwd: record.cwd, transcript: record.transcript, hooked: record.hooked, started_at, ..client })
    }
}

pub(crate) fn entries(machine: &Machine) -> io::Result<Vec<OwnerFile>> {
    let listing = match std::fs::read_dir(machine.state_path(StateEntry::Owners)) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        other => other?,
    };
    let entry = |entry: std::fs::DirEntry| {
        let name = entry.file_name();
        let (pid, session) = name.to_str()?.split_once('.')?;
        Some(OwnerFile { pid: pid.parse().ok()?, session: session.to_owned(), path: entry.path() })
    };
    Ok(listing.flatten().filter_map(entry).collect())
}

/// The recorded owners of the sessions whose ids start with `prefix`.
pub(crate) fn clients(machine: &Machine, agents: &[Agent], prefix: &str) -> Vec<Client> {
    let entries = entries(machine).unwrap_or_default();
    entries
        .iter()
        .filter(|entry| entry.session.starts_with(prefix))
        .filter_map(|entry| entry.read(agents).ok())
        .collect()
}

/// Reads the owner record for process `pid` and `session`.
pub(crate) fn client(machine: &Machine, agents: &[Agent], pid: u32, session: &str) -> Option<Client> {
    OwnerFile { pid, session: session.to_owned(), path: record_path(machine, pid, session) }.read(agents).ok()
}

fn record_path(machine: &Machine, pid: u32, session: &str) -> PathBuf {
    machine.state_path(StateEntry::Owners).join(format!("{pid}.{session}"))
}

/// Marks the records of `owner` as ended, because a command in a sandbox cannot see that the process has gone.
pub(crate) fn record_end(machine: &Machine, owner: &Process) -> io::Result<()> {
    for entry in entries(machine)?.iter().filter(|entry| entry.pid == owner.pid) {
        if let Some(record) = entry.record().ok().filter(|record| record.start == owner.start) {
            entry.mark_left(record)?;
        }
    }
    Ok(())
}

/// The fact that the process `owner` has `session` open.
pub struct Ownership<'a> {
    pub agent: Agent,
    pub session: &'a str,
    pub owner: &'a Process,
    /// The transcript's path, as the agent reports it. A setting or a flag can put the transcript anywhere.
    pub transcript: Option<&'a Path>,
    /// Whether ccmail's hooks announce mail in the session.
    pub hooked: bool,
}

/// Records `ownership`. If the same process had another session open, and `is_replaced` accepts that session, marks it
/// as left and returns its id.
pub(crate) fn record(
    machine: &Machine,
    agents: &[Agent],
    ownership: &Ownership<'_>,
    is_replaced: &dyn Fn(&str) -> bool,
) -> io::Result<Option<String>> {
    let &Ownership { agent, session, owner, transcript, hooked } = ownership;
    let transcript = transcript.filter(|path| path.is_absolute() && path.to_str().is_some());
    if !is_valid_id(session) {
        return Err(io::Error::other("invalid session id"));
    }
    let (mut previous, mut is_recorded) = (None, false);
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
        let knows_transcript = transcript.is_none() || record.transcript.as_deref() == transcript;
        if ours && record.session == session && record.hooked >= hooked && knows_transcript {
            is_recorded = true;
        } else if ours && record.session != session && is_replaced(&record.session) {
            previous = Some(record.session.clone());
            entry.mark_left(record)?;
        } else if old() && entry.read(agents).is_ok_and(|client| client.liveness != Liveness::Alive) {
            let _ = std::fs::remove_file(&entry.path);
            Report::withdraw_all(machine, &entry.session);
        }
    }
    if is_recorded {
        return Ok(previous);
    }
    let (namespace, cwd) = (process::namespace(), std::env::current_dir().ok().filter(|cwd| cwd.to_str().is_some()));
    let record = OwnerRecord {
        agent: agent.name().to_owned(),
        session: session.to_owned(),
        start: owner.start,
        namespace,
        cwd,
        transcript: transcript.map(Path::to_owned),
        hooked,
        left: false,
    };
    write_private(&record_path(machine, owner.pid, session), &[&serde_json::to_vec(&record)?])?;
    Ok(previous)
}
