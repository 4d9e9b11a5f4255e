//! Checks and look-ups that the commands in `care/` share.

use std::path::{Path, PathBuf};

use session_core::{Liveness, Session, Source};

use crate::care::launch::Launcher;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::repositories::repository::Repository;
use crate::repositories::worktrees;

pub fn transcript(session: &Session) -> Result<&Source> {
    session
        .transcript()
        .ok_or_else(|| Failure::no(format!("{} has no transcript, because it was never prompted", session.id)))
}

/// The session's transcript, if it is uncompressed, and so can be appended to or copied line by line.
pub fn plain_transcript(session: &Session) -> Result<&Source> {
    let source = transcript(session)?;
    if source.path.extension().is_some_and(|extension| extension == "jsonl") {
        Ok(source)
    } else {
        Err(Failure::no(format!("{} is compressed", source.path.display())))
    }
}

/// Fails unless the session is known to have no client.
pub fn refuse_running(session: &Session, launcher: &dyn Launcher) -> Result<()> {
    let id = &session.id;
    match session.clients.iter().find(|client| client.liveness == Liveness::Alive).or(session.clients.first()) {
        None => Ok(()),
        Some(client) if client.liveness == Liveness::Alive => {
            let hint = launcher
                .takeover_command(id)
                .map_or(String::new(), |command| format!(", or take it over with: {command}"));
            Err(Failure::no(format!("{id} is running")).hint(format!("write to it with: ccsend {id} '...'{hint}")))
        }
        Some(_) => Err(Failure::cannot_tell(format!(
            "cannot tell whether {id} is running: its client is in another pid namespace, or cannot be inspected"
        ))
        .hint("run this outside any sandbox or container")),
    }
}

/// The main checkout of the repository that a session worked in.
pub fn main_checkout(context: &Context, session: &Session) -> Option<PathBuf> {
    let mut remembered = worktrees::remembered(context);
    remembered.retain(|worktree| session.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(&worktree.path)));
    remembered.sort_by_key(|worktree| worktree.made_at > session.last_active);
    if let Some(main) = remembered.iter().filter_map(|one| one.repository().main_checkout()).find(|main| main.is_dir())
    {
        return Some(main);
    }
    let own =
        session.cwd.iter().chain(session.directories.iter().rev()).find_map(|directory| Repository::around(directory));
    let here =
        || Repository::around(Path::new(".")).filter(|here| session.cwd.as_ref().is_some_and(|cwd| here.contains(cwd)));
    // A dotfiles repository in the home folder contains every deleted directory under the home folder, but is not their
    // checkout.
    here().or(own)?.main_checkout().filter(|main| *main != context.machine().home)
}

/// The outcome of a command that makes one change: already made, would be made (in a dry run), or made now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Done {
    Already,
    WouldBe,
    Now,
}
