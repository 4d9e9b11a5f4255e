//! `ccmail`'s subcommands and flags.

use std::time::Duration;

use mailbox_core::{MessageId, SessionId};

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
    /// Print the calling session, and how it is known
    Whoami,
    /// Print what is known of messages, or go on waiting for them
    Status(Status),
    /// Print one message
    Show(Show),
    /// Print the caller's unseen mail
    Inbox(Inbox),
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
