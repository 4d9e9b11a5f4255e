//! Mail as JSON, for programs.

use std::path::Path;

use mailbox_core::internal::{Envelope, Parcel, Sender};
use serde_json::{Value, json};

use crate::json_line::json_line;
use crate::wording::rfc3339;

/// A whole message, for programs.
pub fn message_line(parcel: &Parcel) -> String {
    let envelope = &parcel.envelope;
    json_line(&json!({
        "id": envelope.id,
        "from": sender_json(&envelope.from),
        "re": envelope.re,
        "sent_at": rfc3339(envelope.sent_at),
        "body": parcel.text,
        "path": parcel.path.to_string_lossy(),
        "redelivered": parcel.repeat,
        "to": envelope.far.as_ref().map_or(&envelope.to, |route| &route.to),
        "kind": envelope.kind,
        "wake": !envelope.quiet,
        "attachments": attachments_json(envelope, &parcel.path),
        "broadcast": envelope.broadcast,
        "host": envelope.to.outbox_of(),
    }))
}

pub fn sender_json(from: &Sender) -> Value {
    let id = from.id.as_ref().map(|id| id.located().1);
    json!({"id": id, "label": from.label, "agent": from.agent, "names": from.names, "host": from.host})
}

/// A message's attachments, given the path of its body.
pub fn attachments_json(envelope: &Envelope, body: &Path) -> Value {
    let files = envelope.attached_paths(body).into_iter();
    files.map(|(file, path)| json!({"name": file.name(), "path": path.to_string_lossy(), "size": file.size})).collect()
}
