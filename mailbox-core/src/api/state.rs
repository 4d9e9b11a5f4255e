//! The states that the documented API reports for a message.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is known of a message. A state never claims more than the mailbox has recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// The message is stored durably, and no consumer has acknowledged it. A consumer may be reading the message now.
    #[default]
    Queued,
    /// A consumer took the message. If the consumer is a program, this state is final, since a program has no
    /// transcript that could confirm more.
    Handed,
    /// The recipient's model saw a preview or a digest line, and has not read the whole text.
    Previewed,
    /// The recipient's transcript shows that the model saw the whole message.
    Seen,
    /// The recipient has replied to the message.
    Answered,
    /// The recipient's inbound policy stops the message for now.
    Held,
    /// The recipient's inbound policy rejected the message. The message was never shown, and never will be.
    Refused,
    /// The message's time to live ran out. The message was never shown, and never will be.
    Expired,
    /// The message was withdrawn. The message was never shown, and never will be.
    Cancelled,
    /// The message may have been shown, but no receipt came. The message is not pushed again.
    Unconfirmed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
