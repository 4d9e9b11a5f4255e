//! A `MailWriter` for a pipe, a socket or a file. A write only fills a buffer, so the kernel is asked what was read.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::poll::PollFlags;

use crate::platform::{has_hung_up, promised_bytes, write_state};
use crate::showing::progress::Progress;
use crate::showing::unread::UnreadProbe;
use crate::showing::writer::MailWriter;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    Pipe,
    Socket,
    /// `/dev/null`. A closed standard output is the same case, because Rust reopens it on `/dev/null`.
    Null,
    /// A file or a terminal, where bytes count as read once they are written.
    Other,
}

pub struct DescriptorWriter {
    file: File,
    kind: Destination,
    /// Asks the kernel how much is unread. `None` if `file` is not a pipe or a socket, or if no method works here.
    probe: Option<UnreadProbe>,
    /// The most bytes to pass to one write.
    chunk_bytes: usize,
    /// Why the last write failed.
    error: Option<io::Error>,
}

impl DescriptorWriter {
    pub fn new(descriptor: BorrowedFd<'_>) -> io::Result<DescriptorWriter> {
        let file = File::from(descriptor.try_clone_to_owned()?);
        let meta = file.metadata()?;
        let is_null = || std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == meta.rdev());
        let kind = match meta.file_type() {
            kind if kind.is_fifo() => Destination::Pipe,
            kind if kind.is_socket() => Destination::Socket,
            kind if kind.is_char_device() && is_null() => Destination::Null,
            _ => Destination::Other,
        };
        let (probe, chunk_bytes) = match kind {
            Destination::Pipe => (UnreadProbe::for_pipe(&file), promised_bytes(file.as_fd())),
            Destination::Socket => (UnreadProbe::for_socket(&file), promised_bytes(file.as_fd())),
            Destination::Null | Destination::Other => (None, usize::MAX),
        };
        Ok(DescriptorWriter { file, kind, probe, chunk_bytes, error: None })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// How many of the written bytes the consumer is known to have read. `None` if the kernel cannot tell.
    fn taken(&mut self, progress: Progress) -> Option<usize> {
        let mut unread = || self.probe.as_mut()?.ask(&self.file);
        match self.kind {
            Destination::Pipe => Some(progress.written.saturating_sub(unread()?)),
            Destination::Socket => {
                // The queue also empties when the peer closes without reading. The socket then has an error pending.
                let is_read =
                    unread()? == 0 && !progress.failed && !write_state(self.file.as_fd()).contains(PollFlags::POLLERR);
                Some(if is_read { progress.written } else { progress.taken })
            }
            Destination::Null | Destination::Other => Some(progress.written),
        }
    }
}

impl MailWriter for DescriptorWriter {
    fn is_discarded(&self) -> bool {
        self.kind == Destination::Null
    }

    fn push(&mut self, bytes: &[u8], mut progress: Progress) -> Progress {
        let is_buffered = matches!(self.kind, Destination::Pipe | Destination::Socket);
        while progress.written < bytes.len() && !progress.failed {
            let rest = &bytes[progress.written..];
            let would_not_block = PollFlags::POLLOUT | PollFlags::POLLHUP | PollFlags::POLLERR;
            if is_buffered && !write_state(self.file.as_fd()).intersects(would_not_block) {
                break;
            }
            let chunk = &rest[..rest.len().min(self.chunk_bytes)];
            match mailbox_core::fault::point(None).and_then(|()| self.file.write(chunk)) {
                Ok(length) => progress.written += length,
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => break,
                Err(error) => {
                    progress.failed = true;
                    self.error = Some(error);
                }
            }
        }
        let taken = self.taken(progress);
        Progress { taken: taken.unwrap_or(progress.taken), in_doubt: taken.is_none(), ..progress }
    }

    fn has_lost_reader(&self) -> bool {
        has_hung_up(self.file.as_fd())
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.error.take()
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }
}
