//! `ccmail checkpoint`.

use std::collections::HashMap;
use std::path::Path;

use ccmail::address::{self, Purpose};
use ccmail::checkpoint::{NOTES_REF, Notes, Snapshot};
use ccmail::cli::ccmail::Checkpoint;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::repository::Repository;
use ccmail::world::{PEERS, World};
use serde_json::json;
use session_core::{Conversation, Cursor, Detail, Event, Source, Turn, Usage};

use super::{report, transcript};

pub fn run(world: &World, args: &Checkpoint, json: bool) -> Result<Exit> {
    let own = || {
        world
            .session_caller()
            .map(|caller| caller.id)
            .map_err(|failure| Failure { hints: vec!["name one: ccmail checkpoint SESSION".to_owned()], ..failure })
    };
    let session = address::session(world, &args.session.clone().map_or_else(own, Ok)?, Purpose::Change)?;
    let (source, notes) = (transcript(&session)?, Notes::here()?);
    let _one_at_a_time = Repository::around(Path::new(".")).map(|repository| repository.lock()).transpose()?;
    let commit = notes.commit("HEAD")?;
    let stored = || notes.on(&commit).into_iter().find(|snapshot| snapshot.session == session.id);
    let done = |snapshot: &Snapshot, changed: bool, verb: &str| {
        let mut line = snapshot.summary();
        line["changed"] = json!(changed);
        report(json, &line, &format!("{verb} checkpoint {}", snapshot.describe()))
    };
    if let Some(snapshot) = stored() {
        return done(&snapshot, false, "nothing to do: there is a");
    }

    let mut conversation = Conversation::new(PEERS, false);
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
        agent: session.agent,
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
    if args.dry_run {
        return done(&snapshot, false, "would write a");
    }
    mailbox_core::fault::point(None)?;
    notes.add(&snapshot)?;
    let written = stored().filter(|written| marks(&written.turns) == marks(&snapshot.turns));
    done(
        &written.ok_or_else(|| Failure::no(format!("the note in {NOTES_REF} does not read back as it was written")))?,
        true,
        "wrote a",
    )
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
