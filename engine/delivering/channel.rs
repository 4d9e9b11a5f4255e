//! Channels: the ways that text gets from a watcher to a model.

use mailbox_core::internal::ChannelName;

use crate::showing::progress::Progress;

/// What a channel can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Framed messages, in events of at most `units` UTF-16 code units. An event is one piece of a watcher's output.
    Frames {
        units: usize,
        paced: bool,
    },
    /// Framed messages, as the whole output of a command.
    Collected,
    Json,
    /// Only the fixed "you have mail" notice, because the model takes this channel's text as coming from the user.
    Notice,
    /// Nothing for now.
    Paused,
}

pub trait Channel {
    /// The channel's name, as written in the watcher's lease.
    fn name(&self) -> ChannelName;

    /// What the channel can carry now. The watcher asks before each event.
    fn style(&mut self) -> Style;

    /// Writes more of `text`, starting from `so_far`, as far as is possible without waiting for the consumer.
    fn push(&mut self, text: &str, so_far: Progress) -> Progress;

    /// As `push`, for text that joins a running turn and must not start one.
    fn push_quietly(&mut self, text: &str, so_far: Progress) -> Progress {
        self.push(text, so_far)
    }

    /// Whether the consumer, which reads the channel, may merge two pushes that come close together into one event.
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
