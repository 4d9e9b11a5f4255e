//! The `--json` lines about mail.

use engine::addressing::name_book::NameBook;
use engine::reachability::Reach;
use engine::sending::states::state_word;
use engine::showing::json::{AttachmentLine, SenderLine};
use engine::wording::rfc3339;
use mailbox_core::internal::{Broadcast, Endpoint, Host, Kind, Message, Name};
use mailbox_core::{Mailbox, MessageId};
use schemars::JsonSchema;
use serde::Serialize;
use session_core::Status;

/// What is known of a message.
#[derive(Serialize, JsonSchema)]
pub struct StateLine {
    pub id: MessageId,
    pub to: Endpoint,
    /// One of the [states](reference.md#states), or `pruned`.
    pub state: String,
    /// The file that holds the body.
    pub path: String,
    /// Whether the state can no longer change.
    #[serde(rename = "final")]
    pub is_final: bool,
    pub sent_at: String,
    /// The recipient's names.
    pub names: Vec<Name>,
    /// False for mail that was sent with `--no-wake`.
    pub wake: bool,
    pub attachments: Vec<AttachmentLine>,
    /// The recipient's host, or null for this machine.
    pub host: Option<Host>,
}

/// A message that was stored, from a send that does not wait.
#[derive(Serialize, JsonSchema)]
pub struct SentLine {
    #[serde(flatten)]
    pub message: StateLine,
    pub reach: Reach,
    /// How the recipient's watcher is going to show the message.
    pub form: ShownAs,
    /// Whether a transcript can confirm the message. Null if no watcher is expected.
    pub receipts: Option<bool>,
    /// Whether an earlier send had the same `--key`, so that nothing was sent now.
    pub repeated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShownAs {
    Inline,
    Preview,
}

/// A recipient that got nothing.
#[derive(Serialize, JsonSchema)]
pub struct NotSentLine {
    pub id: (),
    pub to: Endpoint,
    pub state: NotSent,
    pub path: (),
    pub reason: String,
    /// The recipient's host, or null for this machine.
    pub host: Option<Host>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotSent {
    NotDelivered,
}

/// A question with its answer, which can come before `state` is `answered`.
#[derive(Serialize, JsonSchema)]
pub struct AnswerLine {
    #[serde(flatten)]
    pub question: StateLine,
    pub answer: String,
    pub answer_id: MessageId,
    pub answer_attachments: Vec<AttachmentLine>,
    /// Whether the reader may have had the answer before.
    pub redelivered: bool,
}

/// A message in the history.
#[derive(Serialize, JsonSchema)]
pub struct LogLine {
    #[serde(flatten)]
    pub message: StateLine,
    pub from: SenderLine,
    /// The message that this one replies to.
    pub re: Option<MessageId>,
    /// The first message of the conversation.
    pub thread: MessageId,
    pub kind: Kind,
    /// Null over 256 KiB, or if the caller may not be shown the body.
    pub body: Option<String>,
    /// Whether the reader may have had the message before.
    pub redelivered: bool,
    /// The send to a group that the message belongs to.
    pub broadcast: Option<Broadcast>,
}

/// A session that mail can be sent to.
#[derive(Serialize, JsonSchema)]
pub struct RecipientLine {
    pub id: Endpoint,
    /// Null for a script.
    pub agent: Option<String>,
    pub title: Option<String>,
    pub reach: Reach,
    /// How many messages to the session have no final state.
    pub waiting: usize,
    pub status: Status,
    pub names: Vec<Name>,
    /// Whether the session is the caller.
    pub you: bool,
    /// The session's host, or null for this machine.
    pub host: Option<Host>,
}

/// The result of a check of the caller's watcher.
#[derive(Serialize, JsonSchema)]
pub struct VerdictLine {
    /// The words in capitals that the text form starts with.
    pub verdict: &'static str,
    pub reason: String,
}

/// How a session starts its watcher.
#[derive(Serialize, JsonSchema)]
pub struct ArmLine {
    pub id: Endpoint,
    pub agent: Option<String>,
    pub arm: String,
}

/// A name that was taken or released.
#[derive(Serialize, JsonSchema)]
pub struct NameLine {
    pub name: Name,
    /// The holder, or null after `--release`.
    pub id: Option<Endpoint>,
    /// How many messages had waited for the name.
    pub moved: usize,
}

/// What was pruned.
#[derive(Serialize, JsonSchema)]
pub struct GcLine {
    /// How many messages were deleted.
    pub deleted: u64,
    pub bytes: u64,
    /// How many messages were kept because they are undelivered.
    pub undelivered: u64,
    pub dry_run: bool,
}

impl StateLine {
    pub fn of(mailbox: &Mailbox, message: &Message, names: &NameBook) -> StateLine {
        let (envelope, status, recipient) = (&message.envelope, &message.status, message.recipient());
        let path = mailbox.for_session(&envelope.to).bodies().path(message.id());
        let (host, to) = recipient.located();
        StateLine {
            id: message.id().clone(),
            to,
            state: state_word(message),
            path: path.to_string_lossy().into_owned(),
            is_final: status.pruned || (status.is_final() && status.moved_to.is_none()),
            sent_at: rfc3339(envelope.sent_at),
            names: names.of(&recipient),
            wake: !envelope.quiet,
            attachments: AttachmentLine::all_of(envelope, &path),
            host,
        }
    }
}
