//! A git repository, with all its worktrees.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use session_core::Checkout;

use crate::failure::{Failure, Result};
use crate::folder_lock::FolderLock;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The git directory that all of the repository's worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The repository that contains `directory`, or that contained it if the directory has been deleted.
    pub fn around(directory: &Path) -> Option<Repository> {
        Checkout::around(directory).map(|checkout| Repository { common: checkout.common })
    }

    /// Keeps two ccmail commands from working on the repository at once. git itself ignores this lock.
    pub fn lock(&self) -> Result<FolderLock> {
        FolderLock::take(&self.common, Duration::from_secs(30))?
            .ok_or_else(|| Failure::no("another ccmail command has had this repository for 30 s"))
    }

    pub fn main_checkout(&self) -> Option<PathBuf> {
        if self.common.ends_with(".git") {
            return self.common.parent().map(Path::to_owned);
        }
        // A submodule's git directory is outside the checkout, and its `config` file gives the checkout's path.
        let config = std::fs::read_to_string(self.common.join("config")).ok()?;
        self.common.join(config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?).canonicalize().ok()
    }

    /// Whether `directory` is in one of the repository's worktrees, or in a deleted worktree that git still lists.
    pub fn contains(&self, directory: &Path) -> bool {
        Repository::around(directory).as_ref() == Some(self)
            || (!directory.exists() && self.worktrees().iter().any(|tree| directory.starts_with(tree)))
    }

    /// The paths of the repository's linked worktrees.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        self.worktrees_with_folders().into_iter().map(|(_, worktree)| worktree).collect()
    }

    /// For each linked worktree, its git directory and its path.
    pub fn worktrees_with_folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let entries = std::fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        let tree = |entry: std::fs::DirEntry| {
            let dot_git = follow(&entry.path(), std::fs::read_to_string(entry.path().join("gitdir")).ok()?.trim());
            Some((entry.path(), dot_git.parent()?.to_owned()))
        };
        entries.filter_map(tree).collect()
    }
}

/// Resolves `pointer`, a path that git stores in `folder`.
/// The path may be relative, and its target may have been deleted.
///
/// The path `folder` contains no symlink, so each `..` can be resolved without asking the file system.
fn follow(folder: &Path, pointer: &str) -> PathBuf {
    let mut path = folder.to_owned();
    for part in Path::new(pointer).components() {
        match part {
            Component::ParentDir => _ = path.pop(),
            Component::CurDir => {}
            part => path.push(part),
        }
    }
    path
}
