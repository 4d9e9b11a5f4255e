//! An exclusive lock on a folder that leaves no lock file behind.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mailbox_core::filesystem::retry_creation;
use nix::fcntl::OFlag;

use crate::failure::{Failure, Result};
use crate::waiting::poll;

/// The file that is locked instead of the folder on NFS. NFS gives an exclusive lock only on a file that is open for
/// writing, and a folder cannot be opened for writing.
const STAND_IN: &str = ".ccmail.lock";

pub struct FolderLock {
    _locked: File,
    stand_in: Option<PathBuf>,
}

impl FolderLock {
    /// Locks `folder`. Returns `None` if another process holds the lock for all of `timeout`.
    pub fn take(folder: &Path, timeout: Duration) -> Result<Option<FolderLock>> {
        let mut lock = None;
        poll(timeout, || {
            lock = FolderLock::try_take(folder).map_err(Failure::at(folder))?;
            Ok(lock.is_some())
        })?;
        Ok(lock)
    }

    fn try_take(folder: &Path) -> io::Result<Option<FolderLock>> {
        let opened = File::open(folder)?;
        match opened.try_lock() {
            Ok(()) => Ok(Some(FolderLock { _locked: opened, stand_in: None })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(_)) => FolderLock::try_stand_in(folder.join(STAND_IN)),
        }
    }

    fn try_stand_in(path: PathBuf) -> io::Result<Option<FolderLock>> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(OFlag::O_NOFOLLOW.bits());
        let file = retry_creation(|| options.open(&path))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => {
                // Locking does not work here, so no other process holds a lock on the file, and removing it is safe.
                let _ = std::fs::remove_file(&path);
                return Err(error);
            }
        }
        // The previous holder of the lock may have removed the file after this process opened it.
        let inode = file.metadata()?.ino();
        let is_in_place = path.symlink_metadata().is_ok_and(|there| there.ino() == inode);
        Ok(is_in_place.then(|| FolderLock { _locked: file, stand_in: Some(path) }))
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        if let Some(path) = &self.stand_in {
            let _ = std::fs::remove_file(path);
        }
    }
}
