//! Finds which sessions edited a file, and which files several running sessions have edited.
//!
//! This only reports, and locks nothing. It relies on what transcripts record, so an edit made through a shell is not
//! seen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use mailbox_core::internal::Endpoint;
use session_core::{EditReader, Millis, ReadError, Session, Source, parallel};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::observer::Warning;
use crate::reading::places::{Place, Worktrees};

pub use crate::reading::places::FileKey;

/// After searching for a session's subagents, wait this many times as long as the search took before searching again.
/// The search can mean listing every transcript.
const SUBAGENT_SEARCH_SHARE: u32 = 1000;
const MAX_SUBAGENT_PAUSE: Duration = Duration::from_secs(10);
const MAX_EARLIER_IDS: usize = 8;
/// How many of each transcript's latest edits [`Overlaps`] remembers.
const MAX_FOLLOWED_EDITS: usize = 10_000;

/// What one session, with its subagents, did to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Editor {
    /// The session's id.
    pub session: String,
    pub edits: usize,
    /// When the session last edited the file. `None` if the transcript has no times.
    pub last_edit: Option<Millis>,
    /// The copy of the file that the session edited last. Each worktree has its own copy.
    pub path: PathBuf,
}

/// A file that two or more running sessions have edited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlap {
    pub file: FileKey,
    /// The sessions that edited the file, the latest first.
    pub editors: Vec<Editor>,
    /// Whether two of the editors changed the very same copy, and not each the copy in its own worktree.
    pub same_checkout: bool,
}

/// Follows the edits of running sessions. Keep one `Overlaps`, and call [`Overlaps::update`] as often as needed.
#[derive(Debug, Default)]
pub struct Overlaps {
    since: Option<Millis>,
    sessions: HashMap<String, SessionEdits>,
    /// The transcripts that the last update could not read.
    pub skipped: Vec<ReadError>,
}

impl Overlaps {
    /// An `Overlaps` that counts only the edits from `since` on.
    pub fn since(since: Option<Millis>) -> Overlaps {
        Overlaps { since, ..Overlaps::default() }
    }

    /// The overlaps among the running ones of `sessions`, which `Finder::describe` must have filled in. Overlaps within
    /// one checkout come first, then the latest. This gives no warnings, and a subagent's edit may show 15 s late.
    ///
    /// Of an append-only transcript, only the new part is read. Any other transcript is read again when it changes.
    pub fn update(&mut self, context: &Context, sessions: &[&Session]) -> Vec<Overlap> {
        let running: Vec<&Session> = sessions.iter().copied().filter(|session| session.status.is_running()).collect();
        self.sessions.retain(|id, _| running.iter().any(|session| session.id == *id));
        self.skipped.clear();
        let (worktrees, home) = (OnceLock::new(), &context.machine().home);
        let directories = || running.iter().filter_map(|session| session.cwd.as_deref());
        let place = |path: &Path| worktrees.get_or_init(|| Worktrees::around(context, directories())).place(path);
        for session in &running {
            let known = self.sessions.entry(session.id.clone()).or_default();
            self.skipped.extend(known.update(session, home, &|| before_clear(context, session), &|_| Ok(true), &place));
            known.forget_oldest();
        }

        let mut files: HashMap<&FileKey, Vec<(&Session, &SessionEdits)>> = HashMap::new();
        for &session in &running {
            let Some(known) = self.sessions.get(&session.id) else { continue };
            for key in known.files() {
                files.entry(key).or_default().push((session, known));
            }
        }
        let overlap = |(key, candidates): (&FileKey, Vec<_>)| {
            let (editors, same_checkout) = editors(key, candidates, self.since);
            (editors.len() > 1).then(|| Overlap { file: key.clone(), editors, same_checkout })
        };
        let mut overlaps: Vec<Overlap> =
            files.into_iter().filter(|(_, candidates)| candidates.len() > 1).filter_map(overlap).collect();
        overlaps.sort_by_cached_key(|Overlap { file, editors, same_checkout }| {
            (!same_checkout, Reverse(editors.first().and_then(|editor| editor.last_edit)), file.clone())
        });
        overlaps
    }
}

