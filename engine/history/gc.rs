//! `ccmail gc`: deletes old messages, and cached data that is no longer needed.

use std::collections::HashSet;
use std::time::Duration;

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, MayReturn, Presence, Proofs, Pruned, Pruning};
use session_core::{Existence, Roster};

use crate::context::{Context, Effect};
use crate::failure::{Failure, Result};
use crate::receipts::recipient::Recipient;
use crate::repositories::worktrees;

/// Deletes the messages whose last state is at least `keep` old, and cached text that no transcript holds any more.
///
/// Each returned failure concerns one session, and does not stop the pruning of the others.
pub fn prune(context: &Context, keep: Duration, effect: Effect) -> Result<(Pruned, Vec<Failure>)> {
    let roster = context.finder.starting_with("");
    if effect == Effect::Apply {
        context.cache().purge(&Vec::from_iter(roster.sessions.iter().flat_map(|session| &session.copies)));
        sweep_state(context, &roster, keep);
    }
    let Some(mailbox) = context.mailbox()? else { return Ok((Pruned::default(), Vec::new())) };
    let mut pruning = match effect {
        Effect::DryRun => Pruning::dry_run(&mailbox, keep, may_return(&mailbox, roster))?,
        Effect::Apply => {
            record_all_receipts(&context.for_many_sessions(), &mailbox.surveyed()?)?;
            Pruning::start(&mailbox, keep, may_return(&mailbox, roster))?
        }
    };
    let (mut failures, mut known) = (Vec::new(), HashSet::new());
    while let Some(outcome) = pruning.step() {
        if let Err(failure) = outcome.map_err(Failure::no)
            && known.insert(failure.message.clone())
        {
            failures.push(failure);
        }
    }
    if effect == Effect::Apply
        && failures.is_empty()
        && let Err(error) = Proofs::of(&mailbox).prune(&mailbox)
    {
        failures.push(Failure::no(error));
    }
    Ok((pruning.total, failures))
}

/// Deletes what the state folder keeps for sessions and repositories that are gone. `roster` must list every session.
pub fn sweep_state(context: &Context, roster: &Roster, keep: Duration) {
    let known: HashSet<&str> = roster.sessions.iter().map(|session| session.id.as_str()).collect();
    let existence = |name: &str| match name.parse::<Endpoint>() {
        _ if known.contains(name) => Existence::Exists,
        Ok(id) if id.is_uuid() && roster.skipped.is_empty() => Existence::Gone,
        _ => Existence::CannotTell,
    };
    let agent_notes: Vec<&str> = context.addressees().flat_map(|addressee| addressee.note_folders()).copied().collect();
    context.machine().sweep_state(&agent_notes, keep, &existence);
    worktrees::prune(context);
}

/// A test for whether an address may be used again. A session can be resumed for as long as it has a transcript, and a
/// script can always be run again.
pub fn may_return(mailbox: &Mailbox, roster: Roster) -> MayReturn {
    let (mailbox, known) =
        (mailbox.clone(), HashSet::<String>::from_iter(roster.sessions.into_iter().map(|one| one.id)));
    Box::new(move |id| {
        !id.is_uuid()
            || known.contains(id.as_str())
            || matches!(mailbox.for_session(id).lease_file().presence(), Ok(Presence::Live(_)))
    })
}

/// Records the receipts that a dead watcher may have missed. A receipt makes a message final, so that it can be pruned.
fn record_all_receipts(context: &Context, mailbox: &Mailbox) -> Result<()> {
    for session in mailbox.sessions_with_lines()? {
        let session_mailbox = mailbox.for_session(&session);
        // What cannot be read is reported when it is pruned.
        if let Ok(mut pending) = session_mailbox.inbox().pending() {
            let _ = Recipient::new(context, &session, None).record_receipts(&session_mailbox, &mut pending);
        }
    }
    Ok(())
}
