//! The recipients of one command, with `@all` and `@repo` expanded.

use std::path::Path;

use ccmail::address::{self, Purpose, Target};
use ccmail::failure::{Failure, Result};
use ccmail::overview;
use ccmail::reach::Reach;
use ccmail::repository::Repository;
use ccmail::world::{World, warn_skipped};
use mailbox_core::{Message, SessionId};

const MAX_RECIPIENTS: usize = 1000;

pub fn is_group(query: &str) -> bool {
    query.eq_ignore_ascii_case("@all") || query.eq_ignore_ascii_case("@repo")
}

/// Resolves every query before anything is sent, so that a typo in one sends to none.
pub fn resolve(
    world: &World,
    queries: &[&str],
    sender: Option<&SessionId>,
    re: Option<&Message>,
) -> Result<Vec<Target>> {
    let mailbox = world.mailbox()?;
    let destination = |id: &SessionId| {
        mailbox.as_ref().and_then(|mailbox| mailbox.destination(id).ok()).unwrap_or_else(|| id.clone())
    };
    let mut targets: Vec<Target> = Vec::new();
    for &query in queries {
        // A header's reply line always means that message's sender, whatever else its short id may match.
        let asker = re
            .and_then(|re| re.envelope.from.id.as_ref())
            .filter(|asker| asker.short() == query || asker.as_str() == query);
        match asker {
            Some(asker) => targets.push(Target::of(asker.clone())),
            None if is_group(query) => targets.extend(group(world, query, sender)?),
            None => targets.push(address::resolve(world, query, Purpose::Send { sender })?),
        }
    }
    if targets.len() > 1 {
        let mut seen = std::collections::HashSet::new();
        targets.retain(|target| seen.insert(destination(&target.id)));
    }
    match targets.len() {
        0 => Err(Failure::no(format!("{} matches no reachable session", queries.join(", ")))
            .hint("list the sessions with: ccsend --list")),
        1..=MAX_RECIPIENTS => Ok(targets),
        _ => Err(Failure::no(format!("a send has at most {MAX_RECIPIENTS} recipients"))),
    }
}

fn group(world: &World, query: &str, sender: Option<&SessionId>) -> Result<Vec<Target>> {
    let repository = if query.eq_ignore_ascii_case("@repo") {
        Some(Repository::around(Path::new(".")).ok_or_else(|| {
            Failure::no("@repo needs a git repository, and this directory is in none")
                .hint("use @all, or name the sessions")
        })?)
    } else {
        None
    };
    // Only a repository needs the sessions' directories, and so the transcripts.
    let roster =
        if repository.is_some() { world.roster() } else { session_core::Roster::starting_with(&world.machine, "") };
    warn_skipped(&roster);
    let rows = overview::rows(world, world.mailbox()?.as_ref(), roster, mailbox_core::patience())?;
    let belongs = |row: &overview::Row| {
        repository.as_ref().is_none_or(|ours| {
            row.session.as_ref().and_then(|session| session.cwd.as_ref()).is_some_and(|cwd| ours.contains(cwd))
        })
    };
    // A session whose watcher is stuck stays in, so that the result names it.
    let members = rows
        .into_iter()
        .filter(|row| (row.reach != Reach::None || row.stuck) && Some(&row.id) != sender && belongs(row));
    Ok(members
        .map(|row| Target { title: row.session.and_then(|session| session.title), ..Target::of(row.id) })
        .collect())
}
