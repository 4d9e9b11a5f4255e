//! `ccread`'s flags.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use session_core::{Agent, Millis, ToolCalls};

use super::short_text;

const LISTINGS: [&str; 6] = ["all", "doing", "commit", "pr", "file", "overlap"];

/// List agent sessions, and read what they said.
#[derive(Clone, Debug, clap::Parser)]
#[command(
    name = "ccread",
    version,
    after_help = "WHEN is a date (2026-07-29, 2026/07/29, yesterday), a time (06:00), both, or an age (2h, 3d)."
)]
pub struct ReadArgs {
    /// An id, an id prefix, @name, or any part of a title, branch or directory. Add @HOST for a linked host
    #[arg(group = "what")]
    pub session: Option<String>,
    /// Only sessions and turns from this time on
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Show what each live session, or SESSION, was asked, has said and is running
    #[arg(long, conflicts_with_all = ["all", "commit", "pr", "file", "overlap"])]
    pub doing: bool,
    /// Read only this folder of Claude Code transcripts [default: $CCREAD_ROOT]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Only this agent's sessions
    #[arg(long, value_name = "NAME", value_parser = agents::named)]
    pub agent: Option<Agent>,
    /// Only sessions in this repository or directory. An agent may run this form with no prompt
    #[arg(long)]
    pub here: bool,
    /// Add the sessions of the linked hosts to the list
    #[arg(long, conflicts_with_all = ["session", "doing", "here", "grep", "commit", "pr", "file", "overlap"])]
    pub hosts: bool,
    /// Only the last N turns, or the newest N matches
    #[arg(long, value_name = "N", conflicts_with_all = ["doing", "pr", "file", "overlap"])]
    pub last: Option<usize>,
    /// Start at this time. A bare time of day is on the session's last day
    #[arg(long, value_name = "WHEN", requires = "session", conflicts_with_all = LISTINGS)]
    pub from: Option<String>,
    /// Add a line for each tool call
    #[arg(long, conflicts_with_all = ["doing", "commit", "pr", "file", "overlap"])]
    pub tools: bool,
    /// Only turns that match, ignoring case
    #[arg(long, value_name = "REGEX", value_parser = short_text, allow_hyphen_values = true)]
    pub grep: Option<String>,
    /// Also N turns on each side of a match
    #[arg(long, value_name = "N", requires = "grep", conflicts_with_all = ["new", "follow"])]
    pub context: Option<usize>,
    /// Take the pattern as plain text
    #[arg(long, requires = "grep")]
    pub fixed: bool,
    /// Cut each turn to N characters, with a mark. 0 means no limit
    #[arg(long, value_name = "N")]
    pub width: Option<usize>,
    /// Only turns that this reader has not read before
    #[arg(long, requires = "session", conflicts_with_all = LISTINGS)]
    pub new: bool,
    /// Keep printing turns as they are written
    #[arg(long, requires = "session", conflicts_with_all = LISTINGS)]
    pub follow: bool,
    /// Read one of the session's subagents, or list them
    #[arg(long, value_name = "ID", requires = "session", conflicts_with_all = LISTINGS, num_args = 0..=1, default_missing_value = "")]
    pub subagent: Option<String>,
    /// Search every session, or list them all
    #[arg(long, group = "what")]
    pub all: bool,
    /// Find the session that made a commit, given any revision that git resolves
    #[arg(long, value_name = "REV", value_parser = short_text, group = "what", conflicts_with = "grep")]
    pub commit: Option<String>,
    /// Find the session that opened a pull request, given its number or its address
    #[arg(long, value_name = "NUMBER", value_parser = short_text, group = "what", conflicts_with = "grep")]
    pub pr: Option<String>,
    /// List the sessions that edited a file, in any worktree. Edits made through a shell are not seen
    #[arg(long, value_name = "PATH", group = "what", conflicts_with = "grep")]
    pub file: Option<PathBuf>,
    /// List the files that two running sessions have both edited. It locks nothing, and sees no shell's edits
    #[arg(long, group = "what", conflicts_with = "grep")]
    pub overlap: bool,
    /// Go on behind an earlier page, whose last line gives this value
    #[arg(long, value_name = "CURSOR", conflicts_with_all = ["new", "json"])]
    pub after: Option<PageCursor>,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

impl ReadArgs {
    pub fn tool_calls(&self) -> ToolCalls {
        if self.tools { ToolCalls::Included } else { ToolCalls::Omitted }
    }
}

/// Where a page has ended.
#[derive(Clone, Copy, Debug)]
pub struct PageCursor {
    /// How many entries it and the pages before it have had.
    pub shown: usize,
    /// When the first page was printed. What came later must not shift the entries.
    pub as_of: Millis,
}

impl FromStr for PageCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<PageCursor, Self::Err> {
        let parse =
            |(shown, as_of): (&str, &str)| Some(PageCursor { shown: shown.parse().ok()?, as_of: as_of.parse().ok()? });
        text.split_once(':').and_then(parse).ok_or("copy it from the last line of the page before")
    }
}

impl fmt::Display for PageCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.shown, self.as_of)
    }
}
