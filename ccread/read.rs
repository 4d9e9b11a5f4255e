//! Reading one session on this machine, and printing its conversation.

use std::path::PathBuf;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::warn;
use ccmail::results::reading::SubagentLine;
use engine::addressing::address::{self, Purpose};
use engine::addressing::target::Target;
use engine::context::{Context, PEERS};
use engine::failure::{Failure, Result};
use engine::reading::transcripts::{self, current, transcript};
use engine::wording::count;
use mailbox_core::internal::Endpoint;
use mailbox_core::text::one_line;
use session_core::{Conversation, Millis, Session, Skipped, Source, ToolCalls, Turn};

use crate::follow::Follower;
use crate::pager::Pager;
use crate::render::full_address;
use crate::search;
use crate::selection::Selection;

/// The session of this machine that `query` names.
pub fn find(context: &Context, args: &ReadArgs, query: &str) -> Result<Target> {
    if args.here {
        address::resolve_in_repository(context, query)
    } else {
        address::resolve(context, query, Purpose::Read)
    }
}

pub fn run(context: &Context, args: &ReadArgs, query: &str, since: Option<Millis>) -> Result<Exit> {
    let (pattern, target) = (search::pattern(args)?, find(context, args, query)?);
    let session = current(context, target.id.as_str());
    if let Some(session) = &session {
        if needs_heading(args, query, &target.id) {
            introduce(context, args, &target, session);
        }
        warn_of_other_parts(context, args, &target, session);
    }
    let mut follower = Follower::new(context, args, &target.id, session.as_ref());
    let mut source = match transcript(session, args.subagent.as_deref())? {
        Some(source) => source,
        None => {
            warn(format!("{target} has no transcript yet"));
            match args.follow.then(|| follower.await_change(&|_| true)).flatten() {
                Some(source) => source,
                None => return Ok(if pattern.is_some() && !args.follow { Exit::No } else { Exit::Done }),
            }
        }
    };
    if args.subagent.as_deref() == Some("") {
        let subagents = source.subagents().into_iter().map(|(source, about)| (source.id, about, Some(source.path)));
        return list_subagents(context, args, &target.id, subagents.collect());
    }

    let last_day = |_: &String| {
        Conversation::tail(&source, PEERS, ToolCalls::Omitted, 1, |turn| turn.time.is_some())
            .map(|tail| tail.cursor.last_active)
    };
    let anchor = args.from.as_ref().map(last_day).transpose()?.flatten();
    let mut selection = Selection::new(context, args, (&follower.id, &source.id), since, anchor)?;
    let mut conversation = Conversation::new(PEERS, args.tool_calls());
    match args.last {
        // Read only the tail, except in two cases. The bookmark of `--new` counts identical turns from the start of the
        // file, and the tail may lack the turns that `--context` asks for.
        Some(count) if !args.new && args.context.is_none() => {
            conversation = Conversation::tail(&source, PEERS, args.tool_calls(), count, |turn| selection.counts(turn))?
        }
        _ => conversation.update(&source)?,
    }
    transcripts::check_shape(&source, &conversation)?;
    warn_of_skipped(&source, &conversation.cursor.skipped, &Skipped::default());

    while selection.print(&mut conversation.turns)? && args.follow {
        let id = follower.id.clone();
        match follower.await_change(&|source| !source.is_read(&conversation.cursor)) {
            Some(changed) => source = changed,
            None => return Ok(Exit::Done),
        }
        if follower.id != id {
            selection.move_to(&follower.id);
        }
        // A rewritten file is read again from its start. Remember the first turn read so far, so that the turns before
        // it are not printed as new.
        let horizon = match conversation.turns.first().map(Turn::fingerprint) {
            Some(first) if !source.continues(&conversation.cursor) => Some(first),
            _ => None,
        };
        let known = conversation.cursor.skipped.clone();
        conversation.update(&source)?;
        warn_of_skipped(&source, &conversation.cursor.skipped, &known);
        let before = horizon.and_then(|first| conversation.turns.iter().position(|turn| turn.fingerprint() == first));
        for turn in conversation.turns.iter().take(before.unwrap_or(0)) {
            selection.bookmark.mark(turn);
        }
    }
    Ok(selection.conclude())
}

/// Whether to say which session is being read. With `--json` and a full id there is no need: the id cannot match
/// another session, and each line of output has the id.
pub fn needs_heading(args: &ReadArgs, query: &str, id: &Endpoint) -> bool {
    !args.json || query != id.as_str()
}

/// Says on standard error which session is being read.
fn introduce(context: &Context, args: &ReadArgs, target: &Target, session: &Session) {
    let subagent = args.subagent.as_deref().filter(|id| !id.is_empty());
    let subagent = subagent.map_or(String::new(), |id| format!("subagent {} of ", one_line(id, 60)));
    warn(format!("reading {subagent}{}", transcripts::heading(context, session)));
    if let Some(earlier) = transcripts::earlier_id(context, &target.id)
        && args.after.is_none()
    {
        warn(format!("this conversation began under another id. Read that part with: ccread {earlier}"));
    }
}

fn warn_of_other_parts(context: &Context, args: &ReadArgs, target: &Target, session: &Session) {
    if session.diverged {
        let others: Vec<String> = session.copies[1..].iter().map(|copy| copy.path.display().to_string()).collect();
        warn(format!(
            "warning: this session's copies have diverged. This is the one used last; the others are {}",
            others.join(", ")
        ));
    }
    if let Some(next) =
        transcripts::later_id(context, session).filter(|next| next != target.id.as_str() && !args.follow)
    {
        warn_of_later_id(&next);
    }
}

pub fn warn_of_later_id(next: &str) {
    warn(format!("this conversation goes on under another id. Read the rest with: ccread {next}"));
}

/// Warns of skipped records, if there are more than the `known` ones that were already reported.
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

/// Prints `subagents`. Each is an id, a description, and the transcript's path if the transcript is on this machine.
pub fn list_subagents(
    context: &Context,
    args: &ReadArgs,
    session: &Endpoint,
    subagents: Vec<(String, String, Option<PathBuf>)>,
) -> Result<Exit> {
    if subagents.is_empty() {
        return Err(Failure::no("that session has no subagent transcripts"));
    }
    let mut pager = Pager::new(context, args, Some(&full_address(session)), None);
    for (id, description, path) in subagents {
        if args.json {
            let transcript = path.map(|path| path.to_string_lossy().into_owned());
            pager.out.json(&SubagentLine { id, description, transcript, host: session.located().0 })?;
        } else {
            pager.line(format!("{}  {}", one_line(&id, 128), one_line(&description, 100)))?;
        }
    }
    pager.finish()?;
    Ok(Exit::Done)
}
