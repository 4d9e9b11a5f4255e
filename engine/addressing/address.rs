//! Resolves a SESSION argument, such as an id, a name or a title, to a session. Every command does so here.

use std::collections::{BTreeSet, HashSet};

use mailbox_core::internal::{Endpoint, Presence};
use mailbox_core::text::one_line;
use mailbox_core::time::{brief, since};
use mailbox_core::{Mailbox, MessageId};
use session_core::resolve::{MIN_PREFIX, by_branch, by_fragment, by_words};
use session_core::{Branches, Roster, Session};

use crate::addressing::far_sessions;
use crate::addressing::target::{Target, parse_name, refuse_link_id};
use crate::context::{Context, address_of};
use crate::failure::{Failure, Result};
use crate::hosts::settings::no_such_link;
use crate::next_step::NextStep;
use crate::observer::Warning;
use crate::repositories::here::Here;
use crate::wording::{quote, short_path};

const MAX_QUERY_CHARS: usize = 1000;
const MAX_LISTED: usize = 10;
/// Sessions are on one of these branches by default, so these branch names do not select a recipient.
const SHARED_BRANCHES: [&str; 2] = ["main", "master"];

/// What the session is wanted for, which decides how loose a match may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// To read the session. Any fragment of text may match, but only sessions with a transcript or a client are found.
    Read,
    /// To send mail to the session. The sender's own session is never matched by its title or directory.
    Send {
        sender: Option<&'a Endpoint>,
    },
    Change,
    /// To act as the session, or to adopt it. As `Change`, but several matches are always an error, even if only one of
    /// them is running.
    TakeOver,
}

/// The session that `query` names. A session on another host is allowed only for [`Purpose::Send`].
pub fn resolve(context: &Context, query: &str, purpose: Purpose<'_>) -> Result<Target> {
    match far_sessions::split(context, query) {
        Some((host, there)) if matches!(purpose, Purpose::Send { .. }) => {
            far_sessions::find_one(context, &host, &there)
        }
        Some((host, _)) => {
            Err(Failure::no(format!("that session is on {host}, and this command does not cross a link"))
                .hint(format!("run it on {host}")))
        }
        None => resolve_here(context, query, purpose).map_err(|failure| match far_sessions::host_in(query) {
            Some((host, _)) if query.starts_with('@') => no_such_link(&host),
            Some((host, _)) => failure.next(format!("{host} is not a link. List the links with"), NextStep::ListLinks),
            None => failure,
        }),
    }
}

/// The session of this machine that `query` names.
pub fn resolve_here(context: &Context, query: &str, purpose: Purpose<'_>) -> Result<Target> {
    resolve_among(context, query, purpose, &|_| true)
}

