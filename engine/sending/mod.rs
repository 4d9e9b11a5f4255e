//! Sending mail, and following what becomes of each message.

pub mod answers;
pub mod attachments;
pub mod author;
pub mod awaiting;
pub mod cancel;
pub mod delays;
pub mod follow_up;
pub(crate) mod loop_guard;
pub mod ping;
mod post;
pub mod posted;
pub mod send;
pub mod states;
