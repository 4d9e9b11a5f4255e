//! Channels: the ways that text gets from a watcher to a model.

pub mod codex;
pub mod socket;
pub mod stdout;

/// What a channel can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Framed messages, in events of at most `units`.
    Frames {
        units: usize,
        paced: bool,
    },
    /// Framed messages, as the whole output of a command.
    Collected,
    Json,
    /// Only the fixed notice, because the channel speaks with the user's authority.
    Notice,
    /// Nothing for now.
    Paused,
}

/// How far the current event has got, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// What may have reached the consumer.
    pub written: usize,
    /// What the consumer is known to have read.
    pub taken: usize,
    /// Whether the rest will never go out.
    pub failed: bool,
}

impl Progress {
    /// The progress of a channel that takes an event in one call.
    fn of_call(text: &str, outcome: Result<(), Refusal>) -> Progress {
        match outcome {
            Ok(()) => Progress { written: text.len(), taken: text.len(), failed: false },
            Err(Refusal::Untouched) => Progress { written: 0, taken: 0, failed: true },
            Err(Refusal::InDoubt) => Progress { written: text.len(), taken: 0, failed: true },
        }
    }
}

enum Refusal {
    Untouched,
    InDoubt,
}

pub trait Channel {
    fn name(&self) -> &'static str;

    fn style(&mut self) -> Style;

    /// Moves `text` on from `so_far`, as far as it goes without waiting on the consumer.
    fn push(&mut self, text: &str, so_far: Progress) -> Progress;

    /// Whether a failed push is worth trying again later.
    fn recovers(&self) -> bool {
        true
    }

    /// Whether the session behind the channel has ended.
    fn has_ended(&self) -> bool {
        false
    }
}
