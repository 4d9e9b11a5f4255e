//! Resolves `SESSION@HOST` to a session on another host, by asking the host or from the host's last roster.

use mailbox_core::MessageId;
use mailbox_core::internal::{ChannelName, Endpoint, Group, Host, MAX_FORWARDS, Presence};
use mailbox_core::text::one_line;
use session_core::resolve::{MIN_PREFIX, by_title};

use crate::addressing::overview::Row;
use crate::addressing::target::{Target, parse_name};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::calls::{self, CallError, Reply};
use crate::hosts::requests::{Found, Request, RosterRow, quoted};
use crate::hosts::roster::{MAX_ROWS, last_roster, remember_found};
use crate::hosts::settings::{LinkSettings, parse_host};
use crate::wording::quote;

/// Splits `SESSION@HOST` at the last `@`, if the part after the `@` is a valid host name.
pub fn host_in(query: &str) -> Option<(Host, &str)> {
    let (session, host) = query.rsplit_once('@').filter(|(session, _)| !session.is_empty())?;
    Some((parse_host(host).ok()?, session))
}

/// If `query` names a session on a linked host, returns the host and the query to resolve on that host.
pub fn split(context: &Context, query: &str) -> Option<(Host, String)> {
    if let Some((host, id)) = query.parse::<Endpoint>().ok().and_then(|id| id.far()) {
        return Some((host, id.to_string()));
    }
    // A link whose settings file is damaged still counts as a link. Using the link then reports the damage.
    let (host, session) =
        host_in(query).filter(|(host, _)| !matches!(LinkSettings::of(context).link(host), Ok(None)))?;
    Some((host, session.to_owned()))
}

/// The sessions that `query` names on `host`. `re` is the message that the mail will reply to, if any.
pub fn find(context: &Context, host: &Host, query: &str, re: Option<&MessageId>) -> Result<Vec<Target>> {
    let group = Group::typed(query);
    if group == Some(Group::Repo) {
        return Err(Failure::no("@repo stays on this machine").hint(format!("use @all@{host}, or name the sessions")));
    }
    let mailbox = context.create_mailbox()?;
    let found = match ask(context, host, query, re) {
        Ok(found) => found,
        Err(down @ CallError::Down(_)) => {
            let (down, rows) = (down.into_failure(host), last_roster(&mailbox, host));
            let unknown = || {
                down.clone().hint("while it is down, --force takes a full id, or a session last known to be reachable")
            };
            if group.is_some() && rows.is_empty() {
                return Err(unknown());
            }
            let targets = in_roster(&rows, query).map_err(|_| unknown())?;
            let unreached = |Target { id, name, title, .. }| Found { name, title, ..out_of_touch(id, &down) };
            targets.into_iter().map(unreached).collect()
        }
        Err(CallError::Refused(failure)) => return Err(failure),
    };
    remember_found(&mailbox, host, &found);
    let target = |found: Found| {
        let (name, title) = (found.name.clone(), found.title.clone());
        Ok(Target { id: host.stand_in(&found.id)?, name, title, group, far: Some(Box::new(found)) })
    };
    found.into_iter().take(if group.is_some() { MAX_ROWS } else { 1 }).map(target).collect()
}

/// As [`find`], for a command that takes one session.
pub fn find_one(context: &Context, host: &Host, query: &str) -> Result<Target> {
    if query.starts_with('@') {
        parse_name(query)?;
    }
    find(context, host, query, None)?.pop().ok_or_else(|| Failure::no(format!("{host} named no session")))
}

/// Asks `host` what would happen to a send to `id`. The result is always for `id` and never for another session, so a
/// reply cannot reach the wrong one.
pub fn inquire(context: &Context, host: &Host, id: Endpoint, re: Option<&MessageId>) -> Result<Found> {
    match ask(context, host, id.as_str(), re) {
        Ok(found) => Ok(Found {
            name: None,
            id: id.clone(),
            ..found.into_iter().next().unwrap_or(Found::unreached(id, Presence::Absent))
        }),
        Err(down @ CallError::Down(_)) => Ok(out_of_touch(id, &down.into_failure(host))),
        Err(CallError::Refused(failure)) => Err(failure),
    }
}

fn out_of_touch(id: Endpoint, down: &Failure) -> Found {
    Found::unreached(id, Presence::OutOfTouch(down.message.clone()))
}

fn ask(context: &Context, host: &Host, query: &str, re: Option<&MessageId>) -> Reply<Vec<Found>> {
    let mut all: Vec<Found> = calls::call(context, host, &Request::Find { query: query.to_owned(), re: re.cloned() })?;
    all.retain(|found| !found.id.is_link());
    for found in &mut all {
        found.former_ids.all.truncate(MAX_FORWARDS);
        for text in [&mut found.title, &mut found.obstacle, &mut found.refusal].into_iter().flatten() {
            *text = quoted(text);
        }
        match &mut found.presence {
            Presence::Live(holder) | Presence::Lingering(holder) if holder.channel != ChannelName::Json => {
                holder.channel = ChannelName::Other(one_line(&holder.channel.to_string(), 40));
            }
            Presence::OutOfTouch(why) => *why = quoted(why),
            _ => {}
        }
    }
    Ok(all)
}

/// The sessions that `query` names among a host's `rows`, under their ids on that host.
///
/// A sender uses this on its stored list of a host's sessions while that host is down. This machine also uses it to
/// answer a host that may see only the reachable sessions here.
pub fn in_roster(rows: &[RosterRow], query: &str) -> Result<Vec<Target>> {
    if Group::typed(query) == Some(Group::All) {
        return Ok(rows
            .iter()
            .filter(|row| Row::of_roster((*row).clone()).is_in_all())
            .map(RosterRow::target)
            .collect());
    }
    pick(rows, query).map(|target| vec![target])
}

/// The one session that `query` names among `rows`. A full id and `@human` need no row.
fn pick(rows: &[RosterRow], query: &str) -> Result<Target> {
    let name = parse_name(query).ok();
    let holder = rows.iter().find(|row| name.as_ref().is_some_and(|name| row.names.contains(name)));
    let by_id = rows.iter().find(|row| row.id.as_str() == query);
    match (by_id, holder, name) {
        (Some(row), ..) => return Ok(row.target()),
        (None, Some(row), name) => return Ok(Target { name, ..row.target() }),
        (None, None, Some(name)) if name.is_person() => return Ok(Target::of(Endpoint::Person)),
        _ => {}
    }
    if let Some(id) = query.to_ascii_lowercase().parse().ok().filter(Endpoint::is_uuid) {
        return Ok(Target::of(id));
    }
    let has_prefix =
        |row: &&RosterRow| row.agent.is_some() && query.len() >= MIN_PREFIX && row.id.as_str().starts_with(query);
    let by_prefix: Vec<&RosterRow> = rows.iter().filter(has_prefix).collect();
    let matches = if by_prefix.is_empty() { by_title(query, rows, |row| row.title.as_deref()) } else { by_prefix };
    let query = quote(&one_line(query, 140)).into_owned();
    match matches[..] {
        [only] => Ok(only.target()),
        [] => Err(Failure::no(format!("no reachable session matches {query}"))),
        _ => Err(Failure::no(format!("{query} is ambiguous: {} sessions match", matches.len()))
            .hints(matches.iter().take(10).map(|row| row.target()))),
    }
}

impl RosterRow {
    fn target(&self) -> Target {
        Target { title: self.title.clone(), ..Target::of(self.id.clone()) }
    }
}
