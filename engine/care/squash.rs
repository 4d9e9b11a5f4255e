//! The commits that a squash-merge has folded into one, which git does not record.

use crate::failure::Result;
use crate::git;

/// A branch is merged soon after its last commit, so only this many unmerged commits are tried as its tip.
const MAX_TIPS: usize = 20;

/// Those of `commits` that were squashed into `squash`.
///
/// Its message may list them. Or one of them is the tip of a branch that makes the very changes that it makes.
pub fn sources(squash: &str, commits: &[&str]) -> Result<Vec<String>> {
    let message = git::run(&["cat-file", "commit", squash])?;
    if let Some((_, list)) = message.split_once("Squashed commit of the following:") {
        let listed = list.lines().filter_map(|line| line.strip_prefix("commit "));
        return Ok(listed.filter(|id| commits.contains(id)).map(str::to_owned).collect());
    }
    let parent = format!("{squash}^");
    let Some(own_changes) = changes(&[&parent, squash]) else { return Ok(Vec::new()) };
    let until_then = format!("--min-age={}", git::list("%ct", &["--no-walk", squash])?.concat());
    let unmerged = |tips: &[&str]| {
        let arguments = ["rev-list", &until_then, "--ignore-missing", "--stdin"];
        let listed = git::feed(&mut git::command(&arguments), format!("{}\n^{squash}\n", tips.join("\n")).as_bytes())?;
        Result::Ok(Vec::from_iter(listed.lines().map(str::to_owned)))
    };
    let with_note = |ids: Vec<String>| ids.into_iter().filter(|id| commits.contains(&id.as_str()));
    let makes_same_changes = |tip: &String| changes(&["--merge-base", &parent, tip]).as_ref() == Some(&own_changes);
    match with_note(unmerged(commits)?).take(MAX_TIPS).find(makes_same_changes) {
        Some(tip) => Ok(with_note(unmerged(&[&tip])?).collect()),
        None => Ok(Vec::new()),
    }
}

/// The lines that are added and removed between two commits, with their files' names. `None` if there are none.
fn changes(commits: &[&str]) -> Option<Vec<String>> {
    let patch = git::run(&[&["diff-tree", "--patch", "--unified=0"], commits].concat()).ok()?;
    let lines: Vec<String> = patch.lines().filter(|line| line.starts_with(['+', '-'])).map(str::to_owned).collect();
    (!lines.is_empty()).then_some(lines)
}