/// As [`resolve_here`], for a caller that may see the titles and other text only of sessions that pass `is_visible`.
///
/// A hidden session is found only by its id or its name, and neither the result nor an error contains its title.
pub fn resolve_among(
    context: &Context,
    query: &str,
    purpose: Purpose<'_>,
    is_visible: &dyn Fn(&Session) -> bool,
) -> Result<Target> {
    refuse_link_id(query)?;
    if query.trim().is_empty() || query.chars().count() > MAX_QUERY_CHARS {
        return Err(Failure::usage(format!("SESSION must be 1 to {MAX_QUERY_CHARS} characters"))
            .next("list the sessions with", NextStep::ListRecipients));
    }
    // Reading a transcript must work even if the mailbox cannot be opened.
    let mailbox = if purpose == Purpose::Read { context.mailbox().ok().flatten() } else { context.mailbox()? };
    if query.starts_with('@') {
        let name = parse_name(query)?;
        return match mailbox.as_ref().map(|mailbox| mailbox.holder_of(&name)).transpose()?.flatten() {
            Some(holder) => Ok(Target::named(holder, name)),
            None if name.is_person() => Ok(Target::of(Endpoint::Person)),
            None => Err(Failure::no(format!("no session has the name @{name}"))
                .hints(similar_names(mailbox.as_ref(), name.as_str()))
                .next("a session takes it with", NextStep::TakeName(Some(name)))),
        };
    }
    let addresses = if matches!(purpose, Purpose::Send { .. }) { mailbox.as_ref() } else { None };
    if let Some(id) = by_full_id(context, addresses, query, purpose)? {
        return Ok(Target::of(id));
    }
    if let (Some(mailbox), Ok(name)) = (&mailbox, parse_name(query))
        && let Some(holder) = mailbox.holder_of(&name)?
    {
        return Ok(Target::named(holder, name));
    }
    if query == Endpoint::Person.as_str() && matches!(purpose, Purpose::Send { .. }) {
        return Ok(Target::of(Endpoint::Person));
    }
    if let Some(target) = by_prefix_among(context, addresses, query, purpose, is_visible)? {
        return Ok(target);
    }
    if let Some(what) = context.addressees().find_map(|addressee| addressee.foreign_id(query)) {
        return Err(Failure::no(format!("{} is {what}, which no transcript carries", one_line(query, 60)))
            .next("find the session by its title with", NextStep::ListSessions));
    }

    let roster = context.finder.kept_roster(|| context.roster());
    let is_sender =
        |session: &Session| matches!(purpose, Purpose::Send { sender: Some(id) } if id.as_str() == session.id);
    let sessions: Vec<&Session> =
        roster.sessions.iter().filter(|session| !is_sender(session) && is_visible(session)).collect();
    let (mut matches, branches) = (by_words(query, &sessions), Branches::default());
    if matches.is_empty()
        && (purpose == Purpose::Read || !SHARED_BRANCHES.contains(&query.trim().to_lowercase().as_str()))
    {
        matches = by_branch(query, &sessions, &branches);
    }
    if matches.is_empty() && purpose == Purpose::Read {
        matches = by_fragment(query, &sessions, &branches);
    }
    if matches.is_empty() {
        refuse_message_id(context, query)?;
        let near = by_fragment(query, &sessions, &branches);
        let failure = Failure::no(format!("no session matches {}", quote(&one_line(query, 140))))
            .hints(similar_names(mailbox.as_ref(), &query.to_ascii_lowercase()))
            .hints(
                near.iter()
                    .take(MAX_LISTED)
                    .map(|session| format!("did you mean {}", row(context, session, &branches))),
            );
        let step = if purpose == Purpose::Read { NextStep::ListSessions } else { NextStep::ListRecipients };
        return Err(failure.next("list the sessions with", step));
    }
    let matches = without_earlier_ids(matches, mailbox.as_ref());
    choose(
        context,
        query,
        matches.iter().map(|session| Ok((address_of(&session.id)?, Some(*session)))).collect::<Result<_>>()?,
        mailbox.as_ref(),
        purpose,
    )
}

/// Drops each match whose conversation continues in another match. A conversation keeps its title and directory through
/// `/clear`, so the old and the new id both match, and only the latest id should count.
fn without_earlier_ids<'a>(mut matches: Vec<&'a Session>, mailbox: Option<&Mailbox>) -> Vec<&'a Session> {
    let ids: HashSet<&str> = matches.iter().map(|session| session.id.as_str()).collect();
    let forwarded = |session: &Session| Some(mailbox?.destination(&session.id.parse().ok()?).ok()?.to_string());
    let goes_on_in_another = |session: &Session| {
        let mut later = session.continues_in.clone().into_iter().chain(forwarded(session));
        !session.status.is_running() && later.any(|id| id != session.id && ids.contains(id.as_str()))
    };
    // Forged forwards could form a cycle, which would drop every match. In that case, keep them all.
    if matches.len() > 1 && !matches.iter().all(|session| goes_on_in_another(session)) {
        matches.retain(|session| !goes_on_in_another(session));
    }
    matches
}

