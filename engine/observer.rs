//! How the engine reports warnings and progress to a command while the command runs.

use std::fmt::Debug;

use mailbox_core::MessageId;

use crate::failure::{Failure, Hint};

/// Something that the caller should be told, and that does not end the command.
#[derive(Debug)]
pub enum Warning {
    /// A choice that was made for the caller, or a fact that may surprise the caller.
    Note(String),
    /// Something was skipped or could not be recorded.
    Problem(String),
    /// One step of a watcher or a hook failed, and the watcher or hook carries on.
    Recovered(Failure),
    /// The message that is about to be printed may have been shown before, and the output format has no place to say
    /// so.
    Repeat(MessageId),
    /// The reader's inbound policy keeps this many messages out of its inbox.
    Withheld(usize),
}

pub trait Observer: Debug + Send + Sync {
    fn warn(&self, warning: Warning);

    /// `hint` in this front end's words. Replies to other hosts and `doctor`'s findings need their hints as text.
    fn word(&self, hint: &Hint) -> String;

    /// Called when building the transcript cache is slow. `done` of `total` bytes have been read so far.
    fn show_progress(&self, _done: u64, _total: u64) {}

    fn end_progress(&self) {}
}
