//! Deciding who wrote the text of a user message. Gemini CLI records much of its own text in the user's role.

use session_core::Role;
use session_core::json::{Object, Raw, between};

use crate::common::is_tagged;

const STEERING: &str = "User steering update:";
const SHELL_COMMAND: &str = "I ran the following shell command:\n```sh\n";
/// The part that comes before the text of each `@FILE`.
const REFERENCED_FILES: &str = "--- Content from referenced files ---";
/// The openings of the messages that the client and ccmail's hooks write.
const CLIENT_OPENINGS: [&str; 9] = [
    "[ccmail: ",
    "[System: ",
    "System: Potential loop detected.",
    "System: Please continue.",
    "### [System Note: ",
    "Here is the user's editor context as a JSON object.",
    "Here is a summary of changes in the user's editor context",
    "User has manually exited Plan Mode.",
    "- **Workspace Directories:**",
];

pub(super) enum Words {
    Said(Role, String),
    ShellCommand(String),
}

/// The state from earlier messages that is needed to attribute the next message.
#[derive(Default)]
pub(super) struct Prompts {
    /// The text with which a hook last continued the turn. That text is recorded again as a plain user message.
    pub hook_text: Option<String>,
    /// The latest prompt as it was typed, and as it was sent.
    latest: (Vec<String>, Vec<String>),
}

impl Prompts {
    /// Splits a user message by author. `content` is what the model was sent. `displayContent` is what was typed, and
    /// is present only if the two differ.
    pub fn words(&mut self, message: &Object<'_>) -> Vec<Words> {
        let (sent, display) = (texts(message.get("content")), message.get("displayContent"));
        let typed = if display.is_present() { texts(display) } else { sent.clone() };
        let is_hooks = self.hook_text.take_if(|own| sent.iter().any(|text| text.trim() == own)).is_some();
        if is_hooks || self.is_follow_up(&typed, &sent) {
            return sent.into_iter().map(|text| Words::Said(Role::Notice, text)).collect();
        }
        let words = typed.iter().flat_map(|text| attribute(text)).collect();
        if !typed.is_empty() {
            self.latest = (typed, sent);
        }
        words
    }

    /// Whether the client sent the message by itself. Such a message repeats the previous request's `displayContent`.
    fn is_follow_up(&self, typed: &[String], sent: &[String]) -> bool {
        let Some(first_typed) = typed.first() else { return true };
        let is_known = sent.first().is_some_and(|text| text == "Please continue." || is_clients(text));
        // A custom command can expand differently each time that it is typed.
        let is_stale = typed == self.latest.0 && sent != self.latest.1 && !first_typed.starts_with('/');
        typed != sent && (is_known || is_stale)
    }
}

/// The text parts of a message, without the client's context and the attached files.
fn texts(content: Raw<'_>) -> Vec<String> {
    let whole = content.is_string().then(|| content.text());
    let parts = whole.into_iter().chain(content.objects().map(|part| part.string("text")));
    let before_files = parts.take_while(|text| text.trim() != REFERENCED_FILES);
    before_files.filter(|text| !text.is_empty() && !is_context(text)).collect()
}

pub(super) fn is_context(text: &str) -> bool {
    is_tagged(text) && ["<session_context>", "<hook_context>"].iter().any(|tag| text.trim_start().starts_with(tag))
}

fn is_clients(text: &str) -> bool {
    CLIENT_OPENINGS.iter().any(|opening| text.starts_with(opening))
}

fn attribute(text: &str) -> Vec<Words> {
    if is_clients(text) {
        return vec![Words::Said(Role::Notice, text.to_owned())];
    }
    if let Some((command, _)) = text.strip_prefix(SHELL_COMMAND).and_then(|rest| rest.split_once("\n```")) {
        return vec![Words::ShellCommand(command.replace("\\`", "`").replace("\\\\", "\\"))];
    }
    match between(text, "user_input") {
        Some(hints) if text.starts_with(STEERING) => steering(hints),
        _ => vec![Words::Said(Role::Human, text.to_owned())],
    }
}

/// Splits by author a message that the client inserts during a turn. One such message joins what the human typed during
/// a call with the output of the background commands that have ended.
fn steering(mut hints: &str) -> Vec<Words> {
    const END: &str = "</output>";
    let mut words = Vec::new();
    while let Some(start) = hints.find("<output>") {
        // A command can print `</output>` itself, so its output ends at the last such tag before the next command's.
        let next = hints[start + 1..].find("<output> [Background").map_or(hints.len(), |at| start + 1 + at);
        let end = hints[start..next].rfind(END).map_or(next, |at| start + at + END.len());
        words.push(Words::Said(Role::Human, hints[..start].trim().to_owned()));
        words.push(Words::Said(Role::Notice, hints[start..end].to_owned()));
        hints = &hints[end..];
    }
    words.push(Words::Said(Role::Human, hints.trim().to_owned()));
    words
}

/// What the human answered in the dialog of a finished tool call.
pub(super) fn answer(call: &Object<'_>) -> Option<String> {
    let output = || {
        let result = call.get("result").objects().next()?;
        Some(result.child("functionResponse").child("response").string("output"))
    };
    match call.word("name") {
        "ask_user" => {
            let (questions, output) = (call.child("args").get("questions").items(), output()?);
            let output: Object = serde_json::Deserializer::from_str(&output).into_iter().next()?.ok()?;
            let answers = output.child("answers").0.into_iter().map(|(index, answer)| {
                let question = index.word().parse().ok().and_then(|index: usize| questions.get(index));
                format!(
                    "{} {}",
                    question.copied().unwrap_or_default().object().string("question"),
                    answer.string().trim()
                )
            });
            Some(answers.collect::<Vec<_>>().join("\n"))
        }
        "exit_plan_mode" => {
            let output = output()?;
            let feedback = output.strip_prefix("Plan rejected. User feedback: ")?;
            Some(feedback.rsplit_once("\n\nThe plan is stored at: ").map_or(feedback, |(words, _)| words).to_owned())
        }
        _ => None,
    }
}
