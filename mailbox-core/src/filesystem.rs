//! Wrappers for calls that behave differently on some file systems.
//! All of ccmail uses these wrappers to sync files and to create shared files.

use std::fs::File;
use std::io;
use std::time::Duration;

use nix::errno::Errno;

const MAX_CREATION_RETRIES: u32 = 8;

/// Makes a file's content and its metadata durable.
#[allow(clippy::disallowed_methods, reason = "this is the wrapper")]
pub fn sync_all(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| fsync_if_refused(file, error))
}

/// Makes a file's content durable.
#[allow(clippy::disallowed_methods, reason = "this is the wrapper")]
pub fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|error| fsync_if_refused(file, error))
}

/// Falls back to plain `fsync` if the file system does not support the first sync. On macOS, std syncs with
/// `F_FULLFSYNC`, which SMB and some other file systems do not offer.
///
/// Any other error is returned. After a real failure the data may be gone, and a second sync would still succeed.
fn fsync_if_refused(file: &File, error: io::Error) -> io::Result<()> {
    let refusals = [Errno::ENOTSUP, Errno::EOPNOTSUPP, Errno::EINVAL, Errno::ENOTTY, Errno::ENOSYS];
    if error.raw_os_error().is_some_and(|code| refusals.contains(&Errno::from_raw(code))) {
        Ok(nix::unistd::fsync(file)?)
    } else {
        Err(error)
    }
}

/// Calls `open`, which creates a file if need be, and retries while the error is "not found".
///
/// When two processes race to create one file, macOS gives the loser "not found". A deleted folder gives the same error
/// for ever, so the retries are bounded.
pub fn retry_creation<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for retries in 0..MAX_CREATION_RETRIES {
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                std::thread::sleep(Duration::from_micros(100) * retries);
            }
            outcome => return outcome,
        }
    }
    open()
}
