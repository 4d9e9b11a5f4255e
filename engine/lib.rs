//! Where mail meets sessions, in folders by job. It knows no agent by name, and prints nothing of its own.
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod addressee;
pub mod addressing;
pub mod care;
pub mod context;
pub mod delivering;
pub mod failure;
pub mod folder_lock;
pub mod git;
pub mod history;
mod leases;
pub mod links;
pub mod notices;
pub mod observer;
pub mod platform;
pub mod powers;
pub mod reading;
pub mod receipts;
pub mod repository;
pub mod sending;
pub mod settings;
pub mod setup;
pub mod waiting;
pub mod wording;
pub mod worktrees;
