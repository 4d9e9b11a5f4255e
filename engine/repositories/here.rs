//! Which sessions `--here` covers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use session_core::Session;

use crate::context::Context;
use crate::failure::Result;
use crate::repositories::repository::Repository;
use crate::repositories::worktrees::{self, Worktree};

/// The scope of `--here`: the repository that contains a directory, including its removed worktrees. Outside a
/// repository, the scope is the directory itself.
pub struct Here {
    context: Context,
    directory: PathBuf,
    repository: Option<Repository>,
    remembered: OnceLock<Vec<Worktree>>,
    /// Caches the answer for each directory, because many sessions share a directory.
    verdicts: Mutex<HashMap<PathBuf, bool>>,
}

impl Here {
    pub fn around(context: &Context, directory: &Path) -> Here {
        Here {
            context: context.clone(),
            directory: directory.to_owned(),
            repository: Repository::around(directory),
            remembered: OnceLock::new(),
            verdicts: Mutex::default(),
        }
    }

    pub fn current(context: &Context) -> Result<Here> {
        Ok(Here::around(context, &std::env::current_dir()?))
    }

    /// Records the repository's worktrees, so that `--here` still covers their sessions after the worktrees are
    /// removed.
    #[must_use]
    pub fn remembering(self) -> Here {
        if let Some(repository) = &self.repository {
            worktrees::remember(&self.context, repository);
        }
        self
    }

    pub fn repository(&self) -> Option<&Repository> {
        self.repository.as_ref()
    }

    fn remembered_around(&self, directory: &Path) -> impl Iterator<Item = &Worktree> {
        let all = self.remembered.get_or_init(|| worktrees::remembered(&self.context));
        all.iter().filter(move |worktree| directory.starts_with(&worktree.path))
    }

    pub fn has(&self, session: &Session) -> bool {
        let Some(cwd) = session.cwd.as_deref() else { return false };
        // A path may have been a worktree of several repositories in turn. The session belongs to the repository that
        // had the path when the session was last active.
        let owners: Vec<&Worktree> =
            if self.repository.is_some() { self.remembered_around(cwd).collect() } else { Vec::new() };
        match owners.iter().find(|worktree| worktree.made_at <= session.last_active) {
            Some(then)
                if owners.iter().any(|other| other.path == then.path && other.repository() != then.repository()) =>
            {
                Some(then.repository()) == self.repository
            }
            _ => self.has_directory(cwd),
        }
    }

    pub fn has_directory(&self, directory: &Path) -> bool {
        let Some(repository) = &self.repository else { return directory.starts_with(&self.directory) };
        let was_in_worktree = || self.remembered_around(directory).any(|worktree| worktree.repository() == *repository);
        let mut verdicts = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        *verdicts
            .entry(directory.to_owned())
            .or_insert_with(|| repository.contains(directory) || (!directory.exists() && was_in_worktree()))
    }
}
