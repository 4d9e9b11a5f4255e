//! Taking a checkpoint of a session's conversation.

use std::collections::HashMap;
use std::path::Path;

use session_core::{Conversation, Cursor, Detail, Event, Source, ToolCalls, Turn, Usage};

use crate::addressing::address::{self, Purpose};
use crate::care::checks::{Done, transcript};
use crate::care::notes::{NOTES_REF, Notes, Snapshot};
use crate::context::{Context, Effect, PEERS};
use crate::failure::{Failure, Result};
use crate::repository::Repository;

/// Attaches the session that `query` names, or else the caller, to the current commit.
pub fn take(context: &Context, query: Option<&str>, effect: Effect) -> Result<(Snapshot, Done)> {
    let query = match query {
        Some(query) => query.to_owned(),
        None => {
            context.session_caller().map_err(|failure| failure.hint_instead("name one: ccmail checkpoint SESSION"))?.id
        }
    };
    let session = address::session(context, &query, Purpose::Change)?;
    let (source, notes) = (transcript(&session)?, Notes::here()?);
    let _one_at_a_time = Repository::around(Path::new(".")).map(|repository| repository.lock()).transpose()?;
    let commit = notes.commit("HEAD")?;
    let stored = || notes.on(&commit).into_iter().find(|snapshot| snapshot.session == session.id);
    if let Some(snapshot) = stored() {
        return Ok((snapshot, Done::Already));
    }

    let mut conversation = Conversation::new(PEERS, ToolCalls::Omitted);
    conversation.update(source)?;
    let (turns, total_usage) = (conversation.turns, usage(source)?);
    if turns.is_empty() {
        return Err(Failure::no(format!("{} has no turn that can be read", session.id)));
    }
    let marks = |turns: &[Turn]| turns.iter().map(Turn::fingerprint).collect::<Vec<_>>();
    let base = notes.latest(&session.id).filter(|base| marks(&turns).starts_with(&marks(&base.turns)));
    let snapshot = Snapshot {
        format: 1,
        session: session.id.clone(),
        agent: session.agent.to_string(),
        title: session.title.clone(),
        commit: commit.clone(),
        taken_at: mailbox_core::time::now(),
        base_turns: base.as_ref().map_or(0, |base| base.turns.len()),
        usage: total_usage.map(|total| {
            total.combine(base.as_ref().and_then(|base| base.total_usage).unwrap_or_default(), u64::saturating_sub)
        }),
        base: base.map(|base| base.commit),
        total_usage,
        turns,
    };
    if effect == Effect::DryRun {
        return Ok((snapshot, Done::WouldBe));
    }
    mailbox_core::fault::point(None)?;
    notes.add(&snapshot)?;
    let written = stored().filter(|written| marks(&written.turns) == marks(&snapshot.turns));
    let garbled = || Failure::no(format!("the note in {NOTES_REF} does not read back as it was written"));
    Ok((written.ok_or_else(garbled)?, Done::Now))
}

/// The tokens of all requests, for an agent whose transcript gives them.
fn usage(source: &Source) -> Result<Option<Usage>> {
    let mut requests: HashMap<String, Usage> = HashMap::new();
    source.read(&mut Cursor::default(), Detail::Full, &mut |event| {
        if let Event::Usage { request, usage } = event {
            // Records with no id cannot be repeats of one another.
            requests.insert(if request.is_empty() { requests.len().to_string() } else { request }, usage);
        }
    })?;
    Ok(requests.into_values().reduce(|sum, usage| sum.combine(usage, u64::saturating_add)))
}
