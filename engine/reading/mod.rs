//! What `ccread` asks of transcripts, beyond one session's turns.

pub mod bookmark;
pub mod commits;
pub mod edits;
mod git_calls;
pub mod here;
pub mod lineage;
mod places;
pub mod provenance;
pub mod pull_requests;
pub mod search;
pub mod sent;
pub mod transcripts;
pub mod unshown;
