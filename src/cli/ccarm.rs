//! `ccarm`'s flags.

use std::time::Duration;

use clap::builder::PossibleValuesParser;
use mailbox_core::internal::Endpoint;

use super::duration;

/// Watch a session's mailbox, and print each message as it arrives.
#[derive(Debug, clap::Parser)]
#[command(
    name = "ccarm",
    version,
    after_help = "Exit: 0 superseded or its reader went away, 1 failed or --once timed out, 2 usage, 3 cannot tell who is calling."
)]
pub struct ArmArgs {
    /// A session's id, or any address for a script [default: the caller]
    pub id: Option<Endpoint>,
    /// Wait for mail, print what is waiting, and exit
    #[arg(long)]
    pub once: bool,
    /// Stop after this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Take the mail of a running agent session that is not the caller
    #[arg(long)]
    pub force: bool,
    /// Print whole messages as JSON, one a line, with no pacing
    #[arg(long)]
    pub json: bool,
    /// Run as an agent's integration. Only what `ccmail setup` installs passes this
    #[arg(long, value_name = "CHANNEL", conflicts_with_all = ["once", "json", "force"], value_parser = integrations())]
    pub via: Option<String>,
}

fn integrations() -> PossibleValuesParser {
    PossibleValuesParser::new(agents::INTEGRATIONS.iter().map(|integration| integration.name()))
}
