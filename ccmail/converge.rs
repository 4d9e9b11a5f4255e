//! `ccmail converge`: linking a repository's sessions into its main checkout, and printing the result.

use agents::claude::care::converge::{self, ConvergeTask, LIVE_PRICE, PRICE};
use ccmail::cli::ccmail::Converge;
use ccmail::cli::effect;
use ccmail::exit::Exit;
use ccmail::output::{Format, Out, warn};
use engine::context::Context;
use engine::failure::Result;
use engine::wording::count;

pub fn run(context: &Context, args: &Converge, format: Format) -> Result<Exit> {
    let task = match args {
        Converge { undo: true, .. } => ConvergeTask::Undo,
        Converge { live_worktrees: true, .. } => ConvergeTask::LinkLiveWorktrees,
        _ => ConvergeTask::Link,
    };
    let (outcome, mut out) = (converge::run(context, task, effect(args.dry_run))?, Out::default());
    for problem in &outcome.skipped {
        warn(format!("skipped {problem}"));
    }
    let (would, linked) = (if args.dry_run { "would " } else { "" }, outcome.linked.len());
    if format.is_json() {
        out.json(&outcome)?;
    } else if args.quiet {
    } else if args.undo {
        out.line(format!(
            "{would}remove{} {}",
            if args.dry_run { "" } else { "d" },
            count(outcome.unlinked.len(), "link")
        ))?;
    } else {
        let left_out = [
            (outcome.live_worktrees, "live-worktree session"),
            (outcome.subagent_worktrees, "subagent-worktree session"),
            (outcome.subagent_files, "subagents/ file"),
            (outcome.live_files, ".live.jsonl file"),
        ];
        let left_out: Vec<String> =
            left_out.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)).collect();
        let left_out = if left_out.is_empty() { String::new() } else { format!("; left out {}", left_out.join(", ")) };
        let verb = if args.dry_run { "would link" } else { "linked" };
        out.line(format!("{verb} {} into {}{left_out}", count(linked, "session"), outcome.main.display()))?;
        if linked > 0 {
            out.line(format!("{}{PRICE}", if args.live_worktrees { format!("{LIVE_PRICE} ") } else { String::new() }))?;
        }
    }
    Ok(Exit::Done)
}
