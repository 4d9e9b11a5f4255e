//! `ccmail link`'s subcommands and flags.

use std::path::PathBuf;

use engine::hosts::settings::{Level, parse_host};
use mailbox_core::internal::Host;

use super::short_text;

#[derive(Debug, clap::Args)]
#[command(disable_help_subcommand = true)]
pub struct LinkArgs {
    #[command(subcommand)]
    pub command: Option<LinkCommand>,
}

#[derive(Debug, clap::Subcommand)]
pub enum LinkCommand {
    /// Link to a host through ssh or another command. Mail then flows both ways
    Add(Add),
    /// Run a NATS hub for many hosts, and write an invite for each
    Hub(Hub),
    /// Link to every host of a hub
    Join {
        /// The file that the hub wrote for this host, or - for standard input
        invite: PathBuf,
        /// What its hosts may do here: reply, send or read [default: reply]
        #[arg(long, value_name = "LEVEL")]
        allow: Option<Level>,
    },
    /// Set what a host may do here
    Allow {
        /// A linked host
        #[arg(value_parser = parse_host)]
        host: Host,
        /// reply: answer, list, and write to @human. send: also send and watch. read: also read transcripts
        level: Level,
        /// Instead, set what this machine's sandboxed sessions may do on that host [default: reply]
        #[arg(long)]
        sandboxed: bool,
    },
    /// End a link. With this machine's own name on a hub, leave that hub
    Remove {
        /// A linked host
        #[arg(value_parser = parse_host)]
        host: Host,
    },
    /// Run the links' process in the foreground. Otherwise it is started when it is needed
    Run {
        /// End when it is no longer needed
        #[arg(long, hide = true)]
        on_demand: bool,
    },
    /// The far end of a link's command, on standard input and output
    Serve {
        /// What to call the host that dials, whatever it says
        #[arg(long, value_name = "NAME", value_parser = parse_host)]
        peer: Option<Host>,
        /// What it may do here: reply, send or read [default: read]
        #[arg(long, value_name = "LEVEL")]
        allow: Option<Level>,
    },
}

#[derive(Debug, clap::Args)]
pub struct Add {
    /// The link's name and, with no COMMAND, what ssh connects to
    #[arg(value_parser = short_text)]
    pub host: String,
    /// What that host is to call this one [default: the short host name]
    #[arg(long = "as", value_name = "NAME", value_parser = parse_host)]
    pub name: Option<Host>,
    /// What that host may do here: reply, send or read [default: reply]
    #[arg(long, value_name = "LEVEL")]
    pub allow: Option<Level>,
    /// Where ccmail is on that host [default: on its PATH, or in the usual folders]
    #[arg(long, value_name = "PATH", value_parser = short_text)]
    pub program: Option<String>,
    /// What reaches the host, such as: docker exec -i NAME. `ccmail link serve` is appended
    #[arg(last = true, num_args = 0..=100)]
    pub command: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct Hub {
    /// The folder for the hub's configuration, store and invites
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// Hosts to add
    #[arg(value_name = "HOST", value_parser = parse_host)]
    pub hosts: Vec<Host>,
    /// End a host's invite, and delete the mail that waits for it on the hub
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub revoke: Vec<Host>,
    /// Where the server listens [default: 0.0.0.0:4222]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "creds")]
    pub listen: Option<std::net::SocketAddr>,
    /// How the hosts reach it, such as tls://hub.example.com:4222 [default: from --listen, or this machine's name]
    #[arg(long, value_parser = short_text)]
    pub url: Option<String>,
    /// Run no server, and provision the one at --url with this administrator's login: a .creds file, or USER:PASSWORD
    #[arg(long, value_name = "FILE")]
    pub creds: Option<PathBuf>,
}
