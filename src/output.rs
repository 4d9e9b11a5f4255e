//! Printing to the terminal. Control sequences in mail or in a transcript never reach the terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};

use engine::json_line::json_line;
use engine::showing::descriptor::DescriptorWriter;
use mailbox_core::internal::Endpoint;
use mailbox_core::text::{one_line, visible};
use mailbox_core::time::Millis;
use serde::Serialize;
use session_core::Turn;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tint {
    Bold = 1,
    Dim = 2,
    Green = 32,
    Yellow = 33,
    Magenta = 35,
    Cyan = 36,
}

/// Whether a command prints for people and models, or for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub fn is_json(self) -> bool {
        self == Format::Json
    }

    /// Prints a command's one result.
    pub fn print(self, value: &impl Serialize, text: impl Display) -> io::Result<()> {
        if self.is_json() { Out::default().json(value) } else { Out::default().line(text) }
    }
}

/// The first failure to flush an [`Out`] that was dropped.
static UNWRITTEN: Mutex<Option<io::Error>> = Mutex::new(None);

/// Buffered standard output. The buffer is flushed on drop, and a failed flush makes the command fail.
pub struct Out {
    writer: BufWriter<StdoutLock<'static>>,
    is_the_result: bool,
}

impl Default for Out {
    fn default() -> Out {
        Out { writer: BufWriter::new(io::stdout().lock()), is_the_result: true }
    }
}

impl Drop for Out {
    fn drop(&mut self) {
        if let (Err(error), true) = (self.writer.flush(), self.is_the_result) {
            UNWRITTEN.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        }
    }
}

/// Fails if any result could not be written.
pub fn all_written() -> io::Result<()> {
    UNWRITTEN.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
}

impl Out {
    /// Output whose failed flush does not fail the command, because the exit code must still say what the command did.
    pub fn for_verdict() -> Out {
        Out { writer: BufWriter::new(io::stdout().lock()), is_the_result: false }
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.writer, "{}", visible(&text.to_string()))
    }

    /// A line whose start is coloured on a terminal.
    pub fn tinted(&mut self, tint: Tint, start: &str, rest: &str) -> io::Result<()> {
        static COLOUR: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| io::stdout().is_terminal() && wants_colour());
        if *COLOUR {
            writeln!(self.writer, "\x1b[{}m{}\x1b[0m{}", tint as u8, visible(start), visible(rest))
        } else {
            self.line(format_args!("{start}{rest}"))
        }
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.raw(json_line(value).as_bytes())
    }

    pub fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// A writer to standard output, for mail that is recorded as shown once it is written.
pub fn mail_writer() -> io::Result<DescriptorWriter> {
    DescriptorWriter::new(io::stdout().as_fd())
}

pub fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes a line to standard error, ignoring any write error.
pub fn warn(text: impl Display) {
    let _ = io::stderr().write_all(format!("{}\n", visible(&text.to_string())).as_bytes());
}

/// The user's time zone. `/etc/localtime` is read directly, because jiff's own lookup lists the whole zone database,
/// which takes longer than most commands do.
pub fn zone() -> &'static jiff::tz::TimeZone {
    static ZONE: std::sync::OnceLock<jiff::tz::TimeZone> = std::sync::OnceLock::new();
    let from_file = || jiff::tz::TimeZone::tzif("localtime", &std::fs::read("/etc/localtime").ok()?).ok();
    ZONE.get_or_init(|| {
        std::env::var_os("TZ").is_none().then(from_file).flatten().unwrap_or_else(jiff::tz::TimeZone::system)
    })
}

/// Who spoke, with the recipients of sent mail, and "(abandoned)" for a turn that was rewound.
pub fn speaker(turn: &Turn) -> String {
    let to = turn.recipients.as_ref().map_or(String::new(), |all| format!(" to {}", one_line(&all.to, 100)));
    format!("{}{to}{}", turn.role, if turn.abandoned { " (abandoned)" } else { "" })
}

/// A time in the user's zone, formatted by `strftime` rules.
pub fn local(time: Millis, format: &str) -> String {
    let zoned = jiff::Timestamp::from_millisecond(time as i64).map(|at| at.to_zoned_datetime(zone().clone()));
    zoned.map_or_else(|_| "?".to_owned(), |at| at.strftime(format).to_string())
}

/// `text` as one line that takes exactly `columns` cells of a terminal.
pub fn cell(text: &str, columns: usize) -> String {
    let mut line = one_line(text, columns.saturating_mul(2) + 1);
    if line.width() > columns {
        let mut used = 0;
        let fits = |character: &char| {
            used += character.width().unwrap_or(0);
            used < columns
        };
        line = line.chars().take_while(fits).chain((columns > 0).then_some('…')).collect();
    }
    let padding = columns.saturating_sub(line.width());
    line + &" ".repeat(padding)
}

/// Returns a function that shortens an id for a listing: to the usual length, or longer if two of `ids` would look
/// alike.
pub fn short_ids<'a>(ids: impl Iterator<Item = &'a str>) -> impl Fn(&str) -> String {
    let mut sorted: Vec<String> = ids.map(str::to_owned).collect();
    sorted.sort();
    move |id| {
        let parsed = id.parse::<Endpoint>().ok();
        let (host, bare) = parsed.as_ref().map_or((None, None), |id| (id.located().0, Some(id.located().1)));
        // A far session's stored id starts with a prefix for its host. `start` skips that prefix.
        let start = bare.as_ref().map_or(0, |bare| id.len() - bare.as_str().len());
        let usual = bare.map_or(id.len(), |bare| start + bare.short().len());
        let at = sorted.partition_point(|other| other.as_str() < id);
        let neighbours = sorted[at.saturating_sub(1)..].iter().take(3).filter(|other| *other != id);
        let shared = neighbours
            .map(|other| other.bytes().zip(id.bytes()).take_while(|(a, b)| a == b).count() + 1)
            .max()
            .unwrap_or(0);
        let short = id.get(start..usual.max(shared)).unwrap_or(&id[start..]);
        host.map_or_else(|| short.to_owned(), |host| format!("{short}@{host}"))
    }
}
