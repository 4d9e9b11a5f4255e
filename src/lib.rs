//! What the four binaries share, where mail meets sessions.
//!
//! ccmail's interface is its command line. This library is internal and offers no public Rust API.
#![doc(hidden)]

pub mod address;
pub mod awaiting;
pub mod checkpoint;
pub mod cli;
pub mod failure;
pub mod fetch;
pub mod guard;
pub mod hook;
pub mod notice;
pub mod output;
pub mod overview;
pub mod post;
pub mod reach;
pub mod receipts;
pub mod recipient;
pub mod repository;
pub mod settings;
pub mod succession;
pub mod world;
