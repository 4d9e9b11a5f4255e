//! `SESSION@HOST`: finding a session on another host, by asking it or from the roster that it last gave.

use mailbox_core::internal::{ChannelName, Host, MAX_FORWARDS, Presence};
use mailbox_core::text::one_line;
use mailbox_core::{Mailbox, MessageId, SessionId};
use session_core::resolve::MIN_PREFIX;

use crate::addressing::address::{Target, parse_name};
use crate::addressing::overview::Row;
use crate::addressing::reach::Reach;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::links::calls::{self, Miss, Reply};
use crate::links::requests::{Found, Request, RosterRow, quoted};
use crate::links::settings::{LinkSettings, parse_host};
use crate::observer::Warning;
use crate::wording::quote;

const ROSTER: &str = "roster";
/// The most sessions that are taken from one host's answer.
const MAX_ROWS: usize = 1000;
const MAX_NAMES: usize = 8;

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
    pub(super) fn target(&self) -> Target {
        Target { title: self.title.clone(), ..Target::of(self.id.clone()) }
    }
}

/// Another host's rows, cut to size and made fit to print.
fn tidied(mut rows: Vec<RosterRow>) -> Vec<RosterRow> {
    rows.retain(|row| !row.id.is_link());
    rows.truncate(MAX_ROWS);
    for row in &mut rows {
        row.names.truncate(MAX_NAMES);
        row.title = row.title.as_deref().map(|title| one_line(title, 200));
        row.agent = row.agent.as_deref().map(|agent| one_line(agent, 20));
    }
    rows
}

pub fn last_roster(mailbox: &Mailbox, host: &Host) -> Vec<RosterRow> {
    mailbox.link_note(host, ROSTER).and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Keeps what identifies each session. If that fails, fewer can be named while the link is down.
fn remember(mailbox: &Mailbox, host: &Host, rows: &[RosterRow]) {
    let lasting = |row: &RosterRow| RosterRow { status: Default::default(), waiting: 0, idle_ms: None, ..row.clone() };
    let rows: Vec<RosterRow> = rows.iter().map(lasting).collect();
    if rows != last_roster(mailbox, host) {
        let bytes = serde_json::to_vec(&rows).unwrap_or_default();
        let _ = mailbox.link_folder(host).and_then(|folder| folder.write_note(ROSTER, &bytes));
    }
}

pub(super) fn remember_answer(mailbox: &Mailbox, host: &Host, answer: &[u8]) {
    if let Ok(rows) = calls::decode(host, answer) {
        remember(mailbox, host, &tidied(rows));
    }
}

/// Adds what a send has learnt, since a hub's hosts are asked for no roster unless somebody lists them.
pub(super) fn remember_found(mailbox: &Mailbox, host: &Host, found: &[Found]) {
    let mut rows = last_roster(mailbox, host);
    let before = rows.clone();
    for Found { id, name, title, reach, .. } in found.iter().filter(|found| found.reach != Reach::None) {
        if rows.iter().all(|row| row.id != *id) {
            let (id, title, agent) = (id.clone(), title.clone(), id.is_uuid().then(String::new));
            let (names, status) = (Vec::new(), Default::default());
            rows.insert(0, RosterRow { id, names, title, agent, status, reach: *reach, waiting: 0, idle_ms: None });
        }
        for (row, name) in rows.iter_mut().filter_map(|row| Some((row, name.as_ref()?))) {
            if (row.id == *id) != row.names.contains(name) {
                row.names.retain(|other| other != name);
                row.names.extend((row.id == *id).then(|| name.clone()));
            }
        }
    }
    if rows != before {
        remember(mailbox, host, &tidied(rows));
    }
}

/// Which of the other hosts' sessions to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Reachable,
    /// The others too, where this machine may read.
    All,
}

/// Each link's roster, asked for afresh.
pub(super) fn rosters(context: &Context, hosts: &[Host], extent: Extent) -> Vec<Reply<Vec<RosterRow>>> {
    let replies = calls::call_each(context, hosts, &Request::Roster { all: extent == Extent::All });
    let keep = |(host, reply): (&Host, Reply<Vec<RosterRow>>)| {
        let rows = tidied(reply?);
        if let (Extent::Reachable, Ok(mailbox)) = (extent, context.create_mailbox()) {
            remember(&mailbox, host, &rows);
        }
        Ok(rows)
    };
    hosts.iter().zip(replies).map(keep).collect()
}

/// The sessions of every link, and what kept any host's from being listed.
pub fn rows_and_faults(context: &Context, extent: Extent) -> Result<(Vec<Row>, Vec<String>)> {
    let hosts: Vec<Host> = LinkSettings::of(context).all().into_keys().collect();
    let (mut rows, mut faults) = (Vec::new(), Vec::new());
    for (host, reply) in hosts.iter().zip(rosters(context, &hosts, extent)) {
        match reply {
            Ok(theirs) => rows.extend(theirs.into_iter().filter_map(|row| Row::far(host, row))),
            Err(miss) => faults.push(miss.into_failure(host).message),
        }
    }
    Ok((rows, faults))
}

/// As [`rows_and_faults`], with a warning for each fault.
pub fn rows(context: &Context, extent: Extent) -> Result<Vec<Row>> {
    let (rows, faults) = rows_and_faults(context, extent)?;
    faults.into_iter().for_each(|fault| context.warn(Warning::Problem(fault)));
    Ok(rows)
}
