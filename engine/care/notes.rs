//! Stores and finds checkpoints. A checkpoint is a session's conversation, kept as a git note on a commit.
//!
//! A note holds one line of JSON per session. Each line has the whole conversation, so reading it needs no other note
//! and no transcript.
//!
//! Each change to the notes is committed with the session in the committer's email, and the annotated commit in the
//! committer's name. So the notes' log leads to a session's latest checkpoint, and no other note has to be opened.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use session_core::{Millis, Turn, Usage};

use crate::care::squash;
use crate::failure::{Failure, Result};
use crate::json_line::json_line;
use crate::reading::commits::CommitQuery;
use crate::repositories::git;

/// The ref that holds the notes. git neither pushes nor fetches this ref unless told to.
pub const NOTES_REF: &str = "refs/notes/ccmail";
const MAX_SQUASHED: usize = 100;
const NAME_BEFORE_COMMIT: &str = "ccmail checkpoint on ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub format: u32,
    pub session: String,
    /// The name of the session's agent.
    pub agent: String,
    pub title: Option<String>,
    pub commit: String,
    pub taken_at: Millis,
    /// The commit that has the session's earlier checkpoint, which this one continues. `None` if there is none.
    pub base: Option<String>,
    /// How many of `turns` the base snapshot already had.
    pub base_turns: usize,
    /// The tokens used since the base snapshot. `total_usage` counts from the session's start.
    pub usage: Option<Usage>,
    pub total_usage: Option<Usage>,
    pub turns: Vec<Turn>,
}

/// The fields at the start of each snapshot's line.
#[derive(Deserialize)]
struct Head {
    session: String,
    commit: String,
    taken_at: Millis,
}

/// The notes of the repository that the current directory is in.
pub struct Notes {
    /// The id of each note's blob, by commit. The repository may no longer have the commit.
    blobs: BTreeMap<String, String>,
}

impl Notes {
    pub fn here() -> Result<Notes> {
        let listing = git::run(&["notes", "--ref", NOTES_REF, "list"])?;
        let pairs = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(Notes { blobs: pairs.map(|(blob, commit)| (commit.to_owned(), blob.to_owned())).collect() })
    }

    fn text(&self, commit: &str) -> Result<String> {
        self.blobs.get(commit).map_or(Ok(String::new()), |blob| git::run(&["cat-file", "blob", blob]))
    }

    /// Each session's latest snapshot on `commit`. A note that git has merged or copied can have several per session.
    fn on(&self, commit: &str) -> Result<Vec<Snapshot>> {
        let text = self.text(commit)?;
        let mut snapshots: Vec<Snapshot> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        snapshots.sort_by_key(|snapshot| Reverse(snapshot.taken_at));
        Ok(latest_of_each_session(snapshots))
    }

    pub fn snapshot(&self, commit: &str, session: &str) -> Result<Option<Snapshot>> {
        Ok(self.on(commit)?.into_iter().find(|snapshot| snapshot.session == session))
    }

    /// Each session's checkpoint on the queried commit, or else on a commit that was amended, rebased or squashed into
    /// the queried commit.
    pub fn of_commit(&self, query: &CommitQuery) -> Result<Vec<Snapshot>> {
        let mut ids: Vec<String> = query.ids().map(str::to_owned).collect();
        if let Some(lineage) = &query.lineage
            && !self.blobs.is_empty()
        {
            let candidates: Vec<&str> = self.blobs.keys().map(String::as_str).chain(lineage.logged_commits()).collect();
            // Use the squash commit's first version: after an amend or a rebase, the commit may no longer have its
            // sources' changes, or the list of them.
            let first_version = query.ids().last().unwrap_or(&query.id);
            for source in squash::sources(first_version, &candidates)?.into_iter().take(MAX_SQUASHED) {
                let earlier = lineage.versions_of(&source).into_iter().skip(1).map(|version| version.id);
                ids.extend([source].into_iter().chain(earlier).filter(|id| !id.is_empty()));
            }
        }
        let with_note = |id| self.blobs.keys().filter(move |commit| commit.starts_with(id));
        let mut snapshots = Vec::new();
        for commit in ids.iter().map(String::as_str).flat_map(with_note) {
            snapshots.extend(self.on(commit)?);
            snapshots = latest_of_each_session(snapshots);
        }
        Ok(snapshots)
    }

    /// The commit that has the latest checkpoint of `session`. No checkpoint can be older than `started_at`.
    pub fn latest_commit(&self, session: &str, started_at: Option<Millis>) -> Result<Option<String>> {
        if self.blobs.is_empty() {
            return Ok(None);
        }
        let (own_address, mut has_unlabelled) = (address_of(session), false);
        for change in git::list("%ce %ct %cn", &[NOTES_REF])? {
            let [address, seconds, name] = change.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            match name.strip_prefix(NAME_BEFORE_COMMIT) {
                Some(commit) if address == own_address && self.blobs.contains_key(commit) => {
                    return Ok(Some(commit.to_owned()));
                }
                Some(_) => {}
                None => has_unlabelled |= seconds.parse::<Millis>().ok() >= started_at.map(|time| time / 1000),
            }
        }
        Ok(if has_unlabelled { search_all(session) } else { None })
    }

    /// Stores `snapshot` in the note on its commit, replacing any line of the same session.
    pub fn put(&self, snapshot: &Snapshot) -> Result<()> {
        let is_replaced =
            |line: &str| serde_json::from_str::<Head>(line).is_ok_and(|old| old.session == snapshot.session);
        let mut note: String = self
            .text(&snapshot.commit)?
            .lines()
            .filter(|line| !is_replaced(line))
            .flat_map(|line| [line, "\n"])
            .collect();
        note += &json_line(&serde_json::to_value(snapshot).map_err(Failure::no)?);
        let mut command =
            git::command(&["notes", "--ref", NOTES_REF, "add", "--force", "--file", "-", &snapshot.commit]);
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), format!("{NAME_BEFORE_COMMIT}{}", snapshot.commit));
            command.env(format!("GIT_{role}_EMAIL"), address_of(&snapshot.session));
        }
        git::feed(&mut command, note.as_bytes()).map(drop)
    }
}

fn address_of(session: &str) -> String {
    format!("{session}@ccmail.invalid")
}

/// Keeps the first snapshot of each session. `snapshots` must have the latest first.
fn latest_of_each_session(mut snapshots: Vec<Snapshot>) -> Vec<Snapshot> {
    let mut sessions = HashSet::new();
    snapshots.retain(|snapshot| sessions.insert(snapshot.session.clone()));
    snapshots
}

/// Finds the commit of a session's latest checkpoint by searching the start of every line of every note.
fn search_all(session: &str) -> Option<String> {
    let pattern = format!(r#"^\{{"format":1,"session":"{session}",.*"commit":"[0-9a-f]+","taken_at":[0-9]+"#);
    let flags = ["grep", "-a", "-h", "-o", "--no-color", "--no-line-number", "--no-column", "-E"];
    // `git grep` fails when it finds nothing.
    let heads = git::run(&[&flags[..], &[&pattern, NOTES_REF, "--", ":/"]].concat()).ok()?;
    let heads = heads.lines().filter_map(|head| serde_json::from_str::<Head>(&format!("{head}}}")).ok());
    heads.max_by_key(|head| head.taken_at).map(|head| head.commit)
}
