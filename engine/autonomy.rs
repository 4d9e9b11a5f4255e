//! How far a session can act without its user, and the client's flags and the user's choices that decide that.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use session_core::{Agent, Machine, read_small};

/// The key that `ccmail setup --accept-in-bypass` sets, for an agent that has no such setting of its own.
pub const ACCEPT_KEY: &str = "accept_in_bypass";

/// How far a session can go without its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Autonomy {
    /// It prompts, or runs its commands in a sandbox.
    Confined,
    /// It may be either, so it takes mail as an unattended session does, and sends as a confined one.
    Unknown,
    /// It acts with no prompt and no sandbox.
    Unattended,
}

/// The file with what the user has chosen for `agent` in set-up. It is outside the mailbox, so no sandbox can write it.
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

/// A flag of an agent's that decides what its session may do.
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
    /// Every word up to the next flag.
    Many,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagEffect {
    /// It takes something away.
    Limit,
    /// It chooses the permission mode. With this value, that is one with no prompts.
    Mode(Option<&'static str>),
    /// It chooses a mode with no prompts.
    Bypass,
}

impl PowerFlag {
    pub const fn new(names: &'static [&'static str], values: Values, effect: FlagEffect) -> PowerFlag {
        PowerFlag { names, values, effect }
    }
}
