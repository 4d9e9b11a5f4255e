//! Parsing Claude Code's transcript records into events.

use engine::context::PEERS;
use mailbox_core::text::cut;
use session_core::json::{Object, Raw, between};
use session_core::{Detail, Event, Millis, Role, Sink, is_valid_id};
use strip_ansi_escapes::strip_str;

use super::wrappers::{
    PEER_OPENING, REJECTED, channel_text, notification, peer_text, refusal_words, without_noise, without_paste_marks,
};
use super::{edits, inline};
use crate::common::subagent_report;

/// The bit of `sink.carry` that says that the file's records name their parents. The other bits hold a hash of the last
/// request's id.
const LINKED: u64 = 1;
/// The id that stands in for the parent of a conversation's first prompt, which has none.
const ROOT: u64 = 1;
/// The tags around the output of a command that the human ran.
const OUTPUTS: [&str; 4] = ["local-command-stdout", "local-command-stderr", "bash-stdout", "bash-stderr"];
const MAX_OUTPUT_CHARS: usize = 500;
/// The record types that hold no words of the conversation.
const BOOKKEEPING: [&str; 22] = [
    "agent-color",
    "agent-name",
    "agent-setting",
    "atis-latch",
    "attribution-snapshot",
    "bridge-session",
    "call-started",
    "content-replacement",
    "cost-state",
    "declined-call",
    "file-history-delta",
    "file-history-snapshot",
    "fork-context-ref",
    "frame-link",
    "history-suppression",
    "isolation-latch",
    "last-prompt",
    "mode",
    "observer-ref",
    "progress",
    "tag",
    "tools-used",
];
/// The `system` records whose text is for the screen only.
const SCREEN_NOTES: [&str; 10] = [
    "api_error",
    "away_summary",
    "bridge_status",
    "file_snapshot",
    "informational",
    "local_command",
    "microcompact_boundary",
    "permission_retry",
    "scheduled_task_fire",
    "stop_hook_summary",
];

pub(super) fn parse(record: &Object<'_>, sink: &mut Sink<'_>) {
    let kind = record.word("type");
    match kind {
        "user" | "assistant" | "attachment" | "system" => return conversation(kind, record, sink),
        // A fork copies its parent's titles, and older clients file a summary under whichever session is open.
        "custom-title" | "ai-title" | "summary" if is_foreign(record, sink) => {}
        "custom-title" => sink.human_title(record.string("customTitle")),
        "ai-title" => sink.title(record.string("aiTitle")),
        "summary" => sink.title(record.string("summary")),
        "continued-in" => {
            let next = record.string("continuedInSessionId");
            if is_valid_id(&next) && next != sink.source.id {
                sink.push(Event::ContinuedIn(next));
            }
        }
        "relocated" if record.get("relocatedCwd").is_string() => {
            // Forget the last directory, so that the next record's directory is reported even if it is the same.
            sink.cwd.clear();
            sink.push(Event::Relocated(record.string("relocatedCwd")));
        }
        "relocated" => {}
        "worktree-state" => {
            let path = record.child("worktreeSession").string("worktreePath");
            if !path.is_empty() {
                sink.push(Event::Worktree(path));
            }
        }
        "permission-mode" => sink.push(Event::PermissionMode { mode: record.string("permissionMode"), time: None }),
        "pr-link" => {
            if let Some(number) = record.get("prNumber").number() {
                sink.push(Event::PullRequest { number, url: record.string("prUrl") });
            }
        }
        "queue-operation" => queue_operation(record, sink),
        _ if BOOKKEEPING.contains(&kind) || kind.starts_with("api-request") => node(record, sink),
        _ => {
            sink.skip_unknown(kind);
            return node(record, sink);
        }
    }
    sink.recognised = true;
}

/// Whether a title record belongs to another session. A summary has no session id, so the summary is foreign if this
/// transcript lacks the last record that it covers.
fn is_foreign(title: &Object<'_>, sink: &Sink<'_>) -> bool {
    let (session, leaf) = (title.word("sessionId"), title.word("leafUuid"));
    let holds_leaf = || {
        let spellings = [format!("\"uuid\":\"{leaf}\""), format!("\"uuid\": \"{leaf}\"")];
        sink.source.may_contain(&spellings).unwrap_or(false)
    };
    (!session.is_empty() && session != sink.source.id) || (!leaf.is_empty() && !holds_leaf())
}

