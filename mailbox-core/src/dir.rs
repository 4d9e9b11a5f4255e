//! A folder of the mailbox, held open, through which no symlink is ever followed.
//!
//! A sandboxed agent can write the mailbox while an unsandboxed watcher reads it. Checking a path and then using it
//! would leave a gap, so every operation here is relative to the folder's descriptor.
//!
//! A file with a second hard link is never written. The link may belong to a backup (`cp -al`), or may have been
//! planted to reach a file outside the mailbox, and the two cases look the same. A writer first replaces such a file
//! with a copy.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, FileStat, Mode, SFlag};
use nix::unistd::{self, UnlinkatFlags};

use crate::error::optional;
use crate::filesystem::{retry_creation, sync_all, sync_data};
use crate::time::Millis;
use crate::{Clock, Distrust, Error, Result, Seams, random_token};

pub(crate) const READ: OFlag = OFlag::O_RDONLY;
pub(crate) const APPEND: OFlag = OFlag::O_RDWR.union(OFlag::O_APPEND).union(OFlag::O_CREAT);
pub(crate) const UPDATE: OFlag = OFlag::O_RDWR.union(OFlag::O_CREAT);
pub(crate) const CREATE_NEW: OFlag = UPDATE.union(OFlag::O_EXCL);

/// The most bytes that are read from any file other than a body or an inbox.
pub(crate) const MAX_NOTE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Dir {
    handle: File,
    path: PathBuf,
    seams: Seams,
}

impl Dir {
    /// Opens the mailbox's top folder. The user chooses this path, so this path alone may be a symlink.
    pub fn root(path: &Path, seams: Seams) -> Result<Dir> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        match fcntl::open(path, flags, Mode::empty()) {
            Ok(handle) => Dir { handle: handle.into(), path: path.to_owned(), seams }.trusted(),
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

    pub fn clock(&self) -> &Clock {
        &self.seams.clock
    }

    pub fn error(&self, name: &str, source: impl Into<io::Error>) -> Error {
        let path = if name.is_empty() { self.path.clone() } else { self.path.join(name) };
        Error::Io { path, source: source.into() }
    }

    fn open_error(&self, name: &str, source: impl Into<io::Error>) -> Error {
        let (source, is_link) = (source.into(), |stat: FileStat| file_type(&stat) == SFlag::S_IFLNK);
        if source.kind() != io::ErrorKind::NotFound && self.stat(name).is_some_and(is_link) {
            return Error::Untrusted { path: self.path.join(name), reason: Distrust::Symlink };
        }
        self.error(name, source)
    }

    /// Whether the open folder is still at its path, and has not been moved, deleted or replaced.
    pub fn in_place(&self) -> bool {
        let identity = |meta: Metadata| (meta.dev(), meta.ino());
        std::fs::metadata(&self.path)
            .map(identity)
            .is_ok_and(|there| self.handle.metadata().map(identity).ok() == Some(there))
    }

    pub fn child(&self, name: &str) -> Result<Dir> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let handle = fcntl::openat(&self.handle, name, flags, Mode::empty()).map_err(|e| self.open_error(name, e))?;
        Dir { handle: handle.into(), path: self.path.join(name), seams: self.seams.clone() }.trusted()
    }

    pub fn make_child(&self, name: &str) -> Result<Dir> {
        if let Some(child) = optional(self.child(name))? {
            return Ok(child);
        }
        self.change(name, || match stat::mkdirat(&self.handle, name, Mode::S_IRWXU) {
            Err(Errno::EEXIST) => Ok(()),
            other => Ok(other?),
        })?;
        self.sync()?;
        self.child(name)
    }

