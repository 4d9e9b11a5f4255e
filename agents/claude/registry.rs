//! Claude Code's registry: the file `sessions/<pid>.json` in which each running client describes itself.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use engine::waiting::poll;
use mailbox_core::time::distance;
use serde::Deserialize;
use session_core::json::Object;
use session_core::process::{self, Inspection, Process};
use session_core::{
    Client, Found, Liveness, Machine, Millis, ReadError, Result, Status, TornEntry, Wanted, is_absent, is_valid_id,
    modified_at, read_small,
};

use super::AGENT;
use crate::claude::homes::account_homes;

/// How long a client that is short of CPU may leave its registry entry half written. Entries are rewritten in place.
const REWRITE_TIME: Duration = Duration::from_secs(1);

/// The homes that have a registry.
pub fn registries(machine: &Machine) -> Vec<PathBuf> {
    let mut homes = account_homes(machine);
    let beside_root = machine.root.as_ref().and_then(|root| root.parent()).map(Path::to_owned);
    homes.extend(beside_root.filter(|home| !homes.contains(home)));
    homes.retain(|home| !home.join("sessions").metadata().is_err_and(|error| is_absent(&error)));
    homes
}

pub fn entry_path(home: &Path, pid: u32) -> PathBuf {
    home.join(format!("sessions/{pid}.json"))
}

/// The client in the registry entry for `pid`, with its liveness checked against the running processes.
pub fn entry(home: &Path, pid: u32) -> Result<Option<Client>> {
    let path = entry_path(home, pid);
    let is_fresh = || modified_at(&path).is_some_and(|at| distance(at) < REWRITE_TIME);
    let mut outcome = Ok(None);
    let _ = poll(REWRITE_TIME, || {
        outcome = match read(&path, home, pid) {
            Err(error) if is_absent(&error) => Ok(None),
            other => other.map(Some).map_err(|source| ReadError { path: path.clone(), source }),
        };
        Ok(!(outcome.as_ref().is_err_and(ReadError::is_torn) && is_fresh()))
    });
    outcome
}

/// Whether the entry of `client` is readable, and names no inbox socket.
pub(super) fn lacks_socket(client: &Client) -> bool {
    let bytes = client.home.as_ref().zip(client.pid).and_then(|(home, pid)| read_small(&entry_path(home, pid)).ok());
    bytes.is_some_and(|bytes| {
        parse(&bytes)
            .is_ok_and(|entry| entry.get("version").is_present() && !entry.get("messagingSocketPath").is_present())
    })
}

/// Parses a registry entry, ignoring trailing bytes. The client overwrites its entry and then truncates the file, so
/// the tail of an older, longer entry may follow.
pub(super) fn parse(bytes: &[u8]) -> serde_json::Result<Object<'_>> {
    Object::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
}

