//! The four command lines. They are defined together so that completions and the reference come from one source.

pub mod ccarm;
pub mod ccmail;
pub mod ccread;
pub mod ccsend;
pub mod link;

use clap::{CommandFactory, Parser};
use engine::context::Effect;
use engine::settings::duration;

use crate::exit::exit_from_parsing;

pub fn commands() -> [clap::Command; 4] {
    [ccsend::SendArgs::command(), ccarm::ArmArgs::command(), ccread::ReadArgs::command(), ccmail::MailArgs::command()]
}

/// The arguments of `program`. The process ends here if they are wrong, or ask for the help or the version.
pub fn parse<Args: Parser>(program: &str) -> Args {
    Args::try_parse().unwrap_or_else(|outcome| exit_from_parsing(program, &outcome))
}

/// Text of 1 to 1,000 characters.
fn short_text(text: &str) -> Result<String, String> {
    if (1..=1000).contains(&text.chars().count()) {
        Ok(text.to_owned())
    } else {
        Err("give 1 to 1,000 characters".to_owned())
    }
}

/// What the value of `--dry-run` asks for.
pub fn effect(dry_run: bool) -> Effect {
    if dry_run { Effect::DryRun } else { Effect::Apply }
}
