//! Finds the caller's role towards a message's recipient. The role decides what is shown, and what is recorded.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::time::Duration;

use mailbox_core::Mailbox;
use mailbox_core::internal::{
    Admission, Claimed, Consumer, Endpoint, Gate, Layout, MailReader, Message, ReaderRole, SendId, SessionMailbox,
};
use session_core::{Caller, Identity};

use crate::addressing::forwarding;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::powers::proving;
use crate::receipts::recipient::{REWRITE_TIMEOUT, Recipient, Vantage, unknown_policy};
use crate::waiting::poll;

pub struct Viewer {
    context: Context,
    mailbox: Mailbox,
    /// The sessions that may be calling, each under its current id.
    callers: Vec<(Endpoint, Caller)>,
    is_unclear: bool,
    /// How long to wait for a recipient's client that cannot be seen. This drops to zero after one wait has failed.
    patience: Duration,
    is_closed: OnceCell<bool>,
    /// Each recipient's inbound policy, and the details to record when mail is shown to the recipient.
    recipients: HashMap<Endpoint, (Gate, Consumer)>,
    /// The callers' own copies of sends to several recipients, keyed by shared id. The copies are read on first use.
    own_copies: Option<HashMap<SendId, Message>>,
}

impl Viewer {
    /// A `Viewer` finds the caller and the policies only once, so a long-running command makes a new one for each
    /// round.
    pub fn new(context: &Context, mailbox: &Mailbox) -> Viewer {
        // If this fails, mail from a release that wrote no proofs may be held until a later call succeeds.
        let _ = proving::begin(mailbox);
        let (callers, is_unclear) = match identity_with_client(context) {
            Identity::Session(caller) => (vec![*caller], false),
            Identity::CannotTell { candidates, .. } => (candidates, true),
            Identity::Nobody => (Vec::new(), false),
        };
        let present = |caller: Caller| {
            let id: Endpoint = caller.id.parse().ok()?;
            Some((forwarding::destination(context, mailbox, &id).unwrap_or(id), caller))
        };
        Viewer {
            context: context.for_many_sessions(),
            mailbox: mailbox.clone(),
            callers: callers.into_iter().filter_map(present).collect(),
            is_unclear,
            patience: REWRITE_TIMEOUT,
            is_closed: OnceCell::new(),
            recipients: HashMap::new(),
            own_copies: None,
        }
    }

    /// Whether an agent may be reading the output. Agents truncate long output.
    pub fn may_be_agent(&self) -> bool {
        self.is_unclear || !self.callers.is_empty()
    }

    fn caller(&self, session: &Endpoint) -> Option<&Caller> {
        self.callers.iter().find(|(id, _)| id == session).map(|(_, caller)| caller)
    }

    /// Whether the caller's own inbound policy stops all mail, or may do so.
    ///
    /// Such a caller is also limited in reading other sessions' mail, because that mail may be its own: after a
    /// `/clear` that no hook recorded, the caller's earlier id looks like another session.
    fn is_closed(&self) -> bool {
        let is_closed = |(id, caller): &(Endpoint, Caller)| {
            let mut recipient = Recipient::new(&self.context, id, Some(caller.agent));
            recipient.reload();
            caller.torn_entry.is_some()
                || matches!(recipient.cautious_gate(caller.client.as_ref()), Gate::Hold | Gate::Refuse)
        };
        *self.is_closed.get_or_init(|| self.callers.iter().any(is_closed))
    }

    /// The caller's role for mail to `session`. `own` is the role to return if the caller is `session` itself.
    pub fn role(&self, session: &Endpoint, own: ReaderRole) -> Result<ReaderRole> {
        if !self.may_be_agent() {
            return Ok(ReaderRole::Unrestricted);
        }
        let session = self.mailbox.destination(session)?;
        let is_agents = || Recipient::new(&self.context, &session, None).reload().is_some();
        Ok(match self.caller(&session) {
            Some(_) if self.is_unclear => ReaderRole::MaybeRecipient,
            Some(_) => own,
            None if !(self.is_unclear || self.is_closed()) || !is_agents() => ReaderRole::Unrestricted,
            // The caller is unknown and no session is a candidate, so the caller could be the recipient.
            None if self.callers.is_empty() => ReaderRole::MaybeRecipient,
            None => ReaderRole::Inspector,
        })
    }

    /// Reads `message` for a listing.
    ///
    /// If the caller was also a recipient of the same send, the caller's own copy is read instead. Another recipient's
    /// copy must not reveal text that is withheld from the caller.
    pub fn glimpse(&mut self, message: &mut Message, layout: Layout) -> Result<(MailReader, Claimed)> {
        let mut own = self.own_copy(message)?;
        let is_missing = matches!(own, OwnCopy::Missing);
        let message = if let OwnCopy::Is(own) = &mut own { own } else { message };
        let to = message.envelope.to.clone();
        let reader = self.reader(&to, self.role(&to, ReaderRole::Listing)?)?;
        let claimed = if is_missing { Claimed::No(Admission::Withheld) } else { reader.take(message, layout)? };
        Ok((reader, claimed))
    }

