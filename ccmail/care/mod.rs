//! Session care. No command here rewrites, truncates, moves or deletes a transcript.

pub mod adopt;
pub mod checkpoint;
pub mod converge;
pub mod desktop;
pub mod launch;
mod links;
pub mod recover;
pub mod rename;

use std::path::{Path, PathBuf};

use ccmail::address::{self, Purpose};
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::Out;
use ccmail::repository::Repository;
use ccmail::world::World;
use serde_json::Value;
use session_core::{Agent, Liveness, Session, Source};

/// The session that `query` names, for a command that only Claude Code allows.
fn claude_session(world: &World, query: &str, purpose: Purpose<'_>, command: &str) -> Result<Session> {
    let session = address::session(world, query, purpose)?;
    if session.agent == Agent::Claude {
        return Ok(session);
    }
    Err(Failure::no(format!(
        "{command} is for Claude Code, and {} is a session of {}",
        session.id,
        session.agent.title()
    ))
    .hint("resume and checkpoint serve every agent"))
}

fn transcript(session: &Session) -> Result<&Source> {
    session
        .transcript()
        .ok_or_else(|| Failure::no(format!("{} has no transcript, because it was never prompted", session.id)))
}

/// A transcript that can be appended to, or copied line by line.
fn plain_transcript(session: &Session) -> Result<&Source> {
    let source = transcript(session)?;
    if source.path.extension().is_some_and(|extension| extension == "jsonl") {
        Ok(source)
    } else {
        Err(Failure::no(format!("{} is compressed", source.path.display())))
    }
}

fn refuse_running(session: &Session) -> Result<()> {
    let id = &session.id;
    match session.clients.iter().find(|client| client.liveness == Liveness::Alive).or(session.clients.first()) {
        None => Ok(()),
        Some(client) if client.liveness == Liveness::Alive => {
            let hint = if session.agent == Agent::Claude {
                format!(", or take it over with: ccmail adopt {id}")
            } else {
                String::new()
            };
            Err(Failure::no(format!("{id} is running")).hint(format!("write to it with: ccsend {id} \"...\"{hint}")))
        }
        Some(_) => Err(Failure::cannot_tell(format!(
            "cannot tell whether {id} is running: its client is recorded in another pid namespace"
        ))
        .hint("run this outside any sandbox or container")),
    }
}

/// The main checkout of the repository that a session worked in.
fn main_checkout(world: &World, session: &Session) -> Option<PathBuf> {
    let had_it = |known: &links::Links| {
        session.cwd.as_ref().is_some_and(|cwd| known.worktrees.iter().any(|tree| cwd.starts_with(tree)))
    };
    if let Some(known) = links::Links::all(world).find(|known| had_it(known) && known.main.is_dir()) {
        return Some(known.main);
    }
    let own =
        session.cwd.iter().chain(session.directories.iter().rev()).find_map(|directory| Repository::around(directory));
    let here =
        || Repository::around(Path::new(".")).filter(|here| session.cwd.as_ref().is_some_and(|cwd| here.contains(cwd)));
    // A repository of dotfiles is around every deleted directory in the home folder, and is the checkout of none.
    here().or(own)?.main_checkout().filter(|main| *main != world.machine.home)
}

fn report(json: bool, value: &Value, text: &str) -> Result<Exit> {
    let mut out = Out::default();
    if json { out.json(value) } else { out.line(text) }?;
    Ok(Exit::Done)
}
