//! Parses the `git` commands in a tool call, and tells which of them can make a commit.

use std::path::{Path, PathBuf};

use crate::shell::syntax::{self, Output, SimpleCommand};

/// The flags that stop a command such as `git merge` from making a commit.
const IDLE_FLAGS: [&str; 8] =
    ["--dry-run", "--no-commit", "--abort", "--quit", "--ff-only", "--squash", "--rebase", "--help"];

#[derive(Debug)]
pub(super) struct GitCommand {
    pub verb: String,
    pub arguments: Vec<String>,
    /// The directory in which the command runs. `None` if only the shell knew it, as after `cd $DIR`.
    pub directory: Option<PathBuf>,
    /// Whether every earlier command in the call was `git`, `cd`, or a command whose output went to a file.
    pub has_plain_lead: bool,
    pub is_last: bool,
    is_expanded: bool,
}

pub(super) struct GitCalls {
    pub commands: Vec<GitCommand>,
    /// Whether all of the call's output came from git.
    pub is_only_git: bool,
    /// The first paragraph of each word and here-document in the call, on one line. Any may be a commit's subject.
    pub first_lines: Vec<String>,
}

impl GitCalls {
    /// Finds the git commands in `script`, which starts running in `directory`.
    pub fn parse(script: &str, mut directory: Option<PathBuf>, home: &Path) -> GitCalls {
        let all = syntax::commands_run_by(script);
        let (mut commands, mut is_only_git) = (Vec::new(), true);
        let (mut subshell, mut outer_directory) = (None, None);
        for (at, command) in all.iter().enumerate() {
            if command.subshell != subshell {
                if subshell.is_some() {
                    directory.clone_from(&outer_directory);
                }
                outer_directory.clone_from(&directory);
                subshell = command.subshell;
            }
            match command.unwrapped() {
                [cd, target] if cd == "cd" || cd == "pushd" => directory = enter(directory.as_deref(), target, home),
                [git, words @ ..] if git.rsplit('/').next() == Some("git") => {
                    let parsed = GitCommand::parse(words, directory.clone(), home);
                    let is_last = at + 1 == all.len();
                    if let Some(one) = parsed {
                        let is_expanded = command.is_expanded;
                        commands.push(GitCommand { has_plain_lead: is_only_git, is_last, is_expanded, ..one });
                    }
                }
                _ => is_only_git &= command.output == Output::Captured,
            }
        }
        let texts = all.iter().flat_map(|SimpleCommand { words, text, .. }| words.iter().chain([text]));
        GitCalls { commands, is_only_git, first_lines: texts.map(|text| subject_of(text)).collect() }
    }

    pub fn committing(&self) -> impl Iterator<Item = &GitCommand> {
        self.commands.iter().filter(|command| command.can_commit())
    }

    /// How many of the commands are a long-format `git status`, which can print "nothing to commit" though no commit
    /// has failed.
    pub fn long_statuses(&self) -> usize {
        let is_short = |flag: &String| flag.starts_with("-s") || flag == "--short" || flag.starts_with("--porcelain");
        self.commands.iter().filter(|one| one.verb == "status" && !one.arguments.iter().any(is_short)).count()
    }

    /// Whether the first commit id that the call prints is the commit that the call has just made, as in
    /// `git commit -q && git log -1`.
    pub fn prints_new_head(&self) -> bool {
        let mut printing = self.commands.iter().filter(|command| !["add", "rm", "mv"].contains(&&*command.verb));
        let (Some(commit), Some(next)) = (printing.next(), printing.next()) else { return false };
        let is_about_head = |word: &String| {
            word == "HEAD" || word.parse::<u32>().is_ok() || (word.starts_with('-') && is_harmless_to_order(word))
        };
        commit.verb == "commit"
            && commit.can_commit()
            && next.has_plain_lead
            && next.directory == commit.directory
            && ["log", "show", "rev-parse"].contains(&&*next.verb)
            && next.arguments.iter().all(is_about_head)
    }
}

