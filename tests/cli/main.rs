//! The binaries, driven as users drive them: real processes and files, a cleared environment and a scratch HOME.
#![allow(clippy::unwrap_used)]

mod addressing;
mod attachments;
mod care;
mod catching_up;
#[path = "../checker/mod.rs"]
mod checker;
mod claude;
mod codex_daemon;
mod coordination;
mod copilot;
mod cursor;
mod delivery;
mod docs;
mod edits;
mod errors;
mod evidence;
#[cfg(debug_assertions)]
mod faults;
mod gemini;
mod history;
mod human;
mod identity;
mod input;
mod json_reference;
mod kilo;
mod launching;
mod lease;
mod leftovers;
mod library;
mod links;
#[cfg(target_os = "linux")]
mod listing;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod macos;
mod made_up_agent;
mod moving;
mod opencode;
mod pi;
mod policy;
mod powers;
mod promises;
mod quiet;
mod qwen;
mod reading;
mod receipts;
mod records;
mod repeats;
#[cfg(target_os = "linux")]
mod replacing;
mod rewriting;
mod scenes;
mod searching;
mod sessions;
mod setup;
mod showing;
mod slips;
mod snapshots;
mod state_folder;
mod story;
mod surprises;
mod top;
mod trace;
mod transcripts;
#[cfg(all(target_os = "linux", debug_assertions))]
mod upgrade;
mod upkeep;
mod util;
mod watching;
