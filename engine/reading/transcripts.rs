//! Which file holds a session's conversation now.

use mailbox_core::text::one_line;
use session_core::{Conversation, Session, Source, ToolCalls};

use crate::addressing::{address, forwarding};
use crate::context::{Context, PEERS};
use crate::failure::{Failure, Result};

/// The transcript in which the conversation of session `id` goes on, or that of one of its subagents.
pub fn latest(context: &Context, id: &str, subagent: Option<&str>) -> Result<Option<Source>> {
    let session = current(context, id);
    let next = session.as_ref().and_then(|session| forwarding::continuation(context, session));
    transcript(next.map_or(session, |next| current(context, &next.id)), subagent)
}

pub fn check_shape(source: &Source, conversation: &Conversation) -> Result<()> {
    if conversation.cursor.is_unknown_shape() {
        return Err(Failure::no(format!("{} is not in a format that ccread knows", source.path.display()))
            .hint("a newer ccmail may read it"));
    }
    Ok(())
}

/// The session, with its current copy first. Only a choice between copies needs them read.
pub fn current(context: &Context, id: &str) -> Option<Session> {
    let session = context.finder.session(None, id)?;
    let session = if session.copies.len() > 1 { address::described(context, id)? } else { session };
    Some(before_move(context, &session).unwrap_or(session))
}

/// What `session` was before it moved to its id, while its own transcript is yet to be written.
fn before_move(context: &Context, session: &Session) -> Option<Session> {
    let old = context.finder.reader(session.agent)?.moved_from(session.clients.first()?)?;
    let is_blank = |source| {
        Conversation::tail(source, PEERS, ToolCalls::Omitted, 1, |_| true).is_ok_and(|tail| tail.turns.is_empty())
    };
    session.transcript().is_none_or(is_blank).then(|| context.finder.session(Some(session.agent), &old))?
}

/// The session's transcript, or that of one of its subagents.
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
            .hint(format!("list them with: ccread {} --subagent", session.id))),
    }
}
