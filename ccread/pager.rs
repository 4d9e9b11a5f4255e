//! Paging `ccread`'s text. An agent's shell tool truncates long output, so a caller that may be an agent gets one page
//! and the command for the next page.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use ccmail::cli::ccread::{PageCursor, ReadArgs};
use ccmail::output::{Out, Tint, warn};
use engine::context::Context;
use engine::wording::{quote, rfc3339};
use mailbox_core::page::{self, PART_BYTES};
use mailbox_core::text::visible;
use session_core::Millis;

/// The room kept on a page for the lines on standard error, and for the fixed text of the "Next:" line.
const NOTES_BYTES: usize = 1000;
/// A word longer than this limit may be split across pages.
const MAX_WORD_BYTES: usize = 200;

/// One line, or all the lines of a turn. `start` is coloured on a terminal.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub tint: Option<Tint>,
    pub start: String,
    pub rest: String,
}

impl Entry {
    pub fn plain(text: impl Into<String>) -> Entry {
        Entry { tint: None, start: String::new(), rest: text.into() }
    }

    pub fn tinted(tint: Tint, start: impl Into<String>, rest: impl Into<String>) -> Entry {
        Entry { tint: Some(tint), start: start.into(), rest: rest.into() }
    }
}

/// How much of an entry the reader now has.
pub enum Shown {
    Whole,
    /// Only this many of the entry's parts.
    Parts(usize),
}

pub struct Pager {
    pub out: Out,
    is_paged: bool,
    /// The command for the next page, without its cursor.
    command: String,
    /// The time after which entries are left out. All pages share it, so that new entries do not shift the pages.
    /// `None` with `--new`, which continues from its bookmark instead.
    as_of: Option<Millis>,
    /// How many parts the earlier pages showed. An entry that fits on a page is one part.
    to_skip: usize,
    /// How many parts have been skipped or printed so far.
    passed: usize,
    bytes: usize,
    /// How many entries did not fit on the page, wholly or in part.
    left: usize,
    /// The heading above the next entry that is printed.
    heading: Option<Entry>,
    /// The heading that was printed last.
    last_heading: Option<Entry>,
}

impl Pager {
    /// `subject` is the SESSION that the next command names, and `since` is where `--since` or `--from` starts.
    pub fn new(context: &Context, args: &ReadArgs, subject: Option<&str>, since: Option<Millis>) -> Pager {
        Pager {
            out: Out::default(),
            is_paged: !args.json && (args.after.is_some() || context.may_be_agent()),
            command: command_line(args, subject, since),
            as_of: (!args.new).then(|| args.after.map_or_else(mailbox_core::time::now, |cursor| cursor.as_of)),
            to_skip: args.after.map_or(0, |cursor| cursor.shown),
            passed: 0,
            bytes: 0,
            left: 0,
            heading: None,
            last_heading: None,
        }
    }

    /// On the first page, extends the cut-off time to include `time`, since a client's clock may run ahead.
    pub fn cover(&mut self, time: Option<Millis>) {
        if self.to_skip == 0 {
            self.as_of = self.as_of.map(|as_of| as_of.max(time.unwrap_or(0)));
        }
    }

    /// Sets the heading for the next entries. The heading is repeated on each page that has some of those entries.
    pub fn heading(&mut self, heading: Entry) {
        self.heading = Some(heading);
    }

    pub fn line(&mut self, text: impl Into<String>) -> io::Result<()> {
        self.entry(Entry::plain(text))
    }

    pub fn entry(&mut self, entry: Entry) -> io::Result<()> {
        self.rest_of(entry, 0).map(drop)
    }