/// Replays one operation on the client's input queue. Older clients record what the human types during a turn only in
/// this way: as an `enqueue`, and then a `remove` with no text.
fn queue_operation(record: &Object<'_>, sink: &mut Sink<'_>) {
    let (operation, raw) = (record.word("operation"), record.get("content").text());
    let mut left = (operation != "enqueue").then(|| raw.clone());
    if sink.is_full() && left.is_none() {
        sink.push(Event::Queued(notification(&raw).unwrap_or_else(|| raw.clone())));
    }
    match operation {
        "enqueue" => sink.backlog.enqueue(raw),
        // A `dequeue` record has no text, so the text comes from the replayed queue.
        "dequeue" => left = sink.backlog.dequeue().or(left),
        "popAll" => sink.backlog.clear(),
        // A client that gives a `reason` also writes a separate record for any input that reaches the model.
        "remove" if record.get("reason").is_present() => sink.backlog.forget(&raw),
        "remove" => {
            // A `remove` with no text never means a slash command, because a slash command waits for the turn to end.
            let is_it = |text: &str| if raw.is_empty() { !text.starts_with('/') } else { text == raw };
            if !sink.backlog.absorb(is_it, record.get("timestamp").time()) {
                sink.push(Event::Dangling);
            }
        }
        _ => sink.skip_unknown(&format!("queue-operation {operation}")),
    }
    if let Some(text) = left
        && sink.is_full()
    {
        sink.push(Event::Unqueued(notification(&text).unwrap_or(text)));
    }
}

/// Reports the queued input that reached the model without a record of its own. Mail is left out, because only a record
/// counts as evidence that mail was seen.
fn say_absorbed(sink: &mut Sink<'_>) {
    for (text, time) in sink.backlog.take_absorbed() {
        if !text.starts_with("<task-notification>") && !text.contains(PEERS.marker) {
            say(&text, Origin::Unstated, time, &mut None, sink);
        }
    }
}

fn node(record: &Object<'_>, sink: &mut Sink<'_>) {
    if sink.is_full()
        && let Some(node) = record.get("uuid").id_hash()
    {
        sink.push(Event::Node(node));
    }
}

fn conversation(kind: &str, record: &Object<'_>, sink: &mut Sink<'_>) {
    let message = record.get("message");
    sink.recognised |= message.is_present() || record.get("uuid").is_present();
    // An older client keeps its subagents' records in the session's file, and their edits count too.
    if sink.wants_edits() {
        return edits::parse(record, sink);
    }
    if !is_of_this_conversation(record, sink) {
        return;
    }
    if record.get("parentUuid").0 == "null" && record.get("agentName").is_string() && record.get("teamName").is_string()
    {
        sink.human_title(record.string("agentName"));
        sink.push(Event::Team(record.string("teamName").chars().take(200).collect()));
    }
    node(record, sink);
    sink.set_cwd(&record.get("cwd").string());
    sink.set_branch(&record.get("gitBranch").string());
    let time = record.get("timestamp").time();
    // Skip tool results that hold nothing of interest. Most of a transcript's bytes are tool results, and searching
    // such a record is far quicker than parsing it.
    if let (Detail::Prose { marker }, "user") = (sink.detail, kind)
        && !sink.awaits_results()
        && message.contains("\"tool_result\"")
        && !message.contains("\"text\"")
        && !message.contains(marker)
        && !message.contains(REJECTED)
    {
        sink.active(time);
        return answers(record.get("toolUseResult"), time, sink);
    }
    match kind {
        "user" => user(record, message.object().get("content"), time, sink),
        "assistant" => {
            say_absorbed(sink);
            assistant(record, &message.object(), time, sink)
        }
        "attachment" => attachment(&record.child("attachment"), time, sink),
        _ => match record.word("subtype") {
            "turn_duration" => sink.push(Event::TurnEnd(time)),
            "compact_boundary" => sink.compacted(time),
            subtype if SCREEN_NOTES.contains(&subtype) || !record.get("content").is_present() => {}
            subtype => sink.skip_unknown(&format!("system {subtype}")),
        },
    }
}

/// Whether `record` belongs to the session or subagent that is being read. An older client mixes subagents' records
/// into the session's file.
fn is_of_this_conversation(record: &Object<'_>, sink: &Sink<'_>) -> bool {
    let (source, is_side_chain) = (sink.source, record.get("isSidechain").is_true());
    if !source.subagent {
        return !is_side_chain;
    }
    let has_own_file = source.path.file_name().is_some_and(|name| name.to_string_lossy().contains(&source.id));
    has_own_file
        || (is_side_chain
            && [record.word("agentId"), inline::UNNAMED].iter().find(|id| !id.is_empty()) == Some(&&*source.id))
}

/// Parses an attachment. The client has dozens of kinds, and an attachment with no `origin` and no `prompt` is only the
/// client's own context for the model.
fn attachment(attachment: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (kind, prompt) = (attachment.word("type"), attachment.get("prompt"));
    if kind == "queued_command" {
        sink.backlog.note_record(&prompt.text());
        let origin = Origin::of(attachment, sink);
        for text in blocks(prompt) {
            say(&text, origin, time, &mut None, sink);
        }
    } else if prompt.or(attachment.get("origin")).is_present() {
        sink.skip_unknown(&format!("attachment {kind}"));
    }
}

