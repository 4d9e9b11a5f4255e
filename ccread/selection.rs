//! Which of a conversation's turns the flags ask for, and which of those are yet to be printed.

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Out, warn};
use engine::context::Context;
use engine::failure::Result;
use engine::reading::bookmark::{Bookmark, BookmarkPlace};
use mailbox_core::SessionId;
use regex::bytes::Regex;
use session_core::{Millis, Turn};

use crate::render::TurnPrinter;
use crate::when;

pub struct Selection {
    pub bookmark: Bookmark,
    pattern: Option<Regex>,
    start: Option<Millis>,
    /// Where `--new` keeps the bookmark.
    saved_at: Option<BookmarkPlace>,
    /// `--last`, which holds only for the first printing.
    limit: Option<usize>,
    printer: TurnPrinter,
    has_printed: bool,
}

impl Selection {
    /// `marked` names the bookmark of `--new`. `last_day` is what a bare time of day in `--from` refers to.
    pub fn new(
        context: &Context,
        args: &ReadArgs,
        (session, marked): (&SessionId, &str),
        since: Option<Millis>,
        last_day: Option<Millis>,
    ) -> Result<Selection> {
        let saved_at = args.new.then(|| BookmarkPlace::of(context, marked));
        Ok(Selection {
            pattern: crate::search::pattern(args)?,
            start: args.from.as_deref().map(|text| when::parse(text, last_day)).transpose()?.max(since),
            bookmark: saved_at.as_ref().map(BookmarkPlace::load).transpose()?.unwrap_or_default(),
            saved_at,
            limit: args.last,
            printer: TurnPrinter { session: session.clone(), json: args.json, width: args.width, day: String::new() },
            has_printed: false,
        })
    }

    pub fn matches(&self, turn: &Turn) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(turn.text.as_bytes()))
    }

    pub fn print(&mut self, all: &[Turn]) -> Result<()> {
        let (mut turns, mut out) = (self.bookmark.unread(all), Out::default());
        turns.retain(|turn| self.matches(turn) && (turn.time.is_none() || turn.time >= self.start));
        for turn in &turns[turns.len().saturating_sub(self.limit.take().unwrap_or(usize::MAX))..] {
            self.printer.turn(&mut out, turn)?;
            self.has_printed = true;
        }
        out.flush()?;
        turns.iter().for_each(|turn| self.bookmark.mark(turn));
        if let Some(Err(failure)) =
            self.saved_at.as_ref().filter(|_| !turns.is_empty()).map(|place| place.save(&self.bookmark))
        {
            warn(format!("warning: --new cannot remember this, and will print it again: {}", failure.message));
        }
        Ok(())
    }

    pub fn exit(&self) -> Exit {
        if self.has_printed || self.pattern.is_none() { Exit::Done } else { Exit::No }
    }
}
