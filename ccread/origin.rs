//! `--commit` and `--pr`: finding the session that made a commit or a pull request.

use ccmail::checkpoints::checkpoint_line;
use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Tint, short_ids, warn};
use ccmail::results::reading::{CheckpointLine, FoundCheckpoint, RelatedSession, SessionLine, TurnLine};
use engine::care::notes::{Notes, Snapshot};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::reading::commits::CommitQuery;
use engine::reading::provenance::{Artifact, Related, Relation, find_related};
use engine::reading::pull_requests::PullRequestQuery;
use engine::reading::search::{SessionFilter, sessions};
use engine::reading::unshown::UnshownMail;
use engine::repositories::git;
use engine::wording::count;
use session_core::Branches;

use crate::pager::{Entry, Pager};
use crate::render::{TurnPrinter, title};

const MAX_MENTIONS: usize = 10;
const CHECKPOINT_TURNS: usize = 20;

pub fn commit(context: &Context, args: &ReadArgs, revision: &str, filter: SessionFilter) -> Result<Exit> {
    let in_repository = git::is_in_repository();
    let query = match (CommitQuery::new(context, revision, matches!(in_repository, Ok(true))), &in_repository) {
        (Err(_), Err(refusal)) => return Err(Failure::cannot_tell(&refusal.message)),
        (query, _) => query?,
    };
    let checkpoints =
        in_repository.and_then(|is_in| if is_in { Notes::here()?.of_commit(&query) } else { Ok(Vec::new()) });
    // Put the commit's id in the next page's command, because a revision such as `HEAD` may have moved by then.
    let mut pager =
        Pager::new(context, &ReadArgs { commit: Some(query.id.clone()), ..args.clone() }, None, filter.since);
    let is_found = print_related(context, args, &mut pager, filter, &query)?;
    let mut checkpoints = match checkpoints {
        Ok(checkpoints) => checkpoints,
        Err(refusal) if is_found => {
            warn(format!("warning: the commit's history and checkpoints were not read. {}", refusal.message));
            Vec::new()
        }
        Err(refusal) => {
            let id = &query.id;
            return Err(Failure::cannot_tell(format!("no transcript mentions commit {id}, and {}", refusal.message)));
        }
    };
    checkpoints.retain(|snapshot| args.agent.is_none_or(|agent| agent.name() == snapshot.agent));
    if !is_found && checkpoints.is_empty() {
        return Err(Failure::no(format!("no transcript mentions commit {}", query.id)));
    }
    for mut snapshot in checkpoints {
        UnshownMail::of_caller(context).mask(&mut snapshot.turns);
        show_checkpoint(args, &mut pager, &snapshot)?;
    }
    pager.finish()?;
    Ok(Exit::Done)
}

pub fn pull_request(context: &Context, args: &ReadArgs, text: &str, filter: SessionFilter) -> Result<Exit> {
    let (query, mut pager) = (PullRequestQuery::new(context, text)?, Pager::new(context, args, None, filter.since));
    if print_related(context, args, &mut pager, filter, &query)? {
        pager.finish()?;
        return Ok(Exit::Done);
    }
    let place = if query.is_of_this_repository() { " of this repository" } else { "" };
    Err(Failure::no(format!("no transcript mentions pull request {}{place}", query.number))
        .hints(query.is_of_this_repository().then_some("for one of another project, give its address")))
}

fn show_checkpoint(args: &ReadArgs, pager: &mut Pager, snapshot: &Snapshot) -> Result<()> {
    let total = snapshot.turns.len();
    let shown =
        &snapshot.turns[total.saturating_sub(args.last.unwrap_or(if args.json { total } else { CHECKPOINT_TURNS }))..];
    if args.json {
        let conversation = shown.iter().map(|turn| TurnLine::of(&snapshot.session, turn)).collect();
        let line = FoundCheckpoint { checkpoint: CheckpointLine::of(snapshot), relation: "checkpoint", conversation };
        return Ok(pager.out.json(&line)?);
    }
    pager.entry(Entry::tinted(Tint::Bold, "checkpoint", format!(" {}", checkpoint_line(snapshot))))?;
    if shown.len() < total {
        pager.line(format!("{} not shown. All: add --last {total}", count(total - shown.len(), "earlier turn")))?;
    }
    let printer = TurnPrinter::new(snapshot.session.parse()?, args);
    Ok(shown.iter().try_for_each(|turn| printer.turn(pager, turn, true, 0).map(drop))?)
}

/// Prints the sessions that made, linked or mentioned `artifact`. Returns whether there were any.
fn print_related(
    context: &Context,
    args: &ReadArgs,
    pager: &mut Pager,
    filter: SessionFilter,
    artifact: &dyn Artifact,
) -> Result<bool> {
    let (sessions, branches) = (sessions(context, filter), Branches::default());
    let found = find_related(context, &sessions, artifact);
    let short = short_ids(sessions.iter().map(|session| session.id.as_str()));
    let closer = found.iter().filter(|related| related.relation != Relation::Mentioned).count();
    let limit = if args.json { found.len() } else { closer + MAX_MENTIONS };
    for Related { session, relation, evidence } in found.iter().take(limit) {
        let relation = match relation {
            Relation::Made => "made",
            Relation::Linked => "linked",
            Relation::Mentioned => "mentioned",
        };
        if args.json {
            let line =
                RelatedSession { session: SessionLine::of(session, &branches), relation, evidence: evidence.clone() };
            pager.out.json(&line)?;
        } else {
            let rest = format!("  {}  {}\n  {evidence}", session.agent, title(session));
            pager.entry(Entry::tinted(Tint::Bold, format!("{relation:9}  {}", short(&session.id)), rest))?;
        }
    }
    if found.len() > limit {
        pager.line(format!("{} only mention it. All: add --json", count(found.len() - limit, "more session")))?;
    }
    Ok(!found.is_empty())
}
