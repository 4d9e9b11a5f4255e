//! All that a command needs of a link: its settings, a call to its process, and the host's last roster.

pub mod calls;
pub mod invite;
pub mod process;
pub mod requests;
pub mod roster;
pub mod settings;
pub mod status;
