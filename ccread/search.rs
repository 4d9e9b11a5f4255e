//! `--all --grep`: one pattern over every session's prose.

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Out, Tint, local, short_ids, warn};
use engine::context::Context;
use engine::failure::Result;
use engine::reading::search::{SessionFilter, compile, excerpt, matching_turns, sessions};
use engine::wording::count;
use regex::bytes::Regex;

use crate::list::Addresses;
use crate::render::turn_json;

const EXCERPT_CHARS: usize = 200;
pub fn run(context: &Context, args: &ReadArgs, pattern: &Regex, filter: SessionFilter) -> Result<Exit> {
    let sessions = sessions(context, filter);
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()));
    let (mut out, mut any, addresses) = (Out::default(), false, Addresses::read(context));
    matching_turns(context, &sessions, pattern, filter.since, |session, turns| {
        any = true;
        if !args.json {
            out.tinted(
                Tint::Bold,
                &short(&session.id),
                &format!("  {}  {}", session.agent, addresses.with_title(session)),
            )?;
        }
        for turn in turns {
            if args.json {
                out.json(&turn_json(&session.id, &turn))?;
            } else {
                let time = turn.time.map_or(String::new(), |time| local(time, "%Y-%m-%d %H:%M "));
                let abandoned = if turn.abandoned { " (abandoned)" } else { "" };
                out.line(format!(
                    "  {time}{}{abandoned}: {}",
                    turn.role,
                    excerpt(&turn.text, pattern, args.width.unwrap_or(EXCERPT_CHARS))
                ))?;
            }
        }
        Ok(())
    })?;
    let partial: Vec<_> = sessions.iter().filter(|session| session.skipped > 0).collect();
    if let Some(first) = partial.first() {
        let records = count(partial.iter().map(|session| session.skipped as usize).sum(), "damaged or unknown record");
        let (sessions, id) = (count(partial.len(), "session"), short(&first.id));
        warn(format!("warning: skipped {records} in {sessions}. See which, as in: ccread {id}"));
    }
    Ok(if any { Exit::Done } else { Exit::No })
}

/// The pattern of `--grep`, if there is one.
pub fn pattern(args: &ReadArgs) -> Result<Option<Regex>> {
    let source = args.grep.as_ref().map(|text| if args.fixed { regex::escape(text) } else { text.clone() });
    source.as_deref().map(compile).transpose()
}
