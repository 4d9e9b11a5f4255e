//! `--doing`: what each running session is working on.

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Tint, short_ids, warn};
use ccmail::results::reading::{DoingLine, SessionLine};
use engine::addressing::address;
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::reading::search::{SessionFilter, sessions};
use engine::reading::transcripts::running_subagents;
use engine::reading::unshown::{MASK, UnshownMail};
use engine::turn_end::blocked_on;
use engine::wording::short_path;
use mailbox_core::text::one_line;
use session_core::{Activity, Branches, Session, Status};

use crate::list::{Addresses, age, mark};
use crate::pager::{Entry, Pager};

const LINE_CHARS: usize = 240;

pub fn one(context: &Context, args: &ReadArgs, query: &str) -> Result<Exit> {
    let target = crate::read::find(context, args, query)?;
    let session = address::described(context, target.id.as_str());
    let session = session.ok_or_else(|| Failure::no(format!("{target} has no transcript and no running agent")))?;
    print(context, args, Pager::new(context, args, Some(&session.id), None), &[&session], &[])
}

pub fn all(context: &Context, args: &ReadArgs, filter: SessionFilter) -> Result<Exit> {
    // A session with an unknown status counts as running if it was active recently.
    let is_live = |session: &&Session| {
        let is_fresh = mark(session.last_active) == "active" || args.since.is_some();
        session.status.is_running() || (session.status == Status::Unknown && is_fresh)
    };
    let sessions = sessions(context, filter);
    let mut live: Vec<&Session> = sessions.iter().filter(is_live).collect();
    if live.is_empty() {
        warn("no session is running. List them all with: ccread");
    }
    live.sort_by_key(|session| session.status);
    print(context, args, Pager::new(context, args, None, filter.since), &live, &sessions)
}

/// Prints the `shown` sessions. Each short id is made long enough to differ from the ids of `others`.
fn print(context: &Context, args: &ReadArgs, mut pager: Pager, shown: &[&Session], others: &[Session]) -> Result<Exit> {
    let (addresses, branches, unshown) =
        (Addresses::read(context), Branches::default(), UnshownMail::of_caller(context));
    let (short, caller) =
        (short_ids(others.iter().map(|session| session.id.as_str())), context.caller().ok().flatten());
    let width = args.width.map_or(LINE_CHARS, |width| if width == 0 { usize::MAX } else { width });
    for session in shown {
        let activity = session.transcript().map(Activity::with_prompt).transpose();
        let activity =
            activity.inspect_err(|error| warn(format!("warning: {error}"))).ok().flatten().unwrap_or_default();
        let masked =
            |text: String| if unshown.may_be_in_command(&text, session.last_active) { MASK.to_owned() } else { text };
        let blocked = activity.question().map(str::to_owned).or_else(|| {
            let stated = session.clients.iter().find_map(|client| client.waiting_for.clone());
            (session.status == Status::Waiting).then(|| stated.unwrap_or_else(|| blocked_on(session, &activity)))
        });
        // Ignore a stopped session's open calls, which a killed client leaves behind.
        let call = if session.status == Status::Stopped { None } else { activity.open_calls.last() };
        let tool = call.map(|call| masked(call.to_string()));
        let (subagents, prompt) = (running_subagents(session, &activity), activity.prompt(engine::context::PEERS));
        let is_caller = caller.as_ref().is_some_and(|caller| caller.id == session.id);
        if args.json {
            pager.out.json(&DoingLine {
                session: SessionLine::of(session, &branches),
                last_words: activity.last_words,
                tool: tool.map(|tool| one_line(&tool, usize::MAX)),
                blocked_on: blocked,
                addresses: addresses.of(session),
                prompt,
                subagents,
                you: is_caller,
            })?;
            continue;
        }
        let (agent, status, title) = (session.agent, session.status, addresses.with_title(session));
        let you = if is_caller { "  <- you" } else { "" };
        let mut text = format!("  {agent}  {status}  {}  {title}{you}", age(session.last_active));
        let branch = branches.of(session).map_or(String::new(), |branch| format!(", on {branch}"));
        let lines = [
            ("in", session.cwd.as_ref().map(|cwd| short_path(&context.machine().home, cwd) + &branch)),
            ("asked", prompt),
            ("said", activity.last_words),
            ("running", tool),
            ("subagents", Some(subagents.join("; ")).filter(|all| !all.is_empty())),
            ("blocked on", blocked),
            ("failed", session.error.clone()),
        ];
        for (label, value) in lines {
            text.extend(value.map(|value| format!("\n  {label}: {}", one_line(&value, width))));
        }
        pager.entry(Entry::tinted(Tint::Bold, short(&session.id), text))?;
    }
    pager.finish()?;
    Ok(Exit::Done)
}
