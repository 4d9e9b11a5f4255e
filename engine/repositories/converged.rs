//! The record of the hard links to transcripts that `ccmail converge` made, so that a repository's sessions can be
//! resumed from its main checkout. Other commands use the record to find the originals.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use session_core::{StateEntry, is_absent, read_small, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub inode: u64,
    pub original: PathBuf,
}

impl Link {
    /// Whether `path` is still a hard link to the file that was linked.
    pub fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|meta| meta.ino() == self.inode)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Links {
    pub main: PathBuf,
    pub links: BTreeMap<PathBuf, Link>,
    /// Every worktree that `converge` has seen. The list is kept because git forgets a worktree that is removed.
    pub worktrees: BTreeSet<PathBuf>,
}

fn folder(context: &Context) -> PathBuf {
    context.machine().state_path(StateEntry::Converged)
}

fn path(context: &Context, main: &Path) -> PathBuf {
    folder(context).join(format!("{:016x}.json", xxhash_rust::xxh64::xxh64(main.as_os_str().as_encoded_bytes(), 0)))
}

impl Links {
    pub fn load(context: &Context, main: &Path) -> Result<Links> {
        let path = path(context, main);
        match read_small(&path) {
            Err(error) if is_absent(&error) => Ok(Links { main: main.to_owned(), ..Links::default() }),
            other => other.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(Failure::at(&path)),
        }
    }

    pub fn save(&self, context: &Context) -> Result<()> {
        let path = path(context, &self.main);
        write_private(&path, &[&serde_json::to_vec(self).map_err(Failure::no)?]).map_err(Failure::at(&path))
    }

    /// The recorded links of every repository.
    pub fn all(context: &Context) -> impl Iterator<Item = Links> {
        let files = std::fs::read_dir(folder(context)).into_iter().flatten().flatten();
        files.filter_map(|file| serde_json::from_slice(&read_small(&file.path()).ok()?).ok())
    }

    /// The original path of the transcript that `converge` linked to `path`, if both paths still lead to the same file.
    pub fn original_of(context: &Context, path: &Path) -> Option<PathBuf> {
        let link = Links::all(context).find_map(|mut repository| repository.links.remove(path))?;
        (link.is_at(path) && link.is_at(&link.original)).then_some(link.original)
    }
}
