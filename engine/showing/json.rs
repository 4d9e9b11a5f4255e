//! Mail as JSON, for programs.

use std::path::Path;

use mailbox_core::MessageId;
use mailbox_core::internal::{Attachment, Broadcast, Endpoint, Envelope, Host, Kind, Name, Parcel, Sender};
use schemars::JsonSchema;
use serde::Serialize;

use crate::json_line::json_line;
use crate::wording::rfc3339;

/// A whole message.
#[derive(Serialize, JsonSchema)]
pub struct MailLine {
    pub id: MessageId,
    pub from: SenderLine,
    /// The message that this one replies to.
    pub re: Option<MessageId>,
    pub sent_at: String,
    pub body: String,
    /// The file that holds the body.
    pub path: String,
    /// Whether the reader may have had the message before.
    pub redelivered: bool,
    pub to: Endpoint,
    pub kind: Kind,
    /// False for mail that was sent with `--no-wake`.
    pub wake: bool,
    pub attachments: Vec<AttachmentLine>,
    /// The send to a group that the message belongs to.
    pub broadcast: Option<Broadcast>,
    /// The recipient's host, or null for this machine.
    pub host: Option<Host>,
}

/// Who a message says that it is from.
#[derive(Serialize, JsonSchema)]
pub struct SenderLine {
    /// The reply address.
    pub id: Option<Endpoint>,
    pub label: String,
    pub agent: Option<String>,
    /// The names that the sender held when it sent.
    pub names: Vec<Name>,
    /// The sender's host, or null for this machine.
    pub host: Option<Host>,
}

/// An attached file.
#[derive(Serialize, JsonSchema)]
pub struct AttachmentLine {
    pub name: String,
    pub path: String,
    pub size: u64,
}

pub fn message_line(parcel: &Parcel) -> String {
    let envelope = &parcel.envelope;
    json_line(&MailLine {
        id: envelope.id.clone(),
        from: SenderLine::of(&envelope.from),
        re: envelope.re.clone(),
        sent_at: rfc3339(envelope.sent_at),
        body: parcel.text.clone(),
        path: parcel.path.to_string_lossy().into_owned(),
        redelivered: parcel.repeat,
        to: envelope.far.as_ref().map_or(&envelope.to, |route| &route.to).clone(),
        kind: envelope.kind,
        wake: !envelope.quiet,
        attachments: AttachmentLine::all_of(envelope, &parcel.path),
        broadcast: envelope.broadcast.clone(),
        host: envelope.to.outbox_of(),
    })
}

impl SenderLine {
    pub fn of(from: &Sender) -> SenderLine {
        let Sender { id, label, agent, names, host } = from.clone();
        SenderLine { id: id.map(|id| id.located().1), label, agent, names, host }
    }
}

impl AttachmentLine {
    /// A message's attachments, given the path of its body.
    pub fn all_of(envelope: &Envelope, body: &Path) -> Vec<AttachmentLine> {
        let line = |(file, path): (&Attachment, std::path::PathBuf)| AttachmentLine {
            name: file.name(),
            path: path.to_string_lossy().into_owned(),
            size: file.size,
        };
        envelope.attached_paths(body).into_iter().map(line).collect()
    }
}
