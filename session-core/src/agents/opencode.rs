//! opencode: every session in one SQLite database, which is only ever opened to read.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::{Agent, Driver, Found, Traits, words};
use crate::event::Sink;
use crate::json::{Object, Raw};
use crate::reader::Stamp;
use crate::roster::Wanted;
use crate::{Cursor, Event, Machine, Millis, Role, Source};

pub(crate) struct Opencode;

impl Driver for Opencode {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "opencode",
            title: "opencode",
            command: "opencode",
            package: "/opencode-ai/",
            // opencode exports no session id. ccmail's plugin does.
            id_variable: "CCMAIL_OPENCODE_SESSION",
            pid_variable: Some("OPENCODE_PID"),
            marker_variable: Some("OPENCODE"),
            may_inherit_id: true,
            shares_process: true,
            appends: false,
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("XDG_CONFIG_HOME", ".config").join("opencode")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let path = machine.folder("XDG_DATA_HOME", ".local/share").join("opencode/opencode.db");
        let may_match = "ses_".starts_with(wanted.prefix) || wanted.prefix.starts_with("ses_");
        if may_match && path.exists() {
            match sessions(&path, wanted) {
                Ok(sources) => found.sources.extend(sources.into_iter().map(|source| (source, false))),
                Err(error) => found.skip(&path, io::Error::other(error)),
            }
        }
    }

    fn read(&self, source: &Source, _cursor: &mut Cursor, _end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        sink.recognised = true;
        conversation(source, sink).map_err(io::Error::other)
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        let title =
            open(&source.path).and_then(|database| labels(&database, &source.id)).map(|(title, _)| (title, false));
        title.into_iter().collect()
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        prompt.map_or_else(|| words(["--session", id]), |prompt| words(["run", "--session", id, "--", prompt]))
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connect = |name: &Path, extra| {
        let database = Connection::open_with_flags(
            name,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra,
        )?;
        database.busy_timeout(Duration::from_secs(2))?;
        database.query_row("PRAGMA schema_version", [], |_| Ok(())).map(|()| database)
    };
    connect(path, OpenFlags::empty()).or_else(|error| {
        // On a read-only mount SQLite cannot make its shared-memory file. With no log to replay, it needs none.
        if path.with_extension("db-wal").exists() {
            return Err(error);
        }
        let escaped = path.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
        connect(Path::new(&format!("file:{escaped}?immutable=1")), OpenFlags::SQLITE_OPEN_URI)
    })
}

fn sessions(path: &Path, wanted: Wanted<'_>) -> rusqlite::Result<Vec<Source>> {
    let database = open(path)?;
    let mut query = database.prepare(
        "SELECT id, time_updated, title,
                (SELECT count(*) FROM part WHERE session_id = s.id),
                (SELECT coalesce(max(time_updated), 0) FROM message WHERE session_id = s.id),
                (SELECT coalesce(max(time_updated), 0) FROM part
                  WHERE message_id = (SELECT max(id) FROM message WHERE session_id = s.id))
         FROM session s WHERE substr(id, 1, length(?1)) = ?1 AND (parent_id IS NULL OR ?1 <> '')",
    )?;
    let source = |row: &rusqlite::Row<'_>| {
        let (updated, title): (i64, String) = (row.get(1)?, row.get(2)?);
        let (parts, messages_updated, parts_updated): (i64, i64, i64) = (row.get(3)?, row.get(4)?, row.get(5)?);
        let stamp = Stamp {
            device: crate::hash(title),
            inode: messages_updated as u64,
            bytes: parts as u64,
            modified_ns: updated.saturating_mul(1_000_000),
            changed_ns: parts_updated,
        };
        Ok(Source { agent: Agent::Opencode, id: row.get(0)?, path: path.to_owned(), stamp, subagent: false })
    };
    let sources = query.query_map([wanted.prefix], source)?;
    sources.filter(|source| source.as_ref().map_or(true, |source| wanted.accepts(&source.id))).collect()
}

fn labels(database: &Connection, id: &str) -> rusqlite::Result<(String, String)> {
    database.query_row("SELECT title, directory FROM session WHERE id = ?1", [id], |row| Ok((row.get(0)?, row.get(1)?)))
}

fn conversation(source: &Source, sink: &mut Sink<'_>) -> rusqlite::Result<()> {
    let database = open(&source.path)?;
    let (title, directory) = labels(&database, &source.id)?;
    sink.title(title, false);
    sink.set_cwd(&directory);
    let mut messages = database
        .prepare("SELECT id, time_created, data FROM message WHERE session_id = ?1 ORDER BY time_created, id")?;
    let mut parts = database.prepare("SELECT data FROM part WHERE message_id = ?1 ORDER BY id")?;
    let mut rows = messages.query([&source.id])?;
    let mut failed_at = None;
    while let Some(row) = rows.next()? {
        let (id, created, data): (String, i64, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
        let parts = parts.query_map([id], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()?;
        let (data, time) = (Raw(&data).object(), Raw(&created.to_string()).time());
        message(&data, &parts, time, sink);
        if data.word("role") == "assistant" {
            failed_at = data.child("time").get("completed").time().filter(|_| data.get("error").is_present());
        } else if failed_at.is_some() && time <= failed_at {
            // It was waiting behind a turn that was interrupted, and starts none of its own.
            sink.push(Event::TurnEnd(failed_at));
        }
    }
    Ok(())
}

fn message(message: &Object<'_>, parts: &[String], time: Option<Millis>, sink: &mut Sink<'_>) {
    let assistant = message.word("role") == "assistant";
    let failed = message.get("error").is_present();
    // The row is made before the request, and also for a command that the human runs with `!`.
    let started = || parts.iter().any(|part| Raw(part).object().word("type") == "step-start");
    if assistant && !failed && !parts.is_empty() && (!message.word("finish").is_empty() || started()) {
        sink.reply(time);
    }
    for part in parts.iter().map(|part| Raw(part).object()) {
        match part.word("type") {
            "text" if message.get("summary").is_true() || part.get("synthetic").is_true() => {}
            "text" if assistant => sink.say(Role::Assistant, part.string("text"), time),
            "text" if part.get("metadata").is_present() => sink.say(Role::Peer, part.string("text"), time),
            "text" => sink.say(Role::Human, part.string("text"), time),
            "compaction" => sink.compacted(time),
            "tool" => {
                let (state, call) = (part.child("state"), part.word("callID"));
                sink.call(call, part.word("tool"), || state.get("input").main_argument(), time);
                let output = state.get("output").or(state.get("error"));
                if output.is_present() {
                    sink.output(call, output.0, || output.text(), time);
                }
            }
            _ => {}
        }
    }
    if assistant && (failed || !matches!(message.word("finish"), "" | "tool-calls")) {
        sink.push(Event::TurnEnd(message.child("time").get("completed").time().or(time)));
    }
}
