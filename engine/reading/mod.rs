//! What `ccread` asks of transcripts, beyond one session's turns.

pub mod bookmark;
pub mod edits;
mod places;
pub mod provenance;
pub mod search;
pub mod transcripts;