    /// Prints as much of `entry` as fits, without the first `known` of its parts.
    pub fn rest_of(&mut self, entry: Entry, known: usize) -> io::Result<Shown> {
        if !self.is_paged {
            return self.write(&entry).map(|()| Shown::Whole);
        }
        if self.left > 0 {
            self.left += 1;
            return Ok(Shown::Parts(known));
        }
        let parts = page::parts(words(&visible(&entry.rest)));
        // Start the entry again if `known` is out of range, as when a different `--width` gives fewer parts.
        let known = if known < parts.len() { known } else { 0 };
        for (at, part) in parts.iter().enumerate().skip(known) {
            if self.passed >= self.to_skip {
                let before = if at > 0 { " [continued] " } else { "" };
                let after = if at + 1 < parts.len() { " [continues]" } else { "" };
                let part = Entry { rest: format!("{before}{part}{after}"), ..entry.clone() };
                let heading = if self.heading == self.last_heading { None } else { self.heading.as_ref() };
                let bytes = heading.into_iter().chain([&part]).map(|line| line.start.len() + line.rest.len() + 1).sum();
                if !page::fits(self.bytes, bytes, self.command.len() + NOTES_BYTES) {
                    self.left = 1;
                    return Ok(Shown::Parts(at));
                }
                self.bytes += bytes;
                self.write(&part)?;
            }
            self.passed += 1;
        }
        Ok(Shown::Whole)
    }

    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let heading = if self.heading == self.last_heading { None } else { self.heading.as_ref() };
        for Entry { tint, start, rest } in heading.into_iter().chain([entry]) {
            match tint {
                Some(tint) => self.out.tinted(*tint, start, rest)?,
                None => self.out.line(format_args!("{start}{rest}"))?,
            }
        }
        if heading.is_some() {
            self.last_heading.clone_from(&self.heading);
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.left > 0
    }

    /// Ends the page. Later output, as from `--follow`, comes a little at a time and is not paged.
    pub fn finish(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_paged) && self.is_full() {
            let cursor = self.as_of.map(|as_of| format!(" --after {}", PageCursor { shown: self.passed, as_of }));
            self.out.line(format!("[{} more. Next: {}{}]", self.left, self.command, cursor.unwrap_or_default()))?;
            self.out.flush()?;
            // Also warn on standard error, because a filter such as `grep` would hide the "Next:" line.
            if !is_one_stream() {
                warn("note: that was one page, whose last line gives the next command. --json prints all");
            }
        }
        self.out.flush()
    }
}

/// Splits `text` into pieces that end at a space or a newline, where possible.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let window = &rest[..rest.floor_char_boundary(MAX_WORD_BYTES)];
        let end = window.rfind([' ', '\n']).map_or(window.len(), |at| at + 1);
        let (piece, after) = rest.split_at(if text.len() <= PART_BYTES { rest.len() } else { end });
        rest = after;
        (!piece.is_empty()).then_some(piece)
    })
}

fn is_one_stream() -> bool {
    let file = |stream: &dyn AsFd| {
        let meta = std::fs::File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
        Some((meta.dev(), meta.ino()))
    };
    file(&io::stdout()) == file(&io::stderr())
}

/// Rebuilds the command line for the next page. An id replaces a title and a time replaces an age, because a title or
/// an age could mean something else by then.
fn command_line(args: &ReadArgs, subject: Option<&str>, since: Option<Millis>) -> String {
    let switches = [
        ("all", args.all),
        ("doing", args.doing),
        ("overlap", args.overlap),
        ("hosts", args.hosts),
        ("tools", args.tools),
        ("fixed", args.fixed),
        ("new", args.new),
        ("follow", args.follow),
    ];
    let number = |value: Option<usize>| value.map(|number| number.to_string());
    let path = |value: &Option<std::path::PathBuf>| value.as_ref().map(|path| path.to_string_lossy().into_owned());
    let options = [
        ("root", path(&args.root)),
        ("agent", args.agent.map(|agent| agent.to_string())),
        ("subagent", args.subagent.clone()),
        ("commit", args.commit.clone()),
        ("pr", args.pr.clone()),
        ("file", path(&args.file)),
        ("grep", args.grep.clone()),
        ("context", number(args.context)),
        ("since", since.map(rfc3339)),
        // With `--new`, the bookmark has already skipped the turns that `--last` left out.
        ("last", number(if args.new { None } else { args.last })),
        ("width", number(args.width)),
    ];
    let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| format!(" --{name}"));
    let options = options.into_iter().filter_map(|(name, value)| Some(format!(" --{name}={}", quote(&value?))));
    let subject = subject.map(|subject| format!(" {}", quote(subject)));
    // Keep `--here` first, because a user's allow rule matches the start of a command.
    let start = if args.here { "ccread --here" } else { "ccread" };
    [start.to_owned()].into_iter().chain(subject).chain(switches).chain(options).collect()
}
