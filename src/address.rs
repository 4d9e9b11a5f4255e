//! SESSION: the one place where what a person typed becomes a session.

use std::collections::BTreeSet;

use mailbox_core::text::one_line;
use mailbox_core::{Mailbox, Presence, SessionId};
use session_core::resolve::{MIN_PREFIX, by_fragment, by_words};
use session_core::{Caller, Roster, Session};

use crate::failure::{Failure, Result};
use crate::output::{quote, warn};
use crate::world::{World, address_of, warn_skipped};

const MAX_QUERY_CHARS: usize = 1000;
const MAX_LISTED: usize = 10;

/// What the session is wanted for, which decides how loose a match may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// Any fragment will do, and only a session with a transcript or a client counts.
    Read,
    /// The sender is never matched by its title or directory.
    Send {
        sender: Option<&'a SessionId>,
    },
    Change,
    /// As `Change`, and of several matches none is picked.
    TakeOver,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub id: SessionId,
    /// The name that it was reached by.
    pub name: Option<SessionId>,
    /// Its title, where finding it turned that up.
    pub title: Option<String>,
}

impl Target {
    pub fn of(id: SessionId) -> Target {
        Target { id, name: None, title: None }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.name, &self.title) {
            (Some(name), _) => write!(f, "@{name} ({})", self.id.short()),
            (None, Some(title)) => write!(f, "{} ({})", one_line(title, 60), self.id.short()),
            (None, None) => f.write_str(self.id.short()),
        }
    }
}

/// A name as it is stored: without its `@`, and in lower case.
pub fn parse_name(text: &str) -> Result<SessionId> {
    let name = text.strip_prefix('@').unwrap_or(text).to_ascii_lowercase();
    if ["all", "repo"].contains(&name.as_str()) {
        return Err(Failure::no(format!(
            "@{name} is reserved: it stands for several sessions, and only ccsend takes it"
        )));
    }
    name.parse().map_err(|_| {
        Failure::no(format!("{:?} is not a valid name", one_line(text, 60)))
            .hint("use 1 to 128 of a-z 0-9 _ -, starting with a letter or digit")
    })
}

pub fn resolve(world: &World, query: &str, purpose: Purpose<'_>) -> Result<Target> {
    if query.trim().is_empty() || query.chars().count() > MAX_QUERY_CHARS {
        return Err(Failure::usage(format!("SESSION must be 1 to {MAX_QUERY_CHARS} characters"))
            .hint("list the sessions with: ccsend --list"));
    }
    // Reading transcripts does not depend on the mailbox being usable.
    let mailbox = if purpose == Purpose::Read { world.mailbox().ok().flatten() } else { world.mailbox()? };
    if query.starts_with('@') {
        let name = parse_name(query)?;
        let holder = mailbox.map(|mailbox| mailbox.holder_of(&name)).transpose()?.flatten();
        let unknown = || {
            Failure::no(format!("no session has the name @{name}"))
                .hint(format!("a session takes it with: ccmail name {name}"))
        };
        return Ok(Target { id: holder.ok_or_else(unknown)?, name: Some(name), title: None });
    }
    let addresses = mailbox.as_ref().filter(|_| matches!(purpose, Purpose::Send { .. }));
    if let Some(target) = by_id(world, addresses, query, purpose)? {
        return Ok(target);
    }
    if query.starts_with("local_") {
        return Err(Failure::no(format!(
            "{} is one of Claude Desktop's own ids, which no transcript carries",
            one_line(query, 60)
        ))
        .hint("find the session by its title with: ccread"));
    }

    let roster = world.roster();
    warn_skipped(&roster);
    let is_sender =
        |session: &Session| matches!(purpose, Purpose::Send { sender: Some(id) } if id.as_str() == session.id);
    let sessions: Vec<&Session> = roster.sessions.iter().filter(|session| !is_sender(session)).collect();
    let mut matches = by_words(query, &sessions);
    if matches.is_empty() && purpose == Purpose::Read {
        matches = by_fragment(query, &sessions);
    }
    if matches.is_empty() {
        let mut failure = Failure::no(format!("no session matches {}", quote(&one_line(query, 140))));
        failure.hints.extend(
            by_fragment(query, &sessions)
                .iter()
                .take(MAX_LISTED)
                .map(|session| format!("did you mean {}", row(session))),
        );
        return Err(failure.hint(if purpose == Purpose::Read {
            "list the sessions with: ccread"
        } else {
            "list the sessions with: ccsend --list"
        }));
    }
    choose(
        query,
        matches.iter().map(|session| Ok((address_of(&session.id)?, Some(*session)))).collect::<Result<_>>()?,
        mailbox.as_ref(),
        purpose,
    )
}

/// The full id, or a long enough prefix of one.
fn by_id(world: &World, addresses: Option<&Mailbox>, query: &str, purpose: Purpose<'_>) -> Result<Option<Target>> {
    let Ok(mut id) = query.parse::<SessionId>() else { return Ok(None) };
    if addresses.is_some_and(|mailbox| mailbox.slot(&id).is_known()) {
        return Ok(Some(Target::of(id)));
    }
    if id.is_uuid() && Roster::session(&world.machine, None, query).is_none() {
        id = address_of(&query.to_ascii_lowercase())?;
    }
    if id.is_uuid() && matches!(purpose, Purpose::Send { .. }) {
        return Ok(Some(Target::of(id)));
    }
    let mut roster = Roster::starting_with(&world.machine, id.as_str());
    if roster.sessions.iter().any(|session| session.id == id.as_str()) {
        return Ok(Some(Target::of(id)));
    }
    let mut ids: BTreeSet<SessionId> = roster.sessions.iter().filter_map(|session| session.id.parse().ok()).collect();
    ids.extend(
        addresses
            .map(Mailbox::sessions)
            .transpose()?
            .into_iter()
            .flatten()
            .filter(|known| known.as_str().starts_with(query)),
    );
    if query.len() < MIN_PREFIX || ids.is_empty() {
        return Ok(None);
    }
    if ids.len() > 1 {
        roster.describe(&world.machine, &world.cache(), &|_, _| {});
    }
    let with_session = |id: SessionId| {
        let session = roster.sessions.iter().find(|session| session.id == id.as_str());
        (id, session)
    };
    choose(query, ids.into_iter().map(with_session).collect(), addresses, purpose).map(Some)
}

