//! `ccmail`'s subcommands and flags.

use std::path::PathBuf;
use std::time::Duration;

use mailbox_core::{MessageId, SessionId};

use session_core::Agent;

use super::duration;

/// Set up, diagnose and look after mail between agent sessions.
#[derive(Debug, clap::Parser)]
#[command(name = "ccmail", version, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make the installed agents reachable, or undo that
    Setup(Setup),
    /// Check the installation and the mailbox, and give the fix for each fault
    Doctor,
    /// Print a completion script for all four commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// What `ccmail setup` has an agent run between the steps of a turn
    #[command(hide = true)]
    Hook(Hook),
    /// Print the calling session, and how it is known
    Whoami,
    /// Print what is known of messages, or go on waiting for them
    Status(Status),
    /// Print one message
    Show(Show),
    /// Print the caller's unseen mail
    Inbox(Inbox),
    /// Withdraw a message that no channel has had yet
    Cancel {
        /// A message id
        message: MessageId,
    },
    /// Print who told whom what
    Log(Log),
    /// Watch every session and the traffic, in a terminal
    Top,
    /// Take the address @NAME
    Name(Name),
    /// Block until a session has been shown its mail and is idle, waiting or stopped
    Wait(Wait),
    /// Continue a stopped session, in its own account and directory
    Resume(Resume),
    /// Start a Claude Code session under an id that is printed first
    New(New),
    /// Open a Claude Code session in Claude Desktop
    Open(Open),
    /// Give a Claude Code session a title
    Rename(Rename),
    /// Copy a Claude Code session whose directory is gone to one that exists
    Recover(Recover),
    /// Make this repository's Claude Code sessions resumable from its main checkout
    Converge(Converge),
    /// End an idle Claude Code session in another terminal, and continue it here
    Adopt(Adopt),
    /// Attach a session's conversation to the current commit, as a local git note
    Checkpoint(Checkpoint),
    /// Delete old mail. Undelivered mail is never deleted
    Gc(Gc),
}

#[derive(Debug, clap::Args)]
pub struct Status {
    /// Message ids
    #[arg(required = true, value_name = "MESSAGE")]
    pub messages: Vec<MessageId>,
    /// Wait until the recipient's model has seen it
    #[arg(long)]
    pub wait: bool,
    /// Wait for the answer, and print it
    #[arg(long, conflicts_with = "wait")]
    pub answer: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "90s")]
    pub timeout: Duration,
}

#[derive(Debug, clap::Args)]
pub struct Show {
    /// A message id
    pub message: MessageId,
    /// Which part of a long message, from 1
    #[arg(long, value_name = "N")]
    pub part: Option<usize>,
    /// Print the exact bytes, with no frame and no limit
    #[arg(long, conflicts_with = "part")]
    pub raw: bool,
}

#[derive(Debug, clap::Args)]
pub struct Inbox {
    /// Start behind this message
    #[arg(long, value_name = "MESSAGE")]
    pub after: Option<MessageId>,
    /// Act as this session or script address
    #[arg(long = "as", value_name = "ID")]
    pub actor: Option<SessionId>,
}

