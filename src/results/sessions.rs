//! The `--json` lines about following sessions, and looking after them.

use engine::turn_end::TurnEndKind;
use mailbox_core::internal::{Endpoint, Host, Name};
use schemars::JsonSchema;
use serde::Serialize;
use session_core::Status;

/// The calling session.
#[derive(Serialize, JsonSchema)]
pub struct CallerLine {
    pub id: String,
    pub agent: String,
    /// How the caller is known.
    pub evidence: String,
}

/// A session that has come to rest.
#[derive(Serialize, JsonSchema)]
pub struct RestLine {
    pub id: Endpoint,
    pub status: Status,
    /// How many of its messages the session has not been shown.
    pub unshown: usize,
    pub names: Vec<Name>,
    pub event: Option<TurnEndKind>,
    /// The session's last words, its question, or its error.
    pub detail: Option<String>,
    /// The API error in which the last turn ended.
    pub error: Option<String>,
    /// Whether the last turn was cut short.
    pub interrupted: bool,
    /// The session's host, or null for this machine.
    pub host: Option<Host>,
}

/// The end of a turn, as a plain shell is told of it.
#[derive(Serialize, JsonSchema)]
pub struct EventLine {
    pub id: Endpoint,
    pub names: Vec<Name>,
    pub event: TurnEndKind,
    /// The session's last words, its question, or its error.
    pub detail: String,
    /// Whether the turn was cut short.
    pub interrupted: bool,
    pub time: String,
    /// The session's host, or null for this machine.
    pub host: Option<Host>,
}

/// A session's standing watches.
#[derive(Serialize, JsonSchema)]
pub struct WatchingLine {
    pub id: Endpoint,
    pub watching: Vec<String>,
}

/// The command that a dry run would start.
#[derive(Serialize, JsonSchema)]
pub struct PlannedLaunch {
    /// Null if the agent chooses the id.
    pub id: Option<String>,
    pub agent: String,
    pub command: String,
}

/// The id of a new session, as soon as that is known.
#[derive(Serialize, JsonSchema)]
pub struct NewSession {
    pub id: String,
}

/// The reply to `--prompt`.
#[derive(Serialize, JsonSchema)]
pub struct HeadlessReply {
    pub id: Option<String>,
    pub reply: String,
}

/// A link that opens Claude Desktop.
#[derive(Serialize, JsonSchema)]
pub struct DesktopLink {
    pub link: String,
    /// Whether the link was given to the program that opens links.
    pub handed: bool,
}

/// A session's title.
#[derive(Serialize, JsonSchema)]
pub struct RenameLine {
    pub id: String,
    pub title: String,
    pub changed: bool,
}

/// The copy of a session.
#[derive(Serialize, JsonSchema)]
pub struct RecoverLine {
    pub id: String,
    pub transcript: String,
    pub cwd: String,
    pub changed: bool,
}
