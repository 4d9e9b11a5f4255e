//! Finds the git repository that a folder is in, without running `git`. Starting `git` once per session would cost more
//! than all the rest of a command.

use std::path::{Path, PathBuf};

/// A git worktree, or a bare repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    /// The worktree's top folder, with symlinks resolved. `None` for a bare repository.
    pub top: Option<PathBuf>,
    /// The checkout's own git directory, which holds its `HEAD`.
    pub own: PathBuf,
    /// The git directory that all of the repository's worktrees share.
    pub common: PathBuf,
}

impl Checkout {
    /// The checkout that contains `directory`. If `directory` has been deleted, its nearest existing parent is used.
    pub fn around(directory: &Path) -> Option<Checkout> {
        let existing =
            std::path::absolute(directory).ok()?.ancestors().find_map(|folder| folder.canonicalize().ok())?;
        // `gix_discover` finds nothing if this process's working directory has been deleted, as a watcher's may be.
        if std::env::current_dir().is_err() {
            std::env::set_current_dir("/").ok()?;
        }
        let (own, top) = gix_discover::upwards(&existing).ok()?.0.into_repository_and_work_tree_directories();
        let shared = gix_discover::path::from_plain_file(&own.join("commondir")).and_then(Result::ok);
        Some(Checkout { top, common: own.join(shared.unwrap_or_default()).canonicalize().ok()?, own })
    }

    /// Whether `folder` is the top of a worktree. A `.git` entry that holds no repository does not count.
    pub fn is_top(folder: &Path) -> bool {
        let top = || Checkout::around(folder)?.top;
        folder.join(".git").exists() && top().is_some_and(|top| folder.canonicalize().is_ok_and(|real| real == top))
    }
}
