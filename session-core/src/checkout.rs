//! Which git repository a folder is in. Starting `git` once per session would cost more than all the rest.

use std::path::{Path, PathBuf};

/// The top of a worktree, or a bare repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    /// It has no symlink in it. A bare repository has none.
    pub top: Option<PathBuf>,
    /// Its own git directory, which has its `HEAD`.
    pub own: PathBuf,
    /// The git directory that all of the repository's worktrees share.
    pub common: PathBuf,
}

impl Checkout {
    /// The one that `directory` is in, or was in if it has been deleted.
    pub fn around(directory: &Path) -> Option<Checkout> {
        let existing =
            std::path::absolute(directory).ok()?.ancestors().find_map(|folder| folder.canonicalize().ok())?;
        // The library finds nothing for a process whose own directory has been deleted, as a watcher's may be.
        if std::env::current_dir().is_err() {
            std::env::set_current_dir("/").ok()?;
        }
        let (own, top) = gix_discover::upwards(&existing).ok()?.0.into_repository_and_work_tree_directories();
        let shared = gix_discover::path::from_plain_file(&own.join("commondir")).and_then(Result::ok);
        Some(Checkout { top, common: own.join(shared.unwrap_or_default()).canonicalize().ok()?, own })
    }

    /// Whether `folder` is the top of a worktree. A `.git` that holds no repository does not make it one.
    pub fn is_top(folder: &Path) -> bool {
        let top = || Checkout::around(folder)?.top;
        folder.join(".git").exists() && top().is_some_and(|top| folder.canonicalize().is_ok_and(|real| real == top))
    }
}
