//! How much of some text has been written, and how much its reader has taken.

/// How far the writing and reading of some text have got, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// How many bytes may have reached the consumer.
    pub written: usize,
    /// How many bytes the consumer is known to have read.
    pub taken: usize,
    /// Whether writing has failed, so that the remaining bytes will never be written.
    pub failed: bool,
    /// Whether the system cannot tell what the consumer has read, so that waiting for `taken` to grow is pointless.
    pub in_doubt: bool,
}

impl Progress {
    /// The progress for a channel that takes all of `text` in one call, given the call's `outcome`.
    pub fn of_call(text: &str, outcome: Result<(), Refusal>) -> Progress {
        match outcome {
            Ok(()) => Progress { written: text.len(), taken: text.len(), ..Progress::default() },
            Err(Refusal::Untouched) => Progress { failed: true, ..Progress::default() },
            Err(Refusal::InDoubt) => Progress { written: text.len(), failed: true, ..Progress::default() },
        }
    }
}

/// How a call to a channel failed.
pub enum Refusal {
    /// Nothing can have reached the consumer.
    Untouched,
    InDoubt,
}