    /// Opens a regular file. `NONBLOCK` keeps a planted FIFO from hanging the open.
    pub fn open(&self, name: &str, flags: OFlag) -> Result<File> {
        let all = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let open = || Ok(fcntl::openat(&self.handle, name, all, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let opened = if flags.contains(OFlag::O_CREAT) {
            self.change(name, || Ok(()))?;
            retry_creation(open)
        } else {
            open()
        };
        let file = File::from(opened.map_err(|source| self.open_error(name, source))?);
        let meta = file.metadata().map_err(|source| self.error(name, source))?;
        if meta.is_file() {
            Ok(file)
        } else {
            Err(Error::Untrusted { path: self.path.join(name), reason: Distrust::NotAFile })
        }
    }

    /// Opens a file for reading and for an exclusive lock.
    /// NFS allows that lock only on a file that is open for writing.
    pub fn open_lockable(&self, name: &str) -> Result<File> {
        match self.open(name, OFlag::O_RDWR) {
            // Fall back to read-only. File systems other than NFS can lock a read-only file too.
            Err(Error::Io { source, .. }) if source.kind() != io::ErrorKind::NotFound => self.open(name, READ),
            opened => opened,
        }
    }

    /// Opens a file for writing. Returns `None` if the file has a second hard link.
    pub fn open_unshared(&self, name: &str, flags: OFlag) -> Result<Option<File>> {
        let file = self.open(name, flags)?;
        Ok((!self.is_shared(name, &file)?).then_some(file))
    }

    pub fn is_shared(&self, name: &str, file: &File) -> Result<bool> {
        Ok(file.metadata().map_err(|source| self.error(name, source))?.nlink() > 1)
    }

    /// Replaces the hard-linked file `shared`, which the caller has locked, with a copy. Returns the copy, also locked.
    pub fn unshare(&self, name: &str, mut shared: &File) -> Result<File> {
        let mut bytes = Vec::new();
        let read = shared.rewind().and_then(|()| shared.take(MAX_NOTE_BYTES).read_to_end(&mut bytes));
        read.map_err(|source| self.error(name, source))?;
        self.replace_with(name, &bytes, |copy| copy.lock().and_then(|()| sync_data(copy)))
    }

    pub fn stat(&self, name: &str) -> Option<FileStat> {
        stat::fstatat(&self.handle, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()
    }

    pub fn is_file(&self, name: &str) -> bool {
        self.stat(name).is_some_and(|stat| file_type(&stat) == SFlag::S_IFREG)
    }

    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
    pub fn modified(&self, name: &str) -> Option<Millis> {
        let stat = self.stat(name)?;
        Some(self.clock().at_stamp(UNIX_EPOCH + Duration::new(stat.st_mtime.max(0) as u64, stat.st_mtime_nsec as u32)))
    }

    /// Whether two names lead to the same file.
    pub fn is_one_file(&self, name: &str, other: &str) -> bool {
        self.stat(name).is_some_and(|a| self.stat(other).is_some_and(|b| (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)))
    }

    /// Whether `name` is, right now, the file that `file` has open.
    pub fn holds(&self, name: &str, file: &File) -> bool {
        matches!((self.stat(name), stat::fstat(file)), (Some(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
    }

    /// Whether `name` is, right now, the only name of the file that `file` has open.
    pub fn holds_alone(&self, name: &str, file: &File) -> bool {
        // Read the link count first. One rename in `unshare` both lowers the count and gives `name` to a copy, so
        // checking in the other order could return true for a file that has just been replaced.
        matches!(self.is_shared(name, file), Ok(false)) && self.holds(name, file)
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

    /// Reads a file that holds one id. A file with any other content is treated as missing.
    pub fn read_id<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.read(name)?.and_then(|bytes| String::from_utf8(bytes).ok()?.trim().parse().ok()))
    }

    pub fn write(&self, name: &str, mut file: &File, bytes: &[u8]) -> Result<()> {
        self.seams
            .before_change(Some((file, bytes)))
            .and_then(|()| file.write_all(bytes))
            .map_err(|source| self.error(name, source))
    }

    /// Writes a file under a temporary name and then renames it, so that no reader sees a partly written file.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<File> {
        self.replace_with(name, bytes, |_| Ok(()))
    }

    /// As [`Dir::replace`], but calls `prepare` on the temporary file before the rename.
    pub fn replace_with(&self, name: &str, bytes: &[u8], prepare: impl Fn(&File) -> io::Result<()>) -> Result<File> {
        let temporary = format!(".tmp.{}", random_token());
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
        self.change(from, || Ok(fcntl::renameat(&self.handle, from, &self.handle, to)?))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        optional(self.change(name, || Ok(unistd::unlinkat(&self.handle, name, UnlinkatFlags::NoRemoveDir)?))).map(drop)
    }

    /// Removes a child folder if it is empty.
    pub fn remove_child(&self, name: &str) {
        let _ = unistd::unlinkat(&self.handle, name, UnlinkatFlags::RemoveDir);
    }

    pub fn sync_file(&self, name: &str, file: &File) -> Result<()> {
        self.change(name, || sync_data(file))
    }

    pub fn sync(&self) -> Result<()> {
        self.change("", || sync_all(&self.handle))
    }

    fn change(&self, name: &str, act: impl FnOnce() -> io::Result<()>) -> Result<()> {
        self.seams.before_change(None).and_then(|()| act()).map_err(|source| self.error(name, source))
    }

    /// The names in this folder that start with `prefix`.
    pub fn list(&self, prefix: &str) -> Result<Vec<String>> {
        self.list_where(|name| name.starts_with(prefix))
    }

    pub fn list_ending(&self, ending: &str) -> Result<Vec<String>> {
        self.list_where(|name| name.ends_with(ending))
    }

    pub fn list_where(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        // Open the folder again, because a listing moves the descriptor's position, and threads share `self.handle`.
        let listing = nix::dir::Dir::openat(&self.handle, ".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        for entry in listing.map_err(|errno| self.error("", errno))? {
            let entry = entry.map_err(|errno| self.error("", errno))?;
            match entry.file_name().to_str() {
                Ok(name) if wanted(name) && name != "." && name != ".." => names.push(name.to_owned()),
                _ => {}
            }
        }
        Ok(names)
    }

    /// Takes the exclusive lock on `name`. The wait is bounded, because the process that holds the lock may be stopped.
    pub fn lock(&self, name: &str, timeout: Duration) -> Result<File> {
        self.lock_with(name, timeout, File::try_lock)
    }

    /// As [`Dir::lock`], but takes a shared lock.
    pub fn lock_shared(&self, name: &str, timeout: Duration) -> Result<File> {
        self.lock_with(name, timeout, File::try_lock_shared)
    }

    fn lock_with(
        &self,
        name: &str,
        timeout: Duration,
        try_lock: fn(&File) -> std::result::Result<(), TryLockError>,
    ) -> Result<File> {
        let started = Instant::now();
        let mut file = self.open(name, UPDATE)?;
        loop {
            match try_lock(&file) {
                Ok(()) if self.holds(name, &file) => return Ok(file),
                Ok(()) => file = self.open(name, UPDATE)?,
                Err(TryLockError::Error(source)) => return Err(self.error(name, source)),
                Err(TryLockError::WouldBlock) if started.elapsed() >= timeout => {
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

    /// Whether any process has a lock on `name`.
    pub fn is_locked(&self, name: &str) -> bool {
        self.open_lockable(name).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

fn file_type(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

fn distrust(meta: &Metadata) -> Option<Distrust> {
    if meta.uid() != unistd::geteuid().as_raw() {
        Some(Distrust::OtherOwner)
    } else if meta.mode() & 0o022 != 0 {
        Some(Distrust::WritableByOthers)
    } else {
        None
    }
}
