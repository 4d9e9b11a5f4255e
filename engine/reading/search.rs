//! Choosing sessions, and searching their prose.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use mailbox_core::text::one_line;
use regex::bytes::{Regex, RegexBuilder};
use session_core::{Millis, Needs, Session, Source, Turn, parallel};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::observer::Warning;
use crate::repository::Repository;

/// Sessions are searched in groups of about this many transcript bytes, which bounds the matches held in memory.
const GROUP_BYTES: u64 = 256 << 20;

/// A pattern that ignores case.
pub fn compile(pattern: &str) -> Result<Regex> {
    let built = RegexBuilder::new(pattern).case_insensitive(true).multi_line(true).build();
    built.map_err(|error| Failure::usage(error).hint("to search for plain text, add --fixed"))
}

/// Which sessions a listing or a search covers.
#[derive(Clone, Copy, Debug)]
pub struct SessionFilter {
    pub since: Option<Millis>,
    /// Only those in the current repository, or else under the current directory.
    pub here: bool,
}

/// The repository that a directory is in, or else that directory.
#[derive(Clone, Debug)]
pub enum Here {
    Repository(Repository),
    Directory(PathBuf),
}

impl Here {
    pub fn around(directory: &Path) -> Here {
        Repository::around(directory).map_or_else(|| Here::Directory(directory.to_owned()), Here::Repository)
    }

    pub fn current() -> Result<Here> {
        Ok(Here::around(&std::env::current_dir()?))
    }

    pub fn has(&self, session: &Session) -> bool {
        session.cwd.as_deref().is_some_and(|cwd| match self {
            Here::Repository(repository) => repository.contains(cwd),
            Here::Directory(directory) => cwd.starts_with(directory),
        })
    }
}

/// The sessions that `filter` leaves, most recently active first.
pub fn sessions(context: &Context, filter: SessionFilter) -> Vec<Session> {
    let here = filter.here.then(Here::current);
    let is_covered =
        |session: &Session| here.as_ref().is_none_or(|here| here.as_ref().is_ok_and(|here| here.has(session)));
    let mut sessions = context.roster().sessions;
    sessions.retain(|session| session.last_active >= filter.since && is_covered(session));
    sessions
}

/// The current copy has every turn, unless the copies have diverged.
fn searched_copies(session: &Session) -> impl Iterator<Item = &Source> {
    session.copies.iter().take(if session.diverged { usize::MAX } else { 1 })
}

/// Hands `visit` each session that has turns from `since` on that match, with those turns, in the order given.
pub fn matching_turns(
    context: &Context,
    sessions: &[Session],
    pattern: &Regex,
    since: Option<Millis>,
    mut visit: impl FnMut(&Session, Vec<Turn>) -> Result<()>,
) -> Result<()> {
    let sifting = context.cache().sift(sessions.iter().flat_map(searched_copies), &Needs::of_pattern(pattern.as_str()));
    let may_match = |session: &&Session| !searched_copies(session).all(|copy| sifting.rules_out(copy));
    let sessions: Vec<&Session> = sessions.iter().filter(may_match).collect();
    // Threads that share a regex contend for its scratch space, and a new copy has to build its automaton again.
    let spare = Mutex::new(Vec::new());
    let search = |session: &&Session| {
        let pattern = spare.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_else(|| pattern.clone());
        let mut turns: Vec<Turn> = Vec::new();
        for copy in searched_copies(session) {
            let mut found = sifting.prose(copy)?.turns(|text| pattern.is_match(text));
            found.retain(|turn| (turn.time.is_none() || turn.time >= since) && !turns.contains(turn));
            turns.extend(found);
        }
        let _ = spare.lock().map(|mut spare| spare.push(pattern));
        Ok::<_, session_core::ReadError>(turns)
    };
    let mut bytes = 0;
    let groups = sessions.chunk_by(|_, next| {
        bytes += next.transcript().map_or(0, |source| source.stamp.bytes);
        bytes < GROUP_BYTES || std::mem::take(&mut bytes) == 0
    });
    for group in groups {
        for (session, turns) in group.iter().zip(parallel::map(group, search)) {
            match turns {
                Ok(turns) if turns.is_empty() => {}
                Ok(turns) => visit(session, turns)?,
                Err(error) => context.warn(Warning::Problem(format!("skipped {error}"))),
            }
        }
    }
    Ok(())
}

/// One line of `text` around the first match.
pub fn excerpt(text: &str, pattern: &Regex, width: usize) -> String {
    if width == 0 {
        return one_line(text, usize::MAX);
    }
    let start = text
        .floor_char_boundary(pattern.find(text.as_bytes()).map_or(0, |found| found.start()).saturating_sub(width / 3));
    format!("{}{}", if start > 0 { "…" } else { "" }, one_line(&text[start..], width))
}
