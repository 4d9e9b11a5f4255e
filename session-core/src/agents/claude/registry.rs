//! `sessions/<pid>.json`, which each running client keeps about itself.

use std::io;
use std::path::{Path, PathBuf};

use super::homes;
use crate::agents::Found;
use crate::json::Object;
use crate::machine::{is_absent, read_small};
use crate::process::{self, Process};
use crate::roster::Wanted;
use crate::{Agent, Client, Error, Liveness, Machine, Result, Status, is_valid_id};

/// The homes that have a registry.
pub fn registries(machine: &Machine) -> Vec<PathBuf> {
    let beside_root = machine
        .root
        .as_ref()
        .and_then(|root| root.parent())
        .filter(|home| !homes(machine).iter().any(|known| known == home));
    let all = homes(machine).iter().map(PathBuf::as_path).chain(beside_root);
    all.filter(|home| !home.join("sessions").metadata().is_err_and(|error| is_absent(&error)))
        .map(Path::to_owned)
        .collect()
}

pub fn entry_path(home: &Path, pid: u32) -> PathBuf {
    home.join(format!("sessions/{pid}.json"))
}

/// The entry for `pid`, judged against the running processes.
pub fn entry(home: &Path, pid: u32) -> Result<Option<Client>> {
    let path = entry_path(home, pid);
    let mut outcome = read(&path, home, pid);
    // The client rewrites the file in place, so one bad read may only be bad timing.
    for _ in 0..3 {
        if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) {
            std::thread::sleep(std::time::Duration::from_millis(2));
            outcome = read(&path, home, pid);
        }
    }
    match outcome {
        Err(error) if is_absent(&error) => Ok(None),
        other => other.map(Some).map_err(|source| Error { path, source }),
    }
}

fn read(path: &Path, home: &Path, pid: u32) -> io::Result<Client> {
    let bytes = read_small(path)?;
    let entry: Object = serde_json::from_slice(&bytes)?;
    let session = entry.string("sessionId");
    if !is_valid_id(&session) {
        return Err(io::Error::other("it holds no valid session id"));
    }
    let (start, started_at) = (entry.get("procStart"), entry.get("startedAt").time());
    let start = if start.is_string() { start.word() } else { start.0 };
    let mut client = Client::new(Agent::Claude, session, format!("{pid}@{start}"), Liveness::Dead);
    let same = |process: &Process| {
        if cfg!(target_os = "linux") {
            start.parse() == Ok(process.start)
        } else {
            // A process that reuses the pid must have started after the entry was written.
            started_at.is_some_and(|written| process.start <= written / 1000)
        }
    };
    let domain = entry.word("pidDomain");
    let foreign = || domain.contains("pid:[") && process::namespace().is_some_and(|ours| !domain.ends_with(&ours));
    client.judge(pid, same, || foreign() || (start.is_empty() && Process::find(pid).is_some()));

    let text = |key| Some(entry.string(key)).filter(|text| !text.is_empty());
    Ok(Client {
        // `shell` means that a background command or a monitor runs, and the model does not.
        status: match entry.word("status") {
            "idle" | "shell" => Some(Status::Idle),
            "busy" => Some(Status::Busy),
            "waiting" => Some(Status::Waiting),
            _ => None,
        },
        background: entry.word("status") == "shell",
        status_at: entry.get("statusUpdatedAt").time(),
        waiting_for: text("waitingFor"),
        started_at,
        cwd: text("cwd").map(PathBuf::from),
        title: text("name").map(|name| (name, entry.word("nameSource") == "user")),
        home: Some(home.to_owned()),
        ..client
    })
}

/// Adds the clients, and returns the homes in which none can have been missed.
pub(super) fn discover(machine: &Machine, wanted: Wanted<'_>, found: &mut Found) -> Vec<PathBuf> {
    let mut homes = registries(machine);
    homes.retain(|home| {
        let skipped = found.skipped.len();
        for (name, _) in found.list(&home.join("sessions")) {
            let Some(pid) = name.strip_suffix(".json").and_then(|pid| pid.parse().ok()) else { continue };
            match entry(home, pid) {
                Ok(client) => found.clients.extend(client.filter(|client| wanted.accepts(&client.session))),
                Err(error) if Process::find(pid).is_some() => found.skipped.push(error),
                Err(_) => {}
            }
        }
        found.skipped.len() == skipped
    });
    homes
}
