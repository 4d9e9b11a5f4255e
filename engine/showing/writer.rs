//! `MailWriter`: where a command shows mail. The command line uses standard output, and other front ends bring theirs.

use std::io;

use crate::showing::progress::Progress;

pub trait MailWriter {
    /// Writes as much of `bytes` as fits without blocking, starting from `progress`. Returns the new progress.
    fn push(&mut self, bytes: &[u8], progress: Progress) -> Progress;

    /// Writes bytes whose reading is not recorded, such as an attachment's.
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Whether the output is thrown away, as with `/dev/null`, so that nobody can read it.
    fn is_discarded(&self) -> bool;

    fn has_lost_reader(&self) -> bool;

    /// Why the last push failed.
    fn take_error(&mut self) -> Option<io::Error>;
}
