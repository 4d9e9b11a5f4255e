//! Finds and reads coding-agent sessions: who is calling, which sessions exist, and what they said. This crate knows
//! nothing about mail, or about any particular agent.
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod activity;
mod agent;
mod backlog;
mod branch;
mod cache;
mod checkout;
mod client;
mod compressed;
mod conversation;
mod discovery;
mod edits;
mod error;
mod event;
mod finder;
mod fingerprint;
mod homes;
mod id;
mod identity;
pub mod json;
mod leaks;
mod machine;
mod owners;
mod pack;
pub mod parallel;
pub mod platform;
pub mod process;
mod prose;
mod reader;
pub mod reflog;
mod report;
pub mod resolve;
mod revisit;
mod roster;
mod session;
mod sieve;
mod sink;
mod skipped;
mod state_folder;
mod status;
mod titles;
mod tool_words;
mod transcript;

pub use activity::{Activity, Call};
pub use agent::{Agent, AgentFacts, AgentPart, WokenBy};
pub use backlog::Backlog;
pub use branch::Branches;
pub use cache::{Cache, Sifting};
pub use checkout::Checkout;
pub use client::{Client, Liveness, Status};
pub use conversation::{Conversation, Peers, Recipients, SentMail, ToolCalls, Turn};
pub use discovery::{Found, TornEntry, Wanted};
pub use edits::{Edit, EditReader, NewEdits};
pub use error::{ReadError, Result};
pub use event::{Detail, Event, Millis, Role, Usage};
pub use finder::Finder;
pub use id::{hash, is_valid_id};
pub use identity::{Caller, Identity, identify};
pub use machine::{
    MAX_SMALL_BYTES, Machine, is_absent, modified_at, open_regular, path_variable, read_small, variable, write_private,
};
pub use owners::Ownership;
pub use prose::Prose;
pub use reader::Reader;
pub use report::{AwaitedCommand, Report, Sign};
pub use roster::Roster;
pub use session::Session;
pub use sieve::Needs;
pub use sink::Sink;
pub use skipped::Skipped;
pub use state_folder::{Existence, StateEntry};
pub use status::{Lease, LeaseOf, Leases};
pub use transcript::{Cursor, Source, Stamp, TranscriptFormat};
