//! Shows mail from a command through a `MailWriter`, and records what the reader took.

pub mod command_output;
pub mod descriptor;
pub mod human;
pub mod inbox;
pub mod json;
pub mod progress;
pub mod show;
pub mod unread;
pub mod viewer;
pub mod writer;
