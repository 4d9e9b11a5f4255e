//! Git repositories, found from their files. Starting `git` once per session would cost more than all the rest.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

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
        let directory = std::path::absolute(directory).ok()?;
        let dot_git = directory.ancestors().map(|folder| folder.join(".git")).find(|dot_git| dot_git.exists())?;
        let pointer =
            |file: &Path| Some(String::from_utf8(session_core::read_small(file).ok()?).ok()?.trim().to_owned());
        let own = match pointer(&dot_git) {
            Some(text) => dot_git.parent()?.join(text.strip_prefix("gitdir: ")?),
            None => dot_git,
        };
        let common = pointer(&own.join("commondir")).map_or(own.clone(), |relative| own.join(relative));
        Some(Repository { common: common.canonicalize().ok()? })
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
        let entries = std::fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        let tree = |entry: std::fs::DirEntry| {
            let dot_git = follow(&entry.path(), std::fs::read_to_string(entry.path().join("gitdir")).ok()?.trim());
            Some(dot_git.parent()?.to_owned())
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
