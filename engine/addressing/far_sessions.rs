//! `SESSION@HOST`: finding a session on another host, by asking it or from the roster that it last gave.

use mailbox_core::internal::{ChannelName, Host, MAX_FORWARDS, Presence};
use mailbox_core::text::one_line;
use mailbox_core::{MessageId, SessionId};
use session_core::resolve::MIN_PREFIX;

use crate::addressing::target::{Target, parse_name};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::calls::{self, Miss, Reply};
use crate::hosts::requests::{Found, Request, RosterRow, quoted};
use crate::hosts::roster::{MAX_ROWS, last_roster, remember_found};
use crate::hosts::settings::{LinkSettings, parse_host};
use crate::wording::quote;

/// What stands behind the last `@` of `query`, if that could be a host.
pub fn host_in(query: &str) -> Option<(Host, &str)> {
    let (session, host) = query.rsplit_once('@').filter(|(session, _)| !session.is_empty())?;
    Some((parse_host(host).ok()?, session))
}

/// The link that `query` names, and the session there.
pub fn split(context: &Context, query: &str) -> Option<(Host, String)> {
    if let Some((host, id)) = query.parse::<SessionId>().ok().and_then(|id| id.far()) {
        return Some((host, id.to_string()));
    }
    // A link whose settings are damaged is still meant, and using it gives the error.
    let (host, session) =
        host_in(query).filter(|(host, _)| !matches!(LinkSettings::of(context).link(host), Ok(None)))?;
    Some((host, session.to_owned()))
}

/// The sessions that `query` names on `host`, for mail that replies to `re`.
pub fn find(context: &Context, host: &Host, query: &str, re: Option<&MessageId>) -> Result<Vec<Target>> {
    if query.eq_ignore_ascii_case("@repo") {
        return Err(Failure::no("@repo stays on this machine").hint(format!("use @all@{host}, or name the sessions")));
    }
    let (mailbox, is_group) = (context.create_mailbox()?, query.eq_ignore_ascii_case("@all"));
    let found = match ask(context, host, query, re) {
        Ok(found) => found,
        Err(down @ Miss::Down(_)) => {
            let (down, rows) = (down.into_failure(host), last_roster(&mailbox, host));
            let unknown = |_| {
                down.clone().hint("while it is down, --force takes a full id, or a session last known to be reachable")
            };
            let targets = if is_group && !rows.is_empty() {
                rows.iter().filter(|row| !row.id.is_human()).map(RosterRow::target).collect()
            } else {
                vec![pick(&rows, query).map_err(unknown)?]
            };
            let unreached = |Target { id, name, title, .. }| Found { name, title, ..out_of_touch(id, &down) };
            targets.into_iter().map(unreached).collect()
        }
        Err(Miss::Refused(failure)) => return Err(failure),
    };
    remember_found(&mailbox, host, &found);
    let target = |found: Found| {
        let (name, title, group) =
            (found.name.clone(), found.title.clone(), is_group.then(|| "all".parse()).transpose()?);
        Ok(Target { id: host.stand_in(&found.id)?, name, title, group, far: Some(Box::new(found)) })
    };
    found.into_iter().take(if is_group { MAX_ROWS } else { 1 }).map(target).collect()
}

/// As [`find`], for a command that takes one session.
pub fn find_one(context: &Context, host: &Host, query: &str) -> Result<Target> {
    if query.starts_with('@') {
        parse_name(query)?;
    }
    find(context, host, query, None)?.pop().ok_or_else(|| Failure::no(format!("{host} named no session")))
}

/// What a send to `id` on `host` would meet with. This finds no other session, so a reply cannot go astray.
pub fn inquire(context: &Context, host: &Host, id: SessionId, re: Option<&MessageId>) -> Result<Found> {
    match ask(context, host, id.as_str(), re) {
        Ok(found) => Ok(Found {
            name: None,
            id: id.clone(),
            ..found.into_iter().next().unwrap_or(Found::unreached(id, Presence::Absent))
        }),
        Err(down @ Miss::Down(_)) => Ok(out_of_touch(id, &down.into_failure(host))),
        Err(Miss::Refused(failure)) => Err(failure),
    }
}

fn out_of_touch(id: SessionId, down: &Failure) -> Found {
    Found::unreached(id, Presence::OutOfTouch(down.message.clone()))
}

fn ask(context: &Context, host: &Host, query: &str, re: Option<&MessageId>) -> Reply<Vec<Found>> {
    let mut all: Vec<Found> = calls::call(context, host, &Request::Find { query: query.to_owned(), re: re.cloned() })?;
    all.retain(|found| !found.id.is_link());
    for found in &mut all {
        found.former_ids.all.truncate(MAX_FORWARDS);
        [&mut found.title, &mut found.obstacle, &mut found.refusal]
            .into_iter()
            .flatten()
            .for_each(|text| *text = quoted(text));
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

/// The one session that `query` names among `rows`. A full id and `@human` need no row.
pub fn pick(rows: &[RosterRow], query: &str) -> Result<Target> {
    let (name, lower) = (parse_name(query).ok(), query.to_lowercase());
    let holder = rows.iter().find(|row| name.as_ref().is_some_and(|name| row.names.contains(name)));
    let by_id = rows.iter().find(|row| row.id.as_str() == query);
    match (by_id, holder, name) {
        (Some(row), ..) => return Ok(row.target()),
        (None, Some(row), name) => return Ok(Target { name, ..row.target() }),
        (None, None, Some(id)) if id.is_human() || (id.is_uuid() && !query.starts_with('@')) => {
            return Ok(Target::of(id));
        }
        _ => {}
    }
    let has_prefix =
        |row: &&RosterRow| row.agent.is_some() && query.len() >= MIN_PREFIX && row.id.as_str().starts_with(query);
    let has_words = |row: &&RosterRow| {
        let title = row.title.as_deref().unwrap_or_default().to_lowercase();
        let words: Vec<&str> = title.split(|character: char| !character.is_alphanumeric()).collect();
        !lower.trim().is_empty() && (title == lower || lower.split_whitespace().all(|word| words.contains(&word)))
    };
    let by_prefix: Vec<&RosterRow> = rows.iter().filter(has_prefix).collect();
    let matches = if by_prefix.is_empty() { rows.iter().filter(has_words).collect() } else { by_prefix };
    let query = quote(&one_line(query, 140)).into_owned();
    match matches[..] {
        [only] => Ok(only.target()),
        [] => Err(Failure::no(format!("no reachable session matches {query}"))),
        _ => Err(Failure::no(format!("{query} is ambiguous: {} sessions match", matches.len()))
            .hints(matches.iter().take(10).map(|row| row.target()))),
    }
}

impl RosterRow {
    pub fn target(&self) -> Target {
        Target { title: self.title.clone(), ..Target::of(self.id.clone()) }
    }
}
