//! Quiet mail starts no turn.

use super::super::history::{History, Life, Notice, Outcome, Party, Showing, Span, Tick, Via};
use super::Complaint;
use super::routing::may_be_recipient;

/// A watcher pushes quiet mail only while waking mail waits too, or a hook offers a ride.
pub fn quiet_mail_is_never_pushed_alone(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let waking: Vec<(&Life<'_>, Span)> = lives
        .iter()
        .filter(|life| !life.sending.quiet)
        .filter_map(|life| Some((life, wait_of(history, life)?)))
        .collect();
    let check = |life: &Life<'_>| {
        let has_cause = |push: &Showing| {
            // The watcher decided after both it and the message had come into being.
            let decided = Span { start: push.span.start.max(life.sending.span.start), end: push.span.end };
            let party = push.viewer.party;
            let is_company = |(other, wait): &(&Life<'_>, Span)| {
                wait.overlaps(decided)
                    && may_be_recipient(history, party, other.sending, other.sending.span.through(decided))
                    && !would_have_come_first(other, life, decided)
            };
            // A one-shot watcher has to be started again, which costs the request that a ride is meant to save.
            let can_ride = !history.process_of(push.span).is_some_and(|process| process.line.contains("--once"));
            waking.iter().any(is_company)
                || (can_ride && history.rides.iter().any(|ride| ride.party == party && ride.span.overlaps(decided)))
                || history
                    .notices
                    .iter()
                    .any(|one| one.viewer == party && may_have_waited(history, lives, one, decided))
        };
        let push = life.showings.iter().find(|showing| showing.via.is_push() && !has_cause(showing))?;
        Some(Complaint::about(life, push.span, "a watcher pushed it with no waking mail and no ride"))
    };
    lives.iter().filter(|life| life.sending.quiet).filter_map(check).collect()
}

/// Whether `notice` may have been waiting during `decided`. If so, it would have come ahead of mail that was sent later.
fn may_have_waited(history: &History, lives: &[Life<'_>], notice: &Notice, decided: Span) -> bool {
    let (party, window) = (notice.viewer, decided.through(notice.span));
    let came_first = |life: &Life<'_>| {
        let is_earlier =
            |one: &&Showing| (one.via.is_push() || one.via == Via::Inbox) && one.span.precedes(notice.span);
        life.sending.is_to(party) && decided.precedes(life.sending.span) && life.showings.iter().any(is_earlier)
    };
    let may_be_delayed = history.may_have_digest(party, window)
        || history.switches.iter().any(|switch| switch.party == party && switch.span.overlaps(window));
    !notice.span.precedes(decided) && (may_be_delayed || !lives.iter().any(came_first))
}

/// Whether `waking` would have been printed ahead of `quiet`, had it been waiting, and was not printed during `decided`.
///
/// A move can put older mail behind newer, and so can a plain line, which has no number of its own.
fn would_have_come_first(waking: &Life<'_>, quiet: &Life<'_>, decided: Span) -> bool {
    let (first, second) = (waking.sending, quiet.sending);
    first.from.is_some()
        && first.to == second.to
        && first.span.precedes(second.span)
        && !waking.showings.iter().any(|showing| showing.via.is_push() && showing.span.overlaps(decided))
}

/// The time outside which a message was certainly not waiting for a watcher. `None` if it was never stored.
fn wait_of(history: &History, life: &Life<'_>) -> Option<Span> {
    let sending = life.sending;
    if sending.outcome == Outcome::NotDone && !history.had_fault(sending.span) {
        return None;
    }
    let end = if life.showings.is_empty() && life.reports.is_empty() {
        // If it was stored at all, it was deleted by a pruning whose listing came too early to have it.
        let prunings = history.prunings.iter().filter(|pruning| pruning.overlaps(sending.span));
        prunings.map(|pruning| pruning.end).fold(sending.span.end, Tick::max)
    } else {
        let finals = life.reports.iter().filter(|report| report.is_final && !history.had_fault(report.span));
        // A pruning lists every message first, so one that it does not list had gone.
        let is_gone = |pruning: &&Span| {
            sending.span.precedes(**pruning)
                && life.reports.iter().all(|report| report.span.precedes(**pruning))
                && life.showings.iter().all(|showing| showing.span.precedes(**pruning))
        };
        let gone = history.prunings.iter().filter(is_gone).map(|pruning| pruning.end);
        finals
            .map(|report| report.span.end)
            .chain(gone)
            .chain(last_showing_to_script(history, life))
            .min()
            .unwrap_or(Tick::MAX)
    };
    Some(Span { start: sending.span.start, end })
}

/// Had a script's message still been waiting after this, it would have been shown again, unless something ended it.
fn last_showing_to_script(history: &History, life: &Life<'_>) -> Option<Tick> {
    let (message, last) = (life.sending.message, life.showings.last()?);
    let may_have_ended = life.sending.has_ttl
        || history.cancels.iter().any(|cancel| cancel.message == message)
        || history.sendings.iter().any(|reply| reply.re == Some(message));
    (matches!(last.viewer.party, Party::Script(_)) && !may_have_ended).then_some(last.span.end)
}
