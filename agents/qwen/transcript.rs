//! Parsing Qwen Code's transcript records, which form a tree, into events.

use std::io;

use session_core::json::Object;
use session_core::{Cursor, Event, Millis, Role, Sink, Source, hash};

use super::failures::{self, Failures};
use crate::common::subagent_report;

/// The id that stands in for the parent of a conversation's first prompt, which has none.
const ROOT: u64 = 1;
/// The line that separates a prompt from the contents of the files that the prompt names with `@`.
const ATTACHED_FILES: &str = "\n--- Content from referenced files ---";
/// What the shell tool puts before the first line of a command's own output, in newer and older clients.
const OUTPUT_LABELS: [&str; 2] = ["\nOutput (stdout and stderr combined): ", "\nOutput: "];
/// The system records that say nothing about the conversation.
const BOOKKEEPING: [&str; 30] = [
    "agent_bootstrap",
    "agent_launch_prompt",
    "agent_retry",
    "agent_session_ready",
    "at_command",
    "attribution_snapshot",
    "background_notification_delivery",
    "background_task_completed",
    "branch_checkpoint",
    "file_history_snapshot",
    "generated_ui_state",
    "goal_turn_end",
    "input_rejected",
    "memory_catalog_snapshot",
    "microcompaction",
    "omni_recall",
    "parent_session",
    "permission_context_snapshot",
    "session_approval_mode",
    "session_artifact_event",
    "session_artifact_snapshot",
    "session_automatic_memory",
    "session_clear",
    "session_execution_engine",
    "session_model",
    "session_source",
    "session_sources_snapshot",
    "session_workflow_mode",
    "turn_attempt",
    "user_text_elements",
];

/// The input that is about to go to the model. The value is kept in the lowest bits of `sink.carry`, whose other bits
/// hold the hash of an inherited title.
#[derive(Clone, Copy)]
enum Pending {
    Nothing,
    /// What the human's slash command expands to.
    Expansion,
    /// The results of tool calls.
    Results,
}

const PENDING_BITS: u64 = 0b11;

impl Pending {
    fn store(self, sink: &mut Sink<'_>) {
        sink.carry = (sink.carry & !PENDING_BITS) | self as u64;
    }

    fn is_stored(self, sink: &Sink<'_>) -> bool {
        sink.carry & PENDING_BITS == self as u64
    }
}

/// Reads the transcript's records, and merges in the telemetry file's failed requests in time order.
pub(super) fn read(source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
    let mut errors = sink.last_active.map(|since| failures::after(source, since));
    source.records(cursor, end, &mut |record| {
        let time = record.get("timestamp").time();
        if let Some(time) = time {
            fail_before(time, errors.get_or_insert_with(|| failures::after(source, time)), sink);
        }
        parse(record, time, sink);
    })?;
    if let Some(errors) = errors.as_mut()
        && cursor.offset() < end
    {
        fail_before(Millis::MAX, errors, sink);
    }
    Ok(())
}

fn fail_before(limit: Millis, errors: &mut Failures, sink: &mut Sink<'_>) {
    while let Some((time, error)) = errors.next_if(|(time, _)| *time <= limit) {
        fail(&error, Some(time), sink);
    }
}

fn fail(error: &str, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.failed(error, time);
    end_turn(time, sink);
}

pub(super) fn parse(record: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if let Some(node) = record.get("uuid").id_hash() {
        sink.push(Event::Node(node));
    }
    sink.set_cwd(&record.get("cwd").string());
    sink.set_branch(&record.get("gitBranch").string());
    match record.word("type") {
        "user" => user(record, time, sink),
        "assistant" => assistant(record, time, sink),
        // A code-mode result goes to a script that the model wrote, so the model itself may never see the result.
        "tool_result" if record.word("subtype") == "code_mode_tool_result" => {}
        "tool_result" => tool_result(record, time, sink),
        "system" => system(record, time, sink),
        other => return sink.skip_unknown(other),
    }
    sink.recognised = true;
}

fn parts<'a>(record: &Object<'a>) -> impl Iterator<Item = Object<'a>> + use<'a> {
    record.child("message").get("parts").objects()
}