fn is_harmless_to_order(flag: &str) -> bool {
    let name = flag.split('=').next().unwrap_or(flag).trim_end_matches(|digit: char| digit.is_ascii_digit());
    ["-", "-n", "-s", "--oneline", "--short", "--stat", "--format", "--pretty", "--decorate", "--max-count"]
        .contains(&name)
}

impl GitCommand {
    fn parse(words: &[String], mut directory: Option<PathBuf>, home: &Path) -> Option<GitCommand> {
        let mut words = words.iter();
        let verb = loop {
            match words.next()?.as_str() {
                "-C" => directory = enter(directory.as_deref(), words.next()?, home),
                "-c" => _ = words.next(),
                option if option.starts_with("--git-dir") || option.starts_with("--work-tree") => directory = None,
                option if option.starts_with('-') => {}
                verb => break verb.to_owned(),
            }
        };
        Some(GitCommand {
            verb,
            arguments: words.cloned().collect(),
            directory,
            has_plain_lead: true,
            is_last: true,
            is_expanded: false,
        })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.arguments.iter().any(|word| word == flag)
    }

    fn can_commit(&self) -> bool {
        match self.verb.as_str() {
            "commit" => !self.has("--dry-run") && !self.has("--help"),
            "cherry-pick" | "revert" if self.has("-n") => false,
            "cherry-pick" | "revert" | "merge" | "pull" | "am" => !IDLE_FLAGS.iter().any(|flag| self.has(flag)),
            _ => false,
        }
    }

    /// Splits a word such as `-qamFix` into the flags before `m` (`qa`), and the message after `m` (`Fix`).
    fn short_flags(word: &str) -> Option<(&str, Option<&str>)> {
        let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'))?;
        let (flags, message) = letters.split_once('m').map_or((letters, None), |(flags, rest)| (flags, Some(rest)));
        flags.bytes().all(|letter| b"aeinqsv".contains(&letter)).then_some((flags, message))
    }

    /// Whether git prints a line such as `[main 3f9a2c1] Fix the cart` for this command.
    pub fn prints_summary(&self) -> bool {
        let is_quiet = |word: &String| GitCommand::short_flags(word).is_some_and(|(flags, _)| flags.contains('q'));
        !self.has("--quiet") && !self.arguments.iter().any(is_quiet)
    }

    /// The subject of the commit that this command makes, if the command's arguments spell the subject out.
    pub fn subject(&self) -> Option<String> {
        if self.verb != "commit" && self.verb != "merge" {
            return None;
        }
        let mut words = self.arguments.iter();
        let message = loop {
            let word = words.next()?;
            let attached = word.strip_prefix("--message=").or_else(|| GitCommand::short_flags(word)?.1);
            if word == "--message" || attached == Some("") {
                break words.next()?.as_str();
            } else if let Some(message) = attached {
                break message;
            }
        };
        Some(subject_of(message)).filter(|subject| !self.is_expanded || !subject.contains(['$', '`']))
    }
}

/// A commit message's first paragraph, on one line. Models often pass the message as `$(cat <<'EOF' …)`.
fn subject_of(message: &str) -> String {
    let lines = message.lines().skip(usize::from(message.starts_with("$(cat <<")));
    let mut lines: Vec<&str> = lines.skip_while(|line| line.trim().is_empty()).collect();
    if message.starts_with("$(cat <<") && lines.last().is_some_and(|last| last.trim() == ")") {
        lines.truncate(lines.len().saturating_sub(2));
    }
    lines.iter().map(|line| line.trim()).take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

fn enter(directory: Option<&Path>, target: &str, home: &Path) -> Option<PathBuf> {
    match Path::new(target) {
        _ if target.contains(['$', '`']) || target == "-" => None,
        path if path.is_absolute() => Some(path.to_owned()),
        path => path.strip_prefix("~").ok().map(|inside| home.join(inside)).or_else(|| Some(directory?.join(path))),
    }
}