fn assistant(record: &Object<'_>, message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let content = message.get("content");
    if record.get("isApiErrorMessage").is_true() || message.word("model") == "<synthetic>" {
        if record.get("isApiErrorMessage").is_true() {
            sink.failed(&content.text(), time);
        } else {
            sink.say(Role::Notice, content.text(), time);
        }
        return sink.push(Event::TurnEnd(time));
    }
    sink.expect_content("assistant", content);
    // A reply shows that the model has seen the input before it. But a tool can finish while its request is still
    // streaming, and a later tool call of that request has not seen the result. So that call is not a new reply.
    let request = message.get("id").id_hash().unwrap_or(0) & !LINKED;
    if request == 0 || request != sink.carry & !LINKED || !content.0.contains("\"tool_use\"") {
        sink.reply(time);
    }
    sink.active(time);
    sink.carry = request | (sink.carry & LINKED) | u64::from(record.get("parentUuid").is_present());
    if content.is_string() {
        sink.say(Role::Assistant, content.text(), time);
    }
    let may_hold_words =
        content.contains("\"text\"") || !content.contains("\"type\"") || sink.may_hold_tool_words(content);
    if sink.is_full() || may_hold_words {
        for block in content.objects() {
            match block.word("type") {
                "text" if block.get("text").is_string() => sink.say(Role::Assistant, block.string("text"), time),
                "tool_use" => sink.call(block.word("id"), block.word("name"), block.get("input"), time),
                kind if kind.ends_with("thinking") || kind.contains("_tool_") => {}
                kind => sink.skip_unknown(&format!("assistant {kind}")),
            }
        }
    }
    let is_own = !record.get("forkedFrom").is_present();
    if sink.is_full()
        && is_own
        && let Ok(usage) = serde_json::from_str(message.get("usage").0)
    {
        sink.push(Event::Usage { request: message.string("id"), usage });
    }
    if message.word("stop_reason") == "end_turn" {
        sink.push(Event::TurnEnd(time));
    }
}

/// The author of a record's text, according to the record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Human,
    /// The record names no author. The author is taken to be the human, unless the text shows otherwise.
    Unstated,
    Peer,
    Harness,
    Hidden,
}

impl Origin {
    fn may_be_human(self) -> bool {
        matches!(self, Origin::Human | Origin::Unstated)
    }

    fn of(record: &Object<'_>, sink: &Sink<'_>) -> Origin {
        match record.child("origin").word("kind") {
            "peer" | "coordinator" => Origin::Peer,
            // A schedule has started the turn, or a hook has made the turn continue.
            "" if record.word("turnOrigin") == "scheduled" || record.get("hookFeedback").is_present() => {
                Origin::Harness
            }
            "" | "human" if record.get("isMeta").is_true() || record.get("isCompactSummary").is_true() => {
                Origin::Hidden
            }
            "" if record.word("commandMode") == "task-notification" => Origin::Harness,
            // A subagent is prompted by its parent session.
            "" if sink.source.subagent => Origin::Peer,
            "" => Origin::Unstated,
            "human" => Origin::Human,
            _ => Origin::Harness,
        }
    }
}

fn blocks(content: Raw<'_>) -> impl Iterator<Item = String> {
    content.is_string().then(|| content.text()).into_iter().chain(content.objects().map(|block| block.string("text")))
}

fn user(record: &Object<'_>, content: Raw<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.expect_content("user", content);
    if record.get("permissionMode").is_present() {
        sink.push(Event::PermissionMode { mode: record.string("permissionMode"), time });
    }
    let (origin, parent) = (Origin::of(record, sink), record.get("parentUuid"));
    let mut parent = parent.id_hash().or((parent.0 == "null").then_some(ROOT));
    if origin != Origin::Hidden && !content.contains("\"tool_result\"") {
        sink.backlog.note_prompt();
    }
    // Mail or the client's own text can start the first turn after a rewind, so check its parent as for a prompt.
    let is_input = matches!(origin, Origin::Peer | Origin::Harness) && content.is_string();
    let has_earlier_root = sink.carry & LINKED != 0 && !sink.source.subagent;
    if let Some(parent) = parent.filter(|&parent| is_input && (parent != ROOT || has_earlier_root)) {
        sink.push(Event::Rewind(parent));
    }
    if origin == Origin::Harness && record.get("turnOrigin").is_present() {
        sink.push(Event::TurnStart(time));
    }
    if content.is_string() {
        say(&content.string(), origin, time, &mut parent, sink);
    }
    for block in content.objects() {
        match block.word("type") {
            "text" if block.get("text").is_string() => {
                say(&block.get("text").string(), origin, time, &mut parent, sink)
            }
            kind @ ("image" | "document") if origin.may_be_human() && !content.0.contains("\"text\"") => {
                sink.say(Role::Human, format!("[{kind}]"), time)
            }
            "image" | "document" => {}
            "tool_result" => {
                let result = block.get("content");
                if block.get("is_error").is_true() {
                    sink.expect_no_report(block.word("tool_use_id"));
                }
                sink.output(block.word("tool_use_id"), result.0, || result.text(), time);
                answers(record.get("toolUseResult"), time, sink);
                if block.get("is_error").is_true() && result.contains(REJECTED) {
                    let (text, feedback) = (result.text(), record.get("userFeedback").string());
                    let words = if feedback.is_empty() { refusal_words(&text).unwrap_or("") } else { &feedback };
                    sink.say(Role::Human, words.to_owned(), time);
                }
            }
            kind => sink.skip_unknown(&format!("user {kind}")),
        }
    }
}

