//! A link's process, which carries mail between hosts. `docs/protocol.md` lists the records, and what a crash leaves on
//! disk at each step.
//!
//! The process is a `station`. The station has a `line` for each connection, and a `peer` for each host. A peer's
//! `outbound` and `inbound` halves move the mail. Commands reach the process through the engine's `hosts/`.
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod adding;
mod answering;
pub mod dialler;
mod inbound;
mod intake;
pub mod line;
pub mod manage;
mod offering;
mod open_calls;
mod outbound;
mod parting;
mod peer;
mod reading;
pub mod records;
pub mod serving;
mod ssh;
mod station;
mod wire;
