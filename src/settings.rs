//! The limits and periods that a user can change, from `config.toml` in ccmail's configuration folder.

use std::path::Path;
use std::time::Duration;

use crate::cli::duration;
use crate::failure::{Failure, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub loop_note_hops: u32,
    pub loop_refuse_hops: u32,
    pub rate_messages: u32,
    pub rate_period: Duration,
    pub unseen_notice_after: Duration,
    pub redeliver_after: Duration,
    pub unread_after: Duration,
    pub keep_for: Duration,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            loop_note_hops: 25,
            loop_refuse_hops: 100,
            rate_messages: 60,
            rate_period: Duration::from_secs(600),
            unseen_notice_after: Duration::from_secs(600),
            redeliver_after: Duration::from_secs(10),
            unread_after: Duration::from_secs(20),
            keep_for: Duration::from_secs(14 * 86_400),
        }
    }
}

impl Settings {
    pub fn load(path: &Path) -> Result<Settings> {
        let bytes = match session_core::read_small(path) {
            Err(error) if session_core::is_absent(&error) => return Ok(Settings::default()),
            other => other.map_err(Failure::at(path))?,
        };
        Settings::parse(&mailbox_core::text::decode(&bytes)).map_err(|problem| {
            Failure::no(format!("{}: {problem}", path.display()))
                .hint("correct that file, or delete it for the defaults")
        })
    }

    fn parse(text: &str) -> std::result::Result<Settings, String> {
        let document = toml_edit::Document::parse(text).map_err(|error| error.message().to_owned())?;
        let mut settings = Settings::default();
        for (key, item) in document.iter() {
            let number = || {
                let number = item.as_integer().filter(|number| (1..=100_000).contains(number));
                number.map(|number| number as u32).ok_or(format!("{key} must be a whole number from 1 to 100000"))
            };
            let period = || {
                let seconds = item
                    .as_integer()
                    .map(|seconds| seconds.to_string())
                    .or(item.as_float().map(|seconds| seconds.to_string()));
                duration(item.as_str().or(seconds.as_deref()).unwrap_or(""))
                    .map_err(|problem| format!("{key}: {problem}"))
            };
            match key {
                "loop_note_hops" => settings.loop_note_hops = number()?,
                "loop_refuse_hops" => settings.loop_refuse_hops = number()?,
                "rate_messages" => settings.rate_messages = number()?,
                "rate_period" => settings.rate_period = period()?,
                "unseen_notice_after" => settings.unseen_notice_after = period()?,
                "redeliver_after" => settings.redeliver_after = period()?,
                "unread_after" => settings.unread_after = period()?,
                "keep_for" => settings.keep_for = period()?,
                _ => return Err(format!("{key} is not a setting")),
            }
        }
        Ok(settings)
    }
}
