//! Reading a session that is on another host.

use std::time::Duration;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::warn;
use engine::context::Context;
use engine::failure::Result;
use engine::hosts::requests::{ReadRequest, Reading};
use engine::platform::reader_gone;
use engine::reading::far_reading;
use engine::wording::count;
use mailbox_core::internal::{Endpoint, Host};
use mailbox_core::text::cut;
use session_core::Millis;

use crate::read::{list_subagents, needs_heading, warn_of_later_id};
use crate::selection::Selection;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);
/// How many turns each poll of `--follow` asks for: far more than can arrive between two polls.
const FOLLOWED_TURNS: usize = 200;
const MAX_HEADING_CHARS: usize = 600;

pub fn run(context: &Context, args: &ReadArgs, host: &Host, query: String, since: Option<Millis>) -> Result<Exit> {
    let last = if args.new || args.follow || args.grep.is_some() || args.after.is_some() { None } else { args.last };
    let (subagent, tools) = (args.subagent.clone(), args.tools);
    let mut request = ReadRequest { query, subagent, tools, sent: true, last, unless: None };
    let mut reading = far_reading::read(context, host, &request)?;
    let id = host.stand_in(&reading.id)?;
    let heading = reading.heading.as_deref().unwrap_or(reading.id.as_str()).replace('\n', " ");
    if needs_heading(args, &request.query, &reading.id) {
        warn(format!("reading on {host}: {}", cut(&heading, MAX_HEADING_CHARS)));
    }
    if args.subagent.as_deref() == Some("") {
        let subagents = reading.subagents.into_iter().map(|(id, description)| (id, description, None));
        return list_subagents(context, args, &id, subagents.collect());
    }
    if let Some(next) = later_id(&reading)
        && !args.follow
    {
        warn_of_later_id(&format!("{next}@{host}"));
    }
    let last_day = reading.turns.iter().rev().find_map(|turn| turn.time);
    let mut selection = Selection::new(context, args, (&id, &marked(id.as_str(), args)), since, last_day)?;
    warn_of_gaps(&reading, &id.short());
    if !selection.print(&mut reading.turns)? || !args.follow {
        return Ok(selection.conclude());
    }
    let mut is_down = false;
    while !reader_gone(FOLLOW_INTERVAL) {
        request.query = reading.id.to_string();
        request.unless = reading.version;
        if let Some(next) = later_id(&reading)
            && args.subagent.is_none()
        {
            warn(format!("this conversation goes on as {next}@{host}"));
            selection.move_to(&host.stand_in(&next)?);
            request.query = next.to_string();
            reading.id = next;
            reading.later_id = None;
        }
        // After an outage, ask for all turns, because any number of them may be new.
        request.last = (!is_down).then_some(FOLLOWED_TURNS);
        match far_reading::read(context, host, &request) {
            Ok(later) => {
                reading = later;
                is_down = false;
                selection.print(&mut reading.turns)?;
            }
            Err(failure) if !is_down => {
                is_down = true;
                warn(format!("warning: {}", failure.message));
            }
            Err(_) => {}
        }
    }
    Ok(Exit::Done)
}

fn later_id(reading: &Reading) -> Option<Endpoint> {
    reading.later_id.as_ref()?.parse().ok()
}

/// The name of the bookmark that `--new` keeps for a session or one of its subagents.
fn marked(id: &str, args: &ReadArgs) -> String {
    args.subagent.as_ref().map_or_else(|| id.to_owned(), |subagent| format!("{id}-{}", session_core::hash(subagent)))
}

fn warn_of_gaps(reading: &Reading, session: &str) {
    if reading.version.is_none() {
        warn(format!("{session} has no transcript yet"));
    }
    if reading.left_out > 0 {
        warn(format!("warning: left out {}, since an answer holds 16 MiB", count(reading.left_out, "earlier turn")));
    }
    if reading.skipped > 0 {
        warn(format!("warning: skipped {} that its host cannot read", count(reading.skipped as usize, "record")));
    }
}
