//! The system calls that neither std nor `nix` wraps. All of ccmail's `unsafe` code is in this file.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::libc::{self, c_int};

/// A file descriptor's input or output queue, whose length an `ioctl` gives.
#[derive(Clone, Copy, Debug)]
pub enum Queue {
    Incoming,
    Outgoing,
}

/// How many bytes are waiting in one of `file`'s queues. `None` if the system does not say.
pub fn queued_bytes(file: BorrowedFd<'_>, queue: Queue) -> Option<usize> {
    let request = match queue {
        Queue::Incoming => libc::FIONREAD,
        Queue::Outgoing => libc::TIOCOUTQ,
    };
    let mut count: c_int = -1;
    // SAFETY: the descriptor is borrowed, so it is open. Both requests write one `c_int`, and `count` is a `c_int`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut count) };
    if status == 0 { usize::try_from(count).ok() } else { None }
}

/// The value of the kernel's variable `name`.
#[cfg(target_os = "macos")]
pub(crate) fn sysctl(name: &mut [c_int]) -> nix::Result<Vec<u8>> {
    use std::ptr::null_mut;

    let mut read = |buffer: Option<&mut [u8]>| {
        let (start, mut length) = buffer.map_or((null_mut(), 0), |buffer| (buffer.as_mut_ptr(), buffer.len()));
        // SAFETY: each pointer comes with the length of its own slice. A null buffer asks only for the size.
        let status =
            unsafe { libc::sysctl(name.as_mut_ptr(), name.len() as u32, start.cast(), &raw mut length, null_mut(), 0) };
        nix::errno::Errno::result(status).map(|_| length)
    };
    // The value may grow between the two calls.
    let size = read(None)?;
    let mut value = vec![0; size + size / 8 + 64];
    let length = read(Some(&mut value))?;
    value.truncate(length);
    Ok(value)
}

/// Limits a statically linked glibc to its built-in ways of resolving host names. glibc would otherwise load this
/// system's NSS plug-ins, which may be built for another glibc version.
pub fn use_built_in_resolver() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> c_int;
        }
        // SAFETY: both strings are constants that end in NUL. If this fails, the system's own configuration applies.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
