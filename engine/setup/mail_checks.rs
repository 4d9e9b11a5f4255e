//! `doctor`'s checks of the mailbox: each session's lease, policy and waiting mail, and each channel's receipts.

use std::collections::BTreeSet;
use std::time::Instant;

use mailbox_core::State;
use mailbox_core::internal::{Endpoint, Fact, Presence, Proofs, SessionMailbox};
use session_core::TornEntry;

use crate::addressing::reach;
use crate::context::Context;
use crate::failure::Result;
use crate::findings::Findings;
use crate::reachability::Reach;
use crate::receipts::recipient::Recipient;
use crate::sending::author::is_shells_address;
use crate::setup::drift::Drift;
use crate::wording::count;

pub(super) fn mailbox(findings: &mut Findings, context: &Context) -> Result<()> {
    // Check the agents' registries of running clients first. A full disk leaves an entry there half written, and also
    // makes the mailbox's checks fail, which would hide this finding.
    let roster = context.finder.starting_with("");
    for TornEntry { agent, path } in &roster.torn_entries {
        let (path, agent) = (path.display(), agent.title());
        findings.fault(
            format!("{path} is half written, so mail waits for each {agent} session that has no other client"),
            "check that the disk has room, and give that client a prompt",
        );
    }
    let Some(mailbox) = context.mailbox()? else {
        findings.note(format!("{} does not exist yet", context.mailbox_path.display()), "ccmail setup");
        return Ok(());
    };
    mailbox.probe()?;
    findings.ok(format!("{} is private and writable", mailbox.path().display()));
    if !Proofs::of(&mailbox).write(&Fact::probe())? {
        let what = "~/.local/state/ccmail cannot be written, so what is sent from here counts as a sandbox's";
        findings.note(what.to_owned(), "unless this is a sandbox, make that folder writable");
    }
    let (heartbeat_deadline, context, mailbox) =
        (mailbox_core::internal::heartbeat_deadline(), &context.for_many_sessions(), mailbox.surveyed()?);
    let running = roster.sessions.into_iter().filter(|one| one.status.is_running());
    let running: BTreeSet<Endpoint> = running.filter_map(|session| session.id.parse().ok()).collect();
    let mut drift = Drift::default();
    for id in mailbox.sessions()?.union(&running).filter(|id| !id.is_link()) {
        let status = if running.contains(id) { KnownStatus::Running } else { KnownStatus::NotKnownToRun };
        findings.check(|findings| {
            session(findings, context, &mailbox.for_session(id), status, heartbeat_deadline, &mut drift)
        });
    }
    drift.report(findings, &mailbox)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KnownStatus {
    Running,
    NotKnownToRun,
}

fn session(
    findings: &mut Findings,
    context: &Context,
    session_mailbox: &SessionMailbox,
    run: KnownStatus,
    heartbeat_deadline: Instant,
    drift: &mut Drift,
) -> Result<()> {
    let (id, (reach, presence)) =
        (session_mailbox.session(), reach::reach(context, session_mailbox, heartbeat_deadline)?);
    let (mut pending, mut recipient) = (session_mailbox.inbox().pending()?, Recipient::new(context, id, None));
    recipient.record_receipts(session_mailbox, &mut pending)?;
    pending.retain(|message| !message.status.is_final());
    if let Some(agent) = recipient.reload().map(|session| session.agent) {
        drift.add(agent, id, &pending);
    }
    let rearm = format!("see how it arms itself: ccsend {id} --arm");
    let stale = format!("{} has a stale lease: {}", id.short(), reach::explain(&presence));
    let obstacle = match &presence {
        Presence::Live(watcher) if !pending.iter().any(|message| message.status.state == State::Held) => {
            recipient.obstacle_to(watcher)
        }
        _ => recipient.obstacle(),
    };
    if let Some(obstacle) = &obstacle {
        findings.note(obstacle.effect_on(id), &obstacle.lift);
    }
    match presence {
        Presence::Wedged(..) | Presence::Unread(_) | Presence::Unreadable => findings.fault(stale, &rearm),
        Presence::Dead if run == KnownStatus::Running => findings.fault(stale, &rearm),
        Presence::Absent | Presence::Lingering(_) if run == KnownStatus::Running && reach == Reach::None => {
            let deaf = format!("{} is running, and nothing listens for its mail", id.short());
            // A session that was never armed may predate set-up, or not be meant to take mail, so it gets only a note.
            if session_mailbox.is_known() { findings.fault(deaf, &rearm) } else { findings.note(deaf, &rearm) }
        }
        Presence::Dead => findings.note(stale, format!("none is needed if it has stopped. Otherwise {rearm}")),
        _ => {}
    }
    let in_state = |state| pending.iter().filter(|message| message.status.state == state).count();
    if id.is_person() && !pending.is_empty() {
        findings.note(
            format!("@human has {}", count(pending.len(), "unread message")),
            "in a terminal of your own: ccmail inbox",
        );
    } else if let Some(first) = pending.first()
        && is_shells_address(id)
    {
        findings.note(
            format!("{} came after a shell's --ask had ended", count(pending.len(), "message")),
            format!("read with: ccmail inbox --as {id}, or drop with: ccmail cancel {} --force", first.id()),
        );
    } else if reach == Reach::None && !pending.is_empty() {
        let first = &pending[0];
        let end = if first.status.is_withdrawable() {
            format!("withdraw it with ccmail cancel {}", first.id())
        } else {
            format!("stop keeping it with ccmail cancel {} --force", first.id())
        };
        let fix = format!("resume the session, read it with ccmail inbox --as {id}, or {end}");
        findings.fault(
            format!("{} has {} stranded, with nothing listening", id.short(), count(pending.len(), "message")),
            fix,
        );
    } else if in_state(State::Held) > 0 {
        findings.note(
            format!("{} has {} held by its inbound policy", id.short(), count(in_state(State::Held), "message")),
            obstacle
                .or_else(|| recipient.obstacle_to_confined())
                .map_or("in that session, run: ccmail inbox".to_owned(), |obstacle| obstacle.lift),
        );
    } else if in_state(State::Unconfirmed) > 0 {
        findings.note(
            format!("{} has {} unconfirmed", id.short(), count(in_state(State::Unconfirmed), "message")),
            "in that session, run: ccmail inbox",
        );
    }
    for path in session_mailbox.bodies().set_aside()? {
        findings.note(
            format!("a damaged inbox line was set aside in {}", path.display()),
            "decode it with base64 -d, and delete it",
        );
    }
    Ok(())
}
