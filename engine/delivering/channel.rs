//! Channels: the ways that text gets from a watcher to a model.

use mailbox_core::internal::ChannelName;

use crate::showing::progress::Progress;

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
