//! What a shell command line does, as far as ccmail's commands are concerned.

pub mod grants;
pub mod sent;
pub mod syntax;
