//! Where Codex keeps its threads, the index of their names, and the daemon's thread locks.

use std::collections::HashMap;
use std::fs::TryLockError;
use std::path::{Path, PathBuf};

use session_core::{
    Client, Cursor, Found, Liveness, Machine, Reader, Session, Source, Stamp, Status, Wanted, modified_at,
    open_regular, variable,
};

use super::catalogue::Spawn;
use super::pages::{self, Page};
use super::{AGENT, Codex};

impl Reader for Codex {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for home in AGENT.homes(machine) {
            discover_in(&home, wanted, found);
        }
    }

    fn has_closed(&self, machine: &Machine, session: &str) -> bool {
        self.discover_one(machine, session).is_some_and(|(_, status)| status == Status::Stopped)
            && AGENT.homes(machine).iter().all(|home| lock_holder(&lock_path(home, session)).is_none())
    }

    /// Whether the thread is still under the lock that `client` was found with. A rewind loads the thread again under a
    /// new lock, and so counts as a new client.
    fn is_still_open(&self, client: &Client) -> bool {
        client.home.as_ref().and_then(|home| lock_holder(&lock_path(home, &client.session))).as_ref()
            == Some(&client.key)
    }

    /// A subagent has no watcher, so replies to a subagent's mail must go to the subagent's session.
    fn parent_of_caller(&self, machine: &Machine, id: &str) -> Option<String> {
        let root = variable("CODEX_SESSION_ID").filter(|root| root != id)?;
        self.discover_one(machine, id).filter(|(source, _)| source.subagent).map(|_| root)
    }

    fn annotate(&self, machine: &Machine, sessions: &mut [&mut Session]) {
        let mut titles = titles(machine);
        for session in sessions {
            session.set_titles(titles.remove(&session.id).unwrap_or_default());
        }
    }

    fn side_titles(&self, machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        titles(machine).remove(&source.id).unwrap_or_default()
    }
}

impl Codex {
    fn discover_one(&self, machine: &Machine, id: &str) -> Option<(Source, Status)> {
        let mut found = Found::default();
        self.discover(machine, Wanted { prefix: id, exact: true }, &mut found);
        found.sources.pop()
    }
}

fn discover_in(home: &Path, wanted: Wanted<'_>, found: &mut Found) {
    let without_client = if home.join("thread-writer-locks").is_dir() { Status::Stopped } else { Status::Unknown };
    let first = found.sources.len();
    let mut latest: HashMap<String, Page> = HashMap::new();
    pages::walk(home, found, |pages| {
        for page in pages.into_iter().filter(|page| wanted.accepts(&page.thread)) {
            if latest.get(&page.thread).is_none_or(|known| known.order() < page.order()) {
                latest.insert(page.thread.clone(), page);
            }
        }
        wanted.exact && !latest.is_empty()
    });
    for Page { thread, path, .. } in latest.into_values() {
        let (is_subagent, added) = (Spawn::of(&path).is_some(), found.sources.len());
        if !(is_subagent && wanted.prefix.is_empty()) {
            found.add(&Codex, &thread, path, without_client);
        }
        if let Some((source, _)) = found.sources.get_mut(added) {
            source.subagent = is_subagent;
        }
    }
    for (name, path) in found.list(&home.join("thread-writer-locks")) {
        let Some(id) = name.strip_suffix(".lock").filter(|id| wanted.accepts(id)) else { continue };
        // The daemon also loads internal threads, which never get a rollout and are not sessions.
        let is_session = !wanted.prefix.is_empty() || found.sources[first..].iter().any(|(source, _)| source.id == id);
        if let Some(key) = lock_holder(&path)
            && is_session
        {
            found.clients.push(Client {
                home: Some(home.to_owned()),
                started_at: modified_at(&path),
                ..Client::new(AGENT, id.to_owned(), key, Liveness::Alive)
            });
        }
    }
}

/// If a process holds the thread's lock, returns a key that changes each time the thread is loaded. The lock is used
/// because a sandbox hides processes but not locks.
fn lock_holder(path: &Path) -> Option<String> {
    let file = open_regular(path).ok()?;
    let stamp = Stamp::of(&file.metadata().ok()?);
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| format!("lock@{}", stamp.modified_ns))
}

/// Whether Codex has the thread loaded.
pub fn is_loaded(machine: &Machine, id: &str) -> bool {
    lock_holder(&lock_path(&AGENT.home(machine), id)).is_some()
}

fn lock_path(home: &Path, id: &str) -> PathBuf {
    home.join(format!("thread-writer-locks/{id}.lock"))
}

fn titles(machine: &Machine) -> HashMap<String, Vec<(String, bool)>> {
    let mut titles: HashMap<String, Vec<(String, bool)>> = HashMap::new();
    for home in AGENT.homes(machine) {
        let index = Source::new(&Codex, "", home.join("session_index.jsonl"));
        let _ = index.records(&mut Cursor::default(), u64::MAX, &mut |entry| {
            titles.entry(entry.string("id")).or_default().push((entry.string("thread_name"), false));
        });
    }
    titles
}
