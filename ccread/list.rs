//! The list of sessions, and `--doing`.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use ccmail::address::short_ids;
use ccmail::cli::ccread::Args;
use ccmail::failure::{Exit, Result};
use ccmail::output::{Out, Tint, count, warn};
use ccmail::world::World;
use mailbox_core::text::one_line;
use mailbox_core::time::{brief, since};
use serde_json::json;
use session_core::{Activity, Session, Status};

use crate::render::{session_json, title};

const ACTIVE_WITHIN: Duration = Duration::from_secs(300);
const RECENT_WITHIN: Duration = Duration::from_secs(86_400);
/// How many sessions that are not running the plain list shows.
const MAX_ROWS: usize = 40;

fn mark(session: &Session) -> &'static str {
    match session.last_active.map(since) {
        Some(age) if age < ACTIVE_WITHIN => "active",
        Some(age) if age < RECENT_WITHIN => "recent",
        _ => "stale",
    }
}

fn age(session: &Session) -> String {
    session.last_active.map_or_else(|| "-".to_owned(), |at| brief(since(at)))
}

pub fn run(world: &World, args: &Args, sessions: &[Session]) -> Result<Exit> {
    let mut out = Out::default();
    let mut exists: HashMap<&Path, bool> = HashMap::new();
    for cwd in sessions.iter().filter_map(|session| session.cwd.as_deref()) {
        exists.entry(cwd).or_insert_with(|| !cwd.metadata().is_err_and(|error| session_core::is_absent(&error)));
    }
    let is_gone = |session: &Session| session.cwd.as_deref().is_some_and(|cwd| exists.get(cwd) == Some(&false));
    let names = world.mailbox().ok().flatten().and_then(|mailbox| mailbox.names().ok()).unwrap_or_default();
    let addresses = |session: &Session| {
        names
            .iter()
            .filter(|(_, holder)| holder.as_str() == session.id)
            .map(|(name, _)| format!("@{name}"))
            .collect::<Vec<_>>()
    };
    for session in sessions.iter().filter(|session| session.unknown_shape).take(10) {
        warn(format!(
            "warning: {} is not in a format that ccread knows",
            session.transcript().map_or(Path::new(""), |source| &source.path).display()
        ));
    }
    if args.json {
        for session in sessions {
            let mut line = session_json(session);
            (line["mark"], line["cwd_gone"], line["addresses"]) =
                (json!(mark(session)), json!(is_gone(session)), json!(addresses(session)));
            out.json(&line)?;
        }
        return Ok(Exit::Done);
    }
    if sessions.is_empty() {
        warn("no sessions found");
        return Ok(Exit::Done);
    }
    let limit = if args.all || args.since.is_some() { usize::MAX } else { MAX_ROWS };
    let shown: Vec<&Session> = sessions
        .iter()
        .enumerate()
        .filter(|(at, session)| *at < limit || session.status.is_running())
        .map(|(_, s)| s)
        .collect();
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()));
    let width = shown.iter().map(|session| short(&session.id).len()).max().unwrap_or(0);
    out.tinted(Tint::Dim, &format!("{:width$}  AGENT     STATUS   LAST ACTIVE  TITLE, DIRECTORY", "ID"), "")?;
    for session in &shown {
        let cwd = session.cwd.as_deref().map(|cwd| {
            cwd.strip_prefix(&world.machine.home).map_or(cwd.to_owned(), |inside| Path::new("~").join(inside))
        });
        let notes = [
            cwd.map(|cwd| one_line(&cwd.to_string_lossy(), 200)),
            is_gone(session).then(|| "[directory gone]".to_owned()),
            (session.copies.len() > 1).then(|| {
                format!("[{} copies{}]", session.copies.len(), if session.diverged { ", diverged" } else { "" })
            }),
        ];
        let rest: Vec<String> =
            addresses(session).into_iter().chain([title(session)]).chain(notes.into_iter().flatten()).collect();
        out.line(format!(
            "{:width$}  {:8}  {:7}  {:6} {:>4}  {}",
            short(&session.id),
            session.agent,
            session.status,
            mark(session),
            age(session),
            rest.join("  ")
        ))?;
    }
    if shown.len() < sessions.len() {
        out.line(format!("{} not shown. All: ccread --all", count(sessions.len() - shown.len(), "older session")))?;
    }
    Ok(Exit::Done)
}

pub fn doing(args: &Args, sessions: &[Session]) -> Result<Exit> {
    let mut out = Out::default();
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()));
    // Where no agent reports a status, fresh words are the best sign of life.
    let mut live: Vec<&Session> = sessions
        .iter()
        .filter(|s| {
            s.status.is_running() || (s.status == Status::Unknown && (mark(s) == "active" || args.since.is_some()))
        })
        .collect();
    live.sort_by_key(|session| session.status);
    if live.is_empty() {
        warn("no session is running. List them all with: ccread");
    }
    for session in live {
        let activity =
            session.transcript().map(Activity::of).transpose().inspect_err(|error| warn(format!("warning: {error}")));
        let activity = activity.ok().flatten().unwrap_or_default();
        let question = activity.open_calls.iter().find(|call| call.asks).map(|call| call.input.clone());
        let blocked = question.or_else(|| {
            session.clients.iter().find(|client| client.status == Some(Status::Waiting))?.waiting_for.clone()
        });
        let tool = activity.open_calls.last().map(|call| one_line(&format!("{} {}", call.name, call.input), 200));
        if args.json {
            let mut line = session_json(session);
            (line["last_words"], line["tool"], line["blocked_on"]) =
                (json!(activity.last_words), json!(tool), json!(blocked));
            out.json(&line)?;
            continue;
        }
        out.tinted(
            Tint::Bold,
            &short(&session.id),
            &format!("  {}  {}  {}  {}", session.agent, session.status, age(session), title(session)),
        )?;
        let width = args.width.map_or(240, |width| if width == 0 { usize::MAX } else { width });
        for (label, text) in [("said", activity.last_words), ("running", tool), ("blocked on", blocked)] {
            text.map_or(Ok(()), |text| out.line(format!("  {label}: {}", one_line(&text, width))))?;
        }
    }
    Ok(Exit::Done)
}
