//! Claude Code's transcript records.

use crate::event::Sink;
use crate::json::{Object, Raw, between};
use crate::{Detail, Event, Millis, Role};

/// Tags around injected text that says nothing about the conversation.
const NOISE: [&str; 7] = [
    "system-reminder",
    "local-command-caveat",
    "ide_opened_file",
    "ide_selection",
    "ide_diagnostics",
    "user-prompt-submit-hook",
    "tick",
];
/// Carried between lines, beside the last request's hash: the file's records name their parents.
const LINKED: u64 = 1;
/// The parent of a conversation's first prompt.
const ROOT: u64 = 1;
/// Tags around output that the human caused and did not write.
const OUTPUTS: [&str; 4] = ["local-command-stdout", "local-command-stderr", "bash-stdout", "bash-stderr"];
const BOOKKEEPING: [&str; 8] = [
    "mode",
    "last-prompt",
    "agent-name",
    "file-history-snapshot",
    "progress",
    "tools-used",
    "cost-state",
    "atis-latch",
];

pub(super) fn parse(record: &Object<'_>, sink: &mut Sink<'_>) {
    let kind = record.word("type");
    match kind {
        "user" | "assistant" | "attachment" | "system" => return conversation(kind, record, sink),
        "custom-title" => sink.title(record.string("customTitle"), true),
        "ai-title" => sink.title(record.string("aiTitle"), false),
        "summary" => sink.title(record.string("summary"), false),
        "relocated" => sink.set_cwd(&record.get("relocatedCwd").string()),
        "permission-mode" => sink.push(Event::PermissionMode { mode: record.string("permissionMode"), time: None }),
        "pr-link" => {
            if let Some(number) = record.get("prNumber").number() {
                sink.push(Event::PullRequest { number, url: record.string("prUrl") });
            }
        }
        "queue-operation" if sink.is_full() => {
            let text = record.get("content").text();
            let text = notification(&text).unwrap_or(text);
            sink.push(if record.word("operation") == "enqueue" { Event::Queued(text) } else { Event::Unqueued(text) });
        }
        "queue-operation" => {}
        _ if BOOKKEEPING.contains(&kind) || kind.starts_with("api-request") => node(record, sink),
        _ => return node(record, sink),
    }
    sink.recognised = true;
}

fn node(record: &Object<'_>, sink: &mut Sink<'_>) {
    if let Some(node) = sink.is_full().then(|| record.get("uuid").id_hash()).flatten() {
        sink.push(Event::Node(node));
    }
}

fn conversation(kind: &str, record: &Object<'_>, sink: &mut Sink<'_>) {
    let message = record.get("message");
    sink.recognised |= message.is_present() || record.get("uuid").is_present();
    if record.get("isSidechain").is_true() && !sink.subagent {
        return;
    }
    node(record, sink);
    sink.set_cwd(&record.get("cwd").string());
    let time = record.get("timestamp").time();
    // Most bytes are in records that only carry tool traffic. Searching one is far quicker than taking it apart.
    if let (Detail::Prose { marker }, "user") = (sink.detail, kind)
        && message.contains("\"tool_result\"")
        && !message.contains("\"text\"")
        && !message.contains(marker)
    {
        sink.active(time);
        return answers(record.get("toolUseResult"), time, sink);
    }
    match kind {
        "user" => user(record, message.object().get("content"), time, sink),
        "assistant" => assistant(record, &message.object(), time, sink),
        "attachment" => {
            let attachment = record.child("attachment");
            if attachment.word("type") == "queued_command" {
                let origin = Origin::of(&attachment, sink);
                blocks(attachment.get("prompt")).for_each(|text| say(&text, origin, time, &mut None, sink));
            }
        }
        _ => match record.word("subtype") {
            "turn_duration" => sink.push(Event::TurnEnd(time)),
            "compact_boundary" => sink.compacted(time),
            _ => {}
        },
    }
}

fn assistant(record: &Object<'_>, message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let content = message.get("content");
    if record.get("isApiErrorMessage").is_true() || message.word("model") == "<synthetic>" {
        sink.say(Role::Notice, content.text(), time);
        return sink.push(Event::TurnEnd(time));
    }
    // A tool can finish while its request still streams. A later call of that request has not seen its result.
    let request = message.get("id").id_hash().unwrap_or(0) & !LINKED;
    if request == 0 || request != sink.carry & !LINKED || !content.0.contains("\"tool_use\"") {
        sink.reply(time);
    }
    sink.active(time);
    sink.carry = request | (sink.carry & LINKED) | u64::from(record.get("parentUuid").is_present());
    if content.is_string() {
        sink.say(Role::Assistant, content.text(), time);
    }
    for block in (sink.is_full() || content.contains("\"text\"")).then(|| content.objects()).into_iter().flatten() {
        match block.word("type") {
            "text" => sink.say(Role::Assistant, block.string("text"), time),
            "tool_use" => sink.call(block.word("id"), block.word("name"), || block.get("input").main_argument(), time),
            _ => {}
        }
    }
    if let Some(Ok(usage)) = sink.is_full().then(|| serde_json::from_str(message.get("usage").0)) {
        sink.push(Event::Usage { request: message.string("id"), usage });
    }
    if message.word("stop_reason") == "end_turn" {
        sink.push(Event::TurnEnd(time));
    }
}