fn choose(
    query: &str,
    matches: Vec<(SessionId, Option<&Session>)>,
    mailbox: Option<&Mailbox>,
    purpose: Purpose<'_>,
) -> Result<Target> {
    let target = |(id, session): &(SessionId, Option<&Session>)| Target {
        title: session.and_then(|s| s.title.clone()),
        ..Target::of(id.clone())
    };
    let is_running = |(id, session): &&(SessionId, Option<&Session>)| {
        session.is_some_and(|session| session.status.is_running())
            || mailbox.is_some_and(|mailbox| matches!(mailbox.slot(id).glance(), Ok(Presence::Live(_))))
    };
    if let [only] = matches.as_slice() {
        return Ok(target(only));
    }
    let query = one_line(query, 140);
    if let [running] = matches.iter().filter(is_running).collect::<Vec<_>>()[..]
        && purpose != Purpose::TakeOver
    {
        warn(format!(
            "note: {} sessions match {}; took the one that is running, {}",
            matches.len(),
            quote(&query),
            target(running)
        ));
        return Ok(target(running));
    }
    let mut failure = Failure::no(format!("{} is ambiguous: {} sessions match", quote(&query), matches.len()));
    failure
        .hints
        .extend(matches.iter().take(MAX_LISTED).map(|(id, session)| session.map_or_else(|| id.to_string(), row)));
    if matches.len() > MAX_LISTED {
        failure.hints.push(format!("and {} more", matches.len() - MAX_LISTED));
    }
    Err(failure.hint("run it again with one of these ids"))
}

fn row(session: &Session) -> String {
    let title = session.title.as_ref().or(session.opening.as_ref()).map_or(String::new(), |title| one_line(title, 60));
    format!("{}  {}  {}  {title}", session.id, session.agent, session.status)
}

/// The session that `query` names, described.
pub fn session(world: &World, query: &str, purpose: Purpose<'_>) -> Result<Session> {
    let target = resolve(world, query, purpose)?;
    described(world, target.id.as_str()).ok_or_else(|| {
        Failure::no(format!("{target} has no transcript and no running agent")).hint("list the sessions with: ccread")
    })
}

pub fn described(world: &World, id: &str) -> Option<Session> {
    let mut roster = Roster { sessions: vec![Roster::session(&world.machine, None, id)?], skipped: Vec::new() };
    roster.describe(&world.machine, &world.cache(), &|_, _| {});
    warn_skipped(&roster);
    roster.sessions.pop()
}

/// The session that a command acts as.
#[derive(Clone, Debug)]
pub struct Actor {
    pub id: SessionId,
    /// Its agent session. A script's address has none.
    pub session: Option<Caller>,
    /// Whether this process runs inside that session.
    pub is_caller: bool,
}

impl Actor {
    fn calling(caller: Caller) -> Result<Actor> {
        Ok(Actor { id: address_of(&caller.id)?, session: Some(caller), is_caller: true })
    }

    /// The session that `--as` names, or else the caller. A plain shell is `None`.
    pub fn find(world: &World, claimed: Option<&SessionId>) -> Result<Option<Actor>> {
        let Some(claimed) = claimed else { return world.caller()?.map(Actor::calling).transpose() };
        // Only an agent session's id may be shortened. To a script, `worker1` is not short for `worker10`.
        let is_own_address = world.mailbox()?.is_some_and(|mailbox| mailbox.slot(claimed).is_known());
        let found = if is_own_address { None } else { by_id(world, None, claimed.as_str(), Purpose::TakeOver)? };
        let id = found.map_or(claimed.clone(), |target| target.id);
        if let Some(caller) = world.caller().ok().flatten().filter(|caller| caller.id == id.as_str()) {
            return Actor::calling(caller).map(Some);
        }
        let session = Roster::session(&world.machine, None, id.as_str()).map(|session| Caller {
            id: session.id,
            agent: session.agent,
            evidence: "--as".to_owned(),
            client: session.clients.into_iter().next(),
        });
        Ok(Some(Actor { id, session, is_caller: false }))
    }

    /// As [`Actor::find`], for a command that means nothing without a session.
    pub fn require(world: &World, claimed: Option<&SessionId>) -> Result<Actor> {
        match Actor::find(world, claimed)? {
            Some(actor) => Ok(actor),
            None => Actor::calling(world.session_caller()?),
        }
    }
}

/// Ids for a listing: each as short as is usual, and longer where two would look the same.
pub fn short_ids<'a>(ids: impl Iterator<Item = &'a str>) -> impl Fn(&str) -> String {
    let mut sorted: Vec<String> = ids.map(str::to_owned).collect();
    sorted.sort();
    move |id| {
        let usual = id.parse::<SessionId>().map_or(id.len(), |id| id.short().len());
        let at = sorted.partition_point(|other| other.as_str() < id);
        let neighbours = sorted[at.saturating_sub(1)..].iter().take(3).filter(|other| *other != id);
        let shared = neighbours
            .map(|other| other.bytes().zip(id.bytes()).take_while(|(a, b)| a == b).count() + 1)
            .max()
            .unwrap_or(0);
        id.get(..usual.max(shared)).unwrap_or(id).to_owned()
    }
}
