//! What the four commands share for the terminal: flags, rendering, exit codes and hints.
//!
//! ccmail's interface is its command line. This library is internal and offers no public Rust API.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod checkpoints;
pub mod cli;
pub mod exit;
pub mod hints;
pub mod outcomes;
pub mod output;
pub mod results;
mod terminal;
pub mod trace;

use std::sync::Arc;

use engine::context::Context;
use session_core::Machine;

use crate::terminal::Terminal;

/// The context of one run of `program`: every agent, this user's folders, and warnings on standard error.
pub fn context(program: &'static str) -> Context {
    Context::new(Machine::from_env(), agents::ADDRESSEES, Arc::new(Terminal { program }))
}
