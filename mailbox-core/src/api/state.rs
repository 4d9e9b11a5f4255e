//! What is known of a message.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is known of a message. It never says more than the mailbox has recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It is stored durably, and no consumer has acknowledged it. One may be reading it.
    #[default]
    Queued,
    /// A consumer took it. For a program, which has no transcript to show more, that is final.
    Handed,
    /// The recipient's model saw a preview or a digest line, and has not read the whole text.
    Previewed,
    /// The recipient's transcript shows that its model saw all of it.
    Seen,
    /// Its recipient has replied to it.
    Answered,
    /// The recipient's inbound policy stops it for now.
    Held,
    /// The recipient's inbound policy rejected it. It was never shown, and never will be.
    Refused,
    /// Its time to live ran out. It was never shown, and never will be.
    Expired,
    /// It was withdrawn. It was never shown, and never will be.
    Cancelled,
    /// It may have been shown, no receipt came, and it is not pushed again.
    Unconfirmed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
