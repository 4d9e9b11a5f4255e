//! Reading the prompts and replies in a rollout, each once. Most are recorded twice: in an event, as shown on the
//! screen, and in a `message` item, as given to the model.
//!
//! The event is the better record, because items also hold text that the client inserted. A prompt's item comes before
//! its event, so the item is held back until the model answers. A reply's item usually comes after its event.

use std::mem::{replace, take};

use session_core::json::{Object, Raw, between};
use session_core::{Event, Millis, Role, Sink, hash};

use crate::common::is_tagged;

/// The openings that mark a user-role item as the client's own text, even in a rollout with no events.
const CLIENT_OPENINGS: [&str; 6] = [
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<skill>",
    "Warning: apply_patch was requested via",
    "Warning: The maximum number of unified exec processes",
    "Warning: Your account was flagged",
];

/// The parser's state between lines, packed into the eight bytes of `sink.carry`.
struct Carry {
    /// The next prompt came from `codex queue`, and not from the keyboard.
    is_queued: bool,
    /// An event has already reported the prompt that the model is about to answer.
    is_prompt_said: bool,
    has_events: bool,
    /// How many of this turn's replies were reported from an event, and have had no item yet.
    replies_said: u8,
    /// A short hash of the reply that was reported from an item, and has had no event yet.
    item_said: [u8; 3],
    goal: [u8; 3],
}

impl Carry {
    fn update<T>(sink: &mut Sink<'_>, change: impl FnOnce(&mut Carry) -> T) -> T {
        let [flags, replies_said, a, b, c, d, e, f] = sink.carry.to_le_bytes();
        let [is_queued, is_prompt_said, has_events] = [1, 2, 4].map(|bit| flags & bit != 0);
        let mut carry =
            Carry { is_queued, is_prompt_said, has_events, replies_said, item_said: [a, b, c], goal: [d, e, f] };
        let result = change(&mut carry);
        let flags = u8::from(carry.is_queued) | u8::from(carry.is_prompt_said) << 1 | u8::from(carry.has_events) << 2;
        let ([a, b, c], [d, e, f]) = (carry.item_said, carry.goal);
        sink.carry = u64::from_le_bytes([flags, carry.replies_said, a, b, c, d, e, f]);
        result
    }
}

fn mark_of(text: &str) -> [u8; 3] {
    let [a, b, c, ..] = (hash(text.trim()) | 1).to_le_bytes();
    [a, b, c]
}

pub(super) fn note_event(sink: &mut Sink<'_>) {
    Carry::update(sink, |carry| carry.has_events = true);
}

pub(super) fn start_turn(trigger: &str, time: Option<Millis>, sink: &mut Sink<'_>) {
    Carry::update(sink, |carry| {
        *carry = Carry {
            is_queued: trigger == "queue",
            is_prompt_said: false,
            replies_said: 0,
            item_said: [0; 3],
            ..*carry
        };
    });
    sink.push(Event::TurnStart(time));
}

/// Reports what the human typed after `/goal`. Only this event records that text, and the event repeats whenever the
/// goal's state changes.
pub(super) fn goal(payload: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let objective = payload.child("goal").string("objective");
    let (mark, is_own) = (mark_of(&objective), payload.word("threadId") == sink.source.id);
    let is_new = is_own && Carry::update(sink, |carry| replace(&mut carry.goal, mark)) != mark;
    // A goal that is set during a turn comes from the model, not from the human.
    if is_new && !payload.get("turnId").is_present() {
        sink.local_command(format!("/goal {objective}"), time);
    }
}

pub(super) fn prompt_event(text: String, event: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.backlog.take_absorbed();
    let is_queued = Carry::update(sink, |carry| {
        carry.is_prompt_said = true;
        carry.item_said = [0; 3];
        take(&mut carry.is_queued)
    });
    // A subagent's prompts come from its parent, except for those with a `client_id`, which a person typed.
    let is_parents = sink.source.subagent && !event.get("client_id").is_present();
    if is_queued || is_parents {
        sink.say(Role::Peer, text, time);
    } else if let Some(answers) = late_answers(&text) {
        sink.say(Role::Human, answers, time);
    } else if is_tagged(&text) {
        sink.say(Role::Notice, text, time);
    } else {
        let (context, words) = split_app_context(&text);
        sink.say(Role::Notice, context.to_owned(), time);
        sink.say(Role::Human, words.to_owned(), time);
    }
}

pub(super) fn reply_event(text: String, time: Option<Millis>, sink: &mut Sink<'_>) {
    say_held_prompt(sink);
    let is_repeat = Carry::update(sink, |carry| {
        let is_repeat = carry.item_said != [0; 3] && take(&mut carry.item_said) == mark_of(&text);
        carry.replies_said = carry.replies_said.saturating_add(u8::from(!is_repeat));
        is_repeat
    });
    if !is_repeat {
        sink.say(Role::Assistant, text, time);
    }
}

