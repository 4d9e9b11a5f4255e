//! Asks the kernel how many bytes in a pipe or a socket the reader has not read yet.
//!
//! Kernels differ, and a kernel may answer an unsupported query with zero: macOS does so for `FIONREAD` on a pipe's
//! write end. So each method is first tried on a new pipe or socket that holds one unread byte.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use session_core::platform::{Queue, queued_bytes};

use crate::platform::free_space;

/// A method of counting unread bytes that is known to work on this system.
#[derive(Clone, Copy, Debug)]
pub enum UnreadProbe {
    /// An `ioctl` returns the number of unread bytes, as on Linux.
    Count(Queue),
    /// The pipe's file size is the number of unread bytes, as on macOS.
    Size,
    /// The number of unread bytes is `when_empty` minus the socket's free space, as on macOS.
    FreeSpace { when_empty: usize },
}

impl UnreadProbe {
    pub fn for_pipe(pipe: &File) -> Option<UnreadProbe> {
        let (_reader, writer) = std::io::pipe().ok()?;
        let trial = File::from(OwnedFd::from(writer));
        // The size of a named pipe depends on its file system, so `Size` is trusted only for an unnamed pipe.
        let is_unnamed = pipe.metadata().ok()?.dev() == trial.metadata().ok()?.dev();
        first_that_works(&trial, [Some(UnreadProbe::Count(Queue::Incoming)), is_unnamed.then_some(UnreadProbe::Size)])
    }

    pub fn for_socket(socket: &File) -> Option<UnreadProbe> {
        let (_reader, writer) = UnixStream::pair().ok()?;
        let trial = File::from(OwnedFd::from(writer));
        let by_space = free_space(trial.as_fd()).map(|when_empty| UnreadProbe::FreeSpace { when_empty });
        let mut probe = first_that_works(&trial, [by_space, Some(UnreadProbe::Count(Queue::Outgoing))])?;
        // The real socket's buffer may be larger than the trial socket's. Measure it now, while it is still empty.
        probe.ask(socket);
        Some(probe)
    }

    /// The number of unread bytes. For a socket, the number may be inexact, but is zero only if nothing is unread.
    /// `None` if the kernel cannot tell.
    pub fn ask(&mut self, file: &File) -> Option<usize> {
        match self {
            UnreadProbe::Count(queue) => queued_bytes(file.as_fd(), *queue),
            UnreadProbe::Size => usize::try_from(file.metadata().ok()?.len()).ok(),
            UnreadProbe::FreeSpace { when_empty } => {
                let free = free_space(file.as_fd())?;
                *when_empty = free.max(*when_empty);
                Some(*when_empty - free)
            }
        }
    }
}

fn first_that_works(mut trial: &File, probes: [Option<UnreadProbe>; 2]) -> Option<UnreadProbe> {
    trial.write_all(&[0]).ok()?;
    probes.into_iter().flatten().find_map(|mut probe| (probe.ask(trial)? > 0).then_some(probe))
}
