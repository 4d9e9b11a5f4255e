//! Receipts: finding proof in a recipient's transcript that the model saw a message.

mod file_reads;
pub mod recipient;
pub mod tracker;
