//! `ccsend`'s flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use engine::addressing::actor::Claim;
use mailbox_core::MessageId;

use super::{duration, short_text};

const SENDING: [&str; 11] =
    ["words", "file", "attach", "no_wake", "force", "also", "re", "ttl", "key", "ask", "notify_idle"];

/// Put a message in a session's mailbox.
#[derive(Debug, clap::Parser)]
#[command(
    name = "ccsend",
    version,
    after_help = "Exit: 0 done, 1 nothing was sent, 2 usage, 3 cannot tell, 4 sent but not confirmed, or not to all (send again only to one that failed)."
)]
pub struct SendArgs {
    /// An id, an id prefix, @name, words of a title, @human, @all or @repo. Add @HOST for a linked host [default with --re: that message's sender]
    #[arg(required_unless_present_any = ["list", "own", "ping", "re"])]
    pub session: Option<String>,
    /// The message, best as one quoted argument, or - for standard input
    pub words: Vec<OsString>,
    /// Take the message from a file, or from standard input with -
    #[arg(long, value_name = "PATH", conflicts_with = "words")]
    pub file: Option<PathBuf>,
    /// Send a copy of a file too, or of standard input with -. At most 8, of 16 MiB together
    #[arg(long, value_name = "PATH")]
    pub attach: Vec<PathBuf>,
    /// Start no turn: wait for one that runs anyway, or for other mail
    #[arg(long, conflicts_with_all = ["wait", "ask"])]
    pub no_wake: bool,
    /// The sender's label [default: $CCSEND_FROM, the session's title, or the user's name]
    #[arg(long, value_name = "LABEL")]
    pub from: Option<String>,
    /// Act as this session, @name or script address
    #[arg(long = "as", value_name = "ID")]
    pub actor: Option<Claim>,
    /// Queue it even if nothing is listening
    #[arg(long)]
    pub force: bool,
    /// Another recipient
    #[arg(long, value_name = "SESSION")]
    pub also: Vec<String>,
    /// The message that this one answers
    #[arg(long, value_name = "MESSAGE")]
    pub re: Option<MessageId>,
    /// Withdraw it if no channel has taken it by then
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub ttl: Option<Duration>,
    /// Send nothing if this key was already used for this recipient
    #[arg(long, value_parser = short_text)]
    pub key: Option<String>,
    /// Wait until the recipient's model has seen it
    #[arg(long)]
    pub wait: bool,
    /// Wait for the answer, and print it
    #[arg(long, conflicts_with = "wait")]
    pub ask: bool,
    /// Get one notice when the recipient is next idle, blocked or stopped
    #[arg(long)]
    pub notify_idle: bool,
    /// How long to wait [default: 90s, or 8s for --ping]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    /// List the sessions, and whether each can be reached
    #[arg(long, group = "mode", conflicts_with_all = SENDING, conflicts_with_all = ["session", "wait"])]
    pub list: bool,
    /// With --list, add the reachable sessions of the linked hosts
    #[arg(long, requires = "list", conflicts_with_all = ["session", "own", "ping", "arm"])]
    pub hosts: bool,
    /// Check that a watcher is listening for the caller
    #[arg(long = "self", group = "mode", conflicts_with_all = SENDING, conflicts_with_all = ["session", "wait"])]
    pub own: bool,
    /// Send the caller a token, and check that its watcher hands it over
    #[arg(long, group = "mode", conflicts_with_all = SENDING, conflicts_with = "session")]
    pub ping: bool,
    /// Print how SESSION arms itself
    #[arg(long, group = "mode", conflicts_with_all = SENDING, conflicts_with = "wait")]
    pub arm: bool,
}
