//! `--all --grep`: one pattern over every session's prose.

use std::sync::Mutex;

use ccmail::address::short_ids;
use ccmail::cli::ccread::Args;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, Tint, local, warn};
use ccmail::world::World;
use mailbox_core::text::one_line;
use regex::bytes::{Regex, RegexBuilder};
use session_core::{Millis, Session, Turn, parallel};

use crate::render::{title, turn_json};

const EXCERPT_CHARS: usize = 200;
/// Sessions are searched in groups of about this many transcript bytes, which bounds the matches held in memory.
const GROUP_BYTES: u64 = 256 << 20;

pub fn compile(pattern: &str, fixed: bool) -> Result<Regex> {
    let source = if fixed { regex::escape(pattern) } else { pattern.to_owned() };
    let built = RegexBuilder::new(&source).case_insensitive(true).multi_line(true).build();
    built.map_err(|error| Failure::usage(error).hint("to search for plain text, add --fixed"))
}

pub fn run(args: &Args, world: &World, pattern: &Regex, since: Option<Millis>) -> Result<Exit> {
    let (sessions, cache) = (crate::sessions(world, args, since), world.cache());
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()));
    // Threads that share a regex contend for its scratch space, and a new copy has to build its automaton again.
    let spare = Mutex::new(Vec::new());
    let search = |session: &Session| {
        let pattern = spare.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_else(|| pattern.clone());
        let mut turns: Vec<Turn> = Vec::new();
        for copy in session.copies.iter().take(if session.diverged { usize::MAX } else { 1 }) {
            let mut found = cache.prose(copy)?.turns(|text| pattern.is_match(text));
            found.retain(|turn| (turn.time.is_none() || turn.time >= since) && !turns.contains(turn));
            turns.extend(found);
        }
        let _ = spare.lock().map(|mut spare| spare.push(pattern));
        Ok::<_, session_core::Error>(turns)
    };
    let (mut out, mut any, mut bytes) = (Out::default(), false, 0);
    let groups = sessions.chunk_by(|_, next| {
        bytes += next.transcript().map_or(0, |source| source.stamp.bytes);
        bytes < GROUP_BYTES || std::mem::take(&mut bytes) == 0
    });
    for group in groups {
        for (session, turns) in group.iter().zip(parallel::map(group, search)) {
            let turns = turns.inspect_err(|error| warn(format!("warning: skipped {error}"))).unwrap_or_default();
            any |= !turns.is_empty();
            if !args.json && !turns.is_empty() {
                out.tinted(Tint::Bold, &short(&session.id), &format!("  {}  {}", session.agent, title(session)))?;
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
        }
    }
    Ok(if any { Exit::Done } else { Exit::No })
}

/// One line of `text` around the first match.
pub fn excerpt(text: &str, pattern: &Regex, width: usize) -> String {
    if width == 0 {
        return one_line(text, usize::MAX);
    }
    let start = text
        .floor_char_boundary(pattern.find(text.as_bytes()).map_or(0, |found| found.start()).saturating_sub(width / 3));
    format!("{}{}", if start > 0 { "…" } else { "" }, one_line(&text[start..], width))
}
