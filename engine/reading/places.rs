//! Decides when two paths are the same file: equal once symlinks are resolved, or at the same place in two worktrees.

use std::path::{Component, Path, PathBuf};

use session_core::Checkout;

use crate::context::Context;
use crate::repositories::repository::Repository;
use crate::repositories::worktrees;

/// A deleted folder directly inside a folder with one of these names is taken to have been a worktree, even if git has
/// forgotten the worktree.
const WORKTREE_FOLDERS: [&str; 2] = ["worktrees", ".worktrees"];

/// Identifies a file, whichever worktree it is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileKey {
    /// The git directory that all worktrees of the file's repository share.
    pub repository: Option<PathBuf>,
    /// The file's path from the top of its worktree. Outside any repository, the path is absolute.
    pub path: PathBuf,
}

/// One worktree's copy of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub key: FileKey,
    /// The copy's absolute path, with symlinks resolved.
    pub path: PathBuf,
}

/// The known worktrees, so that a path in a deleted worktree can still be traced to its repository.
#[derive(Debug, Default)]
pub(super) struct Worktrees {
    repositories: Vec<Repository>,
    trees: Vec<(PathBuf, Repository)>,
}

impl Worktrees {
    /// The worktrees of the repositories that contain `directories`, and the worktrees that ccmail remembers.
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

    /// Finds the repository and worktree of `path`, which must be absolute but need not exist.
    pub fn place(&self, path: &Path) -> Place {
        let path = resolve(path);
        let in_worktree = path.ancestors().skip(1).find_map(|folder| {
            let repository = self.repository_at(folder)?;
            Some(FileKey { repository: Some(repository.common), path: path.strip_prefix(folder).ok()?.to_owned() })
        });
        Place { key: in_worktree.unwrap_or_else(|| FileKey { repository: None, path: path.clone() }), path }
    }

    /// The repository that has, or had, a worktree whose top is `folder`.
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

/// Resolves the symlinks in the part of an absolute path that exists, and keeps the rest as it is spelled.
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
