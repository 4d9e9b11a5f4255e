//! Parsing Codex's rollout records into events.

use std::io;

use session_core::json::{Object, Raw};
use session_core::{Cursor, Event, Millis, Role, Sink, Source, TranscriptFormat};

use super::{Codex, catalogue, edits, pages, prose};

/// The mode of a thread that acts with no prompt and no sandbox.
pub(super) const UNATTENDED: &str = "unattended";

/// The mode of a thread whose requests for consent go to another model.
pub(super) const REVIEWED: &str = "reviewed";
/// The records, events and items that hold no words of the conversation, or only repeat words recorded elsewhere.
const BOOKKEEPING: [&str; 33] = [
    "inter_agent_communication_metadata",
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
/// The default limit on a tool result. The model gets a longer result with its middle cut out, although the rollout
/// keeps the whole result.
const DEFAULT_OUTPUT_TOKENS: u64 = 2500;

impl TranscriptFormat for Codex {
    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        if cursor.offset() == 0 {
            pages::read_before(source, sink)?;
        }
        source.records(cursor, end, &mut |record| self.parse(record, sink))?;
        prose::finish(sink);
        Ok(())
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        catalogue::subagents(session)
    }

    fn earlier_files(&self, source: &Source) -> Vec<Source> {
        pages::parts_before(source).0.into_iter().map(|part| part.source).collect()
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let (payload, time) = (record.child("payload"), record.get("timestamp").time());
        match record.word("type") {
            "session_meta" => {
                sink.set_cwd(&payload.string("cwd"));
                sink.set_branch(&payload.child("git").string("branch"));
            }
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
            "message" => {
                prose::message(record, time, sink);
                prose::finish(sink);
            }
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

/// Leaves a record out, and counts it as unrecognised unless its kind is known to hold no words of the conversation.
fn skip(kind: &str, sink: &mut Sink<'_>) {
    let is_tool_traffic = kind.ends_with("_begin") || kind.ends_with("_end") || kind.starts_with("tool_search_");
    if !is_tool_traffic && !BOOKKEEPING.contains(&kind) {
        sink.skip_unknown(kind);
    }
}

fn event(payload: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    prose::note_event(sink);
    match payload.word("type") {
        "task_started" => prose::start_turn(payload.child("turn_attribution").word("turn_trigger"), time, sink),
        "thread_goal_updated" => prose::goal(payload, time, sink),
        "error" => sink.say(Role::Notice, payload.string("message"), time),
        "task_complete" if payload.get("error").is_present() => {
            sink.failed(&payload.child("error").string("message"), time);
            sink.push(Event::TurnEnd(time));
        }
        "task_complete" => {
            prose::say_held_prompt(sink);
            sink.push(Event::TurnEnd(time));
        }
        "turn_aborted" => {
            prose::say_held_prompt(sink);
            sink.cancelled(time);
        }
        "thread_rolled_back" => {
            sink.push(Event::RewindPrompts(payload.get("num_turns").number().unwrap_or(0) as usize))
        }
        "user_message" => prose::prompt_event(payload.string("message"), payload, time, sink),
        "agent_message" => prose::reply_event(payload.string("message"), time, sink),
        "patch_apply_end" => edits::reported(payload, time, sink),
        "item_completed" => {
            let item = payload.child("item");
            match item.word("type") {
                "UserMessage" => prose::prompt_event(item.get("content").text(), &item, time, sink),
                "AgentMessage" => prose::reply_event(item.get("content").text(), time, sink),
                "HookPrompt" => sink.say(Role::Notice, item.get("fragments").text(), time),
                "FileChange" => edits::reported(&item, time, sink),
                "Plan" => prose::reply_event(item.string("text"), time, sink),
                kind => skip(kind, sink),
            }
        }
        kind => skip(kind, sink),
    }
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

/// Parses a `response_item`: one piece of the model's input or output.
fn item(item: &Object<'_>, metadata: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    match item.word("type") {
        "message" if metadata.get("compaction_output").is_true() => {}
        "message" => prose::message(item, time, sink),
        // An `agent_message` item is a message between agents. The model's provider may have encrypted a part.
        "agent_message" => sink.say(Role::Peer, item.get("content").text(), time),
        "function_call" | "custom_tool_call" | "local_shell_call" => {
            prose::say_held_prompt(sink);
            sink.reply(time);
            let input = item.get("arguments").or(item.get("input")).or(item.get("action"));
            edits::called(item.word("call_id"), input, sink);
            sink.call(item.word("call_id"), item.get("name").or(Raw("\"shell\"")).word(), input, time);
        }
        "function_call_output" | "custom_tool_call_output" => {
            let (output, call) = (item.get("output"), item.word("call_id"));
            let tokens = metadata.get("fallback_token_limit_override").number().unwrap_or(DEFAULT_OUTPUT_TOKENS);
            if metadata.get("additional_context_tool_output").is_true() && item.word("namespace") == "agent" {
                // The client repeats the current goal in such an output, so there is nothing to report.
            } else if call.is_empty() {
                // Output with no call id was inserted by another program, through the daemon.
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
    // Without a sandbox, only the approval policy `untrusted` still prompts.
    let mode = match settings.word("approvals_reviewer") {
        _ if has_no_sandbox && settings.word("approval_policy") != "untrusted" => UNATTENDED,
        "" | "user" => "confined",
        _ => REVIEWED,
    };
    sink.push(Event::PermissionMode { mode: mode.to_owned(), time });
}
