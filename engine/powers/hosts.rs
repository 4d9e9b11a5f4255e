//! Which mail and calls may leave this machine. Toward each far host, a sandboxed session has the level `reply` until
//! the user raises the level.
//!
//! The link's process enforces the rule, since a sandboxed session can bypass ccmail's commands and write an outbox or
//! a call file directly.

use mailbox_core::internal::{CallId, Endpoint, Envelope, Fact, Host, Proofs};
use mailbox_core::{Mailbox, MessageId};

use crate::hosts::calls::call_fact;
use crate::hosts::requests::Request;
use crate::hosts::settings::{Level, raise_command};

/// The fact that `sender` on `host` has sent message `id` to this machine. Its proof lets a sandboxed session reply.
pub fn arrival(host: &Host, id: &MessageId, sender: &Endpoint) -> Fact {
    Fact::new(id.as_str(), &[b"arrived", host.as_str().as_bytes(), sender.as_str().as_bytes()])
}

/// Whether the level `reply` allows a message to `host`. The message must have no attachments, and be either for the
/// person at `host` or a reply to mail from `host`.
pub fn is_within_reply(proofs: &Proofs, host: &Host, envelope: &Envelope) -> bool {
    let Some(route) = &envelope.far else { return false };
    let answers = |re| proofs.has(&arrival(host, re, &route.to));
    envelope.attachments.is_empty() && (route.to.is_person() || envelope.re.as_ref().is_some_and(answers))
}

/// Decides which mail and calls the link's process lets through to one far host.
pub struct Clearance {
    proofs: Proofs,
    host: Host,
    pub sandboxed: Level,
}

/// Why a message may leave this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Proven,
    /// The user lets sandboxed sessions send to the far host.
    Raised,
    /// The level `reply` allows the message. The offer tells the far host that the sender is confined.
    Reply,
}

impl Clearance {
    pub fn new(mailbox: &Mailbox, host: &Host, sandboxed: Level) -> Clearance {
        Clearance { proofs: Proofs::of(mailbox), host: host.clone(), sandboxed }
    }

    /// Why a message may leave, or `None` if the message must be held. `content` is the body and the attachments that
    /// are about to be sent.
    pub fn of_mail(&self, envelope: &Envelope, content: &[&[u8]]) -> Option<Permit> {
        if self.proofs.has(&Fact::mail(envelope, content)) {
            Some(Permit::Proven)
        } else if self.sandboxed >= Level::Send {
            Some(Permit::Raised)
        } else {
            is_within_reply(&self.proofs, &self.host, envelope).then_some(Permit::Reply)
        }
    }

    /// Checks a call. Returns the request to send and, for a sandboxed caller, the level at which the far host is to
    /// answer. If the call is refused, the error is the level that the call needs.
    pub fn of_call(&self, id: &CallId, bytes: &[u8]) -> Result<(Request, Option<Level>), Level> {
        let (request, level) = (serde_json::from_slice(bytes).unwrap_or(Request::Unknown), self.sandboxed);
        if self.proofs.has(&call_fact(&self.host, id, bytes)) {
            return Ok((request, None));
        }
        // The far host applies the level too, but this machine does not rely on the far host to do so.
        match request {
            Request::Roster { all } => Ok((Request::Roster { all: all && level >= Level::Read }, Some(level))),
            Request::Read(_) if level < Level::Read => Err(Level::Read),
            Request::Rest { .. } if level < Level::Send => Err(Level::Send),
            request => Ok((request, Some(level))),
        }
    }
}

/// The text that says why a sandboxed session's mail to `host` is held, and how the user can lift the hold.
pub fn why_held(host: &Host) -> String {
    format!(
        "it is held on this machine, where a sandboxed session may only answer {host}'s mail and write text to its @human. \
         Only the user can lift that: {}",
        raise_command(host, Level::Send)
    )
}