/// The human's answers to AskUserQuestion.
fn answers(result: Raw<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if result.contains("\"answers\"") {
        let result = result.object();
        let answers = result
            .child("answers")
            .0
            .into_iter()
            .map(|(question, answer)| format!("{} {}", question.string(), answer.string()));
        if result.get("questions").is_present() {
            sink.say(Role::Human, answers.collect::<Vec<_>>().join("\n"), time);
        }
    }
}

/// Reports one block of user-role text. Only the record's first prompt gets `parent`, which is then set to `None`.
fn say(text: &str, origin: Origin, time: Option<Millis>, parent: &mut Option<u64>, sink: &mut Sink<'_>) {
    let text = if origin == Origin::Peer { text } else { without_noise(text) };
    let start = text.trim_start();
    let opens = |tag: &str| start.strip_prefix('<').is_some_and(|rest| rest.starts_with(tag));
    // A prompt that the human is known to have typed is not the client's own text, even if it starts like such text.
    let may_be_clients = origin != Origin::Human;
    let wraps = |tag: &str| opens(tag) && (may_be_clients || start.contains(&format!("</{tag}>")));
    let is_from_teammate =
        opens("teammate-message") || opens("cross-session-message") || start.starts_with(PEER_OPENING);
    if origin == Origin::Peer || (is_from_teammate && may_be_clients) {
        sink.say(Role::Peer, peer_text(text).to_owned(), time);
    } else if let Some(words) = channel_text(start)
        && !origin.may_be_human()
    {
        sink.say(Role::Peer, words.to_owned(), time);
    } else if let Some(event) = notification(start)
        && may_be_clients
    {
        match subagent_report(start) {
            Some(report) => sink.report(event, &report, time),
            None => sink.say(Role::Notice, event, time),
        }
    } else if origin == Origin::Hidden || start.is_empty() {
    } else if let Some(tag) = OUTPUTS.into_iter().find(|tag| wraps(tag)) {
        sink.say(Role::Notice, cut(&strip_str(between(start, tag).unwrap_or("")), MAX_OUTPUT_CHARS).into(), time);
    } else if wraps("command-name") || wraps("command-message") {
        // If a command expands to a prompt, its `command-message` tag comes before its `command-name` tag.
        let is_prompt = opens("command-message");
        if is_prompt {
            sink.push(Event::TurnStart(time));
        }
        let part = |tag| between(start, tag).unwrap_or("").trim();
        let (name, arguments) = (part("command-name"), part("command-args"));
        match format!("{name} {arguments}").trim().to_owned() {
            command if arguments.is_empty() || !origin.may_be_human() => sink.say(Role::Notice, command, time),
            command if is_prompt => sink.say(Role::Human, command, time),
            command => sink.local_command(command, time),
        }
    } else if wraps("bash-input") {
        sink.shell_command(between(start, "bash-input").unwrap_or(""), time);
    } else if may_be_clients && start.starts_with("[Request interrupted by user") {
        sink.say(Role::Notice, text.to_owned(), time);
        sink.cancelled(time);
    } else if origin == Origin::Harness
        || (may_be_clients && start.starts_with("This session is being continued from a previous conversation"))
    {
        sink.say(Role::Notice, text.to_owned(), time);
    } else {
        let text = without_paste_marks(text);
        match parent.take() {
            // A later prompt with no parent normally means a rewind to the very start. In a file whose records never
            // name parents, a missing parent means nothing.
            Some(ROOT) if sink.carry & LINKED == 0 => sink.say_at(Role::Human, text, time, Some(ROOT)),
            parent => sink.prompt(text, time, parent),
        }
    }
}
