//! Where a command shows mail. The command line writes to standard output, and another front end brings its own writer.

use std::io;

use crate::showing::progress::Progress;

pub trait MailWriter {
    /// Moves `bytes` on from `progress`, as far as they go without waiting for the reader.
    fn push(&mut self, bytes: &[u8], progress: Progress) -> Progress;

    /// Writes bytes whose reading is not recorded, such as an attachment's.
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Whether nobody can ever read what is written.
    fn is_discarded(&self) -> bool;

    fn has_lost_reader(&self) -> bool;

    /// Why the last push failed.
    fn take_error(&mut self) -> Option<io::Error>;
}
