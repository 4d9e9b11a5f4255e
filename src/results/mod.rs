//! A type for each line that `--json` prints. `docs/json.md` is generated from these types and their comments.

pub mod machine;
pub mod mail;
pub mod reading;
pub mod sessions;
