//! Parsing Copilot CLI's transcript. A rewind truncates the file, so the file holds no abandoned turns.

use session_core::json::{Object, between};
use session_core::{Cursor, Event, Millis, Role, Sink, Source, TranscriptFormat};

use super::Copilot;
use crate::common::patched_files;

/// The modes that `/allow-all` switches between.
pub(super) const ALLOW_ALL: &str = "allow-all";
pub(super) const MANUAL: &str = "manual";

/// The value of `sink.carry` after a stop hook has blocked. The next queued message is the hook's text, not the
/// human's.
const AFTER_STOP_HOOK: u64 = 1;

/// The kinds that hold none of the conversation's words, from the client's schema of its events.
const SILENT_KINDS: [&str; 29] = [
    "assistant.reasoning",
    "assistant.turn_end",
    "assistant.turn_start",
    "session.auto_mode_resolved",
    "session.autopilot_objective_changed",
    "session.binary_asset",
    "session.compaction_start",
    "session.completion_receipt",
    "session.handoff",
    "session.idle",
    "session.info",
    "session.mode_changed",
    "session.mode_notice_delivered",
    "session.model_change",
    "session.model_deselected",
    "session.permission_recovery",
    "session.plan_changed",
    "session.remote_steerable_changed",
    "session.request_body_compression_disabled",
    "session.session_limits_changed",
    "session.title_changed",
    "session.truncation",
    "session.usage_checkpoint",
    "session.usage_record",
    "session.warning",
    "session.workspace_file_changed",
    "system.message",
    "tool.execution_start",
    "tool_search.activated",
];
/// The prefixes of further event kinds that hold no words of the conversation. `model.` events trace a side request,
/// such as the summariser's.
const SILENT_PREFIXES: [&str; 11] = [
    "assistant.fusion_",
    "external_tool.",
    "hook.",
    "mcp.",
    "model.",
    "permission.",
    "session.canvas.",
    "session.fusion_",
    "session.schedule_",
    "skill.",
    "subagent.",
];

/// The id of the subagent that an event belongs to, or `""` for the session's own event. Subagents share the session's
/// file.
fn subagent_of<'a>(record: &Object<'a>, data: &Object<'a>) -> &'a str {
    record.get("agentId").or(data.get("parentToolCallId")).word()
}

impl TranscriptFormat for Copilot {
    fn inline_subagents(&self, session: &Source) -> Vec<(Source, String)> {
        let mut subagents: Vec<(Source, String)> = Vec::new();
        let _ = session.records(&mut Cursor::default(), u64::MAX, &mut |record| {
            let data = record.child("data");
            let id = subagent_of(record, &data);
            if !id.is_empty() && subagents.iter().rev().all(|(known, _)| known.id != id) {
                let source = Source { id: id.to_owned(), subagent: true, ..session.clone() };
                subagents.push((source, data.get("agentDescription").or(data.get("agentDisplayName")).string().into()));
            }
        });
        subagents
    }
    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let (kind, data, time) = (record.word("type"), record.child("data"), record.get("timestamp").time());
        sink.recognised |= kind.contains('.') && record.get("data").is_present();
        if sink.wants_edits() {
            edit(kind, &data, time, sink);
        }
        // A subagent's permission dialog opens in the session too, so report dialogs before filtering by subagent.
        match kind {
            "permission.requested" => sink.push(Event::DialogOpened(data.string("requestId"))),
            "permission.completed" => sink.push(Event::DialogClosed(data.string("requestId"))),
            _ => {}
        }
        if subagent_of(record, &data) != if sink.source.subagent { &sink.source.id } else { "" } {
            return;
        }
        match kind {
            "session.start" | "session.resume" => {
                place(&data.child("context"), sink);
                // A client that was killed has left its calls and dialogs open.
                sink.push(Event::TurnEnd(None));
                sink.push(Event::PermissionMode { mode: "as started".to_owned(), time });
            }
            "session.permissions_changed" => {
                let mode = if data.get("allowAllPermissions").is_true() { ALLOW_ALL } else { MANUAL };
                sink.push(Event::PermissionMode { mode: mode.to_owned(), time });
            }
            "session.context_changed" => place(&data, sink),
            // Count the session as busy: a user's stop hook can take minutes, and then send the model back to work.
            "hook.start" if data.word("hookType") == "agentStop" => sink.push(Event::TurnStart(time)),
            "hook.end" if data.word("hookType") == "agentStop" => {
                let goes_on = data.child("output").word("decision") == "block";
                sink.carry = if goes_on { AFTER_STOP_HOOK } else { 0 };
                if !goes_on {
                    sink.push(Event::TurnEnd(time));
                }
            }
            "user.message" => user_message(&data, time, sink),
            "tool.user_requested" => sink.shell_command(&data.get("arguments").main_argument(), time),
            "permission.completed" => sink.say(Role::Human, data.child("result").string("feedback"), time),
            "human_response.recorded" => {
                let role = if data.word("actor") == "host_automation" { Role::Notice } else { Role::Human };
                sink.say(role, answer(&data.child("response")), time);
            }
            "assistant.message" => reply(&data, time, sink),
            "session.task_complete" => {
                sink.say(Role::Assistant, data.string("summary"), time);
                sink.push(Event::TurnEnd(time));
            }
            "tool.execution_complete" => {
                let content = data.child("result").get("content");
                sink.output(data.word("toolCallId"), content.0, || content.text(), time);
            }
            "system.notification" => {
                let text = data.string("content");
                sink.say(Role::Notice, between(&text, "system_notification").unwrap_or(&text).trim().to_owned(), time);
            }
            "session.compaction_complete" if data.get("success").0 == "false" => {}
            "session.compaction_complete" | "session.context_cleared" => sink.compacted(time),
            "session.error" => {
                sink.failed(&data.string("message"), time);
                sink.push(Event::TurnEnd(time));
            }
            "abort" => sink.cancelled(time),
            "session.shutdown" => sink.push(Event::TurnEnd(time)),
            _ if is_silent(kind) || record.get("ephemeral").is_true() => {}
            _ => sink.skip_unknown(kind),
        }
    }
}

