//! Sessions and turns as lines.

use std::io;
use std::path::Path;

use ccmail::output::{Out, Tint, local};
use engine::context::Context;
use engine::wording::rfc3339;
use mailbox_core::SessionId;
use mailbox_core::text::one_line;
use serde_json::{Value, json};
use session_core::{Role, Session, Turn};

pub fn session_json(session: &Session) -> Value {
    json!({
        "id": session.id,
        "agent": session.agent,
        "title": session.title,
        "team": session.team,
        "cwd": session.cwd.as_ref().map(|cwd| cwd.to_string_lossy()),
        "status": session.status,
        "error": session.error,
        "last_active": session.last_active.map(rfc3339),
        "copies": session.copies.len(),
        "names": session.former_titles.iter().chain(&session.title).collect::<Vec<_>>(),
        "transcript": session.transcript().map(|source| source.path.to_string_lossy()),
        "continues_in": session.continues_in,
        "diverged": session.diverged,
        "host": null,
    })
}

pub fn turn_json(session: &str, turn: &Turn) -> Value {
    let mut line = json!({"session": session, "role": turn.role, "text": turn.text, "time": turn.time.map(rfc3339)});
    if turn.abandoned {
        line["abandoned"] = json!(true);
    }
    line
}

pub fn title(session: &Session) -> String {
    let team = session.team.as_ref().map_or(String::new(), |team| format!(" [team {}]", one_line(team, 40)));
    match (&session.title, &session.opening) {
        (Some(title), _) => one_line(title, 70) + &team,
        (None, Some(opening)) => format!("\"{}\"", one_line(opening, 50)),
        (None, None) => "(untitled)".to_owned(),
    }
}

/// A path on one line, with `~` for the home folder.
pub fn short_path(context: &Context, path: &Path) -> String {
    let path = path.strip_prefix(&context.machine().home).map_or(path.to_owned(), |inside| Path::new("~").join(inside));
    one_line(&path.to_string_lossy(), 200)
}

/// Prints turns, with the date whenever it changes.
pub struct TurnPrinter {
    pub session: SessionId,
    pub json: bool,
    pub width: Option<usize>,
    pub day: String,
}

impl TurnPrinter {
    pub fn turn(&mut self, out: &mut Out, turn: &Turn) -> io::Result<()> {
        let text = if self.json { &turn.text } else { turn.text.trim_matches('\n') };
        let text = match self.width.filter(|&width| width > 0).and_then(|width| text.char_indices().nth(width)) {
            Some((cut, _)) => format!("{}… [{} more characters]", &text[..cut], text[cut..].chars().count()),
            None => text.to_owned(),
        };
        if self.json {
            let (host, session) = self.session.located();
            let mut line = turn_json(session.as_str(), turn);
            (line["text"], line["host"]) = (json!(text), json!(host));
            return out.json(&line);
        }
        if let Some(day) = turn.time.map(|time| local(time, "%Y-%m-%d")).filter(|day| *day != self.day) {
            out.tinted(Tint::Dim, &format!("-- {day}"), "")?;
            self.day = day;
        }
        let tint = match turn.role {
            Role::Human => Tint::Green,
            Role::Assistant => Tint::Cyan,
            Role::Peer => Tint::Magenta,
            Role::Tool | Role::Notice => Tint::Dim,
        };
        let time = turn.time.map_or(String::new(), |time| local(time, "%H:%M "));
        // Further lines are indented, so that no text can pass for the start of another turn.
        let text = text.replace("\r\n", "\n").replace('\n', "\n  ");
        out.tinted(
            tint,
            &format!("{time}{}{}:", turn.role, if turn.abandoned { " (abandoned)" } else { "" }),
            &format!(" {text}"),
        )
    }
}
