//! What a transcript proves about mail.

mod file_reads;
pub mod recipient;
pub mod tracker;
