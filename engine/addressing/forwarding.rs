//! Forwards mail when a conversation gets a new id, from `/clear` or from a move to the background.

use std::time::Duration;

use log::debug;
use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, MAX_FORWARDS, SessionMailbox};
use mailbox_core::time::distance;
use session_core::{Agent, Client, Liveness, Ownership, Session};

use crate::context::{Context, address_of};
use crate::failure::Result;
use crate::receipts::recipient::Recipient;

/// For this long after `/clear`, an agent's registry may still name the old id, and the watcher may not have moved to
/// the new id yet.
pub const CHANGEOVER: Duration = Duration::from_secs(5);

/// Whether the forward from `session_mailbox` began less than [`CHANGEOVER`] ago.
pub fn is_changing_over(session_mailbox: &SessionMailbox) -> bool {
    session_mailbox.forwards().forwarded_at().is_some_and(|at| distance(at) < CHANGEOVER)
}

/// The id to which mail for `session` goes now. A session that has been resumed since `/clear` gets its own mail again.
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

/// The session that continues `session`'s conversation, if the transcript names a successor and no running client has
/// `session` open.
pub fn continuation(context: &Context, session: &Session) -> Option<Session> {
    let step = |old: &Session| {
        let next = old.successor()?;
        let has_client = old.clients.iter().any(|client| client.liveness == Liveness::Alive);
        (!has_client).then(|| context.finder.session(Some(old.agent), &next)).flatten()
    };
    std::iter::successors(step(session), step).take(MAX_FORWARDS).last().filter(|last| last.id != session.id)
}

/// Starts a forward from `old` if the end of its transcript names a successor. This covers the case where no hook has
/// started the forward. Returns whether there is a successor.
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
    /// The session replaces the one that the client had open, as after `/clear`.
    Replaces,
    /// The client is known to have opened exactly this id, so any forward from the id must end.
    Resumes,
    Other,
}

/// Records which client has a session open, and starts or ends a forward as `opening` requires.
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

/// Gives the names and the future mail of `old` to `new`, unless a client other than process `pid` still has `old`
/// open.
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

/// Ends the forward from `session`, so that a session that was once cleared gets its own mail again.
fn end_forward(context: &Context, session: &Endpoint) -> Result<()> {
    if let Some(session_mailbox) = context.mailbox()?.map(|mailbox| mailbox.for_session(session))
        && session_mailbox.forwards().forwarded_at().is_some()
    {
        debug!("ending the forward from {session}");
        session_mailbox.forwards().stop_forwarding()?;
    }
    Ok(())
}
