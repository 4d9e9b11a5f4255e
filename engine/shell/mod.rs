//! Parses shell command lines, to find which ccmail commands they run and what mail they sent.

pub mod grants;
pub mod sent;
pub mod syntax;
