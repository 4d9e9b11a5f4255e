//! Takes a checkpoint: stores a session's conversation as a git note on the current commit.

use session_core::{Conversation, Session, ToolCalls, Turn};

use crate::addressing::address::{self, Purpose};
use crate::care::checks::{Done, transcript};
use crate::care::notes::{NOTES_REF, Notes, Snapshot};
use crate::care::usage;
use crate::context::{Context, Effect, PEERS};
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::repositories::git;
use crate::repositories::here::Here;
use crate::repositories::repository::Repository;

/// The session that `query` names, or else the calling session.
pub fn session(context: &Context, query: Option<&str>) -> Result<Session> {
    let query = match query {
        Some(query) => query.to_owned(),
        None => {
            context
                .session_caller()
                .map_err(|failure| failure.without_hints().next("name one", NextStep::Checkpoint))?
                .id
        }
    };
    let session = address::session(context, &query, Purpose::Change)?;
    if !git::is_in_repository()? {
        return Err(Failure::no("a checkpoint is kept in a git repository").hint("run this inside one"));
    }
    Ok(session)
}

/// Whether `session` never worked in the current repository, so that the user must agree before it is stored there.
///
/// If all the session's directories are gone, any of them may have been a worktree of this repository. Then a person's
/// command needs no further consent, but an agent's does.
pub fn is_foreign(context: &Context, session: &Session) -> Result<bool> {
    let (here, directories) = (Here::current(context)?, || session.cwd.iter().chain(&session.directories));
    Ok(!directories().any(|directory| here.has_directory(directory))
        && (directories().any(|directory| directory.exists()) || context.may_be_agent()))
}

/// Stores the session's conversation on the current commit, replacing the session's earlier checkpoint on that commit.
pub fn take(context: &Context, session: &Session, effect: Effect) -> Result<(Snapshot, Done)> {
    let source = transcript(session)?;
    let _one_at_a_time =
        Repository::around(&std::env::current_dir()?).map(|repository| repository.lock()).transpose()?;
    let commit = git::resolve("HEAD").ok_or_else(|| Failure::no("HEAD is no commit in this repository"))?;
    let mut conversation = Conversation::new(PEERS, ToolCalls::Omitted);
    conversation.update(source)?;
    let mut turns = conversation.turns;
    turns.retain(|turn| !turn.abandoned);
    if turns.is_empty() {
        return Err(Failure::no(format!("{} has no turn that can be read", session.id)));
    }

    let (notes, total_usage) = (Notes::here()?, usage::of(context, session, source)?);
    let marks = |turns: &[Turn]| turns.iter().map(Turn::fingerprint).collect::<Vec<_>>();
    let base = match notes.snapshot(&commit, &session.id)? {
        Some(stored) if marks(&stored.turns) == marks(&turns) && stored.total_usage == total_usage => {
            return Ok((stored, Done::Already));
        }
        Some(stored) => stored.base,
        None => notes.latest_commit(&session.id, turns.iter().find_map(|turn| turn.time))?,
    };
    let base = base.map(|base| notes.snapshot(&base, &session.id)).transpose()?.flatten();
    let base = base.filter(|base| marks(&turns).starts_with(&marks(&base.turns)));
    let snapshot = Snapshot {
        format: 1,
        session: session.id.clone(),
        agent: session.agent.to_string(),
        title: session.title.clone(),
        commit: commit.clone(),
        taken_at: mailbox_core::time::now(),
        base_turns: base.as_ref().map_or(0, |base| base.turns.len()),
        usage: total_usage.map(|total| {
            total.combine(base.as_ref().and_then(|base| base.total_usage).unwrap_or_default(), u64::saturating_sub)
        }),
        base: base.map(|base| base.commit),
        total_usage,
        turns,
    };
    if effect == Effect::DryRun {
        return Ok((snapshot, Done::WouldBe));
    }
    mailbox_core::fault::point(None)?;
    notes.put(&snapshot)?;
    let written = Notes::here()?.snapshot(&commit, &session.id)?;
    let written = written.filter(|written| marks(&written.turns) == marks(&snapshot.turns));
    let garbled = || Failure::no(format!("the note in {NOTES_REF} does not read back as it was written"));
    Ok((written.ok_or_else(garbled)?, Done::Now))
}
