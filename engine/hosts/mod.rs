//! All that a command needs of a link: its settings, a call to its process (the `links` crate), and the last roster.

pub mod calls;
pub mod invite;
pub mod process;
pub mod requests;
pub mod roster;
pub mod settings;
pub mod status;
