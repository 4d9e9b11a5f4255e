//! Asks git how a commit was made, and which earlier commits it was rebased or amended from.

use std::path::{Path, PathBuf};

use session_core::{Millis, reflog};

use crate::failure::Result;
use crate::repositories::git;
use crate::repositories::repository::Repository;

/// A commit is followed back through at most this many rewrites.
const MAX_REWRITINGS: usize = 100;
/// How many rebases are examined. The rebase that made a commit is among the first few that ended after the commit.
const MAX_REBASES: usize = 20;
const FIELDS: &str = "%H%x00%ae%x00%at%x00%ct%x00%s";

#[derive(Clone, Debug)]
pub struct Commit {
    /// The commit's id. Empty for an original commit that git no longer has, and that is known only by a rebased copy.
    pub id: String,
    pub subject: String,
    /// The committer's time. git records only whole seconds.
    pub committed_at: Millis,
    author: String,
    authored_at: Millis,
}

impl Commit {
    fn parse(line: &str) -> Option<Commit> {
        let [id, author, authored_at, committed_at, subject] = line.splitn(5, '\0').collect::<Vec<_>>()[..] else {
            return None;
        };
        let millis = |seconds: &str| seconds.parse::<Millis>().ok()?.checked_mul(1000);
        let (authored_at, committed_at) = (millis(authored_at)?, millis(committed_at)?);
        Some(Commit { id: id.into(), subject: subject.into(), committed_at, author: author.into(), authored_at })
    }

    fn list(arguments: &[&str]) -> Result<Vec<Commit>> {
        Ok(git::list(FIELDS, arguments)?.iter().filter_map(|line| Commit::parse(line)).collect())
    }

    /// The commits that are reachable from `tip`, but not from `other`.
    fn only_in(tip: &str, other: &str) -> Vec<Commit> {
        Commit::list(&["--topo-order", tip, &format!("^{other}")]).unwrap_or_default()
    }

    fn load(id: &str) -> Option<Commit> {
        Commit::list(&["--no-walk", id]).ok()?.pop()
    }

    /// Whether the two commits have the same author, author's time and subject, all of which a rebase keeps.
    fn is_twin_of(&self, other: &Commit) -> bool {
        (&self.author, self.authored_at, &self.subject) == (&other.author, other.authored_at, &other.subject)
    }
}

/// One move of a `HEAD` or of a branch.
#[derive(Clone, Debug)]
pub struct Move {
    pub entry: reflog::Entry,
    /// The worktree whose `HEAD` moved. `None` for a move in a branch's reflog, which outlasts a worktree.
    pub worktree: Option<PathBuf>,
}

impl Move {
    /// What git was doing, such as `commit (amend)` or `merge feature`.
    pub fn operation(&self) -> &str {
        self.entry.action.split(':').next().unwrap_or_default()
    }

    fn is_step(&self, steps: &[&str]) -> bool {
        steps.iter().any(|step| self.operation().ends_with(&format!(" ({step})")))
    }

    fn is_rebasing(&self) -> bool {
        self.is_step(&["pick", "reword", "edit", "squash", "fixup", "continue"])
    }

    /// Whether this move made a new commit, and did not just go to an existing commit.
    fn creates(&self) -> bool {
        match self.operation().split(' ').next() {
            _ if self.entry.action.ends_with(": fast-forward") => false,
            Some("commit" | "cherry-pick" | "revert" | "am") => !self.operation().contains("--abort"),
            _ => self.is_rebasing() || self.entry.action.contains(": Merge made by "),
        }
    }
}

/// A commit, followed by the commits that it was rewritten from.
pub struct Lineage {
    pub commits: Vec<Commit>,
    /// The moves in all the repository's reflogs: first those of the worktrees' `HEAD`s, then those of the branches.
    moves: Vec<Move>,
}

impl Lineage {
    /// The lineage of the commit whose full id is `id`. The current directory must be inside `repository`.
    pub fn of(repository: &Repository, id: &str) -> Lineage {
        let mut lineage = Lineage { commits: Vec::new(), moves: moves(repository) };
        lineage.commits = lineage.versions_of(id);
        lineage
    }

    /// The commit `id`, which can be any in the repository, followed by the commits that it was rewritten from.
    pub fn versions_of(&self, id: &str) -> Vec<Commit> {
        let mut versions = Vec::from_iter(Commit::load(id));
        for at in 0..MAX_REWRITINGS {
            let Some(commit) = versions.get(at).cloned() else { break };
            for earlier in self.predecessor(&commit).into_iter().chain(self.squashed_into(&commit)) {
                if versions.iter().all(|known| known.id != earlier.id) {
                    versions.push(earlier);
                }
            }
        }
        versions
    }