fn parent(record: &Object<'_>) -> u64 {
    record.get("parentUuid").id_hash().unwrap_or(ROOT)
}

fn user(record: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let whole = || record.child("message").get("parts").text();
    let (subtype, is_expansion) = (record.word("subtype"), Pending::Expansion.is_stored(sink));
    sink.expect_content("user", record.child("message").get("parts"));
    // Text that is typed during a turn is sent together with the tool results, so the results stay pending.
    if subtype != "mid_turn_user_message" {
        Pending::Nothing.store(sink);
    }
    match subtype {
        // A subagent is prompted by its parent session.
        "" if sink.source.subagent => sink.say(Role::Peer, whole(), time),
        "" if is_expansion => sink.say_at(Role::Notice, whole(), time, Some(parent(record))),
        "" if record.word("provenance") == "mod_prompt" => {
            sink.push(Event::TurnStart(time));
            sink.say_at(Role::Notice, whole(), time, Some(parent(record)));
        }
        "" => sink.prompt(typed(record), time, Some(parent(record))),
        "mid_turn_user_message" | "realtime_message" => sink.say(Role::Human, typed(record), time),
        "agent_mention" if record.word("provenance") == "real_user" => sink.say(Role::Human, typed(record), time),
        "agent_mention" | "agent_message" => sink.say(Role::Peer, whole(), time),
        "notification" | "cron" | "goal_runtime" => {
            let text = whole();
            sink.push(Event::TurnStart(time));
            match from_another_session(&text) {
                Some(message) => sink.say(Role::Peer, message.to_owned(), time),
                None if text.starts_with("<teammate_message ") => sink.say(Role::Peer, text, time),
                None => match subagent_report(&text) {
                    Some(report) => sink.report(text, &report, time),
                    None => sink.say(Role::Notice, text, time),
                },
            }
        }
        other => sink.skip_unknown(other),
    }
}

/// What the human wrote, without what hooks and `@` have added.
fn typed(record: &Object<'_>) -> String {
    let shown = record.child("systemPayload").string("displayText");
    if !shown.is_empty() {
        return shown;
    }
    let texts = parts(record).map(|part| part.string("text")).filter(|text| !text.is_empty());
    texts.take_while(|text| text != ATTACHED_FILES).collect::<Vec<_>>().join("\n")
}

/// Another session's message, without the client's envelope. The message itself cannot contain the closing tag.
fn from_another_session(text: &str) -> Option<&str> {
    let (_attributes, rest) = text.strip_prefix("<cross_session_message ")?.split_once(">\n")?;
    Some(rest.split_once("\n</cross_session_message>")?.0)
}

fn assistant(record: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.reply(time);
    Pending::Nothing.store(sink);
    sink.expect_content("assistant", record.child("message").get("parts"));
    let (mut text, mut calls) = (String::new(), Vec::new());
    for part in parts(record) {
        if part.get("functionCall").is_present() {
            calls.push(part.get("functionCall"));
        } else if part.get("text").is_string() && !part.get("thought").is_true() {
            text += &part.get("text").string();
        } else if !["text", "thought", "thoughtSignature", "inlineData"].iter().any(|key| part.get(key).is_present()) {
            sink.skip_unknown(part.0.first().map_or("", |(key, _)| key.word()));
        }
    }
    sink.say(Role::Assistant, text, time);
    for call in calls.iter().map(|call| call.object()) {
        sink.call(call.word("id"), call.word("name"), call.get("args"), time);
        sink.propose_edit(call.word("id"), || match call.word("name") {
            "edit" | "replace" | "write_file" => vec![call.child("args").string("file_path")],
            "notebook_edit" => vec![call.child("args").string("notebook_path")],
            _ => Vec::new(),
        });
    }
    // While a `/goal` is active, a reply with no calls does not end the work. The `goal_state` record does.
    if calls.is_empty() && !record.get("goalContext").is_present() {
        sink.push(Event::TurnEnd(time));
    }
}

