//! The limits and periods that a user can change, from `config.toml` in ccmail's configuration folder.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use crate::failure::{Failure, Result};

const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);
const NOT_WORDS: &str = r#"notify_command must be a list of at most 100 words, such as ["sh", "-c", "cat >> rung"]"#;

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
    /// The program to run and its arguments. Empty if no command is set.
    pub notify_command: Vec<String>,
    pub notify_after: Duration,
    pub notify_timeout: Duration,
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
            notify_command: Vec::new(),
            notify_after: Duration::from_secs(30),
            notify_timeout: Duration::from_secs(20),
        }
    }
}

impl Settings {
    pub fn load(path: &Path) -> Result<Settings> {
        let bytes = match session_core::read_small(path) {
            Err(error) if session_core::is_absent(&error) && !path.is_symlink() => return Ok(Settings::default()),
            other => other.map_err(Failure::at(path))?,
        };
        Settings::parse(&mailbox_core::text::decode(&bytes)).map_err(|problem| {
            Failure::no(format!("{}: {problem}", path.display()))
                .hint("correct that file, or delete it for the defaults")
        })
    }

    fn parse(text: &str) -> std::result::Result<Settings, String> {
        let with_line = |span: Option<Range<usize>>, problem: &str| {
            let before = span.and_then(|span| text.get(..span.start)).unwrap_or(text);
            format!("line {}: {problem}", before.split('\n').count())
        };
        let document = toml_edit::Document::parse(text).map_err(|error| with_line(error.span(), error.message()))?;
        let mut settings = Settings::default();
        for (key, item) in document.iter() {
            let span = document.key(key).and_then(toml_edit::Key::span);
            settings.set(key, item).map_err(|problem| with_line(span, &problem))?;
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, item: &toml_edit::Item) -> std::result::Result<(), String> {
        let number = || {
            let number = item.as_integer().filter(|number| (1..=100_000).contains(number));
            number.map(|number| number as u32).ok_or(format!("{key} must be a whole number from 1 to 100000"))
        };
        let period = || {
            let seconds = item
                .as_integer()
                .map(|seconds| seconds.to_string())
                .or(item.as_float().map(|seconds| seconds.to_string()));
            duration(item.as_str().or(seconds.as_deref()).unwrap_or("")).map_err(|problem| format!("{key}: {problem}"))
        };
        match key {
            "loop_note_hops" => self.loop_note_hops = number()?,
            "loop_refuse_hops" => self.loop_refuse_hops = number()?,
            "rate_messages" => self.rate_messages = number()?,
            "rate_period" => self.rate_period = period()?,
            "unseen_notice_after" => self.unseen_notice_after = period()?,
            "redeliver_after" => self.redeliver_after = period()?,
            "unread_after" => self.unread_after = period()?,
            "keep_for" => self.keep_for = period()?,
            "notify_command" => self.notify_command = words(item).ok_or(NOT_WORDS)?,
            "notify_after" => self.notify_after = period()?,
            "notify_timeout" => self.notify_timeout = period()?,
            _ => return Err(format!("{key} is not a setting")),
        }
        Ok(())
    }
}

fn words(item: &toml_edit::Item) -> Option<Vec<String>> {
    let list = item.as_array().filter(|list| list.len() <= 100)?;
    list.iter().map(|word| word.as_str().filter(|word| !word.contains('\0')).map(str::to_owned)).collect()
}

/// Parses a duration: plain seconds (`8`, `0.5`), or a number with a unit (`10m`).
pub fn duration(text: &str) -> std::result::Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or_else(|| "give seconds (8, 0.5) or a unit (90s, 10m, 2h), of at most ten years".to_owned())
}
