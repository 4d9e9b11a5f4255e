//! The mail that the mailbox remembers: listing it, and pruning it.

pub mod gc;
pub mod latest;
pub mod spread;
pub mod traffic;
