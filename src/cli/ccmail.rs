//! `ccmail`'s subcommands and flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use engine::addressing::actor::Claim;
use engine::delivering::hooks::Moment;
use mailbox_core::MessageId;
use session_core::Agent;

use super::duration;
use super::link::LinkArgs;

/// Set up, diagnose and look after mail between agent sessions.
#[derive(Debug, clap::Parser)]
#[command(name = "ccmail", version, disable_help_subcommand = true)]
pub struct MailArgs {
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
    Doctor {
        /// Instead, try the promises on this machine and file system, in a scratch mailbox
        #[arg(long)]
        self_test: bool,
    },
    /// Print a completion script for all four commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// What `ccmail setup` has an agent run between the steps of a turn
    #[command(hide = true)]
    Hook(Hook),
    /// What a watcher starts to run notify_command
    #[command(hide = true)]
    Ring,
    /// Print the calling session, and how it is known
    Whoami,
    /// Print what is known of messages, or go on waiting for them
    Status(StatusArgs),
    /// Print one message
    Show(Show),
    /// Print the caller's unseen mail, or in a plain shell that of @human
    Inbox(InboxArgs),
    /// Withdraw a message that no channel has had yet
    Cancel {
        /// A message id
        message: MessageId,
        /// If it is too late to withdraw it, stop keeping it
        #[arg(long)]
        force: bool,
        /// Every recipient's copy, if it was sent to several
        #[arg(long)]
        all: bool,
    },
    /// Print who told whom what
    Log(LogArgs),
    /// Watch every session and the traffic, in a terminal
    Top(Top),
    /// List the links to other machines and containers, or change them
    Link(LinkArgs),
    /// Take the address @NAME
    Name(Name),
    /// Block until sessions have been shown their mail and are idle, waiting or stopped
    Wait(Wait),
    /// Get a notice each time a session finishes, blocks, fails or stops. A plain shell prints them
    Watch(Watch),
    /// Continue a stopped session, in its own account and directory, with the limits that it was started with
    Resume(Resume),
    /// Start a session, and first print its id if the agent lets that be chosen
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
    /// Delete old mail, and cached text that no transcript holds. Undelivered mail is never deleted
    Gc(Gc),
}

#[derive(Debug, clap::Args)]
pub struct StatusArgs {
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
    /// Print the exact bytes of this attachment, from 1
    #[arg(long, value_name = "N", conflicts_with_all = ["part", "raw"])]
    pub attachment: Option<usize>,
}

#[derive(Debug, clap::Args)]
pub struct InboxArgs {
    /// Start behind this message
    #[arg(long, value_name = "MESSAGE")]
    pub after: Option<MessageId>,
    /// Act as this session, @name or script address
    #[arg(long = "as", value_name = "ID")]
    pub actor: Option<Claim>,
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
    #[arg(value_name = "AGENT", value_parser = agents::named, help = agents_help())]
    pub agents: Vec<Agent>,
    /// Only show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask. This takes none of the offers below
    #[arg(long, short)]
    pub yes: bool,
    /// Undo what set-up did, and delete the cache
    #[arg(long)]
    pub remove: bool,
    /// Let sessions that act with no prompt take mail from sandboxed and prompting ones
    #[arg(long, conflicts_with = "remove")]
    pub accept_in_bypass: bool,
    /// Turn on the experimental Gemini CLI settings that let mail wake an idle session
    #[arg(long, conflicts_with = "remove")]
    pub gemini_idle_wake: bool,
    /// Start ccarm as a monitor in every Claude Code terminal session. /goal and Stop hooks then see a background task
    #[arg(long, conflicts_with = "remove")]
    pub monitor: bool,
}

impl Setup {
    /// The flags that were given of those that take an offer.
    pub fn offer_flags(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            self.accept_in_bypass.then_some("--accept-in-bypass"),
            self.gemini_idle_wake.then_some("--gemini-idle-wake"),
            self.monitor.then_some("--monitor"),
        ];
        flags.into_iter().flatten()
    }
}

fn agents_help() -> String {
    let mut names: Vec<&str> = agents::all().map(Agent::name).collect();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last} [default: those that are installed]", names.join(", "))
}

#[derive(Debug, clap::Args)]
pub struct Hook {
    #[arg(value_parser = agents::named)]
    pub agent: Agent,
    #[arg(value_parser = moments())]
    pub moment: Moment,
}

