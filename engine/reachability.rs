//! Whether mail to a session would be delivered now, later or not at all.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    Live,
    /// Mail waits until the session next runs a hook or re-arms.
    NextTurn,
    None,
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Reach::Live => "live",
            Reach::NextTurn => "next-turn",
            Reach::None => "none",
        })
    }
}
