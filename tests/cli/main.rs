//! The binaries, driven as users drive them: real processes and files, a cleared environment and a scratch HOME.
#![allow(clippy::unwrap_used)]

mod care;
mod claude;
mod coordination;
mod delivery;
mod docs;
#[cfg(debug_assertions)]
mod faults;
mod history;
mod identity;
mod input;
mod lease;
mod reading;
mod receipts;
mod setup;
mod top;
mod transcripts;
mod util;
