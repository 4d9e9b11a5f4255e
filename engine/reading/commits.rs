//! Decides whether a tool call made a given commit.
//!
//! Either git's summary line for the commit is in the call's result, or the call ran a command that makes such a
//! commit, in the commit's worktree and at the commit's time, and nothing shows that the command failed.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use session_core::{Checkout, Millis, Session};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::reading::git_calls::{GitCalls, GitCommand};
use crate::reading::lineage::{Commit, Lineage, Move};
use crate::reading::places::resolve;
use crate::reading::provenance::{Artifact, Claim, FinishedCall, Proof};
use crate::reading::search::compile;
use crate::repositories::git;
use crate::repositories::here::Here;
use crate::wording::rfc3339;

const MIN_DIGITS: usize = 7;
/// How much earlier than its tool call a commit's time can be. git rounds times down to the second, and a client may
/// record a call a moment after starting it.
const CALL_LAG_MS: Millis = 2000;
/// A tool call that makes a commit starts or ends within this time of the commit.
const NEARBY_MS: Millis = 600_000;

type Pattern = LazyLock<Option<regex::Regex>>;

static SUMMARY: Pattern = LazyLock::new(|| regex::Regex::new(r"\[[^\]\n]+ ([0-9a-f]{7,64})\] ?(.*)").ok());
static FIRST_ID: Pattern = LazyLock::new(|| regex::Regex::new(r"(?m)^(?:commit )?([0-9a-f]{7,64})\b").ok());
static NOTHING_STAGED: Pattern =
    LazyLock::new(|| regex::Regex::new(r"(?m)^(nothing (added )?to commit|no changes added to commit)").ok());
/// Matches output in which git gave up, or whose first line is the client saying that the call was never run.
static STOPPED: Pattern = LazyLock::new(|| {
    let of_client =
        r"was rejected|user (has )?(rejected|denied|declined)|(was|been) denied|(cancelled|aborted) by|hook error";
    regex::Regex::new(&format!(
        r"(?m:^Aborting|^fatal: .*index\.lock)|\A(?i:.*({of_client}|blocked by|requires approval))"
    ))
    .ok()
});
static NOT_MERGED: Pattern =
    LazyLock::new(|| regex::Regex::new(r"(?m)^(Already up.to.date|Fast-forward|CONFLICT)").ok());
/// Matches output which shows that some command of the call failed.
static FAILED: Pattern =
    LazyLock::new(|| regex::Regex::new(r"(?im)^(fatal|error):|exit(ed with)? (code|status):? [1-9]").ok());

fn is_in(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().is_none_or(|pattern| pattern.is_match(text))
}

/// Whether one commit id is an abbreviation of the other.
fn is_same(one: &str, other: &str) -> bool {
    !one.is_empty() && !other.is_empty() && (one.starts_with(other) || other.starts_with(one))
}

/// The commit that a user has asked about.
pub struct CommitQuery {
    /// The commit's full id. If this repository lacks the commit, only as much of the id as the user gave.
    pub id: String,
    /// The commit's earlier versions and reflog entries. `None` if this repository lacks the commit.
    pub lineage: Option<Lineage>,
    mention: Regex,
    here: Here,
    home: PathBuf,
}

