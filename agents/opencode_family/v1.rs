//! Parsing the older tables, `message` and `part`, into events.

use rusqlite::{Connection, Result};
use session_core::json::{Object, Raw};
use session_core::{Event, Millis, Role, Sink};

use super::conversation::{Undo, api_error, author_of_prompt, edit, end_step};

struct Part<'a> {
    id: &'a str,
    data: Object<'a>,
}

pub(super) fn read(database: &Connection, session: &str, undo: Undo<'_>, sink: &mut Sink<'_>) -> Result<()> {
    let mut messages = database
        .prepare("SELECT id, time_created, data FROM message WHERE session_id = ?1 ORDER BY time_created, id")?;
    let mut parts = database.prepare("SELECT id, data FROM part WHERE message_id = ?1 ORDER BY id")?;
    let mut rows = messages.query([session])?;
    let (mut failed_at, mut error) = (None, None);
    while let Some(row) = rows.next()? {
        let (id, created, data): (String, i64, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
        let stored: Vec<(String, String)> =
            parts.query_map([&id], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_>>()?;
        let parts: Vec<Part> = stored.iter().map(|(id, data)| Part { id, data: Raw(data).object() }).collect();
        let (message, time) = (Raw(&data).object(), Raw(&created.to_string()).time());
        undo.reach(&id, sink);
        match message.word("role") {
            "assistant" => {
                answer(&message, &parts, undo, time, sink);
                let completed = message.child("time").get("completed").time();
                failed_at = if message.get("error").is_present() { completed } else { None };
                error = api_error(&message);
            }
            "user" => {
                contents(&message, &parts, undo, time, sink);
                if failed_at.is_some() && time <= failed_at {
                    // The prompt was queued behind a turn that was interrupted or failed, and starts no turn itself.
                    if let Some(error) = &error {
                        sink.push(Event::Failed(error.clone(), failed_at));
                    }
                    sink.push(Event::TurnEnd(failed_at));
                }
            }
            other => sink.skip_unknown(other),
        }
    }
    Ok(())
}

fn answer(message: &Object<'_>, parts: &[Part<'_>], undo: Undo<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (failed, finish) = (message.get("error").is_present(), message.word("finish"));
    // The row alone does not show a reply: the client creates the row before the request, and also for a command that
    // the human runs with `!`.
    let started = || parts.iter().any(|part| part.data.word("type") == "step-start");
    if message.get("summary").is_true() {
        sink.push(Event::TurnStart(time));
    } else if !failed && !parts.is_empty() && (!finish.is_empty() || started()) {
        sink.reply(time);
    }
    contents(message, parts, undo, time, sink);
    if let Some(error) = api_error(message) {
        sink.failed(&error, time);
    }
    // A reply with `finish` set may still be running: the client stores that field early, and with no time.
    if failed || message.child("time").get("completed").is_present() || !started() {
        end_step(message, parts.iter().map(|part| part.data.child("state")), time, sink);
    }
}

fn contents(message: &Object<'_>, parts: &[Part<'_>], undo: Undo<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    for Part { id, data: part } in parts {
        undo.reach(id, sink);
        match part.word("type") {
            "text" if part.get("synthetic").is_true() || part.get("ignored").is_true() => {
                // Report synthetic or ignored text only if it is the whole message. Otherwise it just annotates the
                // other parts.
                if parts.len() == 1 && message.word("role") == "user" {
                    lone_text(part, time, sink);
                }
            }
            "text" => text(message, part, time, sink),
            // The human's command, which a subagent is to carry out.
            "subtask" => sink.say(Role::Human, part.string("prompt"), time),
            "compaction" => sink.compacted(time),
            "tool" => {
                let (state, call) = (part.child("state"), part.word("callID"));
                sink.call(call, part.word("tool"), state.get("input"), time);
                edit(call, part.word("tool"), &state, time, sink);
                let output = state.get("output").or(state.get("error"));
                if output.is_present() {
                    sink.output(call, output.0, || output.text(), state.child("time").get("end").time().or(time));
                }
            }
            "step-start" | "step-finish" | "reasoning" | "snapshot" | "patch" | "retry" | "file" | "agent" => {}
            other => sink.skip_unknown(other),
        }
    }
}

/// Reports a message that holds only text from the client or from a plugin.
fn lone_text(part: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let text = part.string("text");
    if !part.get("ignored").is_true() {
        // This text marks a command that the human ran with `!`, for which the client sends no request.
        if text != "The following tool was executed by the user" {
            sink.push(Event::TurnStart(time));
            match super::report_in(&text) {
                Some(report) => sink.report(text.clone(), report, time),
                None => sink.say(Role::Notice, text, time),
            }
        }
    } else if text.starts_with("/goal ") {
        // An ignored part is on the screen, and the model is never given it.
        sink.local_command(text, time);
    }
}

fn text(message: &Object<'_>, part: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.expect_content("text", part.get("text"));
    if message.get("summary").is_true() {
        return;
    }
    let text = part.string("text");
    let role = match message.word("role") {
        "assistant" => Role::Assistant,
        _ if part.get("metadata").is_present() => Role::Peer,
        _ => author_of_prompt(&text, sink),
    };
    sink.say(role, text, time);
}
