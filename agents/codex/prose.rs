//! The words in a rollout. Most are there twice: in an event, as on the screen, and in a `message` item, as the model had them.
//!
//! The event is the better record, since the items also hold what the client has put in. A prompt's item comes before
//! its event, so it is held until the model answers. A reply's item comes after its event.

use session_core::json::{Object, Raw, between};
use session_core::{Event, Millis, Role, Sink, hash};

use crate::common::is_tagged;

// These are carried between lines, below the goal's hash.
/// The next prompt came from `codex queue`, and not from the keyboard.
const QUEUED: u64 = 1;
/// An event has given the prompt that the model is about to answer.
const PROMPT_SAID: u64 = 2;
/// An event has given the reply whose item comes next.
const REPLY_SAID: u64 = 4;
const HAS_EVENTS: u64 = 8;
const FLAGS: u64 = 15;

/// How the untagged items start that the client writes in the user's name.
const CLIENT_OPENINGS: [&str; 2] = ["# AGENTS.md instructions", "Warning: "];

/// Clears `flag`, and says whether it was set.
fn take(flag: u64, sink: &mut Sink<'_>) -> bool {
    let was_set = sink.carry & flag != 0;
    sink.carry &= !flag;
    was_set
}

pub(super) fn note_event(sink: &mut Sink<'_>) {
    sink.carry |= HAS_EVENTS;
}

pub(super) fn start_turn(trigger: &str, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.carry &= !(QUEUED | PROMPT_SAID | REPLY_SAID);
    if trigger == "queue" {
        sink.carry |= QUEUED;
    }
    sink.push(Event::TurnStart(time));
}

/// What the human types after `/goal` is only in this event, which recurs whenever the goal's state changes.
pub(super) fn goal(payload: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let objective = payload.child("goal").string("objective");
    let mark = hash(&objective) & !FLAGS;
    if mark != sink.carry & !FLAGS && payload.word("threadId") == sink.source.id {
        sink.carry = mark | (sink.carry & FLAGS);
        // A goal that is set within a turn is the model's own.
        if !payload.get("turnId").is_present() {
            sink.say(Role::Human, format!("/goal {objective}"), time);
        }
    }
}

pub(super) fn prompt_event(text: String, event: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.backlog.take_absorbed();
    sink.carry |= PROMPT_SAID;
    // A subagent is prompted by its parent. Only what a person types into its thread has a front end's id.
    let is_parents = sink.source.subagent && !event.get("client_id").is_present();
    if take(QUEUED, sink) || is_parents {
        sink.say(Role::Peer, text, time);
    } else if let Some(answers) = late_answers(&text) {
        sink.say(Role::Human, answers, time);
    } else if is_tagged(&text) {
        sink.say(Role::Notice, text, time);
    } else {
        sink.say(Role::Human, without_app_context(&text).to_owned(), time);
    }
}

pub(super) fn reply_event(text: String, time: Option<Millis>, sink: &mut Sink<'_>) {
    say_held_prompt(sink);
    sink.carry |= REPLY_SAID;
    sink.say(Role::Assistant, text, time);
}

/// The model is answering, so a prompt that has had no event will get none.
pub(super) fn say_held_prompt(sink: &mut Sink<'_>) {
    for (text, time) in sink.backlog.take_absorbed() {
        prompt_event(text, &Object::default(), time, sink);
    }
    sink.carry &= !PROMPT_SAID;
}

/// All has been read. In a rollout with no events at all, the last prompt need not wait for one.
pub(super) fn finish(sink: &mut Sink<'_>) {
    if sink.carry & HAS_EVENTS == 0 {
        say_held_prompt(sink);
    }
}

pub(super) fn message(item: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let content = item.get("content");
    match item.word("role") {
        "assistant" => {
            say_held_prompt(sink);
            sink.reply(time);
            if !take(REPLY_SAID, sink) {
                sink.expect_content("assistant", content);
                sink.say(Role::Assistant, content.text(), time);
            }
        }
        "user" => user_item(item, time, sink),
        _ => {}
    }
}

fn user_item(item: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (content, mut typed) = (item.get("content"), Vec::new());
    sink.expect_content("user", content);
    let whole = content.is_string().then(|| content.text());
    for text in whole.into_iter().chain(content.objects().map(|block| block.string("text"))) {
        let inside = |tag: &str| text.strip_prefix('<')?.starts_with(tag).then(|| between(&text, tag))?;
        // What the human runs with `!`, a subagent's report and a goal's order have no event.
        if let Some((command, _)) =
            inside("user_shell_command").and_then(|run| run.split_once("<command>")?.1.split_once("</command>"))
        {
            sink.shell_command(command.trim(), time);
        } else if let Some(report) = inside("subagent_notification") {
            sink.say(Role::Notice, report.trim().to_owned(), time);
        } else if let Some(order) = text.strip_prefix("<codex_internal_context source=\"goal\">") {
            // Pages of instructions follow, which are the same in each of a goal's turns.
            sink.say(Role::Notice, order.trim().lines().next().unwrap_or("").to_owned(), time);
        } else if let Some(context) = inside("environment_context") {
            sink.set_cwd(between(context, "cwd").filter(|_| sink.carry & HAS_EVENTS == 0).unwrap_or(""));
        } else if !text.is_empty() && !is_clients(&text) {
            typed.push(text);
        }
    }
    // A current client names the kind of each part.
    let kinds = item.child("internal_chat_message_metadata_passthrough").get("content_item_kinds");
    let may_be_typed = !kinds.is_present() || kinds.contains("\"user.");
    if !typed.is_empty() && may_be_typed && sink.carry & PROMPT_SAID == 0 {
        finish(sink);
        sink.backlog.hold(typed.join("\n"), time);
    }
}

fn is_clients(text: &str) -> bool {
    is_tagged(text) || text.starts_with("<skill>") || CLIENT_OPENINGS.iter().any(|opening| text.starts_with(opening))
}

/// The human's answers to questions that the model did not wait for.
fn late_answers(text: &str) -> Option<String> {
    let list = between(text, "send_user_message_question_reply").filter(|_| is_tagged(text))?;
    let line = |entry: Object<'_>| format!("{} {}", entry.string("question"), entry.string("answer"));
    Some(Raw(list.trim()).objects().map(line).collect::<Vec<_>>().join("\n")).filter(|lines| !lines.is_empty())
}

/// A prompt without the sections on open files, selections or pages, which an editor or the desktop app puts before it.
fn without_app_context(prompt: &str) -> &str {
    let request = |heading: &str| Some(prompt.rsplit_once(heading)?.1.trim());
    // A person may well write the shorter heading, so that one counts only after an app's kind of first line.
    let first = prompt.trim_start().lines().next().unwrap_or("");
    let has_context = (first.starts_with("# ") && first.ends_with(':')) || first.starts_with('<');
    let words = request("\n## My request for Codex:").or_else(|| request("\n## My request:").filter(|_| has_context));
    words.filter(|words| !words.is_empty()).unwrap_or(prompt)
}
