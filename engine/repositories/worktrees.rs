//! Remembers worktrees, because git forgets a removed worktree although its sessions still belong to the repository.
//!
//! Each worktree has its own file, so two commands need no lock.
//! The files are in the state folder, so a sandbox cannot forge one.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use session_core::{Millis, StateEntry, hash, modified_at, read_small, write_private};

use crate::context::Context;
use crate::repositories::converged::Links;
use crate::repositories::repository::Repository;

#[derive(Serialize, Deserialize)]
pub struct Worktree {
    pub path: PathBuf,
    /// The git directory that all worktrees of the repository share.
    common: PathBuf,
    /// When the worktree was made. The same path can be a worktree of one repository, and later of another.
    pub made_at: Option<Millis>,
}

impl Worktree {
    pub fn repository(&self) -> Repository {
        Repository { common: self.common.clone() }
    }
}

fn folder(context: &Context) -> PathBuf {
    context.machine().state_path(StateEntry::Worktrees)
}

fn read(path: &Path) -> Option<Worktree> {
    serde_json::from_slice(&read_small(path).ok()?).ok()
}

/// Records the linked worktrees of `repository`. If a record cannot be written, a later command writes it.
pub fn remember(context: &Context, repository: &Repository) {
    for (own, path) in repository.worktrees_with_folders() {
        let worktree =
            Worktree { path, common: repository.common.clone(), made_at: modified_at(&own.join("commondir")) };
        let Ok(json) = serde_json::to_vec(&worktree) else { continue };
        let file = folder(context).join(format!("{:016x}", hash(&json)));
        if !file.exists() {
            let _ = write_private(&file, &[&json]);
        }
    }
}

/// Every worktree that [`remember`] or `converge` has recorded, newest first.
pub fn remembered(context: &Context) -> Vec<Worktree> {
    let files = std::fs::read_dir(folder(context)).into_iter().flatten().flatten();
    let mut all: Vec<Worktree> = files.filter_map(|file| read(&file.path())).collect();
    for links in Links::all(context).filter(|links| links.main.is_dir()) {
        if let Some(Repository { common }) = Repository::around(&links.main) {
            all.extend(links.worktrees.into_iter().map(|path| Worktree {
                path,
                common: common.clone(),
                made_at: None,
            }));
        }
    }
    all.sort_by_key(|worktree| Reverse(worktree.made_at));
    all
}

/// Forgets the worktrees whose repository is gone.
pub fn prune(context: &Context) {
    for file in std::fs::read_dir(folder(context)).into_iter().flatten().flatten() {
        if read(&file.path()).is_some_and(|worktree| !worktree.common.exists()) {
            let _ = std::fs::remove_file(file.path());
        }
    }
}
