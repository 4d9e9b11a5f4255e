//! The commands for looking after sessions that only Claude Code supports: `adopt`, `converge`, `open`, `recover` and
//! `rename`.
//!
//! None of these commands rewrites, truncates, moves or deletes a transcript.

pub mod adopt;
pub mod converge;
pub mod desktop;

use engine::addressing::address::{self, Purpose};
use engine::context::Context;
use engine::failure::{Failure, Result};
use session_core::Session;

use super::AGENT;

pub(super) mod files;
pub mod recover;
pub mod rename;

/// The session that `query` names. Fails for another agent's session, saying that `command` is for Claude Code.
fn claude_session(context: &Context, query: &str, purpose: Purpose<'_>, command: &str) -> Result<Session> {
    let session = address::session(context, query, purpose)?;
    if session.agent == AGENT {
        return Ok(session);
    }
    Err(Failure::no(format!(
        "{command} is for Claude Code, and {} is a session of {}",
        session.id,
        session.agent.title()
    ))
    .hint("resume and checkpoint serve every agent"))
}
