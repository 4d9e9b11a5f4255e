//! An index of all the transcript files ("rollouts") in a Codex home. A thread's earlier files and its subagents' files
//! can be in any day's folder.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use session_core::{Cursor, Found, Source, Status};

use super::Codex;
use super::pages::{self, Page};

/// A catalogue is reused for this many times as long as it took to build. Rebuilding it for each thread would make a
/// pass over all threads quadratic.
const LIFETIME_PER_EFFORT: u32 = 200;
/// The longest that a catalogue is reused, and so the longest that a new subagent can go unlisted.
const MAX_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Catalogue {
    by_id: HashMap<String, Page>,
    /// The ids of each thread's pages.
    threads: HashMap<String, Vec<String>>,
    /// For each thread, the threads that name it as an ancestor.
    children: OnceLock<HashMap<String, Vec<String>>>,
}

impl Catalogue {
    /// The catalogue of the home that holds `source`. The catalogue includes `source`, and so every earlier page too.
    pub fn around(source: &Source) -> Arc<Catalogue> {
        type Kept = HashMap<PathBuf, (Arc<Catalogue>, Instant)>;
        static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
        let is_top = |folder: &&Path| folder.ends_with("sessions") || folder.ends_with("archived_sessions");
        let Some(home) = source.path.ancestors().find(is_top).and_then(Path::parent) else { return Arc::default() };
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((catalogue, expiry)) = kept.get(home)
            && Instant::now() < *expiry
            && Page::at(&source.path).is_some_and(|own| catalogue.by_id.contains_key(&own.id))
        {
            return Arc::clone(catalogue);
        }
        let started = Instant::now();
        let catalogue = Arc::new(Catalogue::of(home));
        let lifetime = (started.elapsed() * LIFETIME_PER_EFFORT).min(MAX_LIFETIME);
        kept.insert(home.to_owned(), (Arc::clone(&catalogue), Instant::now() + lifetime));
        catalogue
    }

    fn of(home: &Path) -> Catalogue {
        let mut catalogue = Catalogue::default();
        pages::walk(home, &mut Found::default(), |pages| {
            for page in pages {
                catalogue.threads.entry(page.thread.clone()).or_default().push(page.id.clone());
                catalogue.by_id.insert(page.id.clone(), page);
            }
            false
        });
        catalogue
    }

    pub fn page(&self, id: &str) -> Option<&Page> {
        self.by_id.get(id)
    }

    pub fn pages_of(&self, thread: &str) -> impl Iterator<Item = &Page> {
        self.threads.get(thread).into_iter().flatten().filter_map(|id| self.page(id))
    }

    fn children_of(&self, thread: &str) -> &[String] {
        let index = || {
            let mut children: HashMap<String, Vec<String>> = HashMap::new();
            for page in self.by_id.values() {
                for ancestor in Spawn::of(&page.path).into_iter().flat_map(|spawn| spawn.ancestors) {
                    children.entry(ancestor).or_default().push(page.thread.clone());
                }
            }
            children
        };
        self.children.get_or_init(index).get(thread).map_or(&[], Vec::as_slice)
    }
}

/// How a subagent's thread was started.
#[derive(Clone)]
pub(super) struct Spawn {
    /// The ids of the root session and of the direct parent. An older header names only the parent.
    ancestors: [String; 2],
    nickname: String,
}

impl Spawn {
    /// Reads the header of `rollout`. `None` unless the rollout is a subagent's.
    ///
    /// Headers never change and are cached. Otherwise, listing every session's subagents would read each header once
    /// per session.
    pub fn of(rollout: &Path) -> Option<Spawn> {
        static HEADERS: LazyLock<Mutex<HashMap<PathBuf, Option<Spawn>>>> = LazyLock::new(Mutex::default);
        let headers = || HEADERS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = headers().get(rollout) {
            return known.clone();
        }
        let mut spawn = None;
        let _ = Source::new(&Codex, "", rollout.to_owned()).records(&mut Cursor::default(), 1, &mut |header| {
            let meta = header.child("payload");
            let origin = meta.child("source").get("subagent");
            let fields = || {
                let spawned = origin.object().child("thread_spawn");
                let either = |key| meta.get(key).or(spawned.get(key)).string().into_owned();
                Spawn {
                    ancestors: [meta.string("session_id"), either("parent_thread_id")],
                    nickname: either("agent_nickname"),
                }
            };
            spawn = origin.is_present().then(fields);
            headers().insert(rollout.to_owned(), spawn.clone());
        });
        spawn
    }
}

/// The transcripts of a session's subagents at every depth, each with its nickname. The order is by id, which is also
/// the order of creation.
pub(super) fn subagents(session: &Source) -> Vec<(Source, String)> {
    let (catalogue, mut family, mut parents) = (Catalogue::around(session), BTreeSet::new(), vec![session.id.as_str()]);
    while let Some(parent) = parents.pop() {
        let children = catalogue.children_of(parent).iter().map(String::as_str);
        parents.extend(children.filter(|child| *child != session.id && family.insert(*child)));
    }
    let mut found = Found::default();
    let subagent = |thread: &str| {
        let latest = catalogue.pages_of(thread).max_by_key(|page| page.order())?;
        let nickname = Spawn::of(&latest.path).map(|spawn| spawn.nickname).unwrap_or_default();
        found.add(&Codex, thread, latest.path.clone(), Status::Unknown);
        found.sources.pop().map(|(source, _)| (Source { subagent: true, ..source }, nickname))
    };
    family.into_iter().filter_map(subagent).collect()
}