/// "Did you mean" hints for the names that `typed` may be a typo of.
fn similar_names(mailbox: Option<&Mailbox>, typed: &str) -> impl Iterator<Item = String> {
    let held = mailbox.and_then(|mailbox| mailbox.names().ok()).into_iter().flatten().map(|(name, _)| name.to_string());
    let names = held.chain(["human", "all", "repo"].map(str::to_owned));
    let ranked: BTreeSet<(usize, String)> =
        names.map(|name| (strsim::damerau_levenshtein(typed, &name), name)).collect();
    let is_near =
        move |(edits, name): &(usize, String)| *edits <= (typed.len() / 3).clamp(1, 3) || name.starts_with(typed);
    ranked.into_iter().filter(is_near).take(3).map(|(_, name)| format!("did you mean @{name}"))
}

fn refuse_message_id(context: &Context, query: &str) -> Result<()> {
    let Some(id) = query.parse::<MessageId>().ok().filter(|id| context.message(id).is_ok()) else { return Ok(()) };
    Err(Failure::no(format!("{id} is a message, not a session"))
        .next("answer it with", NextStep::reply_to(&id))
        .next("read it with", NextStep::Show(id.clone())))
}

/// Whether `word` can only be an address: an `@name`, or an id as ccmail prints it.
pub fn is_exact(context: &Context, word: &str) -> Result<bool> {
    if far_sessions::split(context, word).is_some_and(|(_, there)| !there.contains(char::is_whitespace)) {
        return Ok(true);
    }
    let Ok(id) = word.strip_prefix('@').unwrap_or(word).parse::<Endpoint>() else { return Ok(false) };
    let (mailbox, purpose) = (context.mailbox()?, Purpose::Send { sender: None });
    if word.starts_with('@') || id.is_person() || by_full_id(context, mailbox.as_ref(), word, purpose)?.is_some() {
        return Ok(true);
    }
    Ok(by_prefix(context, mailbox.as_ref(), word, purpose)
        .is_ok_and(|found| found.is_some_and(|one| one.id.short() == word)))
}

pub(super) fn by_full_id(
    context: &Context,
    addresses: Option<&Mailbox>,
    query: &str,
    purpose: Purpose<'_>,
) -> Result<Option<Endpoint>> {
    let Ok(id) = query.parse::<Endpoint>() else { return Ok(None) };
    let exists = |id: &Endpoint| context.finder.session(None, id.as_str()).is_some();
    if addresses.is_some_and(|mailbox| mailbox.for_session(&id).is_known()) || exists(&id) {
        return Ok(Some(id));
    }
    let id = address_of(&query.to_ascii_lowercase())?;
    Ok((id.is_uuid() && (matches!(purpose, Purpose::Send { .. }) || exists(&id))).then_some(id))
}

/// The session whose id starts with `query`, if `query` is long enough. A script's address never matches by prefix:
/// `worker1` is not short for `worker10`.
pub(super) fn by_prefix(
    context: &Context,
    addresses: Option<&Mailbox>,
    query: &str,
    purpose: Purpose<'_>,
) -> Result<Option<Target>> {
    by_prefix_among(context, addresses, query, purpose, &|_| true)
}

fn by_prefix_among(
    context: &Context,
    addresses: Option<&Mailbox>,
    query: &str,
    purpose: Purpose<'_>,
    is_visible: &dyn Fn(&Session) -> bool,
) -> Result<Option<Target>> {
    if query.len() < MIN_PREFIX || query.parse::<Endpoint>().is_err() {
        return Ok(None);
    }
    let mut roster = context.finder.starting_with(query);
    let mut ids: BTreeSet<Endpoint> = roster.sessions.iter().filter_map(|session| session.id.parse().ok()).collect();
    // ccmail prints every UUID in a short form, so the short form must also find UUIDs that only the mailbox knows.
    let known = addresses.map(Mailbox::sessions).transpose()?.unwrap_or_default();
    ids.extend(known.into_iter().filter(|id| id.is_uuid() && id.as_str().starts_with(query)));
    if ids.is_empty() {
        return Ok(None);
    }
    if ids.len() > 1 {
        context.finder.describe(&mut roster, &context.cache());
    }
    let with_session = |id: Endpoint| {
        let session = roster.sessions.iter().find(|session| session.id == id.as_str() && is_visible(session));
        (id, session)
    };
    choose(context, query, ids.into_iter().map(with_session).collect(), addresses, purpose).map(Some)
}

