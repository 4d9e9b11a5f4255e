//! The queries behind `ccread`: searches, bookmarks, and which session made a commit, a pull request or an edit.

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
