//! Delivering mail to a model: the watcher, the watcher's channels, and the hooks.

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
