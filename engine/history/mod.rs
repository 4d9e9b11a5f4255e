//! The history of mail in the mailbox: listing it for `log` and `top`, and pruning it for `gc`.

pub mod gc;
pub mod latest;
pub mod spread;
pub mod traffic;
