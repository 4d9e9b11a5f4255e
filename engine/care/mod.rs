//! Starts and resumes sessions, and keeps their checkpoints in git.
//!
//! Nothing in this folder rewrites, truncates, moves or deletes a transcript.

pub mod checkpoint;
pub mod checks;
pub mod launch;
pub mod new;
pub mod notes;
mod squash;
mod usage;
