//! Everything that ccmail knows about each coding agent, with one folder per agent. Only this file lists the agents.
//!
//! The lists are separate so that a binary links only what it uses: `ccsend` and `ccread` need just [`ADDRESSEES`].
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod claude;
mod codex;
mod common;
mod copilot;
mod cursor;
mod gemini;
mod kilo;
mod opencode;
mod opencode_family;
mod pi;
mod qwen;
mod switches;

use engine::addressee::Addressee;
use engine::care::launch::Launcher;
use engine::delivering::call_hook::CallHook;
use engine::delivering::hooks::Hooks;
use engine::delivering::plan::Integration;
use engine::setup::installer::Installer;
use session_core::Agent;

/// The agents whose sessions can be listed, read and sent to. An unknown UUID is assumed to belong to the first agent.
#[rustfmt::skip]
pub static ADDRESSEES: &[&dyn Addressee] = &[
    &claude::Claude,
    &codex::Codex,
    &pi::Pi,
    &opencode::MEMBER,
    &gemini::Gemini,
    &copilot::Copilot,
    &qwen::Qwen,
    &kilo::MEMBER,
    &cursor::CursorAgent,
];

/// The values of `ccarm --via`.
#[rustfmt::skip]
pub static INTEGRATIONS: &[&dyn Integration] = &[
    &claude::ViaMonitor,
    &claude::ViaSocket,
    &codex::ViaHook,
    &pi::EXTENSION,
    &opencode::EXTENSION,
    &qwen::ViaHook,
    &kilo::EXTENSION,
];

/// The agents whose session and turn hooks run `ccmail hook`.
#[rustfmt::skip]
pub static HOOKS: &[&dyn Hooks] = &[
    &gemini::Gemini,
    &copilot::Copilot,
];

/// The agents that ask `ccmail hook` about tool calls.
#[rustfmt::skip]
pub static CALL_HOOKS: &[&dyn CallHook] = &[
    &claude::Claude,
    &codex::Codex,
    &pi::Pi,
    &opencode::MEMBER,
    &gemini::Gemini,
    &copilot::Copilot,
    &qwen::Qwen,
    &kilo::MEMBER,
];

/// The agents that `ccmail setup` configures and `ccmail doctor` checks.
#[rustfmt::skip]
pub static INSTALLERS: &[&dyn Installer] = &[
    &claude::Claude,
    &codex::Codex,
    &pi::Pi,
    &opencode::MEMBER,
    &gemini::Gemini,
    &copilot::Copilot,
    &qwen::Qwen,
    &kilo::MEMBER,
    &cursor::CursorAgent,
];

/// The agents whose sessions `ccmail new` starts and `ccmail resume` continues.
#[rustfmt::skip]
pub static LAUNCHERS: &[&dyn Launcher] = &[
    &claude::Claude,
    &codex::Codex,
    &pi::Pi,
    &opencode::MEMBER,
    &gemini::Gemini,
    &copilot::Copilot,
    &qwen::Qwen,
    &kilo::MEMBER,
    &cursor::CursorAgent,
];

pub fn all() -> impl Iterator<Item = Agent> {
    ADDRESSEES.iter().map(|addressee| addressee.agent())
}

/// The agent called `name`, ignoring case.
pub fn named(name: &str) -> std::result::Result<Agent, String> {
    let unknown = || format!("the agents are {}", all().map(Agent::name).collect::<Vec<_>>().join(", "));
    all().find(|agent| agent.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
}
