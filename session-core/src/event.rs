//! The events that a transcript is parsed into, which are the same for every agent.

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
    /// Applies `join` to each token count and the matching count of `other`.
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
    /// Text in the conversation. `anchor` is the id that an [`Event::Rewind`] to just before this text would name.
    Said {
        role: Role,
        text: String,
        time: Option<Millis>,
        anchor: Option<u64>,
    },
    /// Conversation text that came inside a tool call or its result. Emitted only when turns are being built.
    Quoted {
        role: Role,
        text: String,
        time: Option<Millis>,
    },
    /// A shell command that may have sent mail, and its output. Emitted only when turns are being built.
    MailCommand {
        command: String,
        output: String,
        time: Option<Millis>,
    },
    /// A command that the human typed for the client or its shell. The command asks nothing of the model.
    LocalCommand {
        text: String,
        time: Option<Millis>,
    },
    /// A tool call, with its main argument as `input`. `asks` is whether the call puts a question to the human.
    Call {
        id: String,
        name: String,
        input: String,
        asks: bool,
        /// The directory in which the call runs, if its arguments name one.
        directory: Option<String>,
        time: Option<Millis>,
    },
    /// A tool's result, cut to the part that the model is shown.
    Output {
        call: String,
        text: String,
        time: Option<Millis>,
    },
    /// A tool call that changes `paths` if it succeeds. Emitted only at [`Detail::Edits`].
    EditProposed {
        call: String,
        paths: Vec<String>,
    },
    /// How a tool call ended. A refused call has not succeeded. Emitted only at [`Detail::Edits`].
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
    /// The client has started a turn with no prompt from a person or a peer. The turn may never reach the model.
    TurnStart(Option<Millis>),
    TurnEnd(Option<Millis>),
    /// The human ended the turn, not the model.
    Cancelled(Option<Millis>),
    /// The dialog with this id has opened, and asks the human for consent.
    DialogOpened(String),
    /// The dialog with this id has been answered.
    DialogClosed(String),
    /// The session is a teammate in this team.
    Team(String),
    /// A request to the model failed, with this error. Some clients record a failure that they go on to retry.
    Failed(String, Option<Millis>),
    /// A summary has replaced the conversation, so a later reply does not prove that the model saw earlier text.
    Compacted,
    /// A summary has replaced only the part of the conversation before the [`Event::Node`] with this id.
    CompactedBefore(u64),
    /// The anchors of the turns on the conversation's current branch. Turns with these anchors are restored, and turns
    /// with other anchors are abandoned. A turn with no anchor is treated like the turn before it.
    Branch(HashSet<u64>),
    Title {
        text: String,
        human: bool,
    },
    Cwd(String),
    /// The session has entered this worktree, which its client made for it.
    Worktree(String),
    /// The client has filed the session under this directory. A client also does that when leaving a worktree.
    Relocated(String),
    GitBranch(String),
    /// The conversation continues under this session id, unless a later reply follows in the same transcript.
    ContinuedIn(String),
    PermissionMode {
        mode: String,
        time: Option<Millis>,
    },
    /// The id of a record, so that a later [`Event::Rewind`] can name this point in the conversation.
    Node(u64),
    /// Gives whichever turn comes next this anchor, which is the id by which an [`Event::Rewind`] names the turn.
    Mark(u64),
    /// A record refers to something from before the place where reading began.
    Dangling,
    /// Abandons the turn with this anchor, and every later turn.
    Rewind(u64),
    /// Abandons this many of the latest prompts, and every turn after them.
    RewindPrompts(usize),
    /// The agent's own note that the session opened or took up a pull request.
    PullRequest {
        number: u64,
        url: String,
    },
    /// The tokens of one request. Several records can repeat the same usage under the same `request` id.
    Usage {
        request: String,
        usage: Usage,
    },
}

impl Event {
    /// Whether this event shows that the conversation has carried on after any earlier [`Event::Failed`].
    pub(crate) fn clears_error(&self) -> bool {
        matches!(self, Event::Reply(_) | Event::Said { role: Role::Human | Role::Peer, .. })
    }
}

/// How much of a transcript to decode. Tool calls and results are 98% of the bytes, and most readers need none of them.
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
