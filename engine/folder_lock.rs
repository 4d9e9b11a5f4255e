//! An exclusive lock on a folder, which leaves nothing in it.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mailbox_core::filesystem::retry_creation;
use nix::fcntl::OFlag;

use crate::failure::{Failure, Result};
use crate::waiting::poll;

/// NFS locks exclusively only what is open for writing, which a folder never is. There, this file stands in for it.
const STAND_IN: &str = ".ccmail.lock";

pub struct FolderLock {
    _locked: File,
    stand_in: Option<PathBuf>,
}

impl FolderLock {
    /// `None` if another process has it for all of `timeout`.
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
                // Nobody can have a lock on it either.
                let _ = std::fs::remove_file(&path);
                return Err(error);
            }
        }
        // Its last holder may have removed it since it was opened.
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
