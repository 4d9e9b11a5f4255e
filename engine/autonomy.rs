//! How far a session can act without its user, and the client flags and user choices that decide how far.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use session_core::{Agent, Machine, read_small};

/// The key that `ccmail setup --accept-in-bypass` sets, for an agent that has no such setting of its own.
pub const ACCEPT_KEY: &str = "accept_in_bypass";

/// How far a session can act without its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Autonomy {
    /// The session prompts for permission, or runs its commands in a sandbox.
    Confined,
    /// The session may be confined or unattended.
    /// To be safe, it counts as unattended when it receives mail, and as confined when it sends.
    Unknown,
    /// The session acts with no prompt and no sandbox.
    Unattended,
}

/// The file that holds the user's set-up choices for `agent`.
/// The file is outside the mailbox, so no sandbox can write it.
pub fn choices_path(machine: &Machine, agent: Agent) -> PathBuf {
    machine.config_dir().join(format!("agents/{agent}.json"))
}

pub fn has_chosen(machine: &Machine, agent: Agent, key: &str) -> bool {
    let text = read_small(&choices_path(machine, agent)).map(|bytes| mailbox_core::text::decode(&bytes));
    text.is_ok_and(|text| serde_json::from_str::<serde_json::Value>(&text).is_ok_and(|choices| choices[key] == true))
}

pub fn accept_command(agent: Agent) -> String {
    format!("ccmail setup {agent} --accept-in-bypass")
}

/// A command-line flag of an agent that decides what the session may do.
#[derive(Debug)]
pub struct PowerFlag {
    pub names: &'static [&'static str],
    pub values: Values,
    pub effect: FlagEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    None,
    One,
    /// The flag takes every word up to the next flag.
    Many,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagEffect {
    /// The flag restricts what the session may do.
    Limit,
    /// The flag chooses the permission mode. The string, if any, is the value that turns prompts off, such as `yolo`.
    Mode(Option<&'static str>),
    /// The flag chooses a mode with no prompts.
    Bypass,
}

impl PowerFlag {
    pub const fn new(names: &'static [&'static str], values: Values, effect: FlagEffect) -> PowerFlag {
        PowerFlag { names, values, effect }
    }
}
