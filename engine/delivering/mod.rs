//! Taking mail out: the watcher and its channels, hooks, and the commands that print mail to its recipient.

mod announcing;
mod batch;
pub mod call_hook;
pub mod channel;
mod decision;
mod delivery;
pub mod extension;
pub mod hooks;
mod maintenance;
mod pace;
pub mod payload;
pub mod plan;
pub mod reports;
mod review;
pub mod ride;
pub mod stdout_channel;
pub mod wake;
mod waking;
pub mod watch;
