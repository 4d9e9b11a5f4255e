//! The file mailbox. It knows no agent and never prints. `docs/protocol.md` lists every on-disk state.
//!
//! This crate is internal to ccmail's binaries and offers no public Rust API.
#![doc(hidden)]

mod dir;
mod drain;
mod envelope;
mod errands;
mod error;
pub mod fault;
pub mod frame;
mod gc;
mod id;
mod lease;
mod lines;
mod mailbox;
pub mod pace;
mod routes;
mod send;
mod slot;
mod state;
pub mod text;
pub mod time;

pub use drain::Drain;
pub use envelope::{Awaited, Envelope, Kind, Sender};
pub use errands::{AnswerClaim, Errand};
pub use error::{Error, Result};
pub use gc::Pruned;
pub use id::{MessageId, SessionId};
pub use lease::{HEARTBEAT, Holder, Lease, Presence, Rank, Tenure, patience};
pub use mailbox::Mailbox;
pub use send::{Draft, MAX_BODY_BYTES, Sent};
pub use slot::{Message, Slot};
pub use state::{Event, Form, MAX_HANDOVERS, Push, State, Status};
