//! What a transcript proves about mail.

mod file_reads;
pub mod recipient;
pub(crate) mod shell;
pub mod tracker;
