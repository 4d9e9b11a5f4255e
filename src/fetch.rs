//! Mail that a session prints for itself, rather than having it pushed.

use mailbox_core::frame::Frame;
use mailbox_core::time::now;
use mailbox_core::{Drain, Form, Message, MessageId, Push, Slot, text};
use serde_json::{Value, json};

use crate::address::Actor;
use crate::output::{rfc3339, warn};
use crate::recipient::Recipient;

/// Calls `show` with the message as a [`Frame`].
pub fn with_frame<T>(
    slot: &Slot,
    message: &Message,
    repeat: bool,
    show: impl FnOnce(&Frame<'_>) -> T,
) -> mailbox_core::Result<T> {
    let (text, path) = (text::decode(&slot.body(&message.envelope)?), slot.body_path(message.id()));
    Ok(show(&Frame { envelope: &message.envelope, text: &text, path: &path, repeat, now: now() }))
}

/// A whole message, for programs.
pub fn to_json(frame: &Frame<'_>) -> Value {
    let envelope = frame.envelope;
    json!({
        "id": envelope.id,
        "from": {"id": envelope.from.id, "label": envelope.from.label, "agent": envelope.from.agent},
        "re": envelope.re,
        "sent_at": rfc3339(envelope.sent_at),
        "body": frame.text,
        "path": frame.path.to_string_lossy(),
        "redelivered": frame.repeat,
        "to": envelope.to,
        "kind": envelope.kind,
    })
}

/// The push to record when `actor` prints its own mail, or `None` if that would prove nothing.
///
/// A person who looks into an agent's inbox has not shown the agent anything.
pub fn own_push(actor: &Actor, recipient: &Recipient, form: Form) -> Option<Push> {
    let receipts = recipient.can_confirm(actor.is_caller);
    let own = actor.session.as_ref().and_then(|caller| caller.client.as_ref()).or(recipient.clients().first());
    let push =
        Push { by: MessageId::random(), form, receipts, client: own.map(|client| client.key.clone()), collected: true };
    (actor.is_caller || !receipts).then_some(push)
}

/// The messages whose state is not final, each under its lasting id.
pub fn waiting(slot: &Slot) -> mailbox_core::Result<Vec<Message>> {
    // A script's plain line gets its lasting id only when it is claimed.
    let mut drain = Drain::new(slot.mailbox().slot(slot.session()), MessageId::random());
    if drain.has_mail() && drain.collect(false).is_ok() {
        drain.reports().into_iter().for_each(|report| warn(format!("warning: {report}")));
    }
    slot.pending()
}
