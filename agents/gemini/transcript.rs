//! Parsing Gemini CLI's log into events. The log revises earlier messages, so every read replays it from the start.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::PathBuf;

use session_core::json::Object;
use session_core::{Cursor, Event, Millis, Role, Sink, Source, TranscriptFormat, open_regular};

use super::message::{Author, Message};
use super::plans::Plans;
use super::prompt::{self, Prompts, Words};
use super::replay::{Replay, Standing};
use super::{Gemini, discovery};
use crate::common::subagents_in;

/// The size limit for an older version's session, which is one JSON document and must be held in memory whole.
const MAX_DOCUMENT_BYTES: u64 = 256 << 20;

/// What the client writes in the place of a reply that never came.
const INTERRUPTED: &str = "[The previous response was interrupted before it completed.]";
/// The start of a failed request's error. Other errors come from slash commands and the like.
const API_ERROR: &str = "[API Error:";
/// Every known kind of message part has one of these fields.
const PARTS: [&str; 7] =
    ["text", "functionCall", "functionResponse", "inlineData", "fileData", "thought", "thoughtSignature"];

impl TranscriptFormat for Gemini {
    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        let mut replay = Replay::default();
        records(source, cursor, end, &mut |record| apply(record, &mut replay, sink))?;
        let (mut prompts, mut plans, mut branch) = (Prompts::default(), Plans::default(), HashSet::new());
        for (anchor, step) in (1..).zip(&replay.steps) {
            let time = || step.message.record().get("timestamp").time();
            sink.push(Event::Mark(anchor));
            match step.standing {
                Standing::Current | Standing::Abandoned => message(&step.message, &mut prompts, &mut plans, sink),
                Standing::Summary { drops_unanswered: true } => sink.compacted(time()),
                Standing::Summary { .. } => sink.say(Role::Notice, "Conversation compacted".to_owned(), time()),
                Standing::Hidden => {}
            }
            if step.standing != Standing::Abandoned {
                branch.insert(anchor);
            }
            // Drop the unanswered input of an abandoned branch, because the next request does not include that input.
            if step.ends_branch {
                sink.push(Event::RewindPrompts(0));
                sink.push(Event::TurnEnd(time()));
            }
        }
        sink.push(Event::Branch(branch));
        Ok(())
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        subagents_in(&Gemini, &session.path.with_file_name(&session.id))
    }

    fn directory(&self, source: &Source, _recorded: &[String]) -> Option<PathBuf> {
        discovery::project_root(&source.path)
    }
}

/// Like [`Source::records`], but also reads an older version's session, which is one JSON document.
pub(super) fn records(
    source: &Source,
    cursor: &mut Cursor,
    end: u64,
    parse: &mut dyn FnMut(&Object<'_>),
) -> io::Result<()> {
    if source.path.extension().is_some_and(|extension| extension == "json") {
        if source.path.metadata()?.len() > MAX_DOCUMENT_BYTES {
            return Err(io::Error::other("it is over 256 MiB"));
        }
        let mut bytes = Vec::new();
        open_regular(&source.path)?.read_to_end(&mut bytes)?;
        parse(&serde_json::from_str(&String::from_utf8_lossy(&bytes))?);
        return Ok(());
    }
    source.records(cursor, end, parse)
}

fn apply(record: &Object<'_>, replay: &mut Replay, sink: &mut Sink<'_>) {
    let mut set = |fields: &Object<'_>| {
        sink.title(fields.string("summary"));
        if fields.get("messages").is_present() {
            replay.set(fields.get("messages"));
        }
    };
    if record.get("sessionId").is_string() {
        set(record);
        sink.recognised = true;
    } else if record.get("$set").is_present() {
        set(&record.child("$set"));
    } else if record.get("$patch").is_present() {
        replay.patch(&record.child("$patch"));
    } else if record.get("$rewindTo").is_present() {
        replay.rewind(record.word("$rewindTo"));
    } else if record.get("id").is_string() {
        replay.put(record);
    } else {
        sink.skip_unknown(record.0.first().map_or("", |(key, _)| key.word()));
    }
}

