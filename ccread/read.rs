//! One session, as a conversation.

use std::time::Duration;

use ccmail::address::{self, Purpose};
use ccmail::cli::ccread::Args;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, count, reader_gone, warn};
use ccmail::world::{PEERS, World};
use mailbox_core::text::one_line;
use serde_json::json;
use session_core::{Conversation, Millis, Roster, Source, Turn, claude};

use crate::bookmark::Bookmark;
use crate::render::Printer;
use crate::{search, when};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(world: &World, args: &Args, query: &str, since: Option<Millis>) -> Result<Exit> {
    let pattern = args.grep.as_deref().map(|pattern| search::compile(pattern, args.fixed)).transpose()?;
    let target = address::resolve(world, query, Purpose::Read)?;
    let locate = |announce| transcript(world, target.id.as_str(), args.subagent.as_deref(), announce);
    let Some(mut source) = locate(true)? else {
        warn(format!("{target} has no transcript yet"));
        return if args.follow {
            follow_from_nothing(world, args, query, since, &|| locate(false))
        } else {
            Ok(if pattern.is_some() { Exit::No } else { Exit::Done })
        };
    };
    if args.subagent.as_deref() == Some("") {
        return list_subagents(&source, args.json);
    }

    let last_day = |_: &String| {
        Conversation::tail(&source, PEERS, false, 1, |turn| turn.time.is_some()).map(|tail| tail.cursor.last_active)
    };
    let anchor = args.from.as_ref().map(last_day).transpose()?.flatten();
    let start = args.from.as_deref().map(|text| when::parse(text, anchor)).transpose()?.max(since);
    let matches = |turn: &Turn| pattern.as_ref().is_none_or(|pattern| pattern.is_match(turn.text.as_bytes()));
    let wanted = |turn: &Turn| matches(turn) && (turn.time.is_none() || turn.time >= start);

    let mut conversation = Conversation::new(PEERS, args.tools);
    match args.last {
        // A bookmark counts identical turns from the start of the file.
        Some(count) if !args.new => {
            conversation = Conversation::tail(&source, PEERS, args.tools, count, |turn| matches(turn))?
        }
        _ => conversation.update(&source)?,
    }
    if conversation.cursor.is_unknown_shape() {
        return Err(Failure::no(format!("{} is not in a format that ccread knows", source.path.display()))
            .hint("a newer ccmail may read it"));
    }
    if conversation.cursor.damaged > 0 {
        warn(format!(
            "warning: skipped {} in {}",
            count(conversation.cursor.damaged as usize, "damaged line"),
            source.path.display()
        ));
    }

    let saved_at = args.new.then(|| Bookmark::path(world, &source.id));
    let mut bookmark = saved_at.as_deref().map(Bookmark::load).transpose()?.unwrap_or_default();
    let (mut out, mut limit, mut printed) = (Out::default(), args.last, false);
    let mut printer = Printer { session: target.id.as_str(), json: args.json, width: args.width, day: String::new() };
    loop {
        let mut turns = bookmark.unread(&conversation.turns);
        turns.retain(|turn| wanted(turn));
        for turn in &turns[turns.len().saturating_sub(limit.take().unwrap_or(usize::MAX))..] {
            printer.turn(&mut out, turn)?;
            printed = true;
        }
        out.flush()?;
        turns.iter().for_each(|turn| bookmark.mark(turn));
        if let Some(Err(failure)) = saved_at.as_ref().filter(|_| !turns.is_empty()).map(|path| bookmark.save(path)) {
            warn(format!("warning: --new cannot remember this, and will print it again: {}", failure.message));
        }
        if !args.follow {
            return Ok(if printed || pattern.is_none() { Exit::Done } else { Exit::No });
        }
        while source.is_read(&conversation.cursor) {
            if reader_gone(FOLLOW_INTERVAL) {
                return Ok(Exit::Done);
            }
            source = locate(false).ok().flatten().unwrap_or(source);
        }
        // After a rewrite the whole file is read again. What lay before the first window is not news.
        let horizon =
            conversation.turns.first().map(Turn::fingerprint).filter(|_| !source.continues(&conversation.cursor));
        conversation.update(&source)?;
        let before = horizon.and_then(|first| conversation.turns.iter().position(|turn| turn.fingerprint() == first));
        conversation.turns.iter().take(before.unwrap_or(0)).for_each(|turn| bookmark.mark(turn));
    }
}

fn follow_from_nothing(
    world: &World,
    args: &Args,
    query: &str,
    since: Option<Millis>,
    locate: &dyn Fn() -> Result<Option<Source>>,
) -> Result<Exit> {
    while locate()?.is_none() {
        if reader_gone(FOLLOW_INTERVAL) {
            return Ok(Exit::Done);
        }
    }
    run(world, args, query, since)
}

/// The session's current transcript, or that of one of its subagents.
fn transcript(world: &World, id: &str, subagent: Option<&str>, announce: bool) -> Result<Option<Source>> {
    let mut session = Roster::session(&world.machine, None, id);
    // Only a choice between copies needs them read.
    if session.as_ref().is_some_and(|session| session.copies.len() > 1) {
        session = address::described(world, id);
    }
    let Some(session) = session else { return Ok(None) };
    if session.diverged && announce {
        let others: Vec<String> = session.copies[1..].iter().map(|copy| copy.path.display().to_string()).collect();
        warn(format!(
            "warning: this session's copies have diverged. This is the one used last; the others are {}",
            others.join(", ")
        ));
    }
    let Some(prefix) = subagent.filter(|prefix| !prefix.is_empty()) else {
        return Ok(session.copies.into_iter().next());
    };
    let mut matching = session
        .copies
        .iter()
        .flat_map(claude::subagents)
        .filter(|(source, _)| source.id.starts_with(prefix.trim_start_matches("agent-")));
    match (matching.next(), matching.next()) {
        (Some((source, _)), None) => Ok(Some(source)),
        _ => Err(Failure::no(format!("{:?} does not name one subagent", one_line(prefix, 60)))
            .hint(format!("list them with: ccread {id} --subagent"))),
    }
}

fn list_subagents(session: &Source, json: bool) -> Result<Exit> {
    let (mut out, subagents) = (Out::default(), claude::subagents(session));
    for (source, description) in &subagents {
        if json {
            out.json(&json!({"id": source.id, "description": description, "transcript": source.path.to_string_lossy()}))
        } else {
            out.line(format!("{}  {}", source.id, one_line(description, 100)))
        }?;
    }
    if subagents.is_empty() { Err(Failure::no("that session has no subagent transcripts")) } else { Ok(Exit::Done) }
}
