//! The four command lines. They are defined together so that completions and the reference come from one source.

pub mod ccarm;
pub mod ccmail;
pub mod ccread;
pub mod ccsend;

use std::time::Duration;

use clap::CommandFactory;

const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);

pub fn commands() -> [clap::Command; 4] {
    [ccsend::Args::command(), ccarm::Args::command(), ccread::Args::command(), ccmail::Args::command()]
}

/// Bare seconds, or a number with units.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or_else(|| "give seconds (8, 0.5) or a unit (90s, 10m, 2h), of at most ten years".to_owned())
}

/// Text of 1 to 1,000 characters.
fn short_text(text: &str) -> Result<String, String> {
    if (1..=1000).contains(&text.chars().count()) {
        Ok(text.to_owned())
    } else {
        Err("give 1 to 1,000 characters".to_owned())
    }
}
