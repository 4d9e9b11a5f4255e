//! Finds the transcript that holds a session's conversation now, following `/clear` and other changes of id.

use mailbox_core::internal::Endpoint;
use mailbox_core::text::one_line;
use session_core::{
    Activity, Branches, Client, Conversation, Liveness, Millis, Roster, Session, Source, Status, ToolCalls,
};

use crate::addressing::{address, forwarding};
use crate::context::{Context, PEERS};
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;

/// The transcript in which the conversation of `session` continues, or the transcript of its `subagent`.
pub fn latest(context: &Context, session: Option<Session>, subagent: Option<&str>) -> Result<Option<Source>> {
    let next = session.as_ref().and_then(|session| forwarding::continuation(context, session));
    transcript(next.map_or(session, |next| current(context, &next.id)), subagent)
}

/// The line that says which session is being read.
pub fn heading(context: &Context, session: &Session) -> String {
    let mut roster = Roster { sessions: vec![session.clone()], ..Roster::default() };
    context.finder.describe(&mut roster, &context.cache());
    address::row(context, roster.sessions.first().unwrap_or(session), &Branches::default())
}

/// The id under which the conversation continues, as the transcript says, or as a hook recorded after `/clear`.
pub fn later_id(context: &Context, session: &Session) -> Option<String> {
    let after_clear = || {
        let next = context.mailbox().ok()??.forward_of(&session.id.parse().ok()?).ok()??;
        session.clients.iter().all(|client| client.liveness != Liveness::Alive).then(|| next.to_string())
    };
    session.successor().or_else(after_clear).filter(|next| *next != session.id)
}

/// The id that the session `id` had before `/clear`. `None` if the earlier id has no transcript, or if that transcript
/// names a successor, which means that the conversation was continued and not cleared.
pub fn earlier_id(context: &Context, id: &Endpoint) -> Option<Endpoint> {
    let earlier = context.mailbox().ok()??.for_session(id).forwards().predecessors().ok()?.into_iter().next()?;
    let session = context.finder.session(None, earlier.as_str())?;
    (session.transcript().is_some() && session.successor().is_none()).then_some(earlier)
}

/// What has become of a client that had a session open.
pub enum ClientMove {
    /// `/clear` has given the client's conversation this new id.
    Cleared(String),
    /// The client has opened this other session.
    Left(String),
}

/// Whether and how `client` has changed session since `time`. This reads the registry, which shows a `/clear` even
/// where no hook runs.
pub fn client_move(context: &Context, client: &Client, time: Millis) -> Option<ClientMove> {
    let reader = context.finder.reader(client.agent)?;
    let now = reader.registry_entry(client.home.as_ref()?, client.pid?).ok()??;
    if now.liveness != Liveness::Alive || now.process != client.process || now.session == client.session {
        return None;
    }
    Some(if reader.has_cleared_since(&now, time)? {
        ClientMove::Cleared(now.session)
    } else {
        ClientMove::Left(now.session)
    })
}

/// The task of each subagent that is still running for `session`. `activity` is the parent session's.
pub fn running_subagents(session: &Session, activity: &Activity) -> Vec<String> {
    let Some(source) = session.transcript() else { return Vec::new() };
    if session.status == Status::Stopped {
        return Vec::new();
    }
    let started_at = session.clients.iter().filter_map(|client| client.started_at).min();
    let subagents = source.format.subagents(source);
    if subagents.is_empty() {
        let calls = activity.open_calls.iter();
        let delegations = calls.filter(|call| session.agent.facts().report_tools.contains(&call.name.as_str()));
        return delegations.map(|call| call.input.clone()).collect();
    }
    let is_running =
        |subagent: &Source| Activity::briefly(subagent).is_ok_and(|own| own.in_turn && !own.predates(started_at));
    let running = subagents.into_iter().filter(|(subagent, _)| is_running(subagent));
    running.map(|(subagent, description)| if description.is_empty() { subagent.id } else { description }).collect()
}

pub fn check_shape(source: &Source, conversation: &Conversation) -> Result<()> {
    if conversation.cursor.is_unknown_shape() {
        return Err(Failure::no(format!("{} is not in a format that ccread knows", source.path.display()))
            .hint("a newer ccmail may read it"));
    }
    Ok(())
}

/// The session `id`, with the current copy of its transcript first. The copies are read only if there are several.
pub fn current(context: &Context, id: &str) -> Option<Session> {
    let session = context.finder.session(None, id)?;
    let session = if session.copies.len() > 1 { address::described(context, id)? } else { session };
    Some(before_move(context, &session).unwrap_or(session))
}

/// If `session` has just moved to a new id and has no turns there yet, the session under its earlier id.
fn before_move(context: &Context, session: &Session) -> Option<Session> {
    let old = context.finder.reader(session.agent)?.moved_from(session.clients.first()?)?;
    let is_blank = |source| {
        Conversation::tail(source, PEERS, ToolCalls::Omitted, 1, |_| true).is_ok_and(|tail| tail.turns.is_empty())
    };
    session.transcript().is_none_or(is_blank).then(|| context.finder.session(Some(session.agent), &old))?
}

/// The session's transcript, or the transcript of the subagent whose id starts with `subagent`.
pub fn transcript(session: Option<Session>, subagent: Option<&str>) -> Result<Option<Source>> {
    let Some(session) = session else { return Ok(None) };
    let Some(prefix) = subagent.filter(|prefix| !prefix.is_empty()) else {
        return Ok(session.copies.into_iter().next());
    };
    let mut matching = session
        .copies
        .iter()
        .flat_map(Source::subagents)
        .filter(|(source, _)| source.id.starts_with(prefix.trim_start_matches("agent-")));
    match (matching.next(), matching.next()) {
        (Some((source, _)), None) => Ok(Some(source)),
        _ => Err(Failure::no(format!("{:?} does not name one subagent", one_line(prefix, 60)))
            .next("list them with", NextStep::ListSubagents(session.id.clone()))),
    }
}
