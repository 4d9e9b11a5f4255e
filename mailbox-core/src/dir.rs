//! A folder of the mailbox, held open, through which no symlink is ever followed.
//!
//! A sandboxed agent can write the mailbox while an unsandboxed watcher reads it. Checking a path and then using it
//! would leave a gap, so every operation here is relative to the folder's descriptor.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::error::optional;
use crate::time::Millis;
use crate::{Error, MessageId, Result, fault};

pub(crate) const READ: OFlags = OFlags::RDONLY;
pub(crate) const APPEND: OFlags = OFlags::RDWR.union(OFlags::APPEND).union(OFlags::CREATE);
pub(crate) const UPDATE: OFlags = OFlags::RDWR.union(OFlags::CREATE);
pub(crate) const CREATE_NEW: OFlags = APPEND.union(OFlags::EXCL);

/// The most that is read of any file that is not a body or an inbox.
const MAX_NOTE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Dir {
    handle: File,
    path: PathBuf,
}

impl Dir {
    /// Opens the mailbox itself. This one path is the user's choice, so it may be a symlink.
    pub fn root(path: &Path) -> Result<Dir> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        match rustix::fs::open(path, flags, Mode::empty()) {
            Ok(handle) => Dir { handle: handle.into(), path: path.to_owned() }.trusted(),
            Err(errno) => Err(Error::Io { path: path.to_owned(), source: errno.into() }),
        }
    }

    fn trusted(self) -> Result<Dir> {
        let meta = self.handle.metadata().map_err(|source| self.error("", source))?;
        match distrust(&meta) {
            Some(reason) => Err(Error::Untrusted { path: self.path, reason }),
            None => Ok(self),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn error(&self, name: &str, source: impl Into<io::Error>) -> Error {
        let path = if name.is_empty() { self.path.clone() } else { self.path.join(name) };
        Error::Io { path, source: source.into() }
    }

    fn open_error(&self, name: &str, errno: Errno) -> Error {
        let is_link = |stat: Stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_symlink();
        if errno != Errno::NOENT && self.stat(name).is_some_and(is_link) {
            return Error::Untrusted { path: self.path.join(name), reason: "is a symlink" };
        }
        self.error(name, errno)
    }

    /// Whether this folder is still the one at its path.
    pub fn in_place(&self) -> bool {
        let identity = |meta: Metadata| (meta.dev(), meta.ino());
        std::fs::metadata(&self.path)
            .map(identity)
            .is_ok_and(|there| self.handle.metadata().map(identity).ok() == Some(there))
    }

    pub fn child(&self, name: &str) -> Result<Dir> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle =
            rustix::fs::openat(&self.handle, name, flags, Mode::empty()).map_err(|e| self.open_error(name, e))?;
        Dir { handle: handle.into(), path: self.path.join(name) }.trusted()
    }

    pub fn make_child(&self, name: &str) -> Result<Dir> {
        if let Some(child) = optional(self.child(name))? {
            return Ok(child);
        }
        self.change(name, || match rustix::fs::mkdirat(&self.handle, name, Mode::RWXU) {
            Err(Errno::EXIST) => Ok(()),
            other => Ok(other?),
        })?;
        self.sync()?;
        self.child(name)
    }

    /// Opens a regular file. `NONBLOCK` keeps a planted FIFO from hanging the open.
    pub fn open(&self, name: &str, flags: OFlags) -> Result<File> {
        if flags.contains(OFlags::CREATE) {
            self.change(name, || Ok(()))?;
        }
        let all = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let opened = rustix::fs::openat(&self.handle, name, all, Mode::RUSR | Mode::WUSR);
        let file = File::from(opened.map_err(|errno| self.open_error(name, errno))?);
        let meta = file.metadata().map_err(|source| self.error(name, source))?;
        let reason = if !meta.is_file() {
            "is not a regular file"
        } else if meta.nlink() > 1 && flags.contains(OFlags::RDWR) {
            "is a hard link"
        } else {
            return Ok(file);
        };
        Err(Error::Untrusted { path: self.path.join(name), reason })
    }

    pub fn stat(&self, name: &str) -> Option<Stat> {
        rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    pub fn is_file(&self, name: &str) -> bool {
        self.stat(name).is_some_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file())
    }

    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
    pub fn modified(&self, name: &str) -> Option<Millis> {
        self.stat(name).map(|stat| stat.st_mtime.max(0) as u64 * 1000 + stat.st_mtime_nsec as u64 / 1_000_000)
    }

    /// Whether `name` is, right now, the file that `file` has open.
    pub fn holds(&self, name: &str, file: &File) -> bool {
        matches!((self.stat(name), rustix::fs::fstat(file)), (Some(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
    }

    pub fn read_up_to(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = optional(self.open(name, READ))? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(1024);
        file.take(limit).read_to_end(&mut bytes).map_err(|source| self.error(name, source))?;
        Ok(Some(bytes))
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read_up_to(name, MAX_NOTE_BYTES)
    }

    /// Reads a file that holds one id. Anything else in it counts as no file.
    pub fn read_id<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.read(name)?.and_then(|bytes| String::from_utf8(bytes).ok()?.trim().parse().ok()))
    }

    pub fn write(&self, name: &str, mut file: &File, bytes: &[u8]) -> Result<()> {
        fault::point(Some((file, bytes)))
            .and_then(|()| file.write_all(bytes))
            .map_err(|source| self.error(name, source))
    }

    /// Writes a file under a temporary name and renames it, so that readers see all of it or none.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<File> {
        self.replace_with(name, bytes, |_| Ok(()))
    }

    /// As [`Dir::replace`], calling `prepare` on the file before it gets its name.
    pub fn replace_with(&self, name: &str, bytes: &[u8], prepare: impl Fn(&File) -> io::Result<()>) -> Result<File> {
        let temporary = format!(".tmp.{}", MessageId::random());
        let file = self.open(&temporary, CREATE_NEW)?;
        let written = self
            .write(name, &file, bytes)
            .and_then(|()| prepare(&file).map_err(|source| self.error(name, source)))
            .and_then(|()| self.rename(&temporary, name));
        if written.is_err() {
            let _ = self.remove(&temporary);
        }
        written.map(|()| file)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.change(from, || Ok(rustix::fs::renameat(&self.handle, from, &self.handle, to)?))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        optional(self.change(name, || Ok(rustix::fs::unlinkat(&self.handle, name, AtFlags::empty())?))).map(drop)
    }

    /// Removes a child folder if it is empty.
    pub fn remove_child(&self, name: &str) {
        let _ = rustix::fs::unlinkat(&self.handle, name, AtFlags::REMOVEDIR);
    }

    pub fn sync_file(&self, name: &str, file: &File) -> Result<()> {
        self.change(name, || file.sync_data())
    }

    pub fn sync(&self) -> Result<()> {
        self.change("", || self.handle.sync_all())
    }

    fn change(&self, name: &str, act: impl FnOnce() -> io::Result<()>) -> Result<()> {
        fault::point(None).and_then(|()| act()).map_err(|source| self.error(name, source))
    }

    /// The names in this folder that start with `prefix`.
    pub fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.handle).map_err(|errno| self.error("", errno))? {
            let entry = entry.map_err(|errno| self.error("", errno))?;
            match entry.file_name().to_str() {
                Ok(name) if name.starts_with(prefix) && name != "." && name != ".." => names.push(name.to_owned()),
                _ => {}
            }
        }
        Ok(names)
    }

    /// Takes the exclusive lock on `name`. The wait is bounded, because a holder may have been stopped.
    pub fn lock(&self, name: &str, patience: Duration) -> Result<File> {
        let started = Instant::now();
        let mut file = self.open(name, UPDATE)?;
        loop {
            match file.try_lock() {
                Ok(()) if self.holds(name, &file) => return Ok(file),
                Ok(()) => file = self.open(name, UPDATE)?,
                Err(TryLockError::Error(source)) => return Err(self.error(name, source)),
                Err(TryLockError::WouldBlock) if started.elapsed() >= patience => {
                    return Err(Error::Busy { path: self.path.join(name) });
                }
                Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(
                        (started.elapsed() / 8).clamp(Duration::from_micros(100), Duration::from_millis(5)),
                    );
                }
            }
        }
    }
}

fn distrust(meta: &Metadata) -> Option<&'static str> {
    if meta.uid() != rustix::process::geteuid().as_raw() {
        Some("belongs to another user")
    } else if meta.mode() & 0o022 != 0 {
        Some("can be written by other users")
    } else {
        None
    }
}
