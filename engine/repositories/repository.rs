//! A git repository, with all its worktrees.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use session_core::Checkout;

use crate::failure::{Failure, Result};
use crate::folder_lock::FolderLock;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The git directory that all of its worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The repository that `directory` is in, or was in if it has been deleted.
    pub fn around(directory: &Path) -> Option<Repository> {
        Checkout::around(directory).map(|checkout| Repository { common: checkout.common })
    }

    /// Keeps two of ccmail's commands from working on it at once. git takes no notice of this lock.
    pub fn lock(&self) -> Result<FolderLock> {
        FolderLock::take(&self.common, Duration::from_secs(30))?
            .ok_or_else(|| Failure::no("another ccmail command has had this repository for 30 s"))
    }

    pub fn main_checkout(&self) -> Option<PathBuf> {
        if self.common.ends_with(".git") {
            return self.common.parent().map(Path::to_owned);
        }
        // A submodule's git directory is elsewhere, and says where its checkout is.
        let config = std::fs::read_to_string(self.common.join("config")).ok()?;
        self.common.join(config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?).canonicalize().ok()
    }

    /// Whether `directory` is in one of its worktrees, or in a deleted one that git still lists.
    pub fn contains(&self, directory: &Path) -> bool {
        Repository::around(directory).as_ref() == Some(self)
            || (!directory.exists() && self.worktrees().iter().any(|tree| directory.starts_with(tree)))
    }

    /// Its linked worktrees.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        self.worktrees_with_folders().into_iter().map(|(_, worktree)| worktree).collect()
    }

    /// The git directory of each linked worktree, and that worktree.
    pub fn worktrees_with_folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let entries = std::fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        let tree = |entry: std::fs::DirEntry| {
            let dot_git = follow(&entry.path(), std::fs::read_to_string(entry.path().join("gitdir")).ok()?.trim());
            Some((entry.path(), dot_git.parent()?.to_owned()))
        };
        entries.filter_map(tree).collect()
    }
}

/// Where a pointer that git keeps in `folder` leads. It may be relative, and what it leads to may have been deleted.
///
/// `folder` has no symlink in it, so each `..` can be resolved without asking the file system.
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
