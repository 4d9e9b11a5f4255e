//! `--all --grep`: one pattern over every session's turns.

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Tint, local, short_ids, warn};
use ccmail::results::reading::TurnLine;
use engine::context::Context;
use engine::failure::Result;
use engine::reading::search::{Hit, Query, SessionFilter, compile, excerpt, search, sifted_sessions};
use engine::wording::count;
use regex::bytes::Regex;
use session_core::Millis;

use crate::list::Addresses;
use crate::pager::{Entry, Pager};
use crate::render::speaker;

const EXCERPT_CHARS: usize = 200;

pub fn run(context: &Context, args: &ReadArgs, pattern: &Regex, filter: SessionFilter) -> Result<Exit> {
    let (sessions, sifting) = sifted_sessions(context, filter, pattern);
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()));
    let (mut pager, mut any, addresses) =
        (Pager::new(context, args, None, filter.since), false, Addresses::read(context));
    pager.cover(sessions.iter().filter_map(|session| session.last_active).max());
    let query = Query {
        pattern,
        times: filter.since.unwrap_or(0)..=args.after.map_or(Millis::MAX, |cursor| cursor.as_of),
        tools: args.tool_calls(),
        around: args.context.unwrap_or(0),
        newest: args.last,
    };
    search(context, &sessions, &sifting, &query, |session, hits| {
        any = true;
        let about = format!("  {}  {}", session.agent, addresses.with_title(session));
        pager.heading(Entry::tinted(Tint::Bold, short(&session.id), about));
        for Hit { turn, is_match } in hits {
            if args.json {
                pager.out.json(&TurnLine { context: !is_match, ..TurnLine::of(&session.id, &turn) })?;
            } else {
                let time = turn.time.map_or(String::new(), |time| local(time, "%Y-%m-%d %H:%M "));
                let text = excerpt(&turn.text, pattern, args.width.unwrap_or(EXCERPT_CHARS));
                pager.entry(Entry {
                    tint: None,
                    start: format!("  {time}{}:", speaker(&turn, is_match)),
                    rest: format!(" {text}"),
                })?;
            }
        }
        Ok(())
    })?;
    pager.finish()?;
    let partial: Vec<_> = sessions.iter().filter(|session| session.skipped > 0).collect();
    if let Some(first) = partial.first() {
        let records = count(partial.iter().map(|session| session.skipped as usize).sum(), "damaged or unknown record");
        let (sessions, id) = (count(partial.len(), "session"), short(&first.id));
        warn(format!("warning: skipped {records} in {sessions}. See which, as in: ccread {id}"));
    }
    if !any && !args.json && args.last != Some(0) {
        let place = if args.here { " of this repository" } else { "" };
        warn(format!("no match in {}{place}{}", count(sessions.len(), "session"), hint_at_tools(args)));
    }
    Ok(if any { Exit::Done } else { Exit::No })
}

pub fn hint_at_tools(args: &ReadArgs) -> &'static str {
    if args.tools { "" } else { ". To search tool calls too, add --tools" }
}

/// The pattern of `--grep`, if there is one.
pub fn pattern(args: &ReadArgs) -> Result<Option<Regex>> {
    let source = args.grep.as_ref().map(|text| if args.fixed { regex::escape(text) } else { text.clone() });
    source.as_deref().map(compile).transpose()
}
