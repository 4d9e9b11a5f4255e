//! A session on another host, as a conversation.

use std::time::Duration;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Format, warn};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::links::far_reading;
use engine::links::requests::{ReadRequest, Reading};
use engine::platform::reader_gone;
use engine::wording::count;
use mailbox_core::internal::Host;
use mailbox_core::text::one_line;
use serde_json::json;
use session_core::Millis;

use crate::selection::Selection;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);
/// Far more turns than come between two looks.
const FOLLOWED_TURNS: usize = 200;

pub fn run(context: &Context, args: &ReadArgs, host: &Host, query: String, since: Option<Millis>) -> Result<Exit> {
    let last = args.last.filter(|_| !args.new && !args.follow && args.grep.is_none());
    let mut request = ReadRequest { query, subagent: args.subagent.clone(), tools: args.tools, last, unless: None };
    let reading = far_reading::read(context, host, &request)?;
    if args.subagent.as_deref() == Some("") {
        return list_subagents(&reading, host, args);
    }
    let (id, last_day) = (host.stand_in(&reading.id)?, reading.turns.iter().rev().find_map(|turn| turn.time));
    let mut selection = Selection::new(context, args, (&id, &marked(id.as_str(), args)), since, last_day)?;
    warn_of_gaps(&reading, &id.short());
    selection.print(&reading.turns)?;
    (request.query, request.unless) = (reading.id.to_string(), reading.version);
    let mut is_down = false;
    while args.follow && !reader_gone(FOLLOW_INTERVAL) {
        // After an outage, any number of turns may be new.
        request.last = (!is_down).then_some(FOLLOWED_TURNS);
        match far_reading::read(context, host, &request) {
            Ok(reading) => {
                (request.unless, is_down) = (reading.version, false);
                selection.print(&reading.turns)?;
            }
            Err(failure) if !std::mem::replace(&mut is_down, true) => warn(format!("warning: {}", failure.message)),
            Err(_) => {}
        }
    }
    Ok(if args.follow { Exit::Done } else { selection.exit() })
}

/// What names the bookmark of `--new`.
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

fn list_subagents(reading: &Reading, host: &Host, args: &ReadArgs) -> Result<Exit> {
    let format = if args.json { Format::Json } else { Format::Text };
    for (id, description) in &reading.subagents {
        let line = json!({"id": id, "description": description, "transcript": null, "host": host});
        format.print(&line, format!("{}  {}", one_line(id, 128), one_line(description, 100)))?;
    }
    if reading.subagents.is_empty() {
        Err(Failure::no("that session has no subagent transcripts"))
    } else {
        Ok(Exit::Done)
    }
}
