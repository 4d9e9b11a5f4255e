//! Resolves what a caller typed to the session that mail goes to, and finds whether that session can be reached.

pub mod actor;
pub mod address;
pub mod far_sessions;
pub mod forwarding;
pub mod inheritance;
pub mod name_book;
pub mod names;
pub mod overview;
pub mod reach;
pub mod recipients;
pub mod target;