fn choose(
    context: &Context,
    query: &str,
    matches: Vec<(Endpoint, Option<&Session>)>,
    mailbox: Option<&Mailbox>,
    purpose: Purpose<'_>,
) -> Result<Target> {
    let target = |(id, session): &(Endpoint, Option<&Session>)| Target {
        title: session.and_then(|s| s.title.clone()),
        ..Target::of(id.clone())
    };
    let is_running = |(id, session): &&(Endpoint, Option<&Session>)| {
        session.is_some_and(|session| session.status.is_running())
            || mailbox
                .is_some_and(|mailbox| matches!(mailbox.for_session(id).lease_file().presence(), Ok(Presence::Live(_))))
    };
    if let [only] = matches.as_slice() {
        return Ok(target(only));
    }
    let query = one_line(query, 140);
    if let [running] = matches.iter().filter(is_running).collect::<Vec<_>>()[..]
        && purpose != Purpose::TakeOver
    {
        context.warn(Warning::Note(format!(
            "{} sessions match {}; took the one that is running, {}",
            matches.len(),
            quote(&query),
            target(running)
        )));
        return Ok(target(running));
    }
    let branches = Branches::default();
    let line = |(id, session): &(Endpoint, Option<&Session>)| {
        session.map_or_else(|| id.to_string(), |session| row(context, session, &branches))
    };
    let listed = matches.iter().take(MAX_LISTED).map(line);
    Err(Failure::no(format!("{} is ambiguous: {} sessions match", quote(&query), matches.len()))
        .hints(listed)
        .hints((matches.len() > MAX_LISTED).then(|| format!("and {} more", matches.len() - MAX_LISTED)))
        .hint("run it again with one of these ids"))
}

/// One line about `session`, with enough detail to tell it from other sessions.
pub fn row(context: &Context, session: &Session, branches: &Branches) -> String {
    let opening = if session.title.is_none() { session.opening.as_ref() } else { None };
    let parts = [
        Some(format!("{}  {}  {}", session.id, session.agent, session.status)),
        session.last_active.map(|time| format!("{} ago", brief(since(time)))),
        session.title.as_ref().map(|title| one_line(title, 100)),
        opening.map(|words| format!("\"{}\"", one_line(words, 50))),
        branches.of(session).map(|branch| format!("on {}", one_line(&branch, 100))),
        session.cwd.as_ref().map(|cwd| format!("in {}", short_path(&context.machine().home, cwd))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

/// The session of the current repository that `query` names, for reading.
pub fn resolve_in_repository(context: &Context, query: &str) -> Result<Target> {
    let here = Here::current(context)?.remembering();
    let elsewhere = || {
        Failure::no(format!("{} is no session of this repository", quote(&one_line(query, 140))))
            .hint("to read it, leave out --here")
    };
    if far_sessions::split(context, query).is_some() {
        return Err(elsewhere());
    }
    let target = resolve_among(context, query, Purpose::Read, &|session| here.has(session))?;
    match described(context, target.id.as_str()) {
        Some(session) if here.has(&session) => Ok(target),
        _ => Err(elsewhere()),
    }
}

/// The session that `query` names, with the details from its transcript.
pub fn session(context: &Context, query: &str, purpose: Purpose<'_>) -> Result<Session> {
    let target = resolve(context, query, purpose)?;
    described(context, target.id.as_str()).ok_or_else(|| {
        Failure::no(format!("{target} has no transcript and no running agent"))
            .next("list the sessions with", NextStep::ListSessions)
    })
}

pub fn described(context: &Context, id: &str) -> Option<Session> {
    let mut roster = Roster { sessions: vec![context.finder.session(None, id)?], ..Roster::default() };
    context.finder.describe(&mut roster, &context.cache());
    context.warn_of_skipped(&roster);
    roster.sessions.pop()
}
