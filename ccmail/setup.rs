//! `ccmail setup`: show what each agent needs, ask, and install or remove it.

use agents::INSTALLERS;
use ccmail::cli::ccmail::Setup;
use ccmail::exit::Exit;
use ccmail::hints::hint_text;
use ccmail::output::{Format, Out, warn};
use ccmail::results::machine::{ChangeAction, ChangeLine};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::findings::Level;
use engine::powers::proving;
use engine::setup::changes;
use engine::setup::doctor::{check_homes, installed_version};
use engine::setup::installer::{FileState, Installer, Offer, is_installed};
use engine::setup::record::{Change, SetupRecord};
use engine::wording::count;
use session_core::Agent;

use crate::ask;

pub fn run(context: &Context, args: &Setup, format: Format) -> Result<Exit> {
    let _one_at_a_time = if args.dry_run { None } else { Some(changes::lock(context)?) };
    let mut setup_record = SetupRecord::load(context)?;
    let is_chosen = |installer: &&dyn Installer| match &args.agents[..] {
        [] => args.remove || is_installed(context, *installer),
        named => named.contains(&installer.agent()),
    };
    let installers: Vec<&dyn Installer> = INSTALLERS.iter().copied().filter(is_chosen).collect();
    if installers.is_empty() {
        let example = INSTALLERS
            .first()
            .map(|first| format!("name one to set it up anyway, as in: ccmail setup {}", first.agent()));
        return Err(Failure::no("found no coding agent on PATH or in this home").hints(example));
    }
    let mut notes = Vec::new();
    let changes = if args.remove {
        changes::to_remove(context, &setup_record, &installers)?
    } else {
        notes
            .extend(installers.iter().map(|installer| format!("{}: {}.", installer.agent().title(), installer.note())));
        let taken = choose_offers(context, args, &installers, &mut notes)?;
        changes::to_install(context, &setup_record, &installers, &taken)?
    };

    let (blocked, changes): (Vec<Change>, Vec<Change>) = changes.into_iter().partition(Change::is_blocked);
    let (mut out, needed) = (Out::default(), changes.iter().filter(|change| change.is_needed()).count());
    for Change { path, old, new, details, .. } in changes.iter().filter(|change| change.is_needed()) {
        let (action, verb) = match (old, new) {
            (_, None) => (ChangeAction::Delete, "delete"),
            (None, Some(_)) => (ChangeAction::Create, "create"),
            (Some(_), Some(_)) => (ChangeAction::Edit, "edit"),
        };
        if format.is_json() {
            out.json(&ChangeLine {
                action,
                path: path.to_string_lossy().into_owned(),
                entries: details.clone(),
                text: None,
            })?;
        } else {
            out.line(format!("{verb} {}", path.display()))?;
            details.iter().try_for_each(|detail| out.line(format!("  {detail}")))?;
        }
    }
    for change in &blocked {
        if format.is_json() {
            let (path, entries) = (change.path.to_string_lossy().into_owned(), change.details.clone());
            out.json(&ChangeLine { action: ChangeAction::ByHand, path, entries, text: Some(change.by_hand()) })?;
        } else {
            change.by_hand().lines().try_for_each(|line| out.line(line))?;
        }
    }
    let mut say = |text: &str| {
        if format.is_json() { warn(text) } else { drop(out.line(text).and_then(|()| out.flush())) }
    };
    if needed > 0 {
        for note in &notes {
            say(note);
        }
    }
    if args.dry_run {
        say(&format!("dry run: {} would change", count(needed, "file")));
        return Ok(Exit::Done);
    }
    say(&format!("{} to change", count(needed, "file")));
    if needed > 0 && !args.yes && !(ask::is_possible() && ask::confirm("Make these changes?")?) {
        return Err(Failure::no("nothing was changed").hint("to agree without being asked, add --yes"));
    }
    if !args.remove {
        // Create the mailbox now, because a sandbox can be given write access only to a folder that exists.
        let mailbox = context.create_mailbox()?;
        proving::begin(&mailbox)?;
    }
    setup_record.apply(context, changes)?;
    if args.remove {
        for (folder, what) in changes::clear_cache(context)? {
            say(&format!("kept {}: {what}", folder.display()));
        }
    } else {
        for (what, fix) in installers.iter().filter_map(|one| one.detour(context, &|| installed_version(*one))) {
            say(&format!("{what}. Run: {fix}"));
        }
        // Pass `Outdated` to skip checking that the agents trust the hooks. No agent has had a chance to ask the user
        // about the new files.
        for finding in installers.iter().flat_map(|one| check_homes(context, *one, FileState::Outdated)) {
            if let (Level::Fault, Some(fix)) = (finding.level, &finding.fix) {
                say(&format!("{}. Fix: {}", finding.what, hint_text(fix)));
            }
        }
    }
    if !blocked.is_empty() {
        let (done, left) = (count(needed, "file"), count(blocked.len(), "read-only file"));
        return Err(Failure::no(format!("changed {done}, and left {left}"))
            .hint("make the changes above by hand, and run this again"));
    }
    say(match (needed, args.remove) {
        (0, _) => "nothing to do",
        (_, false) => "done. Check it with: ccmail doctor",
        (_, true) => "removed, with the cache. Restart running sessions, whose watchers and hooks go on until then",
    });
    Ok(Exit::Done)
}

/// The optional settings that the user accepts, by a flag or at a prompt. Each one that is not accepted adds a line to
/// `notes`.
fn choose_offers(
    context: &Context,
    args: &Setup,
    installers: &[&dyn Installer],
    notes: &mut Vec<String>,
) -> Result<Vec<(Agent, &'static str)>> {
    let may_ask = !args.yes && !args.dry_run && ask::is_possible();
    // If several agents offer the same optional setting, the user is asked only once.
    let (mut taken, mut open) = (Vec::new(), Vec::<(Offer, Vec<Agent>)>::new());
    for installer in installers {
        let agent = installer.agent();
        for offer in installer.offers() {
            if args.offer_flags().any(|flag| flag == offer.flag) {
                taken.push((agent, offer.flag));
                if !offer.is_proposed {
                    notes.push(offer.explanation.to_owned());
                }
            } else if offer.is_proposed && !offer.is_decided(context.machine(), agent) {
                match open.iter_mut().find(|(other, _)| other.explanation == offer.explanation) {
                    Some((_, agents)) => agents.push(agent),
                    None => open.push((offer, vec![agent])),
                }
            }
        }
    }
    for (Offer { flag, explanation, .. }, agents) in open {
        let names = agents.iter().map(|agent| agent.name()).collect::<Vec<_>>().join(" ");
        if may_ask && ask::confirm(&format!("{explanation}\nSet that, for {names}?"))? {
            taken.extend(agents.into_iter().map(|agent| (agent, flag)));
        } else {
            notes.push(format!("not set: {explanation} To set it: ccmail setup {names} {flag}"));
        }
    }
    Ok(taken)
}
