//! What the caller of a command is to a message's recipient, which decides what it is shown and what is recorded.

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
    /// The sessions that may be calling, each under its present id.
    callers: Vec<(Endpoint, Caller)>,
    is_unclear: bool,
    /// How long to wait for a client that is out of sight. Once that has been in vain, nothing.
    patience: Duration,
    is_closed: OnceCell<bool>,
    /// Each recipient's policy, and what to record of it.
    recipients: HashMap<Endpoint, (Gate, Consumer)>,
    /// The callers' copies of sends to several recipients, under their shared ids. They are read when first needed.
    own_copies: Option<HashMap<SendId, Message>>,
}

impl Viewer {
    /// Who is calling and what the policies are is found once, so a command that runs on makes a new one each round.
    pub fn new(context: &Context, mailbox: &Mailbox) -> Viewer {
        // If this fails, mail from before the upgrade may be held until it succeeds.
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

    /// Whether an agent may be reading, which cuts long output.
    pub fn may_be_agent(&self) -> bool {
        self.is_unclear || !self.callers.is_empty()
    }

    fn caller(&self, session: &Endpoint) -> Option<&Caller> {
        self.callers.iter().find(|(id, _)| id == session).map(|(_, caller)| caller)
    }

    /// Whether the caller's own policy stops all mail, or may.
    ///
    /// Where no hook recorded a `/clear`, any other session may be the caller under an earlier id.
    fn is_closed(&self) -> bool {
        let is_closed = |(id, caller): &(Endpoint, Caller)| {
            let mut recipient = Recipient::new(&self.context, id, Some(caller.agent));
            recipient.reload();
            caller.torn_entry.is_some()
                || matches!(recipient.cautious_gate(caller.client.as_ref()), Gate::Hold | Gate::Refuse)
        };
        *self.is_closed.get_or_init(|| self.callers.iter().any(is_closed))
    }

    /// The caller's role for mail to `session`. `own` is the one that it has if it is that session.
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
            // With no candidate at all, any agent may be calling.
            None if self.callers.is_empty() => ReaderRole::MaybeRecipient,
            None => ReaderRole::Inspector,
        })
    }

    /// Hands `message` over for a listing.
    ///
    /// A send to several recipients is one thing. If one of them is calling, its own copy stands for any other.
    pub fn glimpse(&mut self, message: &mut Message, layout: Layout) -> Result<(MailReader, Claimed)> {
        let mut own = self.own_copy(message)?;
        let is_missing = matches!(own, OwnCopy::Missing);
        let message = if let OwnCopy::Is(own) = &mut own { own } else { message };
        let to = message.envelope.to.clone();
        let reader = self.reader(&to, self.role(&to, ReaderRole::Listing)?)?;
        let claimed = if is_missing { Claimed::No(Admission::Withheld) } else { reader.take(message, layout)? };
        Ok((reader, claimed))
    }

    /// Whether `message` is another recipient's copy of a send that was for the caller too.
    pub fn is_anothers_copy(&mut self, message: &Message) -> Result<bool> {
        Ok(!matches!(self.own_copy(message)?, OwnCopy::NotNeeded))
    }

    fn own_copy(&mut self, message: &Message) -> Result<OwnCopy> {
        let Some(shared) = message.envelope.shared_id().filter(|_| self.may_be_agent()) else {
            return Ok(OwnCopy::NotNeeded);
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

    /// Access, in `role`, to the mail in `session`'s part of the mailbox.
    pub fn reader(&mut self, session: &Endpoint, role: ReaderRole) -> Result<MailReader> {
        let session_mailbox = self.mailbox.for_session(session);
        if role == ReaderRole::Unrestricted {
            return Ok(MailReader::new(session_mailbox, Gate::Open, role, Consumer::of_command()));
        }
        let (gate, consumer) = self.terms(session)?;
        Ok(MailReader::new(session_mailbox, gate, role, consumer))
    }

    /// The policy that covers mail to `session`, and how a command of that session is recorded.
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
        } else {
            recipient.reload_with_client(self.patience).inspect_err(|_| self.patience = Duration::ZERO)?;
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
    /// The message is that copy, or the caller is no recipient.
    NotNeeded,
    Is(Box<Message>),
    /// It has yet to be stored, or has been pruned.
    Missing,
}

fn copies_in(ids: &[SessionMailbox]) -> Result<HashMap<SendId, Message>> {
    let mut copies = HashMap::<SendId, Message>::new();
    for own in ids {
        own.inbox().visit_history(
            |_| true,
            |message| {
                // A key is free again once its message has expired, so there can be a second copy.
                let is_latest = |shared: &&SendId| {
                    copies.get(*shared).is_none_or(|known| known.envelope.seq < message.envelope.seq)
                };
                if let Some(shared) =
                    message.envelope.shared_id().filter(is_latest).filter(|_| message.status.moved_to.is_none())
                {
                    copies.insert(shared.clone(), message);
                }
            },
        )?;
    }
    Ok(copies)
}

/// Who is calling, once its client has rewritten its registry entry or has taken too long.
fn identity_with_client(context: &Context) -> Identity {
    let mut identity = Identity::Nobody;
    let _ = poll(REWRITE_TIMEOUT, || {
        identity = session_core::identify(&context.finder);
        Ok(!matches!(&identity, Identity::Session(caller) if caller.torn_entry.is_some()))
    });
    identity
}

/// The error for mail that the reader's own policy stops.
pub fn withheld(what: &str) -> Failure {
    Failure::no(format!("{what}: withheld by this session's inbound policy"))
        .next("only your user can change that. The cause, and what lifts it", NextStep::RunDoctor)
}
