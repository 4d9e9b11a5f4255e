//! Codex's rollout records.

use std::io;

use session_core::json::{Object, Raw, between};
use session_core::{Cursor, Event, Millis, Role, Sink, Source, TranscriptFormat, hash};

use super::{Codex, discovery, edits, pages};
use crate::common::is_tagged;

/// The mode of a thread that acts with no prompt and no sandbox.
pub(super) const UNATTENDED: &str = "unattended";

/// Carried between lines, beside the goal's hash: the next user message came from `codex queue`, not from the keyboard.
const QUEUED: u64 = 1;
/// The records, events and items that hold nobody's words, or only repeat them.
const BOOKKEEPING: [&str; 32] = [
    "token_usage_record",
    "world_state",
    "agent_reasoning",
    "agent_reasoning_raw_content",
    "context_compacted",
    "entered_review_mode",
    "exited_review_mode",
    "thread_name_updated",
    "thread_settings_applied",
    "token_count",
    "undo_completed",
    "view_image_tool_call",
    "CollabAgentToolCall",
    "CommandExecution",
    "ContextCompaction",
    "DynamicToolCall",
    "EnteredReviewMode",
    "ExitedReviewMode",
    "FunctionCallOutput",
    "ImageGeneration",
    "ImageView",
    "McpToolCall",
    "Reasoning",
    "SubAgentActivity",
    "WebSearch",
    "compaction",
    "ghost_snapshot",
    "image_generation_call",
    "message",
    "reasoning",
    "web_search_call",
    "item_started",
];
/// Codex cuts the middle out of a longer tool result, and the rollout keeps it whole.
const DEFAULT_OUTPUT_TOKENS: u64 = 2500;

impl TranscriptFormat for Codex {
    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        if cursor.offset() == 0 {
            pages::read_before(source, sink)?;
        }
        source.records(cursor, end, &mut |record| self.parse(record, sink))
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        discovery::subagents(session)
    }

    fn earlier_files(&self, source: &Source) -> Vec<Source> {
        pages::parts_before(source).0.into_iter().map(|part| part.source).collect()
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let (payload, time) = (record.child("payload"), record.get("timestamp").time());
        match record.word("type") {
            "session_meta" => sink.set_cwd(&payload.string("cwd")),
            "turn_context" => {
                sink.set_cwd(&payload.string("cwd"));
                permissions(&payload, time, sink);
            }
            "event_msg" if payload.word("type") == "thread_settings_applied" => {
                permissions(&payload.child("thread_settings"), time, sink)
            }
            "event_msg" => event(&payload, time, sink),
            "response_item" => item(&payload, &record.child("metadata"), time, sink),
            "compacted" => sink.compacted(time),
            // The oldest rollouts hold bare items, after a header with the only timestamp.
            "message" => bare_message(record, time, sink),
            "function_call" | "function_call_output" | "reasoning" | "local_shell_call" => {
                item(record, &Object::default(), time, sink)
            }
            "" if record.get("id").is_string() && !record.get("instructions").0.is_empty() => sink.active(time),
            "" if record.get("record_type").is_present() => {}
            kind => return skip(kind, sink),
        }
        sink.recognised = true;
    }
}

/// Leaves a record out, and counts it unless it is known to be noise.
fn skip(kind: &str, sink: &mut Sink<'_>) {
    let is_tool_traffic = kind.ends_with("_begin") || kind.ends_with("_end") || kind.starts_with("tool_search_");
    if !is_tool_traffic && !BOOKKEEPING.contains(&kind) {
        sink.skip_unknown(kind);
    }
}

fn event(payload: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    match payload.word("type") {
        "task_started" => {
            let is_queued = payload.child("turn_attribution").word("turn_trigger") == "queue";
            sink.carry = (sink.carry & !QUEUED) | u64::from(is_queued);
        }
        "thread_goal_updated" => goal(payload, time, sink),
        "error" => sink.say(Role::Notice, payload.string("message"), time),
        "task_complete" if payload.get("error").is_present() => {
            sink.failed(&payload.child("error").string("message"), time);
            sink.push(Event::TurnEnd(time));
        }
        "task_complete" | "turn_aborted" => sink.push(Event::TurnEnd(time)),
        "thread_rolled_back" => {
            sink.push(Event::RewindPrompts(payload.get("num_turns").number().unwrap_or(0) as usize))
        }
        "user_message" => user(payload.string("message"), time, sink),
        "agent_message" => sink.say(Role::Assistant, payload.string("message"), time),
        "patch_apply_end" => edits::reported(payload, time, sink),
        "item_completed" => {
            let item = payload.child("item");
            match item.word("type") {
                "UserMessage" => user(item.get("content").text(), time, sink),
                "AgentMessage" => sink.say(Role::Assistant, item.get("content").text(), time),
                "HookPrompt" => sink.say(Role::Notice, item.get("fragments").text(), time),
                "FileChange" => edits::reported(&item, time, sink),
                "Plan" => sink.say(Role::Assistant, item.string("text"), time),
                kind => skip(kind, sink),
            }
        }
        kind => skip(kind, sink),
    }
}

/// What the human types after `/goal` is only in this event, which recurs whenever the goal's state changes.
fn goal(payload: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let objective = payload.child("goal").string("objective");
    let mark = hash(&objective) & !QUEUED;
    if mark != sink.carry & !QUEUED && payload.word("threadId") == sink.source.id {
        sink.carry = mark | (sink.carry & QUEUED);
        // A goal that is set within a turn is the model's own.
        if !payload.get("turnId").is_present() {
            sink.say(Role::Human, format!("/goal {objective}"), time);
        }
    }
}

