//! Mail follows a conversation that `/clear`, or a move to the background, has given a new id.

use std::time::Duration;

use log::debug;
use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, MAX_FORWARDS, SessionMailbox};
use mailbox_core::time::distance;
use session_core::{Agent, Client, Liveness, Ownership, Session};

use crate::context::{Context, address_of};
use crate::failure::Result;
use crate::receipts::recipient::Recipient;

/// How long after `/clear` an agent's registry may still name the old id, and the watcher still be on its way.
pub const CHANGEOVER: Duration = Duration::from_secs(5);

/// Whether `session_mailbox`'s mail began to be forwarded only a moment ago.
pub fn is_changing_over(session_mailbox: &SessionMailbox) -> bool {
    session_mailbox.forwards().forwarded_at().is_some_and(|at| distance(at) < CHANGEOVER)
}

/// Where mail for `session` goes today. A session that has been resumed since `/clear` gets its own mail again.
pub fn destination(context: &Context, mailbox: &Mailbox, session: &Endpoint) -> Result<Endpoint> {
    let mut current = session.clone();
    for _ in 0..MAX_FORWARDS {
        let Some(next) = mailbox.forward_of(&current)?.filter(|next| next != session) else { break };
        let (session_mailbox, mut recipient) = (mailbox.for_session(&current), Recipient::new(context, &current, None));
        recipient.reload();
        let may_lag =
            recipient.agent().is_some_and(|agent| agent.facts().has_registry) && is_changing_over(&session_mailbox);
        if !may_lag && recipient.clients().iter().any(|client| client.liveness == Liveness::Alive) {
            session_mailbox.forwards().stop_forwarding()?;
            break;
        }
        current = next;
    }
    Ok(current)
}

/// The session in which `session`'s conversation goes on, if its transcript names one and no client has opened it since.
pub fn continuation(context: &Context, session: &Session) -> Option<Session> {
    let step = |old: &Session| {
        let next = old.successor()?;
        let has_client = old.clients.iter().any(|client| client.liveness == Liveness::Alive);
        (!has_client).then(|| context.finder.session(Some(old.agent), &next)).flatten()
    };
    std::iter::successors(step(session), step).take(MAX_FORWARDS).last().filter(|last| last.id != session.id)
}

/// Starts the forward that the end of `old`'s transcript calls for, which no hook has seen to. Says whether there is one.
pub fn follow_transcript(context: &Context, mailbox: &Mailbox, old: &Endpoint) -> Result<bool> {
    let session = context.finder.session(None, old.as_str());
    let Some(next) = session.and_then(|session| continuation(context, &session)) else { return Ok(false) };
    debug!("forwarding {old} to {}, as its transcript says", next.id);
    mailbox.forward(old, &address_of(&next.id)?)?;
    Ok(true)
}

/// Why a client has opened a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenReason {
    /// It takes the place of the session that the client had open, as after `/clear`.
    Replaces,
    /// The client has surely opened this very id, so any forward from it is over.
    Resumes,
    Other,
}

/// Records who has a session open, and starts or ends the forward that follows from that.
pub fn note_opened(context: &Context, ownership: &Ownership<'_>, opening: OpenReason) -> Result<()> {
    let (previous, session) = (context.finder.record_owner(ownership)?, address_of(ownership.session)?);
    // A client that shares a process can still be closing the old session when the new one's first hook runs.
    let replaces = matches!(opening, OpenReason::Replaces) || ownership.agent.facts().shares_process;
    match (opening, previous) {
        (_, Some(old)) if replaces => {
            forward(context, ownership.agent, Some(ownership.owner.pid), &address_of(&old)?, &session)
        }
        (OpenReason::Resumes, _) => end_forward(context, &session),
        _ => Ok(()),
    }
}

/// Gives `new` the names and the later mail of `old`, unless a client other than process `pid` still has `old` open.
pub fn forward(context: &Context, agent: Agent, pid: Option<u32>, old: &Endpoint, new: &Endpoint) -> Result<()> {
    let mut before = Recipient::new(context, old, Some(agent));
    before.reload();
    let is_lagging_entry = |client: &Client| agent.facts().has_registry && client.pid == pid;
    if before.clients().iter().all(|client| is_lagging_entry(client) || client.liveness != Liveness::Alive) {
        debug!("forwarding {old} to {new}");
        context.create_mailbox()?.forward(old, new)?;
    }
    Ok(())
}

/// Gives a session that was once cleared its own mail again.
fn end_forward(context: &Context, session: &Endpoint) -> Result<()> {
    if let Some(session_mailbox) = context.mailbox()?.map(|mailbox| mailbox.for_session(session))
        && session_mailbox.forwards().forwarded_at().is_some()
    {
        debug!("ending the forward from {session}");
        session_mailbox.forwards().stop_forwarding()?;
    }
    Ok(())
}
