//! The worktrees that ccmail has seen. git forgets one that is removed, and its sessions are still the repository's.
//!
//! Each has a file of its own in the state folder, so that two commands need no lock, and no sandbox can claim one.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use session_core::{hash, read_small, write_private};

use crate::care::links::Links;
use crate::context::Context;
use crate::repository::Repository;

#[derive(PartialEq, Serialize, Deserialize)]
struct Sighting {
    worktree: PathBuf,
    /// The git directory that its repository's worktrees share.
    repository: PathBuf,
}

fn folder(context: &Context) -> PathBuf {
    context.machine().state_dir().join("worktrees")
}

fn read(path: &Path) -> Option<Sighting> {
    serde_json::from_slice(&read_small(path).ok()?).ok()
}

/// Records the linked worktrees of `repository`. Where that cannot be written, a later command does.
pub fn remember(context: &Context, repository: &Repository) {
    for worktree in repository.worktrees() {
        let path = folder(context).join(format!("{:016x}", hash(worktree.as_os_str().as_encoded_bytes())));
        let sighting = Sighting { worktree, repository: repository.common.clone() };
        if read(&path).as_ref() != Some(&sighting)
            && let Ok(json) = serde_json::to_vec(&sighting)
        {
            let _ = write_private(&path, &[&json]);
        }
    }
}

/// Each worktree that was recorded, here or by `converge`, with its repository.
pub fn remembered(context: &Context) -> Vec<(PathBuf, Repository)> {
    let files = std::fs::read_dir(folder(context)).into_iter().flatten().flatten();
    let sightings = files.filter_map(|file| read(&file.path()));
    let mut all: Vec<_> = sightings.map(|one| (one.worktree, Repository { common: one.repository })).collect();
    for links in Links::all(context).filter(|links| links.main.is_dir()) {
        if let Some(repository) = Repository::around(&links.main) {
            all.extend(links.worktrees.into_iter().map(|worktree| (worktree, repository.clone())));
        }
    }
    all
}

/// Forgets those whose repository is gone.
pub fn prune(context: &Context) {
    for file in std::fs::read_dir(folder(context)).into_iter().flatten().flatten() {
        if read(&file.path()).is_some_and(|sighting| !sighting.repository.exists()) {
            let _ = std::fs::remove_file(file.path());
        }
    }
}
