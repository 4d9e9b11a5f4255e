//! `--commit` and `--pr`: the session that made something.

use ccmail::checkpoints::{checkpoint_json, checkpoint_line};
use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Out, Tint, short_ids};
use engine::care::notes::{Notes, Snapshot};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::reading::provenance::{Artifact, Relation, find_related};
use engine::reading::search::{SessionFilter, sessions};
use engine::wording::count;
use serde_json::json;

use crate::render::{TurnPrinter, session_json, title, turn_json};

const MAX_MENTIONS: usize = 10;
const CHECKPOINT_TURNS: usize = 20;

pub fn commit(context: &Context, args: &ReadArgs, sha: &str, filter: SessionFilter) -> Result<Exit> {
    let sha = sha.to_ascii_lowercase();
    let artifact = Artifact::commit(&sha)?;
    let mut checkpoints = Notes::here().and_then(|notes| Ok(notes.on(&notes.commit(&sha)?))).unwrap_or_default();
    checkpoints.retain(|snapshot| args.agent.is_none_or(|agent| agent.name() == snapshot.agent));
    let reported = print_related(context, args, filter, &artifact, &format!("commit {sha}"));
    checkpoints.iter().try_for_each(|snapshot| show_checkpoint(args, snapshot))?;
    if checkpoints.is_empty() { reported } else { Ok(Exit::Done) }
}

pub fn pull_request(context: &Context, args: &ReadArgs, text: &str, filter: SessionFilter) -> Result<Exit> {
    let artifact = Artifact::pull_request(text)?;
    print_related(
        context,
        args,
        filter,
        &artifact,
        &format!("pull request {}", artifact.pull_request.unwrap_or_default()),
    )
}

fn show_checkpoint(args: &ReadArgs, snapshot: &Snapshot) -> Result<()> {
    let (mut out, total) = (Out::default(), snapshot.turns.len());
    let shown =
        &snapshot.turns[total.saturating_sub(args.last.unwrap_or(if args.json { total } else { CHECKPOINT_TURNS }))..];
    if args.json {
        let mut line = checkpoint_json(snapshot);
        (line["relation"], line["conversation"]) =
            (json!("checkpoint"), shown.iter().map(|turn| turn_json(&snapshot.session, turn)).collect());
        return Ok(out.json(&line)?);
    }
    out.tinted(Tint::Bold, "checkpoint", &format!(" {}", checkpoint_line(snapshot)))?;
    if shown.len() < total {
        out.line(format!("{} not shown. All: add --last {total}", count(total - shown.len(), "earlier turn")))?;
    }
    let mut printer =
        TurnPrinter { session: snapshot.session.parse()?, json: false, width: args.width, day: String::new() };
    Ok(shown.iter().try_for_each(|turn| printer.turn(&mut out, turn))?)
}

fn print_related(
    context: &Context,
    args: &ReadArgs,
    filter: SessionFilter,
    artifact: &Artifact,
    what: &str,
) -> Result<Exit> {
    let sessions = sessions(context, filter);
    let found = find_related(context, &sessions, artifact);
    if found.is_empty() {
        return Err(Failure::no(format!("no transcript mentions {what}")));
    }
    let (mut out, short) = (Out::default(), short_ids(sessions.iter().map(|session| session.id.as_str())));
    let limit = if args.json {
        found.len()
    } else {
        MAX_MENTIONS + found.iter().filter(|((relation, _), _)| *relation != Relation::Mentioned).count()
    };
    for ((relation, evidence), session) in found.iter().take(limit) {
        let relation = match relation {
            Relation::Made => "made",
            Relation::Linked => "linked",
            Relation::Mentioned => "mentioned",
        };
        if args.json {
            let mut line = session_json(session);
            (line["relation"], line["evidence"]) = (json!(relation), json!(evidence));
            out.json(&line)?;
        } else {
            out.tinted(
                Tint::Bold,
                &format!("{relation:9}  {}", short(&session.id)),
                &format!("  {}  {}\n  {evidence}", session.agent, title(session)),
            )?;
        }
    }
    if found.len() > limit {
        out.line(format!("{} only mention it. All: add --json", count(found.len() - limit, "more session")))?;
    }
    Ok(Exit::Done)
}
