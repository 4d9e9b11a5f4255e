//! Looking after sessions. Nothing here rewrites, truncates, moves or deletes a transcript.

pub mod checkpoint;
pub mod checks;
pub mod launch;
pub mod new;
pub mod notes;
mod squash;
mod usage;
