//! Parsing the table `session_message` into events. opencode 2 and some Kilo clients write that table.

use rusqlite::{Connection, Result};
use session_core::json::{Object, Raw};
use session_core::{Event, Millis, Role, Sink};

use super::conversation::{Undo, api_error, author_of_prompt, edit, end_step};

/// The time of the first `session_message` row that does not repeat a turn in `message` and `part`. A client may write
/// the same turn to both sets of tables.
pub(super) fn start_after_v1(database: &Connection, session: &str) -> Result<Option<i64>> {
    let query = "SELECT min(time_created) FROM session_message WHERE session_id = ?1 AND (
        NOT EXISTS (SELECT 1 FROM message WHERE session_id = ?1) OR (type = 'user' AND (
            time_created > (SELECT max(time_updated) FROM message WHERE session_id = ?1)
            OR data ->> 'text' NOT IN (SELECT data ->> 'text' FROM part WHERE session_id = ?1 AND data ->> 'type' = 'text'))))";
    database.query_row(query, [session], |row| row.get(0))
}

/// Reads the rows that were made at `start` or later.
pub(super) fn read(
    database: &Connection,
    session: &str,
    start: i64,
    undo: Undo<'_>,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let mut query = database.prepare(
        "SELECT id, type, time_created, data FROM session_message
         WHERE session_id = ?1 AND time_created >= ?2 ORDER BY seq, time_created",
    )?;
    let mut rows = query.query((session, start))?;
    while let Some(row) = rows.next()? {
        let (id, kind, created, data): (String, String, i64, String) =
            (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
        let (message, time) = (Raw(&data).object(), Raw(&created.to_string()).time());
        undo.reach(&id, sink);
        match kind.as_str() {
            "user" if message.get("text").is_string() => {
                let text = message.string("text");
                sink.say(author_of_prompt(&text, sink), text, time);
            }
            "assistant" if message.get("content").is_present() => answer(&message, time, sink),
            "shell" => sink.shell_command(&message.string("command"), time),
            "compaction" => sink.compacted(time),
            "idle" => sink.push(Event::TurnEnd(time)),
            "synthetic" | "system" | "agent-switched" | "model-switched" => {}
            other => sink.skip_unknown(other),
        }
    }
    Ok(())
}

fn answer(message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let blocks = || message.get("content").objects();
    if !message.get("error").is_present() && blocks().next().is_some() {
        sink.reply(time);
    }
    for block in blocks() {
        match block.word("type") {
            "text" => sink.say(Role::Assistant, block.string("text"), time),
            "tool" => {
                let (state, call) = (block.child("state"), block.word("id"));
                sink.call(call, block.word("name"), state.get("input"), time);
                edit(call, block.word("name"), &state, time, sink);
                if matches!(state.word("status"), "completed" | "error") {
                    let output = state.get("content");
                    sink.output(call, output.0, || output.text(), time);
                }
            }
            "reasoning" => {}
            other => sink.skip_unknown(other),
        }
    }
    if let Some(error) = api_error(message) {
        sink.failed(&error, time);
    }
    end_step(message, blocks().map(|block| block.child("state")), time, sink);
}
