//! How much of some text has been written, and how much its reader has taken.

/// How far some text has got, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// What may have reached the consumer.
    pub written: usize,
    /// What the consumer is known to have read.
    pub taken: usize,
    /// Whether the rest will never go out.
    pub failed: bool,
    /// Whether the system will not say what the consumer has read, so that waiting for `taken` is of no use.
    pub in_doubt: bool,
}

impl Progress {
    /// The progress of a channel that takes an event in one call.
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
