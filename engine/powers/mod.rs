//! The rules that keep ccmail from giving a session a power that the session's user withheld.
//!
//! | Part | Files |
//! |---|---|
//! | Who can drive whom | `driving.rs`, with `start.rs` for how a client was started |
//! | Who speaks for the person | `person.rs` |
//! | What leaves the machine | `hosts.rs` |
//!
//! `proving.rs` writes the proofs that these rules rest on. Which tool calls run without a prompt is decided in
//! `guarding/` and `shell/`.

pub mod driving;
pub mod hosts;
pub mod person;
pub mod proving;
pub mod start;
