//! Asking the kernel how much of a pipe's or a socket's content its reader has yet to take.
//!
//! Kernels differ, and one may answer a question that it does not understand with zero: macOS does so for `FIONREAD` on
//! a pipe's write end. So each way of asking is first tried on a pipe or a socket of our own that holds an unread byte.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use session_core::platform::{Queue, queued_bytes};

use crate::platform::free_space;

/// A way of asking that is known to work here.
#[derive(Clone, Copy, Debug)]
pub enum UnreadProbe {
    /// An `ioctl` counts it, as on Linux.
    Count(Queue),
    /// It is the pipe's size, as on macOS.
    Size,
    /// It is what the socket's free space lacks of `when_empty`, as on macOS.
    FreeSpace { when_empty: usize },
}

impl UnreadProbe {
    pub fn for_pipe(pipe: &File) -> Option<UnreadProbe> {
        let (_reader, writer) = std::io::pipe().ok()?;
        let trial = File::from(OwnedFd::from(writer));
        // A named pipe is on a file system, which has its own idea of a size.
        let is_unnamed = pipe.metadata().ok()?.dev() == trial.metadata().ok()?.dev();
        first_that_works(&trial, [Some(UnreadProbe::Count(Queue::Incoming)), is_unnamed.then_some(UnreadProbe::Size)])
    }

    pub fn for_socket(socket: &File) -> Option<UnreadProbe> {
        let (_reader, writer) = UnixStream::pair().ok()?;
        let trial = File::from(OwnedFd::from(writer));
        let by_space = free_space(trial.as_fd()).map(|when_empty| UnreadProbe::FreeSpace { when_empty });
        let mut probe = first_that_works(&trial, [by_space, Some(UnreadProbe::Count(Queue::Outgoing))])?;
        // Its owner may have made the real socket larger, which shows only while nothing has been written to it.
        probe.ask(socket);
        Some(probe)
    }

    /// The unread bytes, or for a socket some measure that is zero only when they are. `None` if the kernel will not say.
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
