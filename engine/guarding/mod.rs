//! Rules on an agent's tool calls: which of ccmail's commands and files are allowed without a prompt.

pub mod files;
pub mod guard;
