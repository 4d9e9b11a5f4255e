//! Notices from ccmail itself to a session or the person at this machine: `watch`, `--notify-idle` and
//! `notify_command`.

pub mod bell;
pub mod bell_command;
pub mod subscriptions;
pub mod watches;
pub mod watchlist;
