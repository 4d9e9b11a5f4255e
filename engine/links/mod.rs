//! Mail between hosts. `docs/protocol.md` has the records, and what each crash leaves.
//!
//! A link's process is a `station`. It has a `line` for each connection and a `peer` for each host, whose `outbound`
//! and `inbound` halves move the mail. Commands reach it through `calls`.

mod adding;
mod answering;
pub mod calls;
pub mod far_reading;
pub mod far_rest;
pub mod far_sessions;
mod inbound;
mod intake;
pub mod invite;
mod line;
pub mod manage;
mod offering;
mod open_calls;
mod outbound;
mod parting;
mod peer;
pub mod process;
pub mod records;
pub mod requests;
pub mod serving;
pub mod settings;
mod ssh;
mod station;
pub mod status;
mod wire;

pub use adding::{Addition, add};
