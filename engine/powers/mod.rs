//! ccmail gives no session a power that its user withheld from it.
//!
//! | Part | Files |
//! |---|---|
//! | What goes unasked | `grants.rs` is the table, and `guard.rs` rules on a call by it, with `shell.rs` and `files.rs` |
//! | Who can drive whom | `driving.rs`, with `start.rs` for how a client was started |
//! | Who speaks for the person | `person.rs` |
//! | What leaves the machine | `hosts.rs` |
//!
//! `proving.rs` writes the proofs that the last three rest on.

pub mod driving;
pub mod hosts;
pub mod person;
pub mod proving;
pub mod start;
