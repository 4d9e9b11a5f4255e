//! The requests that one host can make of another, and the answers to them.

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
    /// Answered with [`Found`]s: the sessions that `query` names. `re` is the message that the mail will reply to.
    Find { query: String, re: Option<MessageId> },
    /// Answered with a [`Rest`]. `told` is the last turn end that the asking host reported to its watching session.
    Rest { query: String, told: Option<TurnEndMark> },
    /// Answered with a [`Reading`].
    Read(ReadRequest),
    /// Sent before leaving a hub, after every report that is owed. The empty answer confirms that the reports arrived.
    Farewell,
    /// A request from a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadRequest {
    pub query: String,
    /// The id of the subagent to read. An empty string asks for the list of subagents.
    pub subagent: Option<String>,
    pub tools: bool,
    /// Whether to include the mail that the session sent, as turns with the role `sent`. This is off by default,
    /// because an older release on the asking host may not know that role.
    #[serde(default)]
    pub sent: bool,
    pub last: Option<usize>,
    /// The version from an earlier [`Reading`]. If the transcript still has this version, the answer has no turns.
    pub unless: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub id: Endpoint,
    /// The heading line that identifies the session, as worded by the session's host.
    #[serde(default)]
    pub heading: Option<String>,
    /// The id under which the session's conversation continues, as after `/clear`.
    #[serde(default)]
    pub later_id: Option<String>,
    /// The transcript's version, or `None` if the session has no transcript yet.
    pub version: Option<u64>,
    pub turns: Vec<Turn>,
    /// How many earlier turns did not fit in the answer.
    pub left_out: usize,
    /// Each subagent's id and description.
    pub subagents: Vec<(String, String)>,
    /// How many lines and records of the transcript were skipped, not counting those that are known to be noise.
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
    /// What will hold or refuse mail to the session, and how to lift that obstacle.
    pub obstacle: Option<String>,
    /// Why a send to the session would fail.
    pub refusal: Option<String>,
    /// Whether a command on the session's host is waiting for the answer to the request's `re`.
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
    /// Whether the session has done nothing but read a notice from its own watches since the turn end `told` in the
    /// request. Reporting such a turn would let two sessions that watch each other wake each other for ever.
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
    /// The link's process on this machine reports that the host is down.
    Down {
        why: String,
        fix: Option<String>,
    },
    /// The link's process on this machine did not pass the call on, because a sandbox needs this level to make the
    /// call.
    Withheld(Level),
}

impl Request {
    /// Whether answering the request may mean reading many transcripts, or one long transcript.
    pub fn is_slow(&self) -> bool {
        matches!(self, Request::Read(_) | Request::Roster { all: true })
    }

    /// How long a host that is up may take to answer the request.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(if self.is_slow() { 60 } else { 10 })
    }
}

impl Found {
    /// A `Found` for a session that is not known to have any listener.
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

/// Text from another host, cut to one line that is safe to print.
pub fn quoted(text: &str) -> String {
    one_line(text, 400)
}

/// A host counts as down if nothing is heard from it for this long after a call. The value keeps the wait for a "host
/// is down" error under three seconds.
pub const DOWN_AFTER: Duration = Duration::from_millis(2500);