/// The transcripts of the ids that `session` had before `/clear`. Edits made under those ids are still in its checkout.
fn before_clear(context: &Context, session: &Session) -> Vec<Source> {
    let ids = || context.mailbox().ok()??.for_session(&session.id.parse().ok()?).forwards().predecessors().ok();
    let transcript = |id: Endpoint| context.finder.session(Some(session.agent), id.as_str())?.copies.into_iter().next();
    ids().into_iter().flatten().take(MAX_EARLIER_IDS).filter_map(transcript).collect()
}

/// The `sessions` that edited `file` from `since` on, in any worktree of the file's repository, the latest first.
pub fn editors_of(context: &Context, sessions: &[Session], file: &Path, since: Option<Millis>) -> Result<Vec<Editor>> {
    let file = std::path::absolute(file).map_err(Failure::at(file))?;
    if file.is_dir() {
        return Err(Failure::no(format!("{} is a folder", file.display())).hint("--file takes one file"));
    }
    let here = std::env::current_dir().ok();
    let worktrees = Worktrees::around(context, here.as_deref().into_iter().chain(file.parent()));
    let wanted = worktrees.place(&file);
    let needles = needles(&file, &wanted.path);
    let may_name_it = |source: &Source| needles.as_ref().map_or(Ok(true), |needles| source.may_contain(needles));
    let read = parallel::map(sessions, |session| {
        let mut known = SessionEdits::default();
        for error in
            known.update(session, &context.machine().home, &Vec::new, &may_name_it, &|path| worktrees.place(path))
        {
            context.warn(Warning::Problem(format!("skipped {error}")));
        }
        known.files().contains(&wanted.key).then_some(known)
    });
    let candidates = sessions.iter().zip(&read).filter_map(|(session, known)| Some((session, known.as_ref()?)));
    Ok(editors(&wanted.key, candidates.collect(), since).0)
}

/// Strings of which a transcript must contain at least one if it names the file: from the file's name, and from the
/// name of each symlink to the file in the same folder.
fn needles(given: &Path, resolved: &Path) -> Option<Vec<String>> {
    let siblings = std::fs::read_dir(resolved.parent()?).into_iter().flatten().flatten();
    let links = siblings.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|link| link.path());
    let aliases = links.filter(|link| link.canonicalize().is_ok_and(|target| target == resolved));
    let needle = |path: PathBuf| {
        // Use the name's longest run of plain characters, because a JSON writer may escape any other character.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._- ".contains(letter);
        let longest = path.file_name()?.to_str()?.split(|letter| !is_plain(letter)).max_by_key(|run| run.len())?;
        Some(longest.to_owned())
    };
    aliases.chain([given.to_owned(), resolved.to_owned()]).map(needle).collect()
}

/// The editors of one file, the latest first, and whether two of them edited the same copy.
fn editors(
    key: &FileKey,
    mut candidates: Vec<(&Session, &SessionEdits)>,
    since: Option<Millis>,
) -> (Vec<Editor>, bool) {
    // A fork's transcript repeats its parent's edits. Each edit belongs to the oldest session that has it.
    candidates.sort_by_key(|(session, known)| (known.created_at, &session.id));
    let (mut counted, mut editors) = (HashSet::new(), Vec::new());
    let (mut copies, mut same_checkout) = (HashSet::new(), false);
    for (session, known) in candidates {
        let mut own: Vec<&PlacedEdit> = known.edits_of(key).collect();
        own.retain(|edit| edit.time.is_none() || edit.time >= since);
        own.retain(|edit| edit.fingerprint.is_none_or(|fingerprint| counted.insert(fingerprint)));
        let Some(last) = own.iter().max_by_key(|edit| edit.time) else { continue };
        same_checkout |= own.iter().any(|edit| copies.contains(&edit.path));
        copies.extend(own.iter().map(|edit| &edit.path));
        let editor =
            Editor { session: session.id.clone(), edits: own.len(), last_edit: last.time, path: last.path.clone() };
        editors.push((last.time.or(session.last_active), editor));
    }
    editors.sort_by_key(|(time, _)| Reverse(*time));
    (editors.into_iter().map(|(_, editor)| editor).collect(), same_checkout)
}

