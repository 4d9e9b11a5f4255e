//! Finds the user's folders from the environment, and reads and writes small files safely.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::event::Millis;

#[derive(Clone, Debug)]
pub struct Machine {
    pub home: PathBuf,
    /// When set, the only folder of transcripts that is read.
    pub root: Option<PathBuf>,
}

impl Machine {
    pub fn from_env() -> Machine {
        let home = std::env::home_dir().unwrap_or_else(|| PathBuf::from("/nonexistent"));
        Machine { home, root: path_variable("CCREAD_ROOT") }
    }

    /// The folder that `variable` names, or else `default` under the home folder.
    pub fn folder(&self, variable: &str, default: &str) -> PathBuf {
        path_variable(variable).unwrap_or_else(|| self.home.join(default))
    }

    /// As [`Machine::folder`] for an XDG variable, whose specification says to ignore a relative path.
    pub fn xdg_folder(&self, variable: &str, default: &str) -> PathBuf {
        let chosen = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        chosen.unwrap_or_else(|| self.home.join(default))
    }

    pub fn config_dir(&self) -> PathBuf {
        self.xdg_folder("XDG_CONFIG_HOME", ".config").join("ccmail")
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.xdg_folder("XDG_CACHE_HOME", ".cache").join("ccmail")
    }
}

/// The value of the environment variable `name`, if it is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).and_then(|value| std::path::absolute(value).ok())
}

/// Opens a regular file. If `path` is a FIFO, this fails instead of hanging.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).custom_flags(nix::fcntl::OFlag::O_NONBLOCK.bits()).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

pub const MAX_SMALL_BYTES: usize = 16 << 20;

/// Reads a settings or status file. A file over 16 MiB is an error, since a truncated read could be mistaken for the
/// whole file.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    open_regular(path)?.take(MAX_SMALL_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_SMALL_BYTES { Err(io::Error::other("it is over 16 MiB")) } else { Ok(bytes) }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether the file's real name differs in case from the name in `path`, on a file system that ignores case.
pub(crate) fn is_misspelled(path: &Path) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
    // Listing the folder is slow, so one look-up first rules out a case-sensitive file system.
    let ignores_case = folder.join(name.to_ascii_uppercase()).exists();
    ignores_case
        && std::fs::read_dir(folder).is_ok_and(|entries| entries.flatten().all(|entry| entry.file_name() != name))
}

/// Atomically replaces the file at `path` with `parts`, readable only by this user.
pub fn write_private(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    parts.iter().try_for_each(|part| file.as_file_mut().write_all(part))?;
    file.persist(path)?;
    Ok(())
}

pub fn modified_at(path: &Path) -> Option<Millis> {
    path.metadata().ok()?.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}
