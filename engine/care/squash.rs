//! Finds the commits that a squash-merge folded into one, which git does not record.

use crate::failure::Result;
use crate::repositories::git;

/// How many unmerged commits are tried as the squashed branch's tip. A branch is merged soon after its last commit.
const MAX_TIPS: usize = 30;

/// The commits that were squashed into `squash`, the latest first.
///
/// The message of `squash` may list the commits. Otherwise, look among `candidates` for a branch that makes exactly the
/// same changes as `squash`.
pub fn sources(squash: &str, candidates: &[&str]) -> Result<Vec<String>> {
    let message = git::run(&["cat-file", "commit", squash])?;
    if let Some((_, list)) = message.split_once("Squashed commit of the following:") {
        let listed = list.lines().filter_map(|line| line.strip_prefix("commit "));
        return Ok(listed.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).map(str::to_owned).collect());
    }
    let parent = format!("{squash}^");
    let Some(own_changes) = changes(&[&parent, squash]) else { return Ok(Vec::new()) };
    let until_then = format!("--min-age={}", git::list("%ct", &["--no-walk", squash])?.concat());
    let unmerged = |tips: &[&str]| {
        let arguments = ["rev-list", &until_then, "--ignore-missing", "--stdin"];
        let listed = git::feed(&mut git::command(&arguments), format!("{}\n^{squash}\n", tips.join("\n")).as_bytes())?;
        Result::Ok(Vec::from_iter(listed.lines().map(str::to_owned)))
    };
    let makes_same_changes = |tip: &String| changes(&["--merge-base", &parent, tip]).as_ref() == Some(&own_changes);
    // Rule out descendants of the squash: an empty commit on top of the squash has the same changes too.
    let is_no_descendant = |tip: &String| git::run(&["merge-base", "--is-ancestor", squash, tip]).is_err();
    let mut tips = unmerged(candidates)?.into_iter().take(MAX_TIPS).filter(makes_same_changes);
    tips.find(is_no_descendant).map_or(Ok(Vec::new()), |tip| unmerged(&[&tip]))
}

/// The lines that are added and removed between two commits, with their files' names. `None` if there are none.
fn changes(commits: &[&str]) -> Option<Vec<String>> {
    let patch = git::run(&[&["diff-tree", "--patch", "--unified=0"], commits].concat()).ok()?;
    let lines: Vec<String> = patch.lines().filter(|line| line.starts_with(['+', '-'])).map(str::to_owned).collect();
    (!lines.is_empty()).then_some(lines)
}
