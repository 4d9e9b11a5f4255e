//! Selecting the turns that the flags ask for, and tracking which of those turns have been printed.

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::warn;
use engine::context::Context;
use engine::failure::Result;
use engine::reading::bookmark::{Bookmark, BookmarkPlace};
use engine::reading::search::with_neighbours;
use engine::reading::unshown::UnshownMail;
use engine::wording::count;
use mailbox_core::internal::Endpoint;
use regex::bytes::Regex;
use session_core::{Millis, Turn};

use crate::pager::{Pager, Shown};
use crate::render::{TurnPrinter, full_address};
use crate::when;

pub struct Selection<'a> {
    pub bookmark: Bookmark,
    context: &'a Context,
    args: &'a ReadArgs,
    pattern: Option<Regex>,
    start: Option<Millis>,
    /// Where `--new` keeps the bookmark.
    saved_at: Option<BookmarkPlace>,
    /// The value of `--last`, which applies only to the first call of `print`.
    limit: Option<usize>,
    printer: TurnPrinter,
    pager: Pager,
    has_printed: bool,
}

impl<'a> Selection<'a> {
    /// `marked` is the name of the bookmark for `--new`. A time with no date in `--from` falls on the day of
    /// `last_day`.
    pub fn new(
        context: &'a Context,
        args: &'a ReadArgs,
        (session, marked): (&Endpoint, &str),
        since: Option<Millis>,
        last_day: Option<Millis>,
    ) -> Result<Selection<'a>> {
        let saved_at = args.new.then(|| BookmarkPlace::of(context, marked));
        let start = args.from.as_deref().map(|text| when::parse(text, last_day)).transpose()?.max(since);
        Ok(Selection {
            context,
            args,
            pattern: crate::search::pattern(args)?,
            start,
            bookmark: saved_at.as_ref().map(BookmarkPlace::load).transpose()?.unwrap_or_default(),
            saved_at,
            limit: args.last,
            printer: TurnPrinter::new(session.clone(), args),
            pager: Pager::new(context, args, Some(&full_address(session)), start),
            has_printed: false,
        })
    }

    /// Switches to `session`, the new id under which the conversation continues.
    pub fn move_to(&mut self, session: &Endpoint) {
        self.printer = TurnPrinter::new(session.clone(), self.args);
        self.saved_at = self.saved_at.take().map(|_| BookmarkPlace::of(self.context, session.as_str()));
    }

    fn matches(&self, turn: &Turn) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(turn.text.as_bytes()))
    }

    /// Whether `turn` counts towards `--last`. Turns that came after the first page was printed do not, so that
    /// `--last` selects the same turns on every page.
    pub fn counts(&self, turn: &Turn) -> bool {
        self.matches(turn) && self.args.after.is_none_or(|cursor| turn.time <= Some(cursor.as_of))
    }

    /// Prints the selected turns of `all` that are not yet printed. Returns false if they did not fit on one page.
    pub fn print(&mut self, all: &mut [Turn]) -> Result<bool> {
        UnshownMail::of_caller(self.context).mask(all);
        self.pager.cover(all.iter().filter_map(|turn| turn.time).max());
        let unread = self.bookmark.unread(all);
        let is_wanted = |turn: &&Turn| self.matches(turn) && (turn.time.is_none() || turn.time >= self.start);
        let mut is_match: Vec<bool> = unread.iter().map(is_wanted).collect();
        let counted: Vec<usize> = (0..unread.len()).filter(|&at| is_match[at] && self.counts(unread[at])).collect();
        let skipped = &counted[..counted.len().saturating_sub(self.limit.take().unwrap_or(usize::MAX))];
        for &at in skipped {
            is_match[at] = false;
            self.bookmark.mark(unread[at]);
        }
        if self.args.new && !skipped.is_empty() {
            warn(format!(
                "note: --last passes over {}, which --new will not print",
                count(skipped.len(), "earlier turn")
            ));
        }

        let is_shown = with_neighbours(&is_match, self.args.context.unwrap_or(0));
        for (at, turn) in unread.iter().enumerate().filter(|(at, _)| is_shown[*at]) {
            match self.printer.turn(&mut self.pager, turn, is_match[at], self.bookmark.parts_read(turn))? {
                Shown::Whole => self.bookmark.mark(turn),
                Shown::Parts(0) => {}
                Shown::Parts(count) => self.bookmark.mark_parts(turn, count),
            }
            self.has_printed = true;
        }
        self.pager.finish()?;
        let has_moved = !skipped.is_empty() || is_shown.contains(&true);
        if let Some(place) = &self.saved_at
            && has_moved
            && let Err(failure) = place.save(&self.bookmark)
        {
            warn(format!("warning: --new cannot remember this, and will print it again: {}", failure.message));
        }
        Ok(!self.pager.is_full())
    }

    /// Returns the exit code. If no turn was printed, also says so on standard error.
    pub fn conclude(&self) -> Exit {
        if self.has_printed {
            return Exit::Done;
        }
        let turn = if self.args.new { "new turn" } else { "turn" };
        let in_time = if self.start.is_some() { " from that time on" } else { "" };
        match self.pattern {
            _ if self.args.json => {}
            Some(_) => warn(format!("no {turn}{in_time} matches{}", crate::search::hint_at_tools(self.args))),
            None if self.args.new => warn(format!("nothing new{in_time}")),
            None => warn(format!("no turn{in_time}")),
        }
        if self.pattern.is_some() { Exit::No } else { Exit::Done }
    }
}
