//! What a transcript says, in one vocabulary for every agent.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Human,
    Assistant,
    /// Another session or a script.
    Peer,
    Tool,
    /// Text that the agent's harness put in.
    Notice,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    #[serde(default)]
    pub input_tokens: u64,
    #[serde(default)]
    pub output_tokens: u64,
    #[serde(default)]
    pub cache_creation_input_tokens: u64,
    #[serde(default)]
    pub cache_read_input_tokens: u64,
}

impl Usage {
    /// Joins each count with the same count of `other`.
    #[must_use]
    pub fn combine(self, other: Usage, join: fn(u64, u64) -> u64) -> Usage {
        Usage {
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
            cache_creation_input_tokens: join(self.cache_creation_input_tokens, other.cache_creation_input_tokens),
            cache_read_input_tokens: join(self.cache_read_input_tokens, other.cache_read_input_tokens),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Text in the conversation. `anchor` is the place that a rewind to just before it would name.
    Said {
        role: Role,
        text: String,
        time: Option<Millis>,
        anchor: Option<u64>,
    },
    /// A tool call, with its main argument. `asks` is whether it puts a question to the human.
    Call {
        id: String,
        name: String,
        input: String,
        asks: bool,
        time: Option<Millis>,
    },
    /// A tool's result, as far as the model is shown it.
    Output {
        call: String,
        text: String,
        time: Option<Millis>,
    },
    /// The client has queued this text for the model.
    Queued(String),
    /// The client has taken this text off its queue.
    Unqueued(String),
    /// The model answered a request, so it saw all that came before.
    Reply(Option<Millis>),
    TurnEnd(Option<Millis>),
    /// A summary has replaced the conversation, so a later reply says nothing about what came before.
    Compacted,
    Title {
        text: String,
        human: bool,
    },
    Cwd(String),
    PermissionMode {
        mode: String,
        time: Option<Millis>,
    },
    /// A record that a later one can name as its anchor.
    Node(u64),
    /// Abandons the turn with this anchor and all after it.
    Rewind(u64),
    /// Abandons this many of the latest prompts and all after them.
    RewindPrompts(usize),
    /// The agent's own note that the session opened or took up a pull request.
    PullRequest {
        number: u64,
        url: String,
    },
    /// The tokens of one request. Several records can repeat it under one id.
    Usage {
        request: String,
        usage: Usage,
    },
}

/// How much to decode. Tool traffic is 98% of the bytes, and most readers need none of it.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    /// What was said, and only those tool results that contain `marker`.
    Prose {
        marker: &'static str,
    },
    Full,
}

/// Where a parser puts what it finds.
pub(crate) struct Sink<'a> {
    pub detail: Detail,
    pub emit: &'a mut dyn FnMut(Event),
    /// One word that a parser may carry from line to line. It is saved with the cursor.
    pub carry: u64,
    pub last_active: Option<Millis>,
    /// Whether any record had a shape that the parser knows.
    pub recognised: bool,
    /// Whether the file is a subagent's own, where side-chain records are the conversation.
    pub subagent: bool,
    pub cwd: String,
}

impl<'a> Sink<'a> {
    pub fn new(detail: Detail, emit: &'a mut dyn FnMut(Event)) -> Sink<'a> {
        Sink { detail, emit, carry: 0, last_active: None, recognised: false, subagent: false, cwd: String::new() }
    }

    pub fn is_full(&self) -> bool {
        matches!(self.detail, Detail::Full)
    }

    pub fn push(&mut self, event: Event) {
        (self.emit)(event);
    }

    pub fn active(&mut self, time: Option<Millis>) {
        self.last_active = self.last_active.max(time);
    }

    pub fn say(&mut self, role: Role, text: String, time: Option<Millis>) {
        self.say_at(role, text, time, None);
    }

    pub fn say_at(&mut self, role: Role, text: String, time: Option<Millis>, anchor: Option<u64>) {
        if !text.trim().is_empty() {
            self.active(time);
            self.push(Event::Said { role, text, time, anchor });
        }
    }

    /// A prompt in a tree of records. An earlier prompt with the same parent was rewound.
    pub fn prompt(&mut self, text: String, time: Option<Millis>, parent: Option<u64>) {
        if let Some(parent) = parent {
            self.push(Event::Rewind(parent));
        }
        self.say_at(Role::Human, text, time, parent);
    }

    pub fn compacted(&mut self, time: Option<Millis>) {
        self.push(Event::Compacted);
        self.say(Role::Notice, "Conversation compacted".to_owned(), time);
    }

    pub fn reply(&mut self, time: Option<Millis>) {
        self.active(time);
        self.push(Event::Reply(time));
    }

    pub fn call(&mut self, id: &str, name: &str, input: impl FnOnce() -> String, time: Option<Millis>) {
        self.active(time);
        if self.is_full() {
            let asks =
                ["AskUserQuestion", "ExitPlanMode", "request_user_input", "ask_user", "question"].contains(&name);
            self.push(Event::Call { id: id.to_owned(), name: name.to_owned(), input: input(), asks, time });
        }
    }

    /// A tool result. `raw` is its undecoded JSON, and `text` is called only if someone wants it.
    pub fn output(&mut self, call: &str, raw: &str, text: impl FnOnce() -> String, time: Option<Millis>) {
        self.active(time);
        let wanted = match self.detail {
            Detail::Prose { marker } => crate::json::Raw(raw).contains(marker),
            Detail::Full => true,
        };
        if wanted {
            self.push(Event::Output { call: call.to_owned(), text: text(), time });
        }
    }

    pub fn title(&mut self, text: String, human: bool) {
        if !text.trim().is_empty() {
            self.push(Event::Title { text: text.trim().chars().take(1000).collect(), human });
        }
    }

    pub fn set_cwd(&mut self, cwd: &str) {
        if !cwd.is_empty() && cwd != self.cwd {
            cwd.clone_into(&mut self.cwd);
            self.push(Event::Cwd(cwd.to_owned()));
        }
    }
}