/// Who a record says that its text is from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The human, as far as the record says. The text itself may still show otherwise.
    Human,
    Peer,
    Harness,
    Hidden,
}

impl Origin {
    fn of(record: &Object<'_>, sink: &Sink<'_>) -> Origin {
        match record.child("origin").word("kind") {
            "peer" => Origin::Peer,
            "" | "human" if record.get("isMeta").is_true() || record.get("isCompactSummary").is_true() => {
                Origin::Hidden
            }
            "" if record.word("commandMode") == "task-notification" => Origin::Harness,
            // A subagent is prompted by its parent session.
            "" if sink.subagent => Origin::Peer,
            "" | "human" => Origin::Human,
            _ => Origin::Harness,
        }
    }
}

fn blocks(content: Raw<'_>) -> impl Iterator<Item = String> {
    content.is_string().then(|| content.text()).into_iter().chain(content.objects().map(|block| block.string("text")))
}

fn user(record: &Object<'_>, content: Raw<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if record.get("permissionMode").is_present() {
        sink.push(Event::PermissionMode { mode: record.string("permissionMode"), time });
    }
    let (origin, parent) = (Origin::of(record, sink), record.get("parentUuid"));
    let mut parent = parent.id_hash().or((parent.0 == "null").then_some(ROOT));
    if content.is_string() {
        say(&content.string(), origin, time, &mut parent, sink);
    }
    for block in content.objects() {
        match block.word("type") {
            "text" => say(&block.get("text").string(), origin, time, &mut parent, sink),
            "image" if origin == Origin::Human && !content.0.contains("\"text\"") => {
                sink.say(Role::Human, "[image]".to_owned(), time)
            }
            "tool_result" => {
                let result = block.get("content");
                sink.output(block.word("tool_use_id"), result.0, || result.text(), time);
                answers(record.get("toolUseResult"), time, sink);
            }
            _ => {}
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

/// One block of user-role text. `parent` is taken by the record's first prompt.
fn say(text: &str, origin: Origin, time: Option<Millis>, parent: &mut Option<u64>, sink: &mut Sink<'_>) {
    let text = if origin == Origin::Peer { text } else { without_noise(text) };
    let start = text.trim_start();
    let opens = |tag: &str| start.strip_prefix('<').is_some_and(|rest| rest.starts_with(tag));
    if origin == Origin::Peer || opens("teammate-message") || opens("cross-session-message") {
        sink.say(Role::Peer, peer_text(text).to_owned(), time);
    } else if let Some(event) = notification(start) {
        sink.say(Role::Notice, event, time);
    } else if origin == Origin::Hidden || start.is_empty() {
    } else if let Some(tag) = OUTPUTS.into_iter().find(|tag| opens(tag)) {
        sink.say(Role::Notice, between(start, tag).unwrap_or("").chars().take(500).collect(), time);
    } else if opens("command-name>") || opens("command-message>") {
        let part = |tag| between(start, tag).unwrap_or("").trim();
        let (name, arguments) = (part("command-name"), part("command-args"));
        let role = if arguments.is_empty() || origin != Origin::Human { Role::Notice } else { Role::Human };
        sink.say(role, format!("{name} {arguments}").trim().to_owned(), time);
    } else if opens("bash-input>") {
        sink.say(Role::Human, format!("! {}", between(start, "bash-input").unwrap_or("")), time);
    } else if start.starts_with("[Request interrupted by user") {
        sink.say(Role::Notice, text.to_owned(), time);
        sink.push(Event::TurnEnd(time));
    } else if origin == Origin::Harness
        || start.starts_with("This session is being continued from a previous conversation")
    {
        sink.say(Role::Notice, text.to_owned(), time);
    } else {
        match parent.take() {
            // A second prompt with no parent has rewound to the very start, unless no record has one.
            Some(ROOT) if sink.carry & LINKED == 0 => sink.say_at(Role::Human, text.to_owned(), time, Some(ROOT)),
            parent => sink.prompt(text.to_owned(), time, parent),
        }
    }
}

/// A peer's words, without the client's framing around them.
fn peer_text(text: &str) -> &str {
    let Some((_, rest)) =
        text.split_once('\n').filter(|(first, _)| first.starts_with("Another Claude session sent a message"))
    else {
        return text;
    };
    rest.rsplit_once("\n\nThis came from another Claude session").map_or(rest, |(own, _)| own)
}

/// What a task notification says: a monitor's event with its entities undone, or else the summary.
fn notification(text: &str) -> Option<String> {
    let inside = text
        .starts_with("<task-notification>")
        .then(|| between(text, "event").or(between(text, "summary")).unwrap_or(text))?;
    Some(inside.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
}

/// `text` without the whole blocks that the harness puts before and after the human's words.
fn without_noise(mut text: &str) -> &str {
    fn leading<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
        let inside = text.trim_start().strip_prefix('<')?.strip_prefix(tag)?.strip_prefix('>')?;
        Some(inside.split_once(&format!("</{tag}>"))?.1.trim_start())
    }
    fn trailing<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
        let inside = text.trim_end().strip_suffix('>')?.strip_suffix(tag)?.strip_suffix("</")?;
        Some(inside.rsplit_once(&format!("<{tag}>"))?.0.trim_end())
    }
    while let Some(rest) = NOISE.iter().find_map(|tag| leading(text, tag).or_else(|| trailing(text, tag))) {
        text = rest;
    }
    text
}
