//! Reading one session into events, from either version of the database's tables.

use std::io;

use session_core::json::{Object, Raw};
use session_core::{Event, Millis, Role, Sink, Source, hash};

use super::database::{Database, Schema};
use super::{v1, v2};
use crate::common::{is_tagged, patched_files};

pub(crate) fn titles(source: &Source) -> Vec<(String, bool)> {
    let session = Database::open(&source.path).and_then(|database| database.session(&source.id));
    session.into_iter().filter(|session| !session.title.is_empty()).map(|session| (session.title, false)).collect()
}

pub(crate) fn created_at(source: &Source) -> Option<Millis> {
    Database::open(&source.path).and_then(|database| database.created_ms(&source.id)).ok()?.try_into().ok()
}

pub(crate) fn read(source: &Source, sink: &mut Sink<'_>) -> io::Result<()> {
    sink.recognised = true;
    conversation(source, sink).map_err(io::Error::other)
}

fn conversation(source: &Source, sink: &mut Sink<'_>) -> rusqlite::Result<()> {
    let database = Database::open(&source.path)?;
    let session = database.session(&source.id)?;
    sink.title(session.title);
    sink.set_cwd(&session.directory);
    let revert = Raw(&session.revert).object();
    let undo = Undo(revert.get("partID").or(revert.get("messageID")).word());
    match session.schema {
        Schema::V1 => {
            v1::read(&database.connection, &source.id, undo, sink)?;
            if database.has("session_message")?
                && let Some(start) = v2::start_after_v1(&database.connection, &source.id)?
            {
                v2::read(&database.connection, &source.id, start, undo, sink)?;
            }
        }
        Schema::V2 => v2::read(&database.connection, &source.id, i64::MIN, undo, sink)?,
    }
    undo.finish(sink);
    Ok(())
}

/// The id of the first message or part that `/undo` has taken back, or `""`. The undone rows stay in the database until
/// the next prompt.
#[derive(Clone, Copy)]
pub(super) struct Undo<'a>(&'a str);

impl Undo<'_> {
    /// Marks the place where the undone rows start. Call before reporting each row's events.
    pub fn reach(self, row: &str, sink: &mut Sink<'_>) {
        if row == self.0 {
            sink.push(Event::Mark(hash(row)));
        }
    }

    fn finish(self, sink: &mut Sink<'_>) {
        if !self.0.is_empty() {
            sink.push(Event::Rewind(hash(self.0)));
            // End the turn whatever the last rows say, because only an idle session can be undone.
            sink.push(Event::TurnEnd(None));
        }
    }
}

/// Who wrote a text that is stored as the user's.
pub(super) fn author_of_prompt(text: &str, sink: &Sink<'_>) -> Role {
    // Popular plugins send prompts in the user's role, and only the text shows that a plugin wrote them.
    let is_reminder = text.trim_start().starts_with("<system-reminder>") && is_tagged(text);
    if is_reminder || text.trim_end().ends_with("_INTERNAL_INITIATOR -->") {
        Role::Notice
    } else if sink.source.subagent {
        Role::Peer
    } else {
        Role::Human
    }
}

/// The error that ended a reply. `None` if there was no error, or if the human interrupted the reply.
pub(super) fn api_error(message: &Object<'_>) -> Option<String> {
    let error = message.child("error");
    let kind = error.get("name").or(error.get("type"));
    let is_failure = message.get("error").is_present() && !matches!(kind.word(), "MessageAbortedError" | "aborted");
    is_failure.then(|| error.child("data").get("message").or(error.get("message")).or(kind).string().into_owned())
}

/// Ends the turn, unless another request to the model follows `answer`. `states` are the states of the answer's calls.
pub(super) fn end_step<'a>(
    answer: &Object<'_>,
    mut states: impl Iterator<Item = Object<'a>>,
    time: Option<Millis>,
    sink: &mut Sink<'_>,
) {
    const REFUSALS: [&str; 2] =
        ["The user rejected permission to use this specific tool call.", "The user dismissed this question"];
    let (has_error, completed) = (answer.get("error").is_present(), answer.child("time").get("completed").time());
    let is_refused = completed.is_some() && states.any(|state| REFUSALS.contains(&state.word("error")));
    if is_refused || (has_error && api_error(answer).is_none()) {
        sink.cancelled(completed.or(time));
    } else if has_error || !matches!(answer.word("finish"), "" | "tool-calls") {
        sink.push(Event::TurnEnd(completed.or(time)));
    }
}

/// Reports what a call of `tool` has changed. One row holds the call and, in `state`, its outcome.
pub(super) fn edit(call: &str, tool: &str, state: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if !sink.wants_edits() {
        return;
    }
    let input = state.child("input");
    sink.propose_edit(call, || match tool {
        "edit" | "multiedit" | "write" => vec![input.get("filePath").or(input.get("path")).string().into_owned()],
        "apply_patch" | "patch" => patched_files(&input.string("patchText")),
        _ => Vec::new(),
    });
    sink.outcome(call, || state.word("status") == "completed", state.child("time").get("end").time().or(time));
}
