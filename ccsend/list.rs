//! `--list`: who can be reached.

use ccmail::cli::ccsend::SendArgs;
use ccmail::exit::Exit;
use ccmail::output::{Out, Tint, short_ids, warn};
use ccmail::results::mail::RecipientLine;
use engine::addressing::actor::Actor;
use engine::addressing::overview::{self, Row};
use engine::context::Context;
use engine::failure::Result;
use engine::hosts::roster::Extent;
use engine::reachability::Reach;
use engine::wording::count;
use mailbox_core::text::one_line;

/// The most unreachable sessions that the list shows.
const MAX_UNREACHABLE: usize = 10;

pub fn run(context: &Context, args: &SendArgs) -> Result<Exit> {
    let me =
        Actor::find(context, args.actor.as_ref()).inspect_err(|failure| warn(format!("warning: {}", failure.message)));
    let me = me.ok().flatten().map(|actor| actor.id);
    let roster = context.roster();
    let mut rows =
        overview::rows(context, context.mailbox()?.as_ref(), roster, mailbox_core::internal::heartbeat_deadline())?;
    for fault in rows.iter().filter_map(|row| row.fault.as_ref()) {
        warn(format!("warning: {fault}"));
    }
    if args.hosts {
        rows.extend(overview::far_rows(context, Extent::Reachable)?);
    }
    let is_me = |row: &Row| Some(&row.id) == me.as_ref();
    if !rows.iter().any(is_me) {
        rows.extend(me.as_ref().map(Row::blank));
    }
    rows.retain(|row| is_me(row) || row.is_worth_listing());
    rows.sort_by_key(|row| (!is_me(row), row.reach, row.waiting == 0 && !row.status().is_running()));

    let mut out = Out::default();
    if args.json {
        for row in &rows {
            let (host, id) = row.id.located();
            out.json(&RecipientLine {
                id,
                agent: row.agent(),
                title: row.title().cloned(),
                reach: row.reach,
                waiting: row.waiting,
                status: row.status(),
                names: row.names.clone(),
                you: is_me(row),
                host,
            })?;
        }
        return Ok(Exit::Done);
    }
    if rows.is_empty() {
        warn("no sessions yet. Make your agents reachable with: ccmail setup");
        return Ok(Exit::Done);
    }
    let short = short_ids(rows.iter().map(|row| row.id.as_str()));
    let pinned = rows.iter().filter(|row| is_me(row) || row.reach != Reach::None).count();
    let (shown, left_out) = rows.split_at(rows.len().min(pinned + MAX_UNREACHABLE));
    let width = shown.iter().map(|row| short(row.id.as_str()).len()).max().unwrap_or(0).max(2);
    out.tinted(Tint::Dim, &format!("{:width$}  AGENT     STATUS   REACH      WAITING  TITLE", "ID"), "")?;
    for row in shown {
        let (id, you) = (short(row.id.as_str()), if is_me(row) { "  <- you" } else { "" });
        let line = format!(
            "{id:width$}  {:8}  {:7}  {:9}  {:<7}  {}{you}",
            row.agent().as_deref().unwrap_or("-"),
            row.status(),
            row.reach,
            row.waiting,
            one_line(&row.label(), 70)
        );
        out.line(line.trim_end())?;
    }
    if !left_out.is_empty() {
        out.line(format!(
            "{} not shown, none of them reachable. All: ccsend --list --json",
            count(left_out.len(), "more session")
        ))?;
    }
    Ok(Exit::Done)
}