impl CommitQuery {
    /// `can_ask_git` is whether the current directory is in a repository in which git works.
    pub fn new(context: &Context, revision: &str, can_ask_git: bool) -> Result<CommitQuery> {
        let (resolved, here) = (can_ask_git.then(|| git::resolve(revision)).flatten(), Here::current(context)?);
        let id = resolved.clone().unwrap_or_else(|| revision.to_ascii_lowercase());
        if !(MIN_DIGITS..=64).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Failure::usage(format!("git knows no commit {revision:?} here"))
                .hint("run this in its repository, or give 7 to 64 digits of its id"));
        }
        // Match any abbreviation of the id, or any longer id that starts with the given digits.
        let (start, rest) = id.split_at(MIN_DIGITS);
        let any_length = rest.chars().rev().fold("[0-9a-f]*".to_owned(), |rest, digit| format!("(?:{digit}{rest})?"));
        Ok(CommitQuery {
            lineage: here.repository().zip(resolved).map(|(repository, id)| Lineage::of(repository, &id)),
            mention: compile(&format!(r"\b{start}{any_length}\b"))?,
            home: context.machine().home.clone(),
            id,
            here,
        })
    }

    fn commits(&self) -> &[Commit] {
        self.lineage.as_ref().map_or(&[], |lineage| &lineage.commits)
    }

    /// The commit's id, and the ids of the commits that it was rewritten from.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        let earlier = self.commits().iter().skip(1).map(|commit| commit.id.as_str());
        std::iter::once(self.id.as_str()).chain(earlier).filter(|id| !id.is_empty())
    }

    fn judge(&self, id: &str, commit: Option<&Commit>, call: &Trial<'_>) -> Option<(Proof, String)> {
        let is_timely = commit.zip(call.times.as_ref()).map(|(commit, times)| times.contains(&commit.committed_at));
        if let Some(line) = call.summary_of(id, is_timely) {
            return Some((Proof::Printed, line.to_owned()));
        }
        let is_new_head = call.git.prints_new_head() && call.first_id().is_some_and(|first| is_same(first, id));
        let has_made_it = |command: &GitCommand| {
            let is_named = |subject: String| {
                commit.map_or(call.call.output.contains(&subject), |commit| commit.subject == subject)
            };
            // In `git commit; git log -1`, unlike with `&&`, the old head is printed even if a hook refused the commit.
            // So without `&&`, the subject has to match too.
            let is_chained = !call.call.input.contains([';', '\n']) && !call.is_conditional();
            call.has_run(command) && (is_chained || command.subject().is_some_and(is_named))
        };
        if is_new_head && is_timely != Some(false) && call.git.committing().any(has_made_it) {
            return Some((Proof::Inferred, format!("{} as the new head", &id[..MIN_DIGITS])));
        }
        if is_timely != Some(true) {
            return None;
        }
        let (commit, lineage) = commit.zip(self.lineage.as_ref())?;
        // Each committing command has printed the commit that it made, and none of those is the commit `id`.
        if !id.is_empty() && call.summaries.len() >= call.git.committing().count() {
            return None;
        }
        let fits = |command: &GitCommand| call.has_run(command) && self.fits(command, commit, lineage, call);
        call.git.committing().any(fits).then(|| (Proof::Inferred, "git has its time and its worktree".to_owned()))
    }

    /// Whether `commit`, which was made while the call ran, is the commit that `command` makes.
    fn fits(&self, command: &GitCommand, commit: &Commit, lineage: &Lineage, call: &Trial<'_>) -> bool {
        let creation = lineage.creation(commit);
        let is_named = match command.subject() {
            Some(subject) if subject == commit.subject => true,
            // A hook may have put a ticket number before the subject, so this neither proves nor rules out a match.
            Some(subject) if commit.subject.ends_with(&subject) => false,
            Some(_) => return false,
            None => call.git.first_lines.contains(&commit.subject) || call.is_applying(&commit.subject),
        };
        if creation.is_some_and(|creation| !is_done_by(creation, command)) {
            return false;
        }
        match (creation.and_then(|creation| creation.worktree.as_deref()), &command.directory) {
            (Some(worktree), Some(directory)) => {
                let is_rival = |other: &&Move| {
                    let is_timely = call.times.as_ref().is_some_and(|times| times.contains(&other.entry.time));
                    let is_alike = is_done_by(other, command)
                        && command.subject().is_none_or(|own| other.entry.action.ends_with(&own));
                    is_timely && is_alike && other.worktree.as_deref() == Some(worktree)
                };
                let is_alone = || lineage.creations().filter(is_rival).count() <= call.git.committing().count();
                is_in_worktree(directory, worktree) && (is_named || (!call.is_conditional() && is_alone()))
            }
            // Only a branch's reflog has the commit, so the worktree in which it was made has been removed.
            (None, Some(directory)) if creation.is_some() && !directory.exists() => is_named,
            (_, directory) => {
                let directory = directory.as_deref().or(call.call.directory.as_deref());
                is_named && directory.is_some_and(|directory| self.here.has_directory(&resolve(directory)))
            }
        }
    }
}

fn is_in_worktree(directory: &Path, worktree: &Path) -> bool {
    let (directory, worktree) = (resolve(directory), resolve(worktree));
    if worktree.exists() {
        directory.exists() && Checkout::around(&directory).and_then(|checkout| checkout.top) == Some(worktree)
    } else {
        directory.starts_with(worktree)
    }
}

/// Whether `command` is the kind of git command that writes the reflog entry `creation`.
fn is_done_by(creation: &Move, command: &GitCommand) -> bool {
    let mut words = creation.operation().split(' ');
    match (words.next().unwrap_or_default(), command.verb.as_str()) {
        ("commit", "commit") => command.has("--amend") == (words.next() == Some("(amend)")),
        ("commit", _) => command.has("--continue") && words.next() != Some("(amend)"),
        ("merge", "merge") => words.all(|merged| command.has(merged)),
        (done, verb) => done == verb && !creation.operation().ends_with(')'),
    }
}

