//! `ccmail setup`: show what each agent needs, ask, and install or remove it.

mod edit;
pub mod ledger;
pub mod recipes;

use std::collections::BTreeSet;
use std::path::PathBuf;

use ccmail::cli::ccmail::Setup;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, count};
use ccmail::world::World;
use serde_json::json;
use session_core::Agent;

use crate::ask;
use ledger::{Change, Content, Ledger};
use recipes::Offer;

pub fn run(world: &World, args: &Setup, json: bool) -> Result<Exit> {
    let mut ledger = Ledger::load(world)?;
    let agents: BTreeSet<Agent> = match &args.agents[..] {
        [] => Agent::ALL.into_iter().filter(|&agent| args.remove || recipes::is_installed(world, agent)).collect(),
        named => named.iter().copied().collect(),
    };
    if agents.is_empty() {
        return Err(Failure::no("found no coding agent on PATH or in this home")
            .hint("name one to set it up anyway, as in: ccmail setup claude"));
    }
    let mut notes = Vec::new();
    let changes = if args.remove {
        let is_orphan = |(path, content): &(PathBuf, Content)| matches!(content, Content::Whole(_)) && path.exists();
        let installed = || {
            agents.iter().filter_map(|&agent| recipes::files(world, agent, Vec::new()).ok()).flatten().find(is_orphan)
        };
        if let Some((path, _)) = ledger.files.is_empty().then(installed).flatten() {
            return Err(Failure::no(format!(
                "{} is installed, but the record of set-up, {}, is missing",
                path.display(),
                Ledger::path(world).display()
            ))
            .hint("run this with the XDG_STATE_HOME that set-up had, or remove what docs/agents.md lists by hand"));
        }
        let ours = ledger.files.iter().filter(|(_, record)| !record.agents.is_disjoint(&agents));
        ours.map(|(path, record)| Ledger::uninstall(path, record, &agents)).collect::<Result<_>>()?
    } else {
        let mut taken = Vec::new();
        for offer in recipes::offers().into_iter().filter(|offer| agents.contains(&offer.agent)) {
            let flagged = if offer.agent == Agent::Claude { args.accept_in_bypass } else { args.gemini_idle_wake };
            let undecided = !flagged && !is_decided(world, &offer);
            if flagged
                || (undecided
                    && !args.yes
                    && !args.dry_run
                    && ask::is_possible()
                    && ask::confirm(&format!("{}\nSet that?", offer.explanation))?)
            {
                taken.push(offer.agent);
            } else if undecided {
                notes.push(format!("not set: {} To set it: ccmail setup {}", offer.explanation, offer.flag));
            }
        }
        notes.splice(0..0, agents.iter().map(|&agent| format!("{}: {}.", agent.title(), recipes::note(agent))));
        plan(world, &ledger, &agents, &taken)?
    };

    let (mut out, needed) = (Out::default(), changes.iter().filter(|change| change.is_needed()).count());
    for Change { path, old, new, details, .. } in changes.iter().filter(|change| change.is_needed()) {
        let action = if new.is_none() { "delete" } else { old.as_ref().map_or("create", |_| "edit") };
        if json {
            out.json(&json!({"action": action, "path": path.to_string_lossy(), "entries": details}))?;
        } else {
            out.line(format!("{action} {}", path.display()))?;
            details.iter().try_for_each(|detail| out.line(format!("  {detail}")))?;
        }
    }
    let mut say = |text: &str| {
        if json { ccmail::output::warn(text) } else { drop(out.line(text).and_then(|()| out.flush())) }
    };
    notes.iter().filter(|_| needed > 0).for_each(|note| say(note));
    if args.dry_run {
        say(&format!("dry run: {} would change", count(needed, "file")));
        return Ok(Exit::Done);
    }
    say(&format!("{} to change", count(needed, "file")));
    if needed > 0 && !args.yes && !(ask::is_possible() && ask::confirm("Make these changes?")?) {
        return Err(Failure::no("nothing was changed").hint("to agree without being asked, add --yes"));
    }
    if !args.remove {
        // A sandbox can be given only a folder that exists.
        world.create_mailbox()?;
    }
    ledger.apply(world, changes)?;
    say(match (needed, args.remove) {
        (0, _) => "nothing to do",
        (_, false) => "done. Check it with: ccmail doctor",
        (_, true) => "removed. The mailbox is kept, and running watchers end with their sessions",
    });
    Ok(Exit::Done)
}

/// Whether the user's settings already say something on the matter.
fn is_decided(world: &World, offer: &Offer) -> bool {
    let settings = ledger::settings(&offer.agent.home(&world.machine).join("settings.json")).unwrap_or_default();
    offer.entries.iter().all(|entry| settings.pointer(&format!("/{}", entry.key.replace('.', "/"))).is_some())
}

/// The changes that set `agents` up. `taken` are those whose offer was just accepted; an earlier yes still counts.
pub fn plan(world: &World, ledger: &Ledger, agents: &BTreeSet<Agent>, taken: &[Agent]) -> Result<Vec<Change>> {
    let mut wanted: Vec<(PathBuf, Content, BTreeSet<Agent>)> = Vec::new();
    for &agent in agents {
        let offered =
            || recipes::offers().into_iter().filter(|offer| offer.agent == agent).flat_map(|offer| offer.entries);
        for (path, mut content) in recipes::files(world, agent, offered().filter(|_| taken.contains(&agent)).collect())?
        {
            // Two homes may share one file through a symlink.
            let path = wanted
                .iter()
                .map(|(known, ..)| known)
                .find(|known| real(known) == real(&path))
                .cloned()
                .unwrap_or(path);
            if let (Content::Entries(entries), Some(record), false) =
                (&mut content, ledger.files.get(&path), taken.contains(&agent))
            {
                let settings = ledger::settings(&path)?;
                entries.extend(offered().filter(|entry| record.added.contains(entry) && entry.is_in(&settings)));
            }
            match wanted.iter_mut().find(|(known, ..)| *known == path) {
                Some((_, _, users)) => users.extend([agent]),
                None => wanted.push((path, content, BTreeSet::from([agent]))),
            }
        }
    }
    wanted.iter().map(|(path, content, users)| ledger.install(path, content, users)).collect()
}

/// `path` with its symlinks resolved, as far as it exists.
fn real(path: &std::path::Path) -> Option<PathBuf> {
    path.ancestors().find_map(|base| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?)))
}