#[derive(Debug, clap::Args)]
pub struct Gc {
    /// How long after its last state a message is kept [default: the keep_for setting, 14 days]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub older_than: Option<Duration>,
    /// Only say what would be deleted
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Setup {
    /// claude, codex, pi, opencode, gemini, copilot or cursor [default: those that are installed]
    #[arg(value_name = "AGENT")]
    pub agents: Vec<Agent>,
    /// Only show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask. This takes neither of the two offers below
    #[arg(long, short)]
    pub yes: bool,
    /// Undo what set-up did
    #[arg(long)]
    pub remove: bool,
    /// Deliver mail to Claude Code sessions that bypass permissions
    #[arg(long, conflicts_with = "remove")]
    pub accept_in_bypass: bool,
    /// Turn on the experimental Gemini CLI settings that let mail wake an idle session
    #[arg(long, conflicts_with = "remove")]
    pub gemini_idle_wake: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Moment {
    Start,
    Prompt,
    Step,
    Stop,
}

#[derive(Debug, clap::Args)]
pub struct Hook {
    pub agent: Agent,
    pub moment: Moment,
}

#[derive(Debug, clap::Args)]
pub struct Log {
    /// Only mail to or from this session
    pub session: Option<String>,
    /// Only the conversation that this message is in
    #[arg(long, value_name = "MESSAGE")]
    pub thread: Option<MessageId>,
    /// Only the last N messages [default: 50, or all with --json or --thread]
    #[arg(long, value_name = "N")]
    pub last: Option<usize>,
    /// Keep printing new messages, and each change of state
    #[arg(long)]
    pub follow: bool,
}

#[derive(Debug, clap::Args)]
pub struct Name {
    /// Letters, digits, _ and -. Case is ignored
    pub name: String,
    /// Take it from a running session
    #[arg(long)]
    pub force: bool,
    /// Give it up
    #[arg(long)]
    pub release: bool,
    /// Act as this session or script address
    #[arg(long = "as", value_name = "ID")]
    pub actor: Option<SessionId>,
}

#[derive(Debug, clap::Args)]
pub struct Wait {
    /// An id, an id prefix, @name or words of a title
    pub session: String,
    /// How long to wait
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "90s")]
    pub timeout: Duration,
}

#[derive(Debug, clap::Args)]
pub struct Resume {
    /// An id, an id prefix, @name or words of a title
    pub session: String,
    /// Run one headless turn and print the reply. Unlike mail, TEXT speaks as the user
    #[arg(long, value_name = "TEXT", value_parser = prompt, allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct New {
    /// Its title and, if that is one word, its @name
    #[arg(long, value_parser = title)]
    pub name: Option<String>,
    /// Its first prompt, which speaks as the user. Without a terminal, that one turn runs headless
    #[arg(long, value_name = "TEXT", value_parser = prompt, allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Open Claude Desktop on this directory instead, with the prompt filled in and unsent
    #[arg(long, conflicts_with = "name")]
    pub desktop: bool,
    /// Only print the link
    #[arg(long, requires = "desktop")]
    pub print: bool,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Open {
    /// An id, an id prefix, @name or words of a title
    pub session: String,
    /// Only print the link
    #[arg(long, visible_alias = "dry-run")]
    pub print: bool,
}

#[derive(Debug, clap::Args)]
pub struct Rename {
    /// An id, an id prefix, @name or words of a title
    pub session: String,
    /// One line of at most 200 characters
    #[arg(value_parser = title)]
    pub title: String,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Recover {
    /// An id, an id prefix, @name or words of a title
    pub session: String,
    /// Where to resume it from [default: its repository's main checkout, or this directory]
    #[arg(long, value_name = "DIR")]
    pub into: Option<PathBuf>,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Converge {
    /// Also link the sessions of worktrees that still exist
    #[arg(long)]
    pub live_worktrees: bool,
    /// Remove the links that converge made for this repository
    #[arg(long, conflicts_with = "live_worktrees")]
    pub undo: bool,
    /// Print only what went wrong
    #[arg(long, short)]
    pub quiet: bool,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Adopt {
    /// An id, an id prefix, @name or words of a title
    pub session: String,
    /// Run one headless turn and print the reply. Unlike mail, TEXT speaks as the user
    #[arg(long, value_name = "TEXT", value_parser = prompt, allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Allow ending another process with no terminal to ask at. Nothing else implies this
    #[arg(long)]
    pub allow_foreign_session: bool,
    /// At a terminal, do not ask. This overrides no veto
    #[arg(long, short, visible_alias = "force")]
    pub yes: bool,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct Checkpoint {
    /// An id, an id prefix, @name or words of a title [default: the caller]
    pub session: Option<String>,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

fn title(text: &str) -> Result<String, String> {
    let fits = (1..=200).contains(&text.trim().chars().count()) && !text.contains(mailbox_core::text::is_unsafe);
    fits.then(|| text.trim().to_owned()).ok_or_else(|| "give one line of 1 to 200 characters".to_owned())
}

fn prompt(text: &str) -> Result<String, String> {
    (!text.trim().is_empty() && text.len() <= 100_000)
        .then(|| text.to_owned())
        .ok_or_else(|| "give 1 to 100,000 bytes".to_owned())
}
