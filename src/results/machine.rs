//! The `--json` lines about this machine's set-up and links.

use engine::hosts::settings::Level;
use mailbox_core::internal::Host;
use schemars::JsonSchema;
use serde::Serialize;

/// A change to one file.
#[derive(Serialize, JsonSchema)]
pub struct ChangeLine {
    pub action: ChangeAction,
    pub path: String,
    /// What changes inside the file.
    pub entries: Vec<String>,
    /// For `by_hand`, what the user has to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeAction {
    Create,
    Edit,
    Delete,
    ByHand,
}

/// The result of one check.
#[derive(Serialize, JsonSchema)]
pub struct FindingLine {
    /// `ok`, `note` or `fault`.
    pub level: &'static str,
    pub finding: String,
    pub fix: Option<String>,
}

/// A link.
#[derive(Serialize, JsonSchema)]
pub struct LinkLine {
    pub host: Host,
    /// `command` or `nats`.
    pub carrier: &'static str,
    /// `up` if the host's mailbox has just answered, or else `down`.
    pub state: &'static str,
    pub since: Option<String>,
    pub error: Option<String>,
    /// How many messages to the host have no final state.
    pub waiting: usize,
    /// What the host may do here.
    pub allow: Level,
    /// What this machine's sandboxed sessions may do there.
    pub sandboxed: Level,
}

/// A host's new level.
#[derive(Serialize, JsonSchema)]
pub struct AllowLine {
    pub host: Host,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow: Option<Level>,
    /// With `--sandboxed`, this takes the place of `allow`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandboxed: Option<Level>,
}

/// A hub that was joined.
#[derive(Serialize, JsonSchema)]
pub struct JoinLine {
    /// This machine's name on the hub.
    pub name: Host,
    pub hosts: Vec<Host>,
}

/// A link that was removed.
#[derive(Serialize, JsonSchema)]
pub struct RemovalLine {
    pub host: Host,
    /// How many messages still wait for the host. Null if that cannot be told.
    pub waiting: Option<usize>,
}

/// A hub.
#[derive(Serialize, JsonSchema)]
pub struct HubLine {
    pub url: String,
    pub hosts: Vec<Host>,
    pub revoked: Vec<Host>,
    /// The files to copy to the new hosts.
    pub invites: Vec<String>,
}
