//! Standard output. A write only fills a buffer, so this also asks the kernel what the consumer has read.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use ccmail::failure::{Failure, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Channel, Progress, Style};
use crate::platform::socket_has_unread;

/// A write of this size to a pipe that polls as writable does not block.
const CHUNK_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pipe,
    Socket,
    /// A file or a terminal, where written is as good as taken.
    Other,
}

pub struct Stdout {
    file: File,
    kind: Kind,
    name: &'static str,
    style: Style,
}

impl Stdout {
    pub fn new(name: &'static str, style: Style) -> Result<Stdout> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let meta = file.metadata()?;
        // Rust reopens a closed standard output on /dev/null, so the two cases are one.
        if meta.file_type().is_char_device()
            && std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == meta.rdev())
        {
            return Err(Failure::no("standard output is closed or goes to /dev/null, so nobody would get the mail")
                .hint("run ccarm where its output is read"));
        }
        let kind = match meta.file_type() {
            kind if kind.is_fifo() => Kind::Pipe,
            kind if kind.is_socket() => Kind::Socket,
            _ => Kind::Other,
        };
        let style = match style {
            Style::Frames { units, .. } if file.is_terminal() => Style::Frames { units, paced: false },
            style => style,
        };
        Ok(Stdout { file, kind, name, style })
    }

    fn state(&self) -> PollFlags {
        let mut watched = [PollFd::new(&self.file, PollFlags::OUT | PollFlags::HUP)];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        watched[0].revents()
    }
}

impl Channel for Stdout {
    fn name(&self) -> &'static str {
        self.name
    }

    fn style(&mut self) -> Style {
        self.style
    }

    fn push(&mut self, text: &str, mut progress: Progress) -> Progress {
        while progress.written < text.len() && !progress.failed {
            let rest = &text.as_bytes()[progress.written..];
            if self.kind != Kind::Other && !self.state().intersects(PollFlags::OUT | PollFlags::HUP | PollFlags::ERR) {
                break;
            }
            let chunk = if self.kind == Kind::Other { rest } else { &rest[..rest.len().min(CHUNK_BYTES)] };
            match mailbox_core::fault::point(None).and_then(|()| self.file.write(chunk)) {
                Ok(length) => progress.written += length,
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => break,
                Err(_) => progress.failed = true,
            }
        }
        progress.taken = match self.kind {
            Kind::Pipe => progress.written.saturating_sub(rustix::io::ioctl_fionread(&self.file).unwrap_or(0) as usize),
            // A peer that closes with unread data empties the queue too, and leaves an error to show for it.
            Kind::Socket
                if socket_has_unread(self.file.as_fd()) == Some(true)
                    || progress.failed
                    || self.state().contains(PollFlags::ERR) =>
            {
                progress.taken
            }
            Kind::Socket | Kind::Other => progress.written,
        };
        progress
    }

    fn recovers(&self) -> bool {
        false
    }
}
