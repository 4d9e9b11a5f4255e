//! Taking mail out: the watcher and its channels, hooks, and the commands that print mail to its recipient.

mod batch;
pub mod call_hook;
pub mod channel;
pub mod command_output;
mod decision;
mod delivery;
pub mod extension;
pub mod hooks;
pub mod human;
pub mod inbox;
pub mod json;
mod maintenance;
mod pace;
pub mod payload;
pub mod plan;
pub mod reports;
mod review;
pub mod ride;
pub mod show;
pub mod stdout;
pub mod stdout_channel;
mod unread;
pub mod viewer;
pub mod wake;
mod waking;
pub mod watch;