    /// Every commit whose creation a reflog shows, which includes the tips of deleted branches.
    pub fn logged_commits(&self) -> impl Iterator<Item = &str> {
        self.creations().map(|one| one.entry.new.as_str())
    }

    pub fn creations(&self) -> impl Iterator<Item = &Move> {
        self.moves.iter().filter(|one| one.creates())
    }

    /// The move that made `commit`, if it was made in this repository and a reflog still shows it.
    pub fn creation(&self, commit: &Commit) -> Option<&Move> {
        self.creations().find(|one| one.entry.new == commit.id)
    }

    fn predecessor(&self, commit: &Commit) -> Option<Commit> {
        match self.creation(commit) {
            _ if commit.id.is_empty() => None,
            Some(made) if made.is_step(&["amend", "reword", "squash", "fixup"]) => {
                let is_amended = |old: &Commit| made.is_step(&["amend"]) || old.authored_at == commit.authored_at;
                Commit::load(&made.entry.old).filter(is_amended)
            }
            Some(made) if !made.is_rebasing() => None,
            _ => self.rebased_from(commit).or_else(|| {
                // The commit was rebased elsewhere, as on a server. Its author's time is when the original was made.
                let original = Commit { id: String::new(), committed_at: commit.authored_at, ..commit.clone() };
                (commit.authored_at < commit.committed_at).then_some(original)
            }),
        }
    }

    /// The rebases that ended after `commit` was made. Each entry has a branch's tip from before and after the rebase.
    fn rebases_after(&self, commit: &Commit) -> impl Iterator<Item = &reflog::Entry> {
        let is_later_rebase =
            |one: &&Move| one.worktree.is_none() && one.is_step(&["finish"]) && one.entry.time >= commit.committed_at;
        let mut rebases: Vec<&Move> = self.moves.iter().filter(is_later_rebase).collect();
        rebases.sort_by_key(|rebase| rebase.entry.time);
        rebases.into_iter().take(MAX_REBASES).map(|rebase| &rebase.entry)
    }

    /// The later commits that a rebase has squashed into `commit`, as far as their subjects show.
    fn squashed_into(&self, commit: &Commit) -> Vec<Commit> {
        if !self.creation(commit).is_some_and(|made| made.is_step(&["squash", "fixup"])) {
            return Vec::new();
        }
        let message = git::run(&["cat-file", "commit", &commit.id]).unwrap_or_default();
        let is_folded = |old: &Commit| match old.subject.split_once("! ") {
            Some(("fixup" | "squash", target)) => target == commit.subject,
            _ => old.subject != commit.subject && message.lines().any(|line| line == old.subject),
        };
        let folded = self.rebases_after(commit).find_map(|entry| {
            let has_made_it = Commit::only_in(&entry.new, &entry.old).iter().any(|new| new.id == commit.id);
            has_made_it.then(|| Commit::only_in(&entry.old, &entry.new))
        });
        folded.into_iter().flatten().filter(is_folded).collect()
    }

    fn rebased_from(&self, commit: &Commit) -> Option<Commit> {
        self.rebases_after(commit).find_map(|entry| {
            let twins = |tip: &str, without: &str| {
                Vec::from_iter(Commit::only_in(tip, without).into_iter().filter(|other| other.is_twin_of(commit)))
            };
            let after = twins(&entry.new, &entry.old);
            let place = after.iter().position(|twin| twin.id == commit.id)?;
            let before = twins(&entry.old, &entry.new);
            (before.len() == after.len()).then(|| before[place].clone())
        })
    }
}

fn moves(repository: &Repository) -> Vec<Move> {
    let heads = repository.main_checkout().map(|main| (repository.common.clone(), main));
    let heads = heads.into_iter().chain(repository.worktrees_with_folders());
    let mut logs: Vec<_> = heads.map(|(own, worktree)| (own.join("logs/HEAD"), Some(worktree))).collect();
    add_files_below(&repository.common.join("logs/refs/heads"), &mut logs);
    let moves_in = |(path, worktree): (PathBuf, Option<PathBuf>)| {
        reflog::read(&path).into_iter().map(move |entry| Move { entry, worktree: worktree.clone() })
    };
    logs.into_iter().flat_map(moves_in).collect()
}

fn add_files_below(folder: &Path, logs: &mut Vec<(PathBuf, Option<PathBuf>)>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_files_below(&entry.path(), logs);
        } else {
            logs.push((entry.path(), None));
        }
    }
}