    /// Whether `message` is another recipient's copy of a send that also went to the caller.
    pub fn is_anothers_copy(&mut self, message: &Message) -> Result<bool> {
        Ok(!matches!(self.own_copy(message)?, OwnCopy::NotNeeded))
    }

    fn own_copy(&mut self, message: &Message) -> Result<OwnCopy> {
        let shared = match message.envelope.shared_id() {
            Some(shared) if self.may_be_agent() => shared,
            _ => return Ok(OwnCopy::NotNeeded),
        };
        let ids: Vec<SessionMailbox> =
            self.callers.iter().flat_map(|(id, _)| self.mailbox.for_session(id).forwards().own_ids()).collect();
        if ids.iter().any(|own| *own.session() == message.envelope.to) {
            return Ok(OwnCopy::NotNeeded);
        }
        let copies = match &mut self.own_copies {
            Some(copies) => copies,
            unread => unread.insert(copies_in(&ids)?),
        };
        if let Some(mut own) = copies.get(shared).cloned() {
            self.mailbox.for_session(&own.envelope.to).records().refresh(&mut own)?;
            return Ok(OwnCopy::Is(Box::new(own)));
        }
        let is_addressed = ids.iter().any(|own| own.intake().is_addressed(shared).unwrap_or(true));
        Ok(if is_addressed { OwnCopy::Missing } else { OwnCopy::NotNeeded })
    }

    /// A reader, in `role`, for the mail in `session`'s part of the mailbox.
    pub fn reader(&mut self, session: &Endpoint, role: ReaderRole) -> Result<MailReader> {
        let session_mailbox = self.mailbox.for_session(session);
        if role == ReaderRole::Unrestricted {
            return Ok(MailReader::new(session_mailbox, Gate::Open, role, Consumer::of_command()));
        }
        let (gate, consumer) = self.terms(session)?;
        Ok(MailReader::new(session_mailbox, gate, role, consumer))
    }

    /// The inbound policy for mail to `session`, and the details to record when a command shows mail to the session.
    pub fn terms(&mut self, session: &Endpoint) -> Result<(Gate, Consumer)> {
        let session = self.mailbox.destination(session)?;
        if let Some(known) = self.recipients.get(&session) {
            return Ok(known.clone());
        }
        let caller = self.caller(&session).cloned();
        let mut recipient = Recipient::new(&self.context, &session, caller.as_ref().map(|caller| caller.agent));
        if let Some(torn) = caller.as_ref().and_then(|caller| caller.torn_entry.as_ref()) {
            return Err(unknown_policy(&session, torn));
        }
        let own_client = caller.as_ref().and_then(|caller| caller.client.as_ref());
        if own_client.is_some() {
            recipient.reload();
        } else if let Err(failure) = recipient.reload_with_client(self.patience) {
            self.patience = Duration::ZERO;
            return Err(failure);
        }
        let client = own_client.or(recipient.clients().first());
        let consumer = Consumer {
            receipts: recipient.can_confirm(if caller.is_some() { Vantage::Inside } else { Vantage::Outside }),
            client: client.map(|client| client.key.clone()),
            needs_proof: recipient.needs_proof(client),
            ..Consumer::of_command()
        };
        let terms = (recipient.gate(client), consumer);
        self.recipients.insert(session, terms.clone());
        Ok(terms)
    }
}

/// The caller's copy of a message that had several recipients.
enum OwnCopy {
    /// The message already is the caller's copy, or the caller is not a recipient.
    NotNeeded,
    Is(Box<Message>),
    /// The caller's copy has not been stored yet, or has been pruned.
    Missing,
}

fn copies_in(ids: &[SessionMailbox]) -> Result<HashMap<SendId, Message>> {
    let mut copies = HashMap::<SendId, Message>::new();
    for own in ids {
        own.inbox().visit_history(
            |_| true,
            |message| {
                // An idempotency key can be reused once its message has expired, so a send can have two copies. Keep
                // the latest.
                let is_latest = |shared: &&SendId| {
                    copies.get(*shared).is_none_or(|known| known.envelope.seq < message.envelope.seq)
                };
                if let Some(shared) = message.envelope.shared_id().filter(is_latest)
                    && message.status.moved_to.is_none()
                {
                    copies.insert(shared.clone(), message);
                }
            },
        )?;
    }
    Ok(copies)
}

/// Identifies the caller. If the caller's client is rewriting its registry entry, waits a limited time for the rewrite.
fn identity_with_client(context: &Context) -> Identity {
    let mut identity = Identity::Nobody;
    let _ = poll(REWRITE_TIMEOUT, || {
        identity = session_core::identify(&context.finder);
        Ok(!matches!(&identity, Identity::Session(caller) if caller.torn_entry.is_some()))
    });
    identity
}

/// The error for mail that the reader's own inbound policy withholds.
pub fn withheld(what: &str) -> Failure {
    Failure::no(format!("{what}: withheld by this session's inbound policy"))
        .next("only your user can change that. The cause, and what lifts it", NextStep::RunDoctor)
}
