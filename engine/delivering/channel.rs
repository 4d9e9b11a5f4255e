//! Channels: the ways that text gets from a watcher to a model.

use mailbox_core::internal::ChannelName;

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

pub trait Channel {
    /// What its watcher's lease calls it.
    fn name(&self) -> ChannelName;

    /// What it can carry now. This is asked before each event.
    fn style(&mut self) -> Style;

    /// Moves `text` on from `so_far`, as far as it goes without waiting on the consumer.
    fn push(&mut self, text: &str, so_far: Progress) -> Progress;

    /// As `push`, for text that joins a running turn and must not start one.
    fn push_quietly(&mut self, text: &str, so_far: Progress) -> Progress {
        self.push(text, so_far)
    }

    /// Whether its consumer can take two pushes for one event.
    fn joins_events(&self) -> bool {
        false
    }

    /// Whether a failed push is worth trying again later.
    fn recovers(&self) -> bool {
        true
    }

    /// Whether the session behind the channel has ended.
    fn has_ended(&self) -> bool {
        false
    }
}
