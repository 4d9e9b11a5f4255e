//! Printing claimed mail from a command, a message at a time, and recording what its reader took.

use std::io;
use std::time::{Duration, Instant};

use mailbox_core::internal::{Message, Parcel, ReaderRole, SessionMailbox};

use crate::context::Context;
use crate::failure::Result;
use crate::observer::Warning;
use crate::showing::progress::Progress;
use crate::showing::writer::MailWriter;

/// How long to wait for a reader that has read nothing yet. It may not read until the command has ended.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CommandOutput<'a> {
    context: &'a Context,
    writer: &'a mut dyn MailWriter,
    reader: ReaderProgress,
}

/// What is known of whoever reads the output.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReaderProgress {
    Untried,
    /// It has taken something, and is waited for this long.
    Reading(Duration),
    /// It was waited for in vain. What follows is printed without waiting, and comes again, labelled.
    Absent,
}

impl<'a> CommandOutput<'a> {
    pub fn new(context: &'a Context, writer: &'a mut dyn MailWriter) -> CommandOutput<'a> {
        CommandOutput { context, writer, reader: ReaderProgress::Untried }
    }

    /// `role`, unless the output is thrown away, which shows nothing to anybody.
    pub fn role(&self, role: ReaderRole) -> ReaderRole {
        if self.writer.is_discarded() && role != ReaderRole::Unrestricted { ReaderRole::Inspector } else { role }
    }

    /// Prints `bytes`, which stand for `parcel`, and waits for them to be read.
    pub fn print(
        &mut self,
        session_mailbox: &SessionMailbox,
        message: &mut Message,
        parcel: Parcel,
        bytes: &[u8],
    ) -> Result<()> {
        let (mut progress, mut moved) = (Progress::default(), Instant::now());
        loop {
            // This is asked first, so that what the reader took before it went is counted.
            let gone = self.writer.has_lost_reader();
            let before = progress;
            progress = self.writer.push(bytes, before);
            if progress != before {
                moved = Instant::now();
            }
            if progress.taken > 0 && self.reader == ReaderProgress::Untried {
                self.reader = ReaderProgress::Reading(self.context.settings().unwrap_or_default().unread_after);
            }
            if progress.taken >= bytes.len() {
                if let Err(error) = parcel.ticket.taken(session_mailbox, message) {
                    self.context.warn(Warning::Problem(format!("{} may be shown again: {error}", message.id())));
                }
                return Ok(());
            }
            if gone || progress.failed {
                if progress.written == 0 {
                    // Without this record it only counts as possibly shown.
                    let _ = parcel.ticket.unsent(session_mailbox, message);
                }
                return Err(self.writer.take_error().unwrap_or(io::ErrorKind::BrokenPipe.into()).into());
            }
            if progress.written == bytes.len() && progress.in_doubt {
                // Without this record it comes again, labelled.
                let _ = parcel.ticket.in_doubt(session_mailbox, message);
                return Ok(());
            }
            if progress.written == bytes.len() && !parcel.ticket.awaits_reading() {
                return Ok(());
            }
            if progress.written == bytes.len() && moved.elapsed() >= self.reader.timeout() {
                self.reader = ReaderProgress::Absent;
                return Ok(());
            }
            // No event says that a reader has read, so look soon, and then less often.
            std::thread::sleep((moved.elapsed() / 4).clamp(Duration::from_micros(20), Duration::from_millis(20)));
        }
    }
}

impl ReaderProgress {
    fn timeout(self) -> Duration {
        match self {
            ReaderProgress::Untried => FIRST_READ_TIMEOUT,
            ReaderProgress::Reading(timeout) => timeout,
            ReaderProgress::Absent => Duration::ZERO,
        }
    }
}