/// A finished tool call, with its git commands and its output parsed.
struct Trial<'a> {
    call: &'a FinishedCall<'a>,
    git: GitCalls,
    /// The range of times that a commit made by the call can have.
    times: Option<RangeInclusive<Millis>>,
    /// Each summary line, such as `[main 3f9a2c1] Fix`, in the call's output: the whole line, the id and the subject.
    summaries: Vec<(&'a str, [&'a str; 2])>,
}

impl Trial<'_> {
    fn summary_of(&self, id: &str, is_timely: Option<bool>) -> Option<&str> {
        let &(line, [_, subject]) = self.summaries.iter().find(|(_, [printed, _])| is_same(printed, id))?;
        let expected = self.git.committing().filter(|command| command.prints_summary()).count();
        // Another program in the same tool call may have printed a commit's summary line from an old log.
        // So check that this call's `git commit` printed the line.
        let is_own = || {
            let is_named = self.git.first_lines.iter().any(|line| line == subject.trim());
            let spells_subjects = self.git.committing().all(|command| command.subject().is_some());
            self.summaries.len() <= expected
                && (is_named || (is_timely != Some(false) && !spells_subjects) || is_timely == Some(true))
                && !self.had_nothing_to_commit()
        };
        (expected > 0 && (self.git.is_only_git || is_own())).then_some(line)
    }

    fn first_id(&self) -> Option<&str> {
        Some(FIRST_ID.as_ref()?.captures(self.call.output)?.get(1)?.as_str())
    }

    fn is_applying(&self, subject: &str) -> bool {
        self.call.output.lines().any(|line| line.strip_prefix("Applying: ") == Some(subject))
    }

    fn is_conditional(&self) -> bool {
        self.call.input.contains("||") || self.call.input.split_whitespace().any(|word| word == "then")
    }

    fn had_nothing_to_commit(&self) -> bool {
        NOTHING_STAGED.iter().flat_map(|pattern| pattern.find_iter(self.call.output)).count() > self.git.long_statuses()
    }

    /// Whether the call's output is consistent with `command` having made a commit. An error in the output may come
    /// from a later command.
    fn has_run(&self, command: &GitCommand) -> bool {
        let (output, subject) = (self.call.output, command.subject());
        let may_be_later = command.has_plain_lead && !command.is_last && subject.is_some();
        let without_subject = subject.map_or(output.to_owned(), |subject| output.replace(&subject, ""));
        !self.had_nothing_to_commit()
            && !is_in(&STOPPED, &without_subject)
            && (command.verb == "commit" || !is_in(&NOT_MERGED, output))
            && (may_be_later || !is_in(&FAILED, output))
    }
}

impl Artifact for CommitQuery {
    /// A quiet commit leaves no id in the transcript, so also look for timestamps from the hour of the commit.
    fn needles(&self, session: &Session) -> Vec<String> {
        let times = self.commits().iter().map(|commit| commit.committed_at);
        let times = times.filter(|&time| session.last_active >= Some(time) || session.status.is_running());
        let nearby = times.flat_map(|time| [time.saturating_sub(NEARBY_MS), time + NEARBY_MS]);
        let hours = nearby.map(|time| rfc3339(time).chars().take("2026-07-29T06:".len()).collect());
        let mut needles: Vec<String> = self.ids().map(|id| id[..MIN_DIGITS].to_owned()).chain(hours).collect();
        needles.sort();
        needles.dedup();
        needles
    }

    fn mention(&self) -> &Regex {
        &self.mention
    }

    fn may_make(&self, _tool: &str, input: &str) -> bool {
        input.contains("git")
    }

    fn claims(&self, call: &FinishedCall<'_>) -> Vec<Claim> {
        let git = GitCalls::parse(call.input, call.directory.clone(), &self.home);
        if git.committing().next().is_none() {
            return Vec::new();
        }
        let summaries = SUMMARY.iter().flat_map(|pattern| pattern.captures_iter(call.output));
        let trial = Trial {
            times: call.started_at.zip(call.ended_at).map(|(start, end)| start.saturating_sub(CALL_LAG_MS)..=end),
            summaries: summaries.map(|found| found.extract()).collect(),
            call,
            git,
        };
        let unknown = self.commits().is_empty().then_some((self.id.as_str(), None));
        let commits = self.commits().iter().map(|commit| (commit.id.as_str(), Some(commit))).chain(unknown);
        let claim = |(version, (id, commit))| {
            let (proof, sign) = self.judge(id, commit, &trial)?;
            let since =
                if version > 0 { format!(", since rewritten as {}", &self.id[..MIN_DIGITS]) } else { String::new() };
            Some(Claim { version, proof, sign: sign + &since })
        };
        commits.enumerate().filter_map(claim).collect()
    }
}
