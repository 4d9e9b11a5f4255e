//! Coding-agent sessions: who is calling, which sessions exist, and what they said. It knows no mail and never prints.
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]

mod activity;
mod agents;
mod cache;
mod client;
mod conversation;
mod event;
mod identity;
mod json;
mod machine;
pub mod owners;
pub mod parallel;
pub mod process;
mod reader;
pub mod resolve;
mod roster;
mod titles;

pub use activity::{Activity, Call};
pub use agents::{Agent, claude, codex};
pub use cache::{Cache, Prose};
pub use client::{Client, Liveness, Status};
pub use conversation::{Conversation, Peers, Turn};
pub use event::{Detail, Event, Millis, Role, Usage};
pub use identity::{Caller, Identity, identify};
pub use machine::{Machine, is_absent, read_small, write_private};
pub use reader::{Cursor, Source};
pub use roster::{Roster, Session};

/// A file that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct Error {
    pub path: std::path::PathBuf,
    pub source: std::io::Error,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Whether `id` may name a session, and so be part of a path.
pub fn is_valid_id(id: &str) -> bool {
    id.len() <= 128
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub(crate) fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh64::xxh64(bytes.as_ref(), 0)
}
