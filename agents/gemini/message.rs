//! One message in the list that Gemini CLI keeps for a conversation.

use session_core::json::{Object, Raw};

use super::prompt;

/// Who wrote a message, in as much detail as the replay needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Author {
    /// A prompt, or the results of tool calls.
    User,
    /// The model, in answer to a request.
    Model,
    /// The client, writing in the model's role: a copy of an earlier reply, or a placeholder for a missing reply.
    Ghostwriter,
    /// The client, with context for the model or a line for the screen.
    Client,
}

pub(super) struct Message {
    json: String,
    pub author: Author,
}

impl Message {
    pub fn new(record: &Object<'_>) -> Message {
        let content = record.get("content");
        let author = match record.word("type") {
            "user" if is_context(content) => Author::Client,
            "user" => Author::User,
            "gemini" if content.is_string() || record.get("model").is_present() => Author::Model,
            "gemini" => Author::Ghostwriter,
            _ => Author::Client,
        };
        Message { json: json_of(record), author }
    }

    pub fn record(&self) -> Object<'_> {
        Raw(&self.json).object()
    }

    pub fn update(&mut self, fields: &Object<'_>) {
        self.json = json_of(&Object([self.record().0, fields.0.clone()].concat()));
    }

    /// The message's text, without the model's thoughts.
    pub fn text(&self) -> String {
        spoken(self.record().get("content"))
    }

    /// Whether this message is a copy of `original`. When copying, the client joins consecutive user messages into one,
    /// and may truncate tool output.
    pub fn is_copy_of(&self, original: &Message) -> bool {
        if self.author != Author::User || original.author != Author::User {
            return self.author == Author::Ghostwriter
                && matches!(original.author, Author::Model | Author::Ghostwriter)
                && self.text().trim() == original.text().trim();
        }
        let own = self.part_names();
        original.part_names().iter().all(|name| own.contains(name))
    }

    /// What identifies each part of the message: the part's text, or the id of the call that the part answers.
    fn part_names(&self) -> Vec<String> {
        let content = self.record().get("content");
        let name = |part: Object<'_>| part.get("text").or(part.child("functionResponse").get("id")).string().into();
        if content.is_string() { vec![content.text()] } else { content.objects().map(name).collect() }
    }

    /// Whether this message contains every part of `other` in full.
    pub fn holds_all_of(&self, other: &Message) -> bool {
        let own = self.record().get("content");
        other.record().get("content").items().iter().all(|part| own.contains(part.0))
    }
}

fn spoken(content: Raw<'_>) -> String {
    if content.is_string() {
        return content.text();
    }
    content.objects().filter(|part| !part.get("thought").is_true()).map(|part| part.string("text")).collect()
}

fn is_context(content: Raw<'_>) -> bool {
    let mut parts = content.objects().peekable();
    parts.peek().is_some() && parts.all(|part| prompt::is_context(&part.string("text")))
}

fn json_of(object: &Object<'_>) -> String {
    let fields: Vec<String> = object.0.iter().map(|(key, value)| format!("{}:{}", key.0, value.0)).collect();
    format!("{{{}}}", fields.join(","))
}
