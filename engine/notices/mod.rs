//! What ccmail itself tells a session, or the person at this machine.

pub mod bell;
pub mod bell_command;
pub mod subscriptions;
pub mod watches;
pub mod watchlist;
