//! Prints claimed mail to a `MailWriter`, one message at a time, and records how much the reader took.

use std::io;
use std::time::{Duration, Instant};

use mailbox_core::internal::{Message, Parcel, ReaderRole, SessionMailbox};

use crate::context::Context;
use crate::failure::Result;
use crate::observer::Warning;
use crate::showing::progress::Progress;
use crate::showing::writer::MailWriter;

/// How long to wait for a reader that has read nothing yet. Some readers read only after the command has ended.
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
    /// The reader has taken some output, so a pause in its reading is waited out for this long.
    Reading(Duration),
    /// A wait for the reader timed out.
    /// Later messages are printed without waiting, and will be delivered again, labelled as repeats.
    Absent,
}

impl<'a> CommandOutput<'a> {
    pub fn new(context: &'a Context, writer: &'a mut dyn MailWriter) -> CommandOutput<'a> {
        CommandOutput { context, writer, reader: ReaderProgress::Untried }
    }

    /// The role to read in: `role`, or `Inspector` if the output is discarded, so that nothing is recorded as shown.
    pub fn role(&self, role: ReaderRole) -> ReaderRole {
        if self.writer.is_discarded() && role != ReaderRole::Unrestricted { ReaderRole::Inspector } else { role }
    }

    /// Prints `bytes`, the formatted form of `parcel`, and waits for the reader to read them.
    pub fn print(
        &mut self,
        session_mailbox: &SessionMailbox,
        message: &mut Message,
        parcel: Parcel,
        bytes: &[u8],
    ) -> Result<()> {
        let (mut progress, mut moved) = (Progress::default(), Instant::now());
        loop {
            // Check for a lost reader before the push, so that the push counts all that the reader took before it left.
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
                    // If this record cannot be written, the message merely counts as possibly shown.
                    let _ = parcel.ticket.unsent(session_mailbox, message);
                }
                return Err(self.writer.take_error().unwrap_or(io::ErrorKind::BrokenPipe.into()).into());
            }
            if progress.written == bytes.len() && progress.in_doubt {
                // If this record cannot be written, the message is delivered again, labelled as a repeat.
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
            // No event signals that a reader has read, so poll: often at first, and then less often.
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
