//! Printing. Nothing that a sender or a transcript wrote reaches the terminal as a control sequence.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::{Duration, UNIX_EPOCH};

use mailbox_core::text::{is_unsafe, one_line, visible};
use mailbox_core::time::Millis;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

#[derive(Clone, Copy, Debug)]
pub enum Tint {
    Bold = 1,
    Dim = 2,
    Green = 32,
    Yellow = 33,
    Magenta = 35,
    Cyan = 36,
}

/// Standard output, buffered. It is flushed when dropped.
pub struct Out {
    writer: BufWriter<StdoutLock<'static>>,
}

impl Default for Out {
    fn default() -> Out {
        Out { writer: BufWriter::new(io::stdout().lock()) }
    }
}

impl Out {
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

    pub fn json(&mut self, value: &serde_json::Value) -> io::Result<()> {
        self.raw(json_line(value).as_bytes())
    }

    pub fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

pub fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// One object on one line. JSON allows some control characters raw, and here those are escaped too.
pub fn json_line(value: &serde_json::Value) -> String {
    let text = value.to_string();
    if !text.contains(is_unsafe) {
        return text + "\n";
    }
    let mut line = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        if is_unsafe(character) { line += &format!("\\u{:04x}", u32::from(character)) } else { line.push(character) }
    }
    line + "\n"
}

/// Writes a line to standard error. Failing to is nobody's concern.
pub fn warn(text: impl Display) {
    let _ = io::stderr().write_all(format!("{}\n", visible(&text.to_string())).as_bytes());
}

/// A time in RFC 3339 UTC, with milliseconds where it has any.
pub fn rfc3339(time: Millis) -> String {
    let at = UNIX_EPOCH + Duration::from_millis(time.min(253_402_300_799_000));
    if time.is_multiple_of(1000) { humantime::format_rfc3339_seconds(at) } else { humantime::format_rfc3339_millis(at) }
        .to_string()
}

/// The user's time zone. Asking jiff for it lists the whole zone database, which takes longer than most commands do.
pub fn zone() -> &'static jiff::tz::TimeZone {
    static ZONE: std::sync::OnceLock<jiff::tz::TimeZone> = std::sync::OnceLock::new();
    let from_file = || jiff::tz::TimeZone::tzif("localtime", &std::fs::read("/etc/localtime").ok()?).ok();
    ZONE.get_or_init(|| {
        std::env::var_os("TZ").is_none().then(from_file).flatten().unwrap_or_else(jiff::tz::TimeZone::system)
    })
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

/// `word` as a POSIX shell reads it back.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./@:=+,".contains(&byte);
    if !word.is_empty() && word.bytes().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''")).into()
    }
}

/// `3 messages`, `1 message`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Whether the reader of standard output has gone, waiting up to `patience` for it to.
pub fn reader_gone(patience: Duration) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::HUP)];
    let polled = poll(&mut watched, Timespec::try_from(patience).ok().as_ref());
    if watched[0].revents().contains(PollFlags::NVAL) {
        // macOS cannot poll a terminal.
        std::thread::sleep(patience);
    }
    polled.is_ok() && watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
}