fn read(path: &Path, home: &Path, pid: u32) -> io::Result<Client> {
    let bytes = read_small(path)?;
    let entry = parse(&bytes)?;
    let session = entry.string("sessionId");
    if !is_valid_id(&session) {
        return Err(io::Error::other("it holds no valid session id"));
    }
    let (start, started_at) = (entry.get("procStart"), entry.get("startedAt").time());
    let start = if start.is_string() { start.word() } else { start.0 };
    let mut client = Client::new(AGENT, session, format!("{pid}@{start}"), Liveness::Dead);
    let same = |process: &Process| is_recorded(process, start, started_at);
    let domain = entry.word("pidDomain");
    let foreign = || match process::namespace() {
        Some(ours) if domain.contains("pid:[") => !domain.ends_with(&ours),
        _ => process::is_sandboxed(&Vec::from_iter(crate::all())),
    };
    client.judge(pid, same, || foreign() || (start.is_empty() && Process::find(pid).is_some()));

    let text = |key| Some(entry.string(key)).filter(|text| !text.is_empty());
    let dormant = entry.get("spare").is_true() || entry.get("parkedJobId").is_present();
    Ok(Client {
        dormant,
        // `shell` means that a background command or a monitor is running while the model is idle.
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

/// Whether `process` is the one that wrote an entry at `written_at`, with `start` as its `procStart`.
///
/// `procStart` is the kernel's start time on Linux, and the text of `ps -o lstart` on macOS.
fn is_recorded(process: &Process, start: &str, written_at: Option<Millis>) -> bool {
    if cfg!(target_os = "linux") && (start.is_empty() || start.parse::<u64>().is_ok()) {
        return start.parse() == Ok(process.start);
    }
    // A process that reuses the pid must have started after the entry was written.
    let is_old_enough = process.started_at_s().zip(written_at).map(|(started, written)| started <= written / 1000);
    match (process.fits_lstart(start), is_old_enough) {
        (Some(false), _) | (_, Some(false)) | (None, None) => false,
        (Some(true), _) | (_, Some(true)) => true,
    }
}

/// Whether the process that has `pid` now is old enough to have written `entry`. A power cut can leave an empty entry
/// whose pid a later process reuses.
fn may_have_written(pid: u32, entry: &Path) -> bool {
    let started_s = Process::find(pid).and_then(|process| process.started_at_s());
    started_s.zip(modified_at(entry)).is_some_and(|(started_s, written)| started_s <= written / 1000 + 1)
}

/// How complete the registries' list of clients is.
pub(super) struct Survey {
    /// The homes whose registry was read in full, so that no entry was missed.
    pub readable: Vec<PathBuf>,
    /// The start time of the oldest running client that has no registry entry.
    pub unregistered_since: Option<Millis>,
}

/// Adds the clients to `found`. A member of an agent team that runs in its own pane has no registry entry. Such a
/// client is found by its key file in `sessions/`, and by ccmail's record of which process has the session open.
pub(super) fn discover(machine: &Machine, wanted: Wanted<'_>, found: &mut Found) -> Survey {
    let owners: Vec<Client> = found.clients.extract_if(.., |owner| owner.agent == AGENT).collect();
    let (mut homes, mut registered, mut keys) = (registries(machine), HashSet::new(), HashMap::new());
    homes.retain(|home| {
        let skipped = found.skipped.len();
        for (name, path) in found.list(&home.join("sessions")) {
            let Some((Ok(pid), ending)) = name.split_once('.').map(|(pid, rest)| (pid.parse::<u32>(), rest)) else {
                continue;
            };
            if ending.ends_with("key") {
                keys.insert(pid, (home.clone(), path));
            }
            if ending != "json" {
                continue;
            }
            registered.insert(pid);
            match entry(home, pid) {
                Ok(client) => {
                    found.clients.extend(client.filter(|client| !client.dormant && wanted.accepts(&client.session)))
                }
                Err(error) if Process::inspect(pid) != Inspection::Gone => {
                    if error.is_torn() && may_have_written(pid, &error.path) {
                        found.torn_entries.push(TornEntry { agent: AGENT, path: error.path.clone() });
                    }
                    found.skipped.push(error);
                }
                Err(_) => {}
            }
        }
        found.skipped.len() == skipped
    });
    keys.retain(|pid, _| !registered.contains(pid));
    for owner in owners {
        let key = owner.pid.and_then(|pid| keys.get(&pid));
        let counts = match owner.liveness {
            Liveness::Dead => true,
            Liveness::Alive => owner.pid.is_some_and(|pid| !registered.contains(&pid)),
            // A sandbox hides the process but not the key file, which a client deletes when it exits.
            Liveness::CannotTell => key.is_some(),
        };
        if counts {
            found.clients.push(Client { home: key.map(|(home, _)| home.clone()), ..owner });
        }
    }
    let running = keys.iter().filter(|(pid, (_, key))| may_have_written(**pid, key));
    Survey { readable: homes, unregistered_since: running.filter_map(|(_, (_, key))| modified_at(key)).min() }
}
