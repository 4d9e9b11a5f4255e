//! What `ccread` asks of transcripts, beyond one session's turns.

pub mod bookmark;
pub mod commits;
pub mod edits;
pub mod far_reading;
mod git_calls;
pub mod lineage;
mod places;
pub mod provenance;
pub mod pull_requests;
pub mod search;
pub mod transcripts;
pub mod unshown;