fn message(message: &Message, prompts: &mut Prompts, plans: &mut Plans, sink: &mut Sink<'_>) {
    let record = message.record();
    let (content, time) = (record.get("content"), record.get("timestamp").time());
    for part in content.objects().filter(|part| !PARTS.iter().any(|field| part.get(field).is_present())) {
        sink.skip_unknown(&format!("part/{}", part.0.first().map_or("", |(key, _)| key.word())));
    }
    match record.word("type") {
        "user" => {
            sink.expect_content("user", content);
            for part in content.objects() {
                response(&part, time, sink);
            }
            for words in prompts.words(&record) {
                match words {
                    // A subagent is prompted by its parent session.
                    Words::Said(Role::Human, text) if sink.source.subagent => sink.say(Role::Peer, text, time),
                    Words::Said(role, text) => {
                        sink.push(Event::TurnStart(time));
                        sink.say(role, text, time);
                    }
                    Words::ShellCommand(command) => sink.shell_command(&command, time),
                }
            }
        }
        "gemini" => reply(message, plans, time, sink),
        "warning" => {
            prompts.hook_text =
                content.text().strip_prefix("Agent execution blocked:").map(|text| text.trim().to_owned())
        }
        "error" => {
            match content.text() {
                text if text.starts_with(API_ERROR) => sink.failed(&text, time),
                text => sink.say(Role::Notice, text, time),
            }
            sink.push(Event::TurnEnd(time));
        }
        "info" if content.text() == "Request cancelled." => sink.cancelled(time),
        "info" => {}
        kind => sink.skip_unknown(kind),
    }
}

fn reply(message: &Message, plans: &mut Plans, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (record, text) = (message.record(), message.text());
    if message.author == Author::Model {
        sink.reply(time);
    }
    if text == INTERRUPTED {
        return sink.push(Event::TurnEnd(time));
    }
    sink.expect_content("gemini", record.get("content").or(record.get("toolCalls")));
    let calls = || record.get("toolCalls").objects();
    let ends = calls().next().is_none() && !text.is_empty();
    sink.say(Role::Assistant, text, time);
    for call in calls() {
        sink.call(call.word("id"), call.word("name"), call.get("args"), time);
        edit(&call, time, sink);
        if let Some(plan) = plans.follow(&call) {
            sink.quote(Role::Assistant, &plan, time);
        }
        if let Some(answer) = prompt::answer(&call) {
            sink.say(Role::Human, answer, call.get("timestamp").time().or(time));
        }
    }
    if let Some(call) = calls().find(|call| call.word("status") == "cancelled") {
        sink.cancelled(call.get("timestamp").time().or(time));
    } else if ends || calls().any(|call| call.word("name") == "complete_task" && call.word("status") == "success") {
        sink.push(Event::TurnEnd(time));
    }
}

/// Reports the file that `call` edited. The client adds the outcome to the call's own record.
fn edit(call: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if sink.wants_edits() && matches!(call.word("name"), "replace" | "write_file") {
        // Prefer the displayed path, because the client may resolve a relative path in another workspace folder.
        let path = call.child("resultDisplay").get("filePath").or(call.child("args").get("file_path"));
        sink.propose_edit(call.word("id"), || vec![path.string().into_owned()]);
        sink.outcome(call.word("id"), || call.word("status") == "success", call.get("timestamp").time().or(time));
    }
}

fn response(part: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let response = part.child("functionResponse");
    let output = response.child("response").get("output");
    if !response.0.is_empty() {
        let unwrap = || {
            let text = output.text();
            // The shell tool starts its result with a label, on the first line of the command's own output.
            text.replacen("Output: ", "", 1)
        };
        sink.output(response.word("id"), output.0, unwrap, time);
    }
}
