//! What one host may ask another, and the answers.

use std::time::Duration;

use mailbox_core::MessageId;
use mailbox_core::internal::{Endpoint, FormerIds, Name, Presence};
use mailbox_core::text::one_line;
use serde::{Deserialize, Serialize};
use session_core::{Status, Turn};

use crate::context::Context;
use crate::failure::{Failure, FailureKind};
use crate::hosts::settings::Level;
use crate::reachability::Reach;
use crate::turn_end::{TurnEnd, TurnEndMark};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Answered with [`RosterRow`]s. `all` adds the stopped sessions.
    Roster { all: bool },
    /// Answered with [`Found`]s: whom `query` names, for mail that replies to `re`.
    Find { query: String, re: Option<MessageId> },
    /// Answered with a [`Rest`]. `told` is the last halt that the asker has told its watcher of.
    Rest { query: String, told: Option<TurnEndMark> },
    /// Answered with a [`Reading`].
    Read(ReadRequest),
    /// Asked before leaving a hub, behind every report that is owed. The empty answer shows that those have arrived.
    Farewell,
    /// A request from a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadRequest {
    pub query: String,
    /// A subagent's id, or the empty one for a list of them.
    pub subagent: Option<String>,
    pub tools: bool,
    /// Whether to give the mail that the session sent. A reader that does not ask may not know that role.
    #[serde(default)]
    pub sent: bool,
    pub last: Option<usize>,
    /// The version of an earlier reading. If it is still current, no turns come.
    pub unless: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub id: Endpoint,
    /// The line that says which session it is, in its host's words.
    #[serde(default)]
    pub heading: Option<String>,
    /// The id under which its conversation goes on.
    #[serde(default)]
    pub later_id: Option<String>,
    /// `None` if it has no transcript yet.
    pub version: Option<u64>,
    pub turns: Vec<Turn>,
    /// How many earlier turns did not fit in the answer.
    pub left_out: usize,
    /// Each one's id and description.
    pub subagents: Vec<(String, String)>,
    /// How many lines and records were left out, and are not known to be noise.
    pub skipped: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RosterRow {
    pub id: Endpoint,
    pub names: Vec<Name>,
    pub title: Option<String>,
    pub agent: Option<String>,
    pub status: Status,
    pub reach: Reach,
    pub waiting: usize,
    pub idle_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub id: Endpoint,
    pub name: Option<Name>,
    pub title: Option<String>,
    pub reach: Reach,
    pub presence: Presence,
    /// What is going to hold or refuse the mail, and what lifts that.
    pub obstacle: Option<String>,
    /// Why a send there would fail.
    pub refusal: Option<String>,
    /// Whether a command waits there for the answer to `re`.
    pub is_awaited: bool,
    #[serde(default)]
    pub former_ids: FormerIds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rest {
    pub id: Endpoint,
    pub status: Status,
    pub has_rested: bool,
    pub unshown: usize,
    #[serde(rename = "halt")]
    pub turn_end: Option<TurnEnd>,
    /// Whether it has only read a notice of its own since the halt that was told.
    pub is_echo: bool,
}

/// How a call ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response<T> {
    Answer(T),
    Refusal {
        cannot_tell: bool,
        message: String,
        hints: Vec<String>,
    },
    /// The link's own process says so.
    Down {
        why: String,
        fix: Option<String>,
    },
    /// The link's own process has not passed the call on, because a sandbox needs this level for it.
    Withheld(Level),
}

impl Request {
    /// Whether its answer may take reading many transcripts, or a long one.
    pub fn is_slow(&self) -> bool {
        matches!(self, Request::Read(_) | Request::Roster { all: true })
    }

    /// How long a host that is heard may take over the answer.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(if self.is_slow() { 60 } else { 10 })
    }
}

impl Found {
    /// A session that nothing is known to listen for.
    pub fn unreached(id: Endpoint, presence: Presence) -> Found {
        let reach = Reach::None;
        let (name, title, obstacle, refusal, former_ids) = Default::default();
        Found { id, name, title, reach, presence, obstacle, refusal, is_awaited: false, former_ids }
    }
}

impl<T: Serialize> Response<T> {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn refusal(context: &Context, failure: Failure) -> Response<T> {
        let hints = context.advice(&failure);
        Response::Refusal { cannot_tell: failure.kind == FailureKind::CannotTell, message: failure.message, hints }
    }
}

/// Another host's words, made fit for one line of ours.
pub fn quoted(text: &str) -> String {
    one_line(text, 400)
}

/// A host that has not been heard for this long after a call is down. That keeps a refusal under three seconds.
pub const DOWN_AFTER: Duration = Duration::from_millis(2500);
