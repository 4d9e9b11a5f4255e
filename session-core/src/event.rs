//! What a transcript says, in one vocabulary for every agent.

use std::collections::HashSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Human,
    Assistant,
    /// Another session or a script.
    Peer,
    Tool,
    /// Text that the agent's harness put in.
    Notice,
    /// Mail that the session sent.
    Sent,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// Text in the conversation that came in tool traffic. Only a reader of turns is given it.
    Quoted {
        role: Role,
        text: String,
        time: Option<Millis>,
    },
    /// A command that may have sent mail, and what it printed. Only a reader of turns is given it.
    MailCommand {
        command: String,
        output: String,
        time: Option<Millis>,
    },
    /// A command that the human typed for the client or its shell. It asks nothing of the model.
    LocalCommand {
        text: String,
        time: Option<Millis>,
    },
    /// A tool call, with its main argument. `asks` is whether it puts a question to the human.
    Call {
        id: String,
        name: String,
        input: String,
        asks: bool,
        /// Where it runs, if its arguments say.
        directory: Option<String>,
        time: Option<Millis>,
    },
    /// A tool's result, as far as the model is shown it.
    Output {
        call: String,
        text: String,
        time: Option<Millis>,
    },
    /// A call that changes these files if it succeeds. Only [`Detail::Edits`] has it.
    EditProposed {
        call: String,
        paths: Vec<String>,
    },
    /// How a call ended. One that was refused has not succeeded. Only [`Detail::Edits`] has it.
    Outcome {
        call: String,
        succeeded: bool,
        time: Option<Millis>,
    },
    /// The client has queued this text for the model.
    Queued(String),
    /// The client has taken this text off its queue.
    Unqueued(String),
    /// The model answered a request, so it saw all that came before.
    Reply(Option<Millis>),
    /// The client is at work, with no prompt of a person's or a peer's. It may never ask the model.
    TurnStart(Option<Millis>),
    TurnEnd(Option<Millis>),
    /// The turn's end was its human's doing, and not the model's.
    Cancelled(Option<Millis>),
    /// A dialog asks the human for consent.
    DialogOpened(String),
    /// The dialog with this id has been answered.
    DialogClosed(String),
    /// The session is a teammate in this team.
    Team(String),
    /// A request to the model failed, with this error. Some clients record a failure that they go on to retry.
    Failed(String, Option<Millis>),
    /// A summary has replaced the conversation, so a later reply says nothing about what came before.
    Compacted,
    /// A summary has replaced only what came before this [`Event::Node`].
    CompactedBefore(u64),
    /// The anchors on the branch that the conversation is on now. Each other turn is abandoned, and these no longer are.
    /// A turn with no anchor goes with the one before it.
    Branch(HashSet<u64>),
    Title {
        text: String,
        human: bool,
    },
    Cwd(String),
    /// The session has entered this worktree, which its client made for it.
    Worktree(String),
    /// The client has filed the session under this directory. It also does so when it exits from a worktree.
    Relocated(String),
    GitBranch(String),
    /// The conversation goes on under this id, unless more of it follows here.
    ContinuedIn(String),
    PermissionMode {
        mode: String,
        time: Option<Millis>,
    },
    /// A record that a later one can name as its anchor.
    Node(u64),
    /// Gives this anchor to whichever turn comes next.
    Mark(u64),
    /// A record refers to something from before the place where reading began.
    Dangling,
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

impl Event {
    /// Whether the conversation has gone on since any earlier [`Event::Failed`].
    pub(crate) fn clears_error(&self) -> bool {
        matches!(self, Event::Reply(_) | Event::Said { role: Role::Human | Role::Peer, .. })
    }
}

/// How much to decode. Tool traffic is 98% of the bytes, and most readers need none of it.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    /// What was said, and only those tool results that contain `marker`.
    Prose {
        marker: &'static str,
    },
    /// Which files were edited. Other events may be left out.
    Edits,
    Full,
}
