//! What leaves the machine. Toward each host, a sandboxed session has the level `reply` until the user raises it.
//!
//! The link's process applies this, since a sandbox can write an outbox and a call by hand.

use mailbox_core::internal::{CallId, Endpoint, Envelope, Fact, Host, Proofs};
use mailbox_core::{Mailbox, MessageId};

use crate::hosts::calls::call_fact;
use crate::hosts::requests::Request;
use crate::hosts::settings::{Level, raise_command};

/// That `sender` on `host` has sent message `id` here, so that a sandbox may answer it.
pub fn arrival(host: &Host, id: &MessageId, sender: &Endpoint) -> Fact {
    Fact::new(id.as_str(), &[b"arrived", host.as_str().as_bytes(), sender.as_str().as_bytes()])
}

/// Whether the level `reply` covers a message to `host`: text for its person, or in answer to its mail.
pub fn is_within_reply(proofs: &Proofs, host: &Host, envelope: &Envelope) -> bool {
    let Some(route) = &envelope.far else { return false };
    let answers = |re| proofs.has(&arrival(host, re, &route.to));
    envelope.attachments.is_empty() && (route.to.is_person() || envelope.re.as_ref().is_some_and(answers))
}

/// What the link's process lets through to one host.
pub struct Clearance {
    proofs: Proofs,
    host: Host,
    pub sandboxed: Level,
}

/// On what ground a message may leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Proven,
    /// The user lets sandboxed sessions send there.
    Raised,
    /// It is within the level `reply`, and the far host is told so.
    Reply,
}

impl Clearance {
    pub fn new(mailbox: &Mailbox, host: &Host, sandboxed: Level) -> Clearance {
        Clearance { proofs: Proofs::of(mailbox), host: host.clone(), sandboxed }
    }

    /// `content` is the body and the attachments that are about to go.
    pub fn of_mail(&self, envelope: &Envelope, content: &[&[u8]]) -> Option<Permit> {
        if self.proofs.has(&Fact::mail(envelope, content)) {
            Some(Permit::Proven)
        } else if self.sandboxed >= Level::Send {
            Some(Permit::Raised)
        } else {
            is_within_reply(&self.proofs, &self.host, envelope).then_some(Permit::Reply)
        }
    }

    /// The request to pass on and, for a sandbox's, the level to answer it at. The error is the level that it needs.
    pub fn of_call(&self, id: &CallId, bytes: &[u8]) -> Result<(Request, Option<Level>), Level> {
        let (request, level) = (serde_json::from_slice(bytes).unwrap_or(Request::Unknown), self.sandboxed);
        if self.proofs.has(&call_fact(&self.host, id, bytes)) {
            return Ok((request, None));
        }
        // The other host applies the level too, but this machine does not rely on that.
        match request {
            Request::Roster { all } => Ok((Request::Roster { all: all && level >= Level::Read }, Some(level))),
            Request::Read(_) if level < Level::Read => Err(Level::Read),
            Request::Rest { .. } if level < Level::Send => Err(Level::Send),
            request => Ok((request, Some(level))),
        }
    }
}

/// Why a sandboxed session's mail to `host` is held, and what lifts that.
pub fn why_held(host: &Host) -> String {
    format!(
        "it is held on this machine, where a sandboxed session may only answer {host}'s mail and write text to its @human. \
         Only the user can lift that: {}",
        raise_command(host, Level::Send)
    )
}
