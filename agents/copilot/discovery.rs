//! Where Copilot CLI keeps its sessions: one folder each, with the events, the title and a lock file per process.
//!
//! One process holds several sessions. `/new`, `/fork` and `/resume` leave the previous session running, and `/clear`
//! closes it.

use std::path::{Path, PathBuf};

use session_core::json::Raw;
use session_core::process::{self, Process};
use session_core::{
    Agent, Client, Found, Liveness, Machine, Millis, Reader, Session, Source, Status, Wanted, modified_at, read_small,
};

use super::{AGENT, Copilot};

/// The longest time between `/clear` opening the new session and closing the old one.
const CLEAR_MS: Millis = 15_000;

impl Reader for Copilot {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for owner in found.clients.iter_mut().filter(|owner| owner.agent == AGENT) {
            if owner.liveness == Liveness::Alive && self.has_closed(machine, &owner.session) {
                owner.liveness = Liveness::Dead;
            }
        }
        let folders: Vec<_> =
            AGENT.homes(machine).iter().flat_map(|home| found.list(&home.join("session-state"))).collect();
        for (id, folder) in folders.into_iter().filter(|(id, _)| wanted.accepts(id)) {
            found.add(&Copilot, &id, folder.join("events.jsonl"), Status::Stopped);
            for pid in found.list(&folder).iter().filter_map(|(name, _)| lock_holder(name)) {
                let mut client = Client::new(AGENT, id.clone(), String::new(), Liveness::Dead);
                // The lock file has no start time to detect a reused pid, so only a Copilot process counts.
                let unsure = || {
                    process::is_sandboxed(&found.agents)
                        || Process::find(pid).is_some_and(|process| Agent::may_hide_in(&process))
                };
                client.judge(pid, |process| Agent::of_process(&found.agents, process) == Some(AGENT), unsure);
                client.key = format!("{pid}@{}", client.process.as_ref().map_or(0, |process| process.start));
                client.cwd = workspace(&folder, "cwd").map(PathBuf::from);
                found.clients.push(client);
            }
        }
    }

    fn annotate(&self, machine: &Machine, sessions: &mut [&mut Session]) {
        for session in sessions {
            session
                .set_titles(session.transcript().map(|source| self.side_titles(machine, source)).unwrap_or_default());
        }
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        let title =
            source.path.parent().and_then(|folder| workspace(folder, "name").or_else(|| workspace(folder, "summary")));
        title.map(|title| (title, false)).into_iter().collect()
    }

    fn has_closed(&self, machine: &Machine, session: &str) -> bool {
        let folder = session_folder(machine, session);
        folder.join("workspace.yaml").exists() && !is_locked(&folder)
    }

    /// Whether `/clear` replaced `old` with `new`, judged by when `new` was opened and `old` was closed. The hook
    /// cannot tell: it says "new" after both `/new` and `/clear`, and runs only at the first prompt.
    fn replaces(&self, machine: &Machine, new: &str, old: &str) -> bool {
        let (new, old) = (session_folder(machine, new), session_folder(machine, old));
        let (Some(opened_at), Some(closed_at)) = (created_at(&new), modified_at(&old.join("events.jsonl"))) else {
            return false;
        };
        (opened_at..opened_at + CLEAR_MS).contains(&closed_at) && created_at(&old) < Some(opened_at) && !is_locked(&old)
    }
}

fn created_at(folder: &Path) -> Option<Millis> {
    Raw(&format!("\"{}\"", workspace(folder, "created_at")?)).time()
}

pub(super) fn session_folder(machine: &Machine, id: &str) -> PathBuf {
    let in_home = |home: PathBuf| home.join("session-state").join(id);
    let existing = AGENT.homes(machine).into_iter().map(in_home).find(|folder| folder.exists());
    existing.unwrap_or_else(|| in_home(AGENT.home(machine)))
}

/// The pid in the name of a lock file.
fn lock_holder(name: &str) -> Option<u32> {
    name.strip_prefix("inuse.")?.strip_suffix(".lock")?.parse().ok()
}

fn is_locked(folder: &Path) -> bool {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| lock_holder(entry.file_name().to_str()?)).any(|pid| Process::find(pid).is_some())
}

/// One top-level string of `workspace.yaml`, which Copilot writes as a flat map.
fn workspace(folder: &Path, key: &str) -> Option<String> {
    let text = String::from_utf8(read_small(&folder.join("workspace.yaml")).ok()?).ok()?;
    let mut lines = text.lines();
    let first = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim();
    let first = if first.starts_with(['|', '>']) { "" } else { first };
    let rest = lines.take_while(|line| line.starts_with(' ') || line.is_empty()).map(str::trim);
    let value = std::iter::once(first).chain(rest).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let value = match value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(quoted) => quoted.replace("''", "'"),
        None if value.starts_with('"') => Raw(&value).string().into_owned(),
        None => value,
    };
    (!value.is_empty()).then_some(value)
}
