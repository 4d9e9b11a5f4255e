//! The one question for the kernel that no safe wrapper asks. All of ccmail's `unsafe` is here.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

/// Whether a socket's peer has yet to read something that was written to it. `None` if the system will not say.
pub fn socket_has_unread(socket: BorrowedFd<'_>) -> Option<bool> {
    let mut unread: libc::c_int = 0;
    // SAFETY: the descriptor is borrowed, so it is open, and the call writes one `c_int` through a pointer to one.
    #[cfg(target_os = "linux")]
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut unread) };
    // SAFETY: as above, and `length` holds the size of what `unread` points to.
    #[cfg(target_os = "macos")]
    let status = unsafe {
        let mut length = size_of::<libc::c_int>() as libc::socklen_t;
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_NWRITE,
            (&raw mut unread).cast(),
            &raw mut length,
        )
    };
    (status == 0).then_some(unread > 0)
}
