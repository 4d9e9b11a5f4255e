//! The table `session_message`, which opencode 2 writes, as events.

use rusqlite::{Connection, Result};
use session_core::json::{Object, Raw};
use session_core::{Event, Millis, Role, Sink};

use super::conversation::{Undo, api_error, author_of_prompt, edit};

pub(super) fn read(database: &Connection, session: &str, undo: Undo<'_>, sink: &mut Sink<'_>) -> Result<()> {
    let mut query = database
        .prepare("SELECT id, type, time_created, data FROM session_message WHERE session_id = ?1 ORDER BY seq")?;
    let mut rows = query.query([session])?;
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
    let (blocks, failed) = (message.get("content").objects().collect::<Vec<_>>(), message.get("error").is_present());
    if !failed && !blocks.is_empty() {
        sink.reply(time);
    }
    for block in blocks {
        match block.word("type") {
            "text" => sink.say(Role::Assistant, block.string("text"), time),
            "tool" => {
                let (state, call) = (block.child("state"), block.word("id"));
                sink.call(call, block.word("name"), || state.get("input").main_argument(), time);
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
    if failed || !matches!(message.word("finish"), "" | "tool-calls") {
        sink.push(Event::TurnEnd(message.child("time").get("completed").time().or(time)));
    }
}
