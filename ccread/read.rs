//! One session, as a conversation.

use std::time::Duration;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Out, warn};
use engine::addressing::address::{self, Purpose};
use engine::context::{Context, PEERS};
use engine::failure::{Failure, Result};
use engine::platform::reader_gone;
use engine::reading::transcripts::{self, current, transcript};
use engine::wording::count;
use mailbox_core::text::one_line;
use serde_json::json;
use session_core::{Conversation, Millis, Session, Skipped, Source, ToolCalls, Turn};

use crate::search;
use crate::selection::Selection;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(context: &Context, args: &ReadArgs, query: &str, since: Option<Millis>) -> Result<Exit> {
    let pattern = search::pattern(args)?;
    let target = if args.here {
        address::resolve_in_repository(context, query)
    } else {
        address::resolve(context, query, Purpose::Read)
    }?;
    let session = current(context, target.id.as_str());
    if let Some(session) = session.as_ref().filter(|session| session.diverged) {
        let others: Vec<String> = session.copies[1..].iter().map(|copy| copy.path.display().to_string()).collect();
        warn(format!(
            "warning: this session's copies have diverged. This is the one used last; the others are {}",
            others.join(", ")
        ));
    }
    if let Some(next) = session.as_ref().and_then(Session::successor).filter(|next| next != target.id.as_str()) {
        warn(format!("this conversation goes on under another id. Read the rest with: ccread {next}"));
    }
    let locate = || transcripts::latest(context, target.id.as_str(), args.subagent.as_deref());
    let Some(mut source) = transcript(session, args.subagent.as_deref())? else {
        warn(format!("{target} has no transcript yet"));
        return if args.follow {
            follow_from_nothing(context, args, query, since, &locate)
        } else {
            Ok(if pattern.is_some() { Exit::No } else { Exit::Done })
        };
    };
    if args.subagent.as_deref() == Some("") {
        return list_subagents(&source, args);
    }

    let last_day = |_: &String| {
        Conversation::tail(&source, PEERS, ToolCalls::Omitted, 1, |turn| turn.time.is_some())
            .map(|tail| tail.cursor.last_active)
    };
    let anchor = args.from.as_ref().map(last_day).transpose()?.flatten();
    let mut selection = Selection::new(context, args, (&target.id, &source.id), since, anchor)?;

    let tools = if args.tools { ToolCalls::Included } else { ToolCalls::Omitted };
    let mut conversation = Conversation::new(PEERS, tools);
    match args.last {
        // A bookmark counts identical turns from the start of the file.
        Some(count) if !args.new => {
            conversation = Conversation::tail(&source, PEERS, tools, count, |turn| selection.matches(turn))?
        }
        _ => conversation.update(&source)?,
    }
    transcripts::check_shape(&source, &conversation)?;
    warn_of_skipped(&source, &conversation.cursor.skipped, &Skipped::default());

    loop {
        selection.print(&conversation.turns)?;
        if !args.follow {
            return Ok(selection.exit());
        }
        while source.is_read(&conversation.cursor) {
            if reader_gone(FOLLOW_INTERVAL) {
                return Ok(Exit::Done);
            }
            source = locate().ok().flatten().unwrap_or(source);
        }
        // After a rewrite the whole file is read again. What lay before the first window is not news.
        let horizon =
            conversation.turns.first().map(Turn::fingerprint).filter(|_| !source.continues(&conversation.cursor));
        let known = conversation.cursor.skipped.clone();
        conversation.update(&source)?;
        warn_of_skipped(&source, &conversation.cursor.skipped, &known);
        let before = horizon.and_then(|first| conversation.turns.iter().position(|turn| turn.fingerprint() == first));
        conversation.turns.iter().take(before.unwrap_or(0)).for_each(|turn| selection.bookmark.mark(turn));
    }
}

/// Says what was left out, if that is more than the `known` that has been said already.
fn warn_of_skipped(source: &Source, skipped: &Skipped, known: &Skipped) {
    let path = source.path.display();
    if skipped.damaged > known.damaged {
        warn(format!("warning: skipped {} in {path}", count(skipped.damaged as usize, "damaged line")));
    }
    if skipped.unknown > known.unknown {
        let kinds = one_line(&Vec::from_iter(skipped.kinds.iter().cloned()).join(", "), 320);
        let records = count(skipped.unknown as usize, "record");
        warn(format!("warning: skipped {records} that ccread cannot read ({kinds}) in {path}"));
    }
}

fn follow_from_nothing(
    context: &Context,
    args: &ReadArgs,
    query: &str,
    since: Option<Millis>,
    locate: &dyn Fn() -> Result<Option<Source>>,
) -> Result<Exit> {
    while locate()?.is_none() {
        if reader_gone(FOLLOW_INTERVAL) {
            return Ok(Exit::Done);
        }
    }
    run(context, args, query, since)
}

fn list_subagents(session: &Source, args: &ReadArgs) -> Result<Exit> {
    let (mut out, subagents) = (Out::default(), session.subagents());
    for (source, description) in &subagents {
        if args.json {
            out.json(&json!({"id": source.id, "description": description, "transcript": source.path.to_string_lossy()}))
        } else {
            out.line(format!("{}  {}", source.id, one_line(description, 100)))
        }?;
    }
    if subagents.is_empty() { Err(Failure::no("that session has no subagent transcripts")) } else { Ok(Exit::Done) }
}
