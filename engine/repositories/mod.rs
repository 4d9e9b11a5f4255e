//! git repositories and their worktrees, and which sessions belong to one.

pub mod converged;
pub mod git;
pub mod here;
pub mod repository;
pub mod worktrees;