fn user(text: String, time: Option<Millis>, sink: &mut Sink<'_>) {
    let was_queued = sink.carry & QUEUED != 0;
    sink.carry &= !QUEUED;
    // A subagent is prompted by its parent session.
    if was_queued || sink.source.subagent {
        sink.say(Role::Peer, text, time);
    } else if let Some(answers) = late_answers(&text) {
        sink.say(Role::Human, answers, time);
    } else if is_tagged(&text) {
        sink.say(Role::Notice, text, time);
    } else {
        sink.say(Role::Human, without_editor_context(&text).to_owned(), time);
    }
}

/// The human's answers to questions that the model did not wait for.
fn late_answers(text: &str) -> Option<String> {
    let list = between(text, "send_user_message_question_reply").filter(|_| is_tagged(text))?;
    let line = |entry: Object<'_>| format!("{} {}", entry.string("question"), entry.string("answer"));
    Some(Raw(list.trim()).objects().map(line).collect::<Vec<_>>().join("\n")).filter(|lines| !lines.is_empty())
}

/// The human's answers in the result of `request_user_input`, under each question's id.
fn answers(output: Raw<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let result = output.string();
    for (question, answer) in Raw(&result).object().child("answers").0 {
        let choices: Vec<_> = answer.object().get("answers").items().into_iter().map(Raw::string).collect();
        if !choices.is_empty() {
            sink.say(Role::Human, format!("{}: {}", question.string(), choices.join(", ")), time);
        }
    }
}

/// A prompt without the open files and the selection, which an editor or the desktop app puts before it.
fn without_editor_context(prompt: &str) -> &str {
    const OPENINGS: [&str; 2] = ["# Context from my IDE setup:", "# Files mentioned by the user:"];
    let request = |heading: &str| Some(prompt.rsplit_once(heading)?.1.trim());
    let has_context = OPENINGS.iter().any(|opening| prompt.trim_start().starts_with(opening));
    let words = has_context.then(|| request("\n## My request for Codex:").or_else(|| request("\n## My request:")));
    words.flatten().filter(|words| !words.is_empty()).unwrap_or(prompt)
}

/// A `response_item`. Its messages repeat the events' prose, so only its tool traffic is taken.
fn item(item: &Object<'_>, metadata: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    match item.word("type") {
        "message" if metadata.get("compaction_output").is_true() => {}
        "message" if item.word("role") == "assistant" => sink.reply(time),
        // What the human runs with `!` has no event of its own.
        "message" if item.word("role") == "user" && item.get("content").0.contains("<user_shell_command>") => {
            let text = item.get("content").text();
            let command = text
                .strip_prefix("<user_shell_command>")
                .and_then(|rest| rest.split_once("<command>")?.1.split_once("</command>"));
            if let Some((command, _)) = command {
                sink.shell_command(command.trim(), time);
            }
        }
        "function_call" | "custom_tool_call" | "local_shell_call" => {
            sink.reply(time);
            let input = item.get("arguments").or(item.get("input")).or(item.get("action"));
            edits::called(item.word("call_id"), input, sink);
            sink.call(
                item.word("call_id"),
                item.get("name").or(Raw("\"shell\"")).word(),
                || input.main_argument(),
                time,
            );
        }
        "function_call_output" | "custom_tool_call_output" => {
            let (output, call) = (item.get("output"), item.word("call_id"));
            let tokens = metadata.get("fallback_token_limit_override").number().unwrap_or(DEFAULT_OUTPUT_TOKENS);
            if call.is_empty() {
                // No call asked for it: another program put it in through the daemon.
                sink.say(Role::Peer, shown(output, tokens), time);
            } else {
                edits::returned(call, output, time, sink);
                sink.output(call, output.0, || shown(output, tokens), time);
                if output.0.starts_with(r#""{\"answers\":"#) {
                    answers(output, time, sink);
                }
            }
        }
        kind => skip(kind, sink),
    }
}

/// The part of a tool's output that the model is given.
fn shown(output: Raw<'_>, tokens: u64) -> String {
    let mut text = output.text();
    if let Some(inner) = serde_json::from_str::<Object>(&text)
        .ok()
        .map(|wrapper| wrapper.get("output"))
        .filter(|inner| inner.is_string())
    {
        text = inner.string().into_owned();
    }
    let half = tokens.saturating_mul(2).min(1 << 30) as usize;
    if text.len() <= 2 * half {
        return text;
    }
    format!("{}\n…\n{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}

fn permissions(settings: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (profile, older) = (settings.child("permission_profile"), settings.child("sandbox_policy"));
    let has_no_sandbox =
        profile.word("type") == "disabled" || [older.word("type"), older.word("mode")].contains(&"danger-full-access");
    // With no sandbox to leave, only `untrusted` still asks.
    let mode = if has_no_sandbox && settings.word("approval_policy") != "untrusted" { UNATTENDED } else { "confined" };
    sink.push(Event::PermissionMode { mode: mode.to_owned(), time });
}

fn bare_message(message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    for text in message.get("content").objects().map(|block| block.string("text")) {
        match message.word("role") {
            "assistant" => {
                sink.reply(time);
                sink.say(Role::Assistant, text, time);
            }
            "user" if is_tagged(&text) || text.starts_with("# AGENTS.md instructions") => {
                sink.set_cwd(between(&text, "cwd").filter(|_| text.starts_with("<environment_context>")).unwrap_or(""));
            }
            "user" => sink.say(Role::Human, without_editor_context(&text).to_owned(), time),
            _ => {}
        }
    }
}
