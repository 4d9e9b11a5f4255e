//! Formatting sessions and turns as lines of text.

use std::io;

use ccmail::cli::ccread::ReadArgs;
use ccmail::output::{self, Tint, local};
use ccmail::results::reading::{ReadTurn, TurnLine};
use mailbox_core::internal::Endpoint;
use mailbox_core::text::{cut, one_line};
use session_core::{Role, Session, Turn};

use crate::pager::{Entry, Pager, Shown};

/// How many characters of a tool call are shown, unless `--width` is given.
const TOOL_CHARS: usize = 300;

pub fn title(session: &Session) -> String {
    let team = session.team.as_ref().map_or(String::new(), |team| format!(" [team {}]", one_line(team, 40)));
    match (&session.title, &session.opening) {
        (Some(title), _) => one_line(title, 70) + &team,
        (None, Some(opening)) => format!("\"{}\"", one_line(opening, 50)),
        (None, None) => "(untitled)".to_owned(),
    }
}

/// The session's whole id, as `ID@HOST` if the session is on another host.
pub fn full_address(session: &Endpoint) -> String {
    match session.located() {
        (Some(host), id) => format!("{id}@{host}"),
        (None, id) => id.to_string(),
    }
}

/// Who spoke, with "(context)" added if the turn is shown only because it is near a match.
pub fn speaker(turn: &Turn, is_match: bool) -> String {
    output::speaker(turn) + if is_match { "" } else { " (context)" }
}

/// Prints turns, with a date line whenever the date changes.
pub struct TurnPrinter {
    session: Endpoint,
    json: bool,
    width: Option<usize>,
}

impl TurnPrinter {
    pub fn new(session: Endpoint, args: &ReadArgs) -> TurnPrinter {
        // With `--grep`, tool calls are not truncated by default, because the match could be in the truncated part.
        TurnPrinter { session, json: args.json, width: args.width.or(args.grep.as_ref().map(|_| 0)) }
    }

    /// Prints one turn. `parts_read` is how many parts of a long turn the reader has already been shown.
    pub fn turn(&self, pager: &mut Pager, turn: &Turn, is_match: bool, parts_read: usize) -> io::Result<Shown> {
        let text = if self.json { &turn.text } else { turn.text.trim_matches('\n') };
        let width = self.width.or((turn.role == Role::Tool && !self.json).then_some(TOOL_CHARS));
        let text = width.filter(|&width| width > 0).map_or(text.into(), |width| cut(text, width));
        if self.json {
            let (host, session) = self.session.located();
            let turn = TurnLine { text: text.into_owned(), context: !is_match, ..TurnLine::of(session.as_str(), turn) };
            let line = ReadTurn { turn, host };
            return pager.out.json(&line).map(|()| Shown::Whole);
        }
        if let Some(time) = turn.time {
            pager.heading(Entry::tinted(Tint::Dim, local(time, "-- %Y-%m-%d"), ""));
        }
        let tint = match turn.role {
            Role::Human => Tint::Green,
            Role::Assistant => Tint::Cyan,
            Role::Peer | Role::Sent => Tint::Magenta,
            Role::Tool | Role::Notice => Tint::Dim,
        };
        let time = turn.time.map_or(String::new(), |time| local(time, "%H:%M "));
        // Indent the later lines, so that no text can look like the start of another turn.
        let text = text.replace("\r\n", "\n").replace('\n', "\n  ");
        pager
            .rest_of(Entry::tinted(tint, format!("{time}{}:", speaker(turn, is_match)), format!(" {text}")), parts_read)
    }
}
