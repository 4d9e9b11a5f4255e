//! When two paths are one file: the same path once symlinks are followed, or the same place in two worktrees.

use std::path::{Component, Path, PathBuf};

use session_core::Checkout;

use crate::context::Context;
use crate::repositories::repository::Repository;
use crate::repositories::worktrees;

/// A deleted folder directly inside one of these is taken to have been a worktree, though git has forgotten it.
const WORKTREE_FOLDERS: [&str; 2] = ["worktrees", ".worktrees"];

/// A file, whichever worktree it is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileKey {
    /// The git directory that its repository's worktrees share.
    pub repository: Option<PathBuf>,
    /// From the top of the worktree. Outside any repository, it is absolute.
    pub path: PathBuf,
}

/// One copy of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub key: FileKey,
    /// Absolute, with no symlink in it.
    pub path: PathBuf,
}

/// The worktrees that are known, so that a path in a deleted one can still be placed.
#[derive(Debug, Default)]
pub(super) struct Worktrees {
    repositories: Vec<Repository>,
    trees: Vec<(PathBuf, Repository)>,
}

impl Worktrees {
    /// Those of the repositories around `directories`, and those that are remembered.
    pub fn around<'a>(context: &Context, directories: impl IntoIterator<Item = &'a Path>) -> Worktrees {
        let mut known = Worktrees::default();
        for repository in directories.into_iter().filter_map(|directory| Repository::around(&resolve(directory))) {
            if !known.repositories.contains(&repository) {
                known.add(&repository, &repository.worktrees());
                known.repositories.push(repository);
            }
        }
        for worktree in worktrees::remembered(context) {
            known.add(&worktree.repository(), [&worktree.path]);
        }
        known
    }

    fn add<'a>(&mut self, repository: &Repository, trees: impl IntoIterator<Item = &'a PathBuf>) {
        self.trees.extend(trees.into_iter().map(|tree| (resolve(tree), repository.clone())));
    }

    /// `path` is absolute, and need not exist.
    pub fn place(&self, path: &Path) -> Place {
        let path = resolve(path);
        let in_worktree = path.ancestors().skip(1).find_map(|folder| {
            let repository = self.repository_at(folder)?;
            Some(FileKey { repository: Some(repository.common), path: path.strip_prefix(folder).ok()?.to_owned() })
        });
        Place { key: in_worktree.unwrap_or_else(|| FileKey { repository: None, path: path.clone() }), path }
    }

    /// The repository of which `folder` is, or was, the top of a worktree.
    fn repository_at(&self, folder: &Path) -> Option<Repository> {
        if Checkout::is_top(folder) {
            return Repository::around(folder);
        }
        if folder.exists() {
            return None;
        }
        if let Some((_, repository)) = self.trees.iter().find(|(tree, _)| tree == folder) {
            return Some(repository.clone());
        }
        let parent = folder.parent()?;
        WORKTREE_FOLDERS.iter().any(|name| parent.ends_with(name)).then(|| Repository::around(parent))?
    }
}

/// Follows the symlinks in as much of an absolute path as exists, and takes the rest as it is spelled.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let existing = |start: &Path| Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?));
    let (mut resolved, rest) = path.ancestors().find_map(existing).unwrap_or((PathBuf::new(), path));
    for part in rest.components() {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            Component::CurDir => {}
            part => resolved.push(part),
        }
    }
    resolved
}