/// Reports the prompt that was held back to wait for its event. The conversation has moved on, so no event will come.
pub(super) fn say_held_prompt(sink: &mut Sink<'_>) {
    for (text, time) in sink.backlog.take_absorbed() {
        prompt_event(text, &Object::default(), time, sink);
    }
    Carry::update(sink, |carry| carry.is_prompt_said = false);
}

/// Call at the end of a read. Reports the held prompt if the rollout has no events, since no event will come for it.
pub(super) fn finish(sink: &mut Sink<'_>) {
    if !Carry::update(sink, |carry| carry.has_events) {
        say_held_prompt(sink);
    }
}

pub(super) fn message(item: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let content = item.get("content");
    match item.word("role") {
        "assistant" => {
            say_held_prompt(sink);
            sink.reply(time);
            // Match items to events by counting. The texts cannot be compared, because an event omits citations.
            let said = Carry::update(sink, |carry| {
                let said = carry.replies_said;
                carry.replies_said = said.saturating_sub(1);
                said
            });
            if said == 0 {
                let text = content.text();
                Carry::update(sink, |carry| carry.item_said = mark_of(&text));
                sink.expect_content("assistant", content);
                sink.say(Role::Assistant, text, time);
            }
        }
        "user" => user_item(item, time, sink),
        _ => {}
    }
}

fn user_item(item: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (content, mut typed) = (item.get("content"), Vec::new());
    sink.expect_content("user", content);
    let has_events = Carry::update(sink, |carry| carry.has_events);
    let whole = content.is_string().then(|| content.text());
    for text in whole.into_iter().chain(content.objects().map(|block| block.string("text"))) {
        let inside =
            |tag: &str| (text.strip_prefix('<')?.starts_with(tag) && is_tagged(&text)).then(|| between(&text, tag))?;
        // Three things are recorded only as items: a command that the human runs with `!`, a subagent's report, and the
        // instruction to continue a goal.
        if let Some((command, _)) =
            inside("user_shell_command").and_then(|run| run.split_once("<command>")?.1.split_once("</command>"))
        {
            sink.shell_command(command.trim(), time);
        } else if let Some(report) = inside("subagent_notification") {
            let words = Raw(report.trim()).object().child("status").get("completed");
            sink.report(report.to_owned(), &if words.is_string() { words.string() } else { report.into() }, time);
        } else if let Some(order) = text.strip_prefix("<codex_internal_context source=\"goal\">") {
            // Keep only the first line. The rest is pages of instructions that are the same in each turn of a goal.
            sink.say(Role::Notice, order.trim().lines().next().unwrap_or("").to_owned(), time);
        } else if let Some(context) = inside("environment_context") {
            if !has_events {
                sink.set_cwd(between(context, "cwd").unwrap_or(""));
            }
        } else if !text.is_empty() && !is_clients(&text, has_events) {
            typed.push(text);
        }
    }
    // A current client names the kind of each part.
    let kinds = item.child("internal_chat_message_metadata_passthrough").get("content_item_kinds");
    let may_be_typed = !kinds.is_present() || kinds.contains("\"user.");
    if !typed.is_empty() && may_be_typed && !Carry::update(sink, |carry| carry.is_prompt_said) {
        say_held_prompt(sink);
        sink.backlog.hold(typed.join("\n"), time);
    }
}

/// Whether the client wrote `text`. In a rollout with events, tagged text counts as the client's, because a tagged
/// prompt that a person typed is reported from its event.
fn is_clients(text: &str, has_events: bool) -> bool {
    (has_events && is_tagged(text)) || CLIENT_OPENINGS.iter().any(|opening| text.starts_with(opening))
}

/// The human's answers to questions that the model did not wait for.
fn late_answers(text: &str) -> Option<String> {
    let list = between(text, "send_user_message_question_reply")?;
    if !is_tagged(text) {
        return None;
    }
    let line = |entry: Object<'_>| format!("{} {}", entry.string("question"), entry.string("answer"));
    Some(Raw(list.trim()).objects().map(line).collect::<Vec<_>>().join("\n")).filter(|lines| !lines.is_empty())
}

/// Splits a prompt into the context that an editor or the desktop app put first, and the text that the person typed.
///
/// The lists of open files are dropped. Every other section is kept, because the person may have written it. The text
/// between two "My request" headings is kept too, because a selection or the person may have quoted such a heading.
fn split_app_context(prompt: &str) -> (&str, &str) {
    const FILE_LISTS: [&str; 2] = ["# Context from my IDE setup:", "# Files mentioned by the user:"];
    const HEADINGS: [&str; 2] = ["\n## My request for Codex:", "\n## My request:"];
    let start = prompt.trim_start();
    let parts = if FILE_LISTS.iter().any(|opening| start.starts_with(opening)) {
        HEADINGS.iter().find_map(|heading| {
            let (_, request) = prompt.split_once(heading)?;
            request.rsplit_once(heading).or(Some(("", request)))
        })
    } else if start.starts_with(['#', '<']) {
        prompt.rsplit_once(HEADINGS[0])
    } else {
        None
    };
    let parts = parts.map(|(context, words)| (context.trim(), words.trim()));
    parts.filter(|(_, words)| !words.is_empty()).unwrap_or(("", prompt))
}
