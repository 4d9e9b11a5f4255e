//! Describes a message's state to its sender, in a command's output or in a notice.

use mailbox_core::State;
use mailbox_core::internal::{Form, HoldReason, Message};

use crate::powers::hosts;

/// The message's state as one word, or "pruned" if the record was deleted before it could be read.
pub fn state_word(message: &Message) -> String {
    if message.status.pruned { "pruned".to_owned() } else { message.status.state.to_string() }
}

/// A sentence that explains the state of `message`.
pub fn explain(message: &Message) -> String {
    let (status, id) = (&message.status, message.id());
    let host = message.envelope.to.outbox_of().map_or(String::new(), |host| host.to_string());
    let called = status.far.called.as_ref().map_or(String::new(), ToString::to_string);
    match status.state {
        _ if status.pruned => "it reached a final state, and has been deleted since".to_owned(),
        _ if status.abandoned => "it may have been shown, and is no longer kept".to_owned(),
        State::Queued if !host.is_empty() && status.far.stored.is_none() => format!("kept here until {host} has taken it. See the link with: ccmail link"),
        State::Held if message.is_held_here() => message.envelope.to.outbox_of().map(|host| hosts::why_held(&host)).unwrap_or_default(),
        State::Held if status.hold_reason == HoldReason::Level => format!("{host} lets this machine only reply. To let it in, run there: ccmail link allow {called} send"),
        State::Queued if status.was_announced() => "the session was told that it has mail, and has not fetched it".to_owned(),
        State::Queued if message.envelope.quiet => "stored, until it can ride a turn or other mail".to_owned(),
        State::Queued => "stored; no channel is known to have taken it".to_owned(),
        State::Handed if status.is_handed_for_good() => "its channel took it. No receipt is possible there, so this is final".to_owned(),
        State::Handed if matches!(status.push.as_ref().map(|push| &push.form), Some(Form::Digest(_))) => "its channel took a digest that mentions it".to_owned(),
        State::Handed => "its channel took it, and the transcript does not show it yet".to_owned(),
        State::Previewed if status.preview_seen => "the model saw a preview, and has not read the whole text".to_owned(),
        State::Previewed => "the model saw a digest that mentions it, and has not read it".to_owned(),
        State::Seen => "the model saw all of it".to_owned(),
        State::Answered => format!("read the answer with: ccmail status {id} --answer"),
        State::Held if status.hold_reason == HoldReason::Unasked => "the recipient's inbound policy holds it, because that session may act with no prompt. Only its user can lift that: ccmail setup AGENT --accept-in-bypass, as ccmail doctor spells it out".to_owned(),
        State::Held => "the recipient's inbound policy holds it: crossSessionInbound is \"hold\", or its settings cannot be read. See what lifts that with: ccmail doctor".to_owned(),
        State::Refused => "the recipient's crossSessionInbound setting is \"refuse\"".to_owned(),
        State::Expired => "its --ttl passed before any channel had it".to_owned(),
        State::Cancelled => "withdrawn before any channel had it".to_owned(),
        State::Unconfirmed if status.has_lost_text() => format!("its text cannot be read from the mailbox, so it was never shown. Run ccmail cancel {id}, and send it again with a new --key or none"),
        State::Unconfirmed => "no receipt came, and it is not pushed again. It stays in the recipient's inbox".to_owned(),
        state => state.to_string(),
    }
}
