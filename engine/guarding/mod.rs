//! Ruling on an agent's tool call: which of ccmail's commands and files go without a prompt.

pub mod files;
pub mod guard;