#[derive(Debug)]
struct PlacedEdit {
    /// How many edits came before this edit in its transcript.
    number: usize,
    path: PathBuf,
    time: Option<Millis>,
    fingerprint: Option<u64>,
}

#[derive(Debug, Default)]
struct TranscriptEdits {
    reader: EditReader,
    files: HashMap<FileKey, Vec<PlacedEdit>>,
    count: usize,
}

/// The edits in all of one session's transcripts.
#[derive(Debug, Default)]
struct SessionEdits {
    /// Each transcript's edits, by path and session id. The path is not enough, since a database holds many sessions.
    transcripts: BTreeMap<(PathBuf, String), TranscriptEdits>,
    /// The transcripts of the session's subagents, and of the ids that the session had before `/clear`.
    others: Vec<Source>,
    next_subagent_search: Option<Instant>,
    places: HashMap<PathBuf, Place>,
    created_at: Option<Millis>,
}

impl SessionEdits {
    /// Reads the new edits in each transcript that `is_wanted` accepts, and returns the errors from any unreadable
    /// ones.
    fn update(
        &mut self,
        session: &Session,
        home: &Path,
        earlier_ids: &dyn Fn() -> Vec<Source>,
        is_wanted: &dyn Fn(&Source) -> session_core::Result<bool>,
        place: &dyn Fn(&Path) -> Place,
    ) -> Vec<ReadError> {
        let copies = session.copies.iter().take(if session.diverged { usize::MAX } else { 1 });
        let started = Instant::now();
        if self.next_subagent_search.is_none_or(|due| due <= started) {
            let earlier = earlier_ids();
            let subagents = session.copies.iter().chain(&earlier).flat_map(|source| source.format.subagents(source));
            self.others = subagents.map(|(source, _)| source).chain(earlier.iter().cloned()).collect();
            let pause = (started.elapsed() * SUBAGENT_SEARCH_SHARE).min(MAX_SUBAGENT_PAUSE);
            self.next_subagent_search = Some(started + pause);
        }
        let (mut earlier, mut errors) = (std::mem::take(&mut self.transcripts), Vec::new());
        for source in copies.chain(&self.others) {
            let name = (source.path.clone(), source.id.clone());
            let mut known = earlier.remove(&name).unwrap_or_default();
            let read = is_wanted(source).and_then(|is_wanted| is_wanted.then(|| known.reader.read(source)).transpose());
            let new = match read {
                Ok(new) => new.unwrap_or_default(),
                Err(error) => {
                    errors.push(error);
                    Default::default()
                }
            };
            if new.replace_earlier {
                known.files.clear();
            }
            for edit in new.edits {
                let Some(spelled) = edit.absolute(session.cwd.as_deref(), home) else { continue };
                let Place { key, path } = self.places.entry(spelled).or_insert_with_key(|path| place(path)).clone();
                let placed = PlacedEdit { number: known.count, path, time: edit.time, fingerprint: edit.fingerprint };
                known.count += 1;
                known.files.entry(key).or_default().push(placed);
            }
            self.transcripts.insert(name, known);
        }
        if self.created_at.is_none() && !self.places.is_empty() {
            self.created_at = session.created_at();
        }
        errors
    }

    fn forget_oldest(&mut self) {
        for transcript in self.transcripts.values_mut().filter(|transcript| transcript.count > MAX_FOLLOWED_EDITS) {
            let first_kept = transcript.count - MAX_FOLLOWED_EDITS;
            transcript.files.retain(|_, edits| {
                edits.retain(|edit| edit.number >= first_kept);
                !edits.is_empty()
            });
        }
        if self.places.len() > MAX_FOLLOWED_EDITS {
            self.places = HashMap::new();
        }
    }

    fn files(&self) -> HashSet<&FileKey> {
        self.transcripts.values().flat_map(|transcript| transcript.files.keys()).collect()
    }

    fn edits_of(&self, key: &FileKey) -> impl Iterator<Item = &PlacedEdit> {
        self.transcripts.values().filter_map(move |transcript| transcript.files.get(key)).flatten()
    }
}