fn place(context: &Object<'_>, sink: &mut Sink<'_>) {
    sink.set_cwd(&context.string("cwd"));
    sink.set_branch(&context.string("branch"));
}

/// Reports file edits. A current client lists the files in a tool's result. For an older client, the files are taken
/// from the call's arguments.
fn edit(kind: &str, data: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let call = data.word("toolCallId");
    match kind {
        "tool.execution_start" => sink.propose_edit(call, || {
            let (raw, arguments) = (data.get("arguments"), data.child("arguments"));
            match data.word("toolName") {
                "str_replace_editor" if arguments.word("command") == "view" => Vec::new(),
                "create" | "edit" | "insert" | "str_replace" | "str_replace_editor" => vec![arguments.string("path")],
                "apply_patch" => patched_files(&arguments.get("input").or(arguments.get("patch")).or(raw).string()),
                _ => Vec::new(),
            }
        }),
        "tool.execution_complete" => {
            sink.propose_edit(call, || data.get("fileEdits").objects().map(|edit| edit.string("path")).collect());
            sink.outcome(call, || data.get("success").is_true(), time);
        }
        _ => {}
    }
}

fn is_silent(kind: &str) -> bool {
    SILENT_KINDS.contains(&kind) || SILENT_PREFIXES.iter().any(|prefix| kind.starts_with(prefix))
}

fn user_message(data: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.expect_content("user", data.get("content"));
    let text = match data.string("content") {
        // When autopilot continues a turn, its text is only in `transformedContent`, which the model is given.
        text if text.is_empty() && data.get("source").is_present() => data.string("transformedContent"),
        text if data.word("source") == "autopilot-objective" => text.replacen("Autopilot objective:", "/autopilot", 1),
        text => text,
    };
    let is_clients = (sink.carry == AFTER_STOP_HOOK && data.word("delivery") == "queued")
        || data.get("isAutopilotContinuation").is_true()
        || text.starts_with("<skill-context ");
    let role = match data.word("source") {
        "" | "user" if sink.source.subagent => Role::Peer,
        "" | "user" | "autopilot-objective" if !is_clients => Role::Human,
        source if source.starts_with("agent") => Role::Peer,
        _ => Role::Notice,
    };
    if !data.get("source").is_present() {
        sink.carry = 0;
    }
    if role == Role::Notice {
        sink.push(Event::TurnStart(time));
    }
    sink.say(role, text, time);
}

/// What the human gave in answer to a question, a form or a plan.
fn answer(response: &Object<'_>) -> String {
    let fields = response.child("content").0.into_iter().map(|(_, value)| value);
    let values = fields.chain([response.get("answer"), response.get("feedback")]).filter(|value| value.is_present());
    let values: Vec<_> = values.map(|value| if value.is_string() { value.string() } else { value.0.into() }).collect();
    if values.is_empty() {
        return String::new();
    }
    let question = response.get("message").or(response.get("question")).string();
    format!("{question} {}", values.join(", ")).trim().to_owned()
}

fn reply(data: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let mut calls = data.get("toolRequests").objects().peekable();
    let ends_turn = calls.peek().is_none();
    if ends_turn {
        sink.expect_content("assistant", data.get("content"));
    }
    sink.reply(time);
    sink.say(Role::Assistant, data.string("content"), time);
    for call in calls {
        sink.call(call.word("toolCallId"), call.word("name"), call.get("arguments"), time);
    }
    if ends_turn {
        sink.push(Event::TurnEnd(time));
    }
}
