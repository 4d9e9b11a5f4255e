//! Listing sessions, which is what `ccread` does with no SESSION.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Tint, short_ids, warn};
use ccmail::results::reading::{ListedFarSession, ListedSession, SessionLine};
use engine::addressing::overview::{self, Row};
use engine::context::Context;
use engine::failure::Result;
use engine::hosts::roster::Extent;
use engine::wording::{count, rfc3339, short_path};
use mailbox_core::internal::{Endpoint, Name};
use mailbox_core::text::one_line;
use mailbox_core::time::{brief, since};
use session_core::{Branches, Millis, Session, Status};

use crate::pager::{Entry, Pager};
use crate::render::title;

const ACTIVE_WITHIN: Duration = Duration::from_secs(300);
const RECENT_WITHIN: Duration = Duration::from_secs(86_400);
/// The plain list shows this many of the newest sessions, and after those only running sessions.
const MAX_ROWS: usize = 40;

pub fn mark(last_active: Option<Millis>) -> &'static str {
    match last_active.map(since) {
        Some(age) if age < ACTIVE_WITHIN => "active",
        Some(age) if age < RECENT_WITHIN => "recent",
        _ => "stale",
    }
}

pub fn age(last_active: Option<Millis>) -> String {
    last_active.map_or_else(|| "-".to_owned(), |at| brief(since(at)))
}

/// Each name, with the session that holds it.
pub struct Addresses(Vec<(Name, Endpoint)>);

impl Addresses {
    pub fn read(context: &Context) -> Addresses {
        let names = context.mailbox().ok().flatten().and_then(|mailbox| mailbox.names().ok());
        Addresses(names.into_iter().flatten().collect())
    }

    pub fn of(&self, session: &Session) -> Vec<String> {
        let held = self.0.iter().filter(|(_, holder)| holder.as_str() == session.id);
        held.map(|(name, _)| format!("@{name}")).collect()
    }

    pub fn with_title(&self, session: &Session) -> String {
        self.of(session).into_iter().chain([title(session)]).collect::<Vec<_>>().join("  ")
    }
}

/// The other hosts' sessions that `--hosts` adds.
fn far_rows(context: &Context, args: &ReadArgs, since: Option<Millis>) -> Result<Vec<Row>> {
    let mut rows = if args.hosts { overview::far_rows(context, Extent::All)? } else { Vec::new() };
    let is_wanted = |agent: String| args.agent.is_none_or(|wanted| wanted.name() == agent);
    rows.retain(|row| row.agent().is_some_and(is_wanted) && row.last_active() >= since);
    rows.sort_by_key(|row| std::cmp::Reverse(row.last_active()));
    Ok(rows)
}

fn far_line(row: &Row) -> ListedFarSession {
    let (host, id) = row.id.located();
    ListedFarSession {
        id,
        agent: row.agent(),
        title: row.title().cloned(),
        cwd: (),
        branch: (),
        status: row.status(),
        last_active: row.last_active().map(rfc3339),
        names: Vec::from_iter(row.title().cloned()),
        host,
        mark: mark(row.last_active()),
        addresses: row.names.iter().map(|name| row.id.spell_name(name)).collect(),
    }
}

pub fn run(context: &Context, args: &ReadArgs, sessions: &[Session], since: Option<Millis>) -> Result<Exit> {
    let (far, branches) = (far_rows(context, args, since)?, Branches::default());
    let mut pager = Pager::new(context, args, None, since);
    let mut exists: HashMap<&Path, bool> = HashMap::new();
    for cwd in sessions.iter().filter_map(|session| session.cwd.as_deref()) {
        exists.entry(cwd).or_insert_with(|| !cwd.metadata().is_err_and(|error| session_core::is_absent(&error)));
    }
    let is_gone = |session: &Session| session.cwd.as_deref().is_some_and(|cwd| exists.get(cwd) == Some(&false));
    let addresses = Addresses::read(context);
    for session in sessions.iter().filter(|session| session.unknown_shape).take(10) {
        warn(format!(
            "warning: {} is not in a format that ccread knows",
            session.transcript().map_or(Path::new(""), |source| &source.path).display()
        ));
    }
    if args.json {
        for session in sessions {
            pager.out.json(&ListedSession {
                session: SessionLine::of(session, &branches),
                mark: mark(session.last_active),
                cwd_gone: is_gone(session),
                addresses: addresses.of(session),
            })?;
        }
        far.iter().try_for_each(|row| pager.out.json(&far_line(row)))?;
        return Ok(Exit::Done);
    }
    if sessions.is_empty() && far.is_empty() {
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
    let far_shown: Vec<&Row> = far
        .iter()
        .enumerate()
        .filter(|(at, row)| *at < limit || row.status().is_running())
        .map(|(_, row)| row)
        .collect();
    let far_ids = || far_shown.iter().map(|row| row.id.as_str());
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()).chain(far_ids()));
    let ids = shown.iter().map(|session| session.id.as_str()).chain(far_ids());
    let width = ids.map(|id| short(id).len()).max().unwrap_or(0);
    let line = |id: &str, agent: &str, status: Status, at: Option<Millis>, rest: &str| {
        format!("{:width$}  {agent:8}  {status:7}  {:6} {:>4}  {rest}", short(id), mark(at), age(at))
    };
    pager.heading(Entry::tinted(
        Tint::Dim,
        format!("{:width$}  AGENT     STATUS   LAST ACTIVE  TITLE, DIRECTORY", "ID"),
        "",
    ));
    for session in &shown {
        let notes = [
            session.cwd.as_deref().map(|cwd| short_path(&context.machine().home, cwd)),
            branches.of(session).map(|branch| format!("[on {}]", one_line(&branch, 60))),
            is_gone(session).then(|| "[directory gone]".to_owned()),
            session.error.as_ref().map(|error| format!("[failed: {}]", one_line(error, 80))),
            session.continues_in.as_ref().map(|next| format!("[goes on as {}]", short(next))),
            (session.copies.len() > 1).then(|| {
                format!("[{} copies{}]", session.copies.len(), if session.diverged { ", diverged" } else { "" })
            }),
        ];
        let rest: Vec<String> =
            [addresses.with_title(session)].into_iter().chain(notes.into_iter().flatten()).collect();
        pager.line(line(&session.id, session.agent.name(), session.status, session.last_active, &rest.join("  ")))?;
    }
    for row in &far_shown {
        let (agent, label) = (row.agent().unwrap_or_default(), one_line(&row.label(), 100));
        pager.line(line(row.id.as_str(), &agent, row.status(), row.last_active(), &label))?;
    }
    let left_out = sessions.len() + far.len() - shown.len() - far_shown.len();
    if left_out > 0 {
        let hosts = if args.hosts { " --hosts" } else { "" };
        pager.line(format!("{} not shown. All: ccread --all{hosts}", count(left_out, "older session")))?;
    }
    pager.finish()?;
    Ok(Exit::Done)
}