fn tool_result(record: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    for result in parts(record).map(|part| part.child("functionResponse")) {
        let response = result.child("response");
        let output = response.get("output").or(response.get("error"));
        let has_failed = || {
            let status = record.child("toolCallResult").word("status");
            response.get("error").is_present() || matches!(status, "error" | "cancelled")
        };
        sink.outcome(result.word("id"), || !has_failed(), time);
        let is_unfinished = || {
            let status = record.child("toolCallResult").child("resultDisplay").get("status");
            status.is_present() && status.word() != "completed"
        };
        if sink.awaits_results() && (has_failed() || is_unfinished()) {
            sink.expect_no_report(result.word("id"));
        }
        if output.is_present() {
            sink.output(result.word("id"), output.0, || without_label(output.text()), time);
        }
    }
    Pending::Results.store(sink);
    if record.child("toolCallResult").word("status") == "cancelled" {
        sink.push(Event::Cancelled(time));
        end_turn(time, sink);
    } else if record.word("subtype") == "tool_loop_end" {
        end_turn(time, sink);
    }
}

fn without_label(mut result: String) -> String {
    let places = OUTPUT_LABELS.iter().filter_map(|label| result.find(label).map(|at| (at, at + label.len())));
    if let Some((start, end)) = places.min() {
        result.replace_range(start..end, "\n");
    }
    result
}

fn end_turn(time: Option<Millis>, sink: &mut Sink<'_>) {
    Pending::Nothing.store(sink);
    sink.push(Event::TurnEnd(time));
}

fn system(record: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let payload = record.child("systemPayload");
    match record.word("subtype") {
        "custom_title" => title(record, &payload, sink),
        "rewind" => {
            sink.push(Event::Rewind(parent(record)));
            end_turn(None, sink);
        }
        // An automatic compaction runs before pending results are sent, so the model still gets the results in full.
        "chat_compression" if Pending::Results.is_stored(sink) && !is_manual(&payload) => {
            sink.say(Role::Notice, "Conversation compacted".to_owned(), time);
        }
        "chat_compression" => sink.compacted(time),
        "slash_command" if payload.word("phase") == "invocation" => slash_command(&payload, time, sink),
        "ui_telemetry" => {
            if let Some(error) = failures::error_in(record) {
                fail(&error, time, sink);
            }
        }
        // Start the turn as soon as a `/goal` is active, because its first request can go out before the record of its
        // first turn is written.
        "goal_state" => match payload.child("snapshot").child("goal").word("status") {
            "active" => sink.push(Event::TurnStart(time)),
            _ => sink.push(Event::TurnEnd(time)),
        },
        "turn_result" => end_turn(time, sink),
        "slash_command" => {}
        other if BOOKKEEPING.contains(&other) => {}
        other => sink.skip_unknown(other),
    }
}

/// Reports a title, unless a branch inherited the title from its parent. A branch gets the parent's title in the copied
/// records and then repeats it as its own, but must not be addressable by that title.
fn title(record: &Object<'_>, payload: &Object<'_>, sink: &mut Sink<'_>) {
    let title = payload.string("customTitle");
    let mark = hash(&title) & !PENDING_BITS;
    if record.get("forkedFrom").is_present() {
        sink.carry = mark | (sink.carry & PENDING_BITS);
    } else if sink.carry & !PENDING_BITS != mark {
        sink.carry &= PENDING_BITS;
        if payload.word("titleSource") == "auto" { sink.title(title) } else { sink.human_title(title) }
    }
}

fn is_manual(compaction: &Object<'_>) -> bool {
    compaction.child("info").word("triggerReason") == "manual"
}

fn slash_command(invocation: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if invocation.get("sentToModel").is_true() {
        sink.say(Role::Human, invocation.string("rawCommand"), time);
        Pending::Expansion.store(sink);
    } else if invocation.word("rawCommand").starts_with("/goal ") {
        sink.local_command(invocation.string("rawCommand"), time);
    } else if !invocation.get("hiddenInvocation").is_true() {
        // Report the command as the client's text, because a human turn with no reply would leave the session looking
        // busy.
        sink.say(Role::Notice, invocation.string("rawCommand"), time);
    }
}
