//! git repositories and their worktrees, and which sessions belong to a repository.

pub mod converged;
pub mod git;
pub mod here;
pub mod repository;
pub mod worktrees;
