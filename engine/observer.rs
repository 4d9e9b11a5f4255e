//! How the engine tells a command of things on the way to a result.

use std::fmt::Debug;

use mailbox_core::MessageId;

use crate::failure::{Failure, Hint};

/// Something that a caller should hear of, and that does not end the command.
#[derive(Debug)]
pub enum Warning {
    /// A choice that was made for the caller, or a fact that may surprise it.
    Note(String),
    /// Something was skipped or could not be recorded.
    Problem(String),
    /// A step of a watcher or a hook failed, and it goes on.
    Recovered(Failure),
    /// The message that is about to be printed is a repeat, and its output has no room for a label.
    Repeat(MessageId),
    /// The reader's inbound policy keeps this many messages out of its inbox.
    Withheld(usize),
}

pub trait Observer: Debug + Send + Sync {
    fn warn(&self, warning: Warning);

    /// `hint` in this front end's words, for another host or for a finding, either of which takes only text.
    fn word(&self, hint: &Hint) -> String;

    /// Building the cache is taking a while, and has read `done` of `total` bytes.
    fn show_progress(&self, _done: u64, _total: u64) {}

    fn end_progress(&self) {}
}