impl Hook {
    /// The hook that `arguments` call, if they are just as set-up writes them. Every tool call runs one, and building
    /// clap's tree of subcommands would be most of its work.
    pub fn recognise(arguments: &[OsString]) -> Option<Hook> {
        let [command, agent, moment] = arguments else { return None };
        let hook = Hook { agent: agents::named(agent.to_str()?).ok()?, moment: moment_named(moment.to_str()?)? };
        (command == "hook").then_some(hook)
    }
}

#[derive(Debug, clap::Args)]
pub struct LogArgs {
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
pub struct Top {
    /// Add the reachable sessions of the linked hosts
    #[arg(long)]
    pub hosts: bool,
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
    /// Act as this session, @name or script address
    #[arg(long = "as", value_name = "ID")]
    pub actor: Option<Claim>,
}

#[derive(Debug, clap::Args)]
pub struct Watch {
    /// Each an id, an id prefix, @name, words of a title, or @repo [default: list the watches]
    #[arg(value_name = "SESSION")]
    pub sessions: Vec<String>,
    /// End these watches, or all
    #[arg(long)]
    pub stop: bool,
    /// Act as this session, @name or script address
    #[arg(long = "as", value_name = "ID")]
    pub actor: Option<Claim>,
}

#[derive(Debug, clap::Args)]
pub struct Wait {
    /// Each an id, an id prefix, @name or words of a title
    #[arg(required = true, value_name = "SESSION", num_args = 1..=1000)]
    pub sessions: Vec<String>,
    /// Return as soon as one has
    #[arg(long)]
    pub any: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "90s")]
    pub timeout: Duration,
}

#[derive(Debug, clap::Args)]
#[command(override_usage = "ccmail resume [OPTIONS] <SESSION> [-- <AGENT_ARGUMENTS>...]")]
pub struct Resume {
    /// An id, an id prefix, @name or words of a title
    #[arg(required_unless_present = "arguments")]
    session: Option<String>,
    /// Run one headless turn and print the reply. Unlike mail, TEXT speaks as the user
    #[arg(long, value_name = "TEXT", value_parser = prompt, allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Passed on to the agent
    #[arg(last = true, value_name = "AGENT_ARGUMENTS")]
    arguments: Vec<String>,
}

impl Resume {
    /// SESSION may itself follow `--`, as it must if it starts with a hyphen.
    pub fn session_and_arguments(&self) -> Option<(&String, &[String])> {
        self.session.as_ref().map(|session| (session, &*self.arguments)).or(self.arguments.split_first())
    }
}

#[derive(Debug, clap::Args)]
pub struct New {
    /// The agent to start
    #[arg(long, value_name = "NAME", value_parser = agents::named, default_value = "claude")]
    pub agent: Agent,
    /// Its title and, if that is one word, its @name
    #[arg(long, value_parser = title)]
    pub name: Option<String>,
    /// Its first prompt, which speaks as the user. Without a terminal, that one turn runs headless
    #[arg(long, value_name = "TEXT", value_parser = prompt, allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Open Claude Desktop on this directory instead, with the prompt filled in and unsent
    #[arg(long, conflicts_with_all = ["name", "agent", "arguments"])]
    pub desktop: bool,
    /// Only print the link
    #[arg(long, requires = "desktop")]
    pub print: bool,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Passed on to the agent
    #[arg(last = true, value_name = "AGENT_ARGUMENTS")]
    pub arguments: Vec<String>,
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
    /// Write it though it never worked in this repository. At a terminal, you are asked instead
    #[arg(long)]
    pub allow_foreign_session: bool,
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

const MOMENTS: [(&str, Moment); 5] = [
    ("start", Moment::Start),
    ("prompt", Moment::Prompt),
    ("call", Moment::Call),
    ("step", Moment::Step),
    ("stop", Moment::Stop),
];

fn moment_named(name: &str) -> Option<Moment> {
    MOMENTS.iter().find(|(known, _)| *known == name).map(|(_, moment)| *moment)
}

fn moments() -> impl TypedValueParser<Value = Moment> {
    PossibleValuesParser::new(MOMENTS.map(|(name, _)| name)).try_map(|name| moment_named(&name).ok_or("no such moment"))
}
