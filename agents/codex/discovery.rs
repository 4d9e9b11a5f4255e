//! Where Codex keeps its threads, the index of their names, and the daemon's thread locks.

use std::collections::HashMap;
use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use session_core::json::Object;
use session_core::{
    Client, Cursor, Found, Liveness, Machine, Reader, Session, Source, Stamp, Status, Wanted, modified_at,
    open_regular, read_small, variable,
};

use super::pages::{self, Page};
use super::{AGENT, Codex};

impl Reader for Codex {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let home = AGENT.home(machine);
        let without_client = if home.join("thread-writer-locks").is_dir() { Status::Stopped } else { Status::Unknown };
        let first = found.sources.len();
        let mut latest: HashMap<String, Page> = HashMap::new();
        pages::walk(&home, found, |pages| {
            for page in pages.into_iter().filter(|page| wanted.accepts(&page.thread)) {
                if latest.get(&page.thread).is_none_or(|known| known.order() < page.order()) {
                    latest.insert(page.thread.clone(), page);
                }
            }
            wanted.exact && !latest.is_empty()
        });
        for Page { thread, path, .. } in latest.into_values() {
            if !wanted.prefix.is_empty() || Spawn::of(&path).is_none() {
                found.add(&Codex, &thread, path, without_client);
            }
        }
        for (name, path) in found.list(&home.join("thread-writer-locks")) {
            let Some(id) = name.strip_suffix(".lock").filter(|id| wanted.accepts(id)) else { continue };
            // The daemon also loads threads of its own, which never get a rollout.
            let is_session =
                !wanted.prefix.is_empty() || found.sources[first..].iter().any(|(source, _)| source.id == id);
            if let Some(key) = lock_holder(&path).filter(|_| is_session) {
                found.clients.push(Client {
                    home: Some(home.clone()),
                    started_at: modified_at(&path),
                    ..Client::new(AGENT, id.to_owned(), key, Liveness::Alive)
                });
            }
        }
    }

    /// A rewind loads the thread again, under a new lock.
    fn is_still_open(&self, client: &Client) -> bool {
        client.home.as_ref().and_then(|home| lock_holder(&lock_path(home, &client.session))).as_ref()
            == Some(&client.key)
    }

    /// Nothing listens for a subagent, so the replies to its mail have to go to its session.
    fn parent_of_caller(&self, machine: &Machine, id: &str) -> Option<String> {
        let root = variable("CODEX_SESSION_ID").filter(|root| root != id)?;
        let mut found = Found::default();
        self.discover(machine, Wanted { prefix: id, exact: true }, &mut found);
        found.sources.first().and_then(|(source, _)| Spawn::of(&source.path)).map(|_| root)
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

/// Names this loading of a thread, if a process holds its lock. A lock shows through a sandbox, where a pid does not.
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

/// How a subagent's thread was started.
#[derive(Clone)]
struct Spawn {
    /// The session at the root of its parents.
    session: String,
    nickname: String,
}

impl Spawn {
    /// A header never changes, and finding every session's subagents would otherwise read each once per session.
    fn of(rollout: &Path) -> Option<Spawn> {
        static HEADERS: LazyLock<Mutex<HashMap<PathBuf, Option<Spawn>>>> = LazyLock::new(Mutex::default);
        let headers = || HEADERS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = headers().get(rollout) {
            return known.clone();
        }
        let mut spawn = None;
        let _ = Source::new(&Codex, "", rollout.to_owned()).records(&mut Cursor::default(), 1, &mut |header| {
            let meta = header.child("payload");
            let fields = || Spawn { session: meta.string("session_id"), nickname: meta.string("agent_nickname") };
            spawn = meta.child("source").get("subagent").is_present().then(fields);
            headers().insert(rollout.to_owned(), spawn.clone());
        });
        spawn
    }
}

/// The transcripts of a session's subagents, each with its nickname.
pub(super) fn subagents(session: &Source) -> Vec<(Source, String)> {
    let mut found = Found::default();
    // Ids rise with time, and a subagent starts after its session.
    let mut later: Vec<Page> = pages::beside(session).into_iter().filter(|page| page.thread > session.id).collect();
    later.sort_by(|a, b| a.thread.cmp(&b.thread));
    let subagent = |Page { thread, path, .. }| {
        let spawn = Spawn::of(&path).filter(|spawn| spawn.session == session.id)?;
        found.add(&Codex, &thread, path, Status::Unknown);
        found.sources.pop().map(|(source, _)| (Source { subagent: true, ..source }, spawn.nickname))
    };
    later.into_iter().filter_map(subagent).collect()
}

fn titles(machine: &Machine) -> HashMap<String, Vec<(String, bool)>> {
    let index = read_small(&AGENT.home(machine).join("session_index.jsonl")).unwrap_or_default();
    let mut titles: HashMap<String, Vec<(String, bool)>> = HashMap::new();
    for entry in String::from_utf8_lossy(&index).lines().filter_map(|line| serde_json::from_str::<Object>(line).ok()) {
        titles.entry(entry.string("id")).or_default().push((entry.string("thread_name"), false));
    }
    titles
}
