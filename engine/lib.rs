//! The logic that joins mail to sessions, in one folder per job. The engine knows no agent by name and prints nothing.
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod activity;
pub mod addressee;
pub mod addressing;
pub mod autonomy;
pub mod care;
pub mod context;
pub mod delivering;
pub mod failure;
pub mod findings;
pub mod folder_lock;
pub mod guarding;
pub mod history;
pub mod hosts;
pub mod json_line;
mod leases;
pub mod next_step;
pub mod notices;
pub mod observer;
pub mod platform;
pub mod powers;
pub mod reachability;
pub mod reading;
pub mod receipts;
pub mod replacement;
pub mod repositories;
pub mod sending;
pub mod settings;
pub mod setup;
pub mod shell;
pub mod showing;
pub mod turn_end;
pub mod waiting;
pub mod watch_file;
pub mod wording;
