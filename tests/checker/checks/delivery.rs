//! Accepted mail arrives: at least once, in order, and again only with a label.

use std::collections::{BTreeMap, BTreeSet};

use super::super::history::{
    Address, Ending, History, Life, Outcome, Party, Policy, Sending, Showing, Span, Tick, UNATTENDED, Via,
};
use super::Complaint;
use super::states::is_answer;

const MAX_PUSHES: usize = 3;

/// The history must end with every session reading its inbox, and then a listing of all states.
pub fn nothing_is_lost(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let accepted = lives.iter().filter(|life| life.sending.outcome == Outcome::Done);
    accepted
        .filter(|life| !has_arrived(history, life) && !was_given_up(history, life))
        .filter(|life| !may_be_withdrawn(history, life) && !may_be_withdrawn_in_doubt(history, life))
        .map(|life| match life.reports.last() {
            Some(last) => Complaint::about(life, last.span, format!("it never arrived, and was last {}", last.state)),
            None => Complaint::about(life, life.sending.span, "it never arrived, and has no state"),
        })
        .collect()
}

/// Where a transcript can confirm mail, only that counts: a client may drop what its channel took.
fn has_arrived(history: &History, life: &Life<'_>) -> bool {
    let needs_no_receipt = |showing: &Showing| match showing.viewer.party {
        // A script is pointed to the spool file by a preview.
        Party::Script(_) => true,
        Party::Agent(_) => showing.via == Via::JsonWatcher,
    };
    life.showings.iter().any(|showing| needs_no_receipt(showing))
        || history.receipts.iter().any(|receipt| receipt.message == life.sending.message)
}

/// Whether its sender or its recipient ended it. A reply to a preview does not: the rest is still unread.
fn was_given_up(history: &History, life: &Life<'_>) -> bool {
    let only_previewed = !life.showings.is_empty() && life.showings.iter().all(|showing| !showing.whole);
    life.reports.iter().any(|report| report.is_withdrawal())
        || history.cancels.iter().any(|cancel| cancel.message == life.sending.message && cancel.forced)
        || (!only_previewed && history.sendings.iter().any(|reply| is_answer(history, reply, life)))
}

/// Whether it may have been withdrawn and then pruned, with no listing in between to say so.
fn may_be_withdrawn(history: &History, life: &Life<'_>) -> bool {
    let sending = life.sending;
    if !life.showings.is_empty() || life.reports.iter().any(|report| report.is_final && report.state != "pruned") {
        return false;
    }
    let kept = life.reports.iter().filter(|report| !report.is_final).map(|report| report.span);
    let last_kept = kept.max_by_key(|span| span.start).unwrap_or(sending.span);
    let later = history.prunings.iter().copied().filter(|span| !span.precedes(last_kept));
    // The first listing that lacks it shows that it had gone. With none, any of the prunings may have taken it.
    let first_without = later.clone().filter(|span| last_kept.precedes(*span)).min_by_key(|span| span.start);
    let gone = first_without.or_else(|| later.max_by_key(|span| span.end));
    gone.is_some_and(|gone| has_cause_for_withdrawal(history, sending, gone))
}

/// Whether another host may have withdrawn it after a crash, which leaves that host unsure that it was never shown.
pub(super) fn may_be_withdrawn_in_doubt(history: &History, life: &Life<'_>) -> bool {
    let may_be_far = match &life.sending.to {
        Address::Id(to) => history.crosses_link(life.sending, to.party),
        Address::Name(_) => history.has_link && life.sending.from.is_some(),
    };
    let end = life.reports.iter().find(|report| report.is_final && report.state == "unconfirmed");
    may_be_far
        && life.showings.is_empty()
        && end.is_some_and(|end| {
            let lifetime = life.sending.span.through(end.span);
            has_cause_for_withdrawal(history, life.sending, end.span)
                && history.link_upsets.iter().any(|upset| upset.overlaps(lifetime))
        })
}

fn has_cause_for_withdrawal(history: &History, sending: &Sending, gone: Span) -> bool {
    let to_script = matches!(&sending.to, Address::Id(session) if matches!(session.party, Party::Script(_)));
    sending.has_ttl
        || history.cancels.iter().any(|cancel| cancel.message == sending.message)
        || (!to_script && history.may_have_policy(Policy::Refuse, sending.span.through(gone)))
}

/// Exit 1 means that nothing was sent, and so does a repeated key.
pub fn what_was_not_sent_is_not_shown(_: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let unsent = lives.iter().filter(|life| life.sending.outcome == Outcome::NotDone);
    unsent
        .filter_map(|life| {
            Some(Complaint::about(life, life.showings.first()?.span, "its sender was told it was not sent"))
        })
        .collect()
}

/// Each send has a body of its own, so one that a used key has stopped must not exit 0.
pub fn exit_0_means_stored(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let is_false = |life: &&Life<'_>| {
        life.sending.outcome == Outcome::NotDone
            && history.process_of(life.sending.span).is_some_and(|process| process.ending == Ending::Exited(0))
    };
    lives
        .iter()
        .filter(is_false)
        .map(|life| Complaint::about(life, life.sending.span, "its body was never stored"))
        .collect()
}

/// The whole text is no repeat of its preview.
pub fn repeats_are_labelled(_: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let (_, repeat) = life.showings.iter().enumerate().find(|&(at, later)| {
            // Of two that overlap, either may have been the first, and only both being unlabelled is wrong.
            let repeats = |earlier: &&Showing| {
                let both_unlabelled = !earlier.labelled && earlier.whole == later.whole;
                both_unlabelled || (is_before(earlier, later) && (earlier.whole || !later.whole))
            };
            !later.labelled && life.showings[..at].iter().any(repeats)
        })?;
        Some(Complaint::about(life, repeat.span, format!("{:?} repeated it with no label", repeat.via)))
    };
    lives.iter().filter_map(check).collect()
}

/// Whether `first` is known to have been printed before `second`.
fn is_before(first: &Showing, second: &Showing) -> bool {
    first.span.precedes(second.span) || (first.span.start == second.span.start && first.span.end < second.span.end)
}

/// A watcher that is killed, fails, is superseded or changes session may not learn that its last push was taken. So
/// each of those allows one more.
pub fn pushes_are_bounded(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let is_clean = |start: Tick| {
        let process = history.processes.iter().find(|process| process.span.start == start);
        process.is_some_and(|process| process.ending == Ending::Exited(0) && process.stderr.is_empty())
    };
    let check = |life: &Life<'_>| {
        let pushes: Vec<_> = life.showings.iter().filter(|one| one.via.is_push()).collect();
        let (last, earlier) = pushes.split_last().filter(|_| pushes.len() > MAX_PUSHES)?;
        let watchers: BTreeSet<Tick> = earlier.iter().map(|push| push.span.start).collect();
        let cut_short = watchers.iter().filter(|&&start| start != last.span.start && !is_clean(start)).count();
        let window = life.sending.span.through(last.span);
        let switches =
            history.switches.iter().filter(|one| one.party == last.viewer.party && one.span.overlaps(window));
        // A name's new holder has had none of the pushes.
        let to_last_viewer = pushes.iter().filter(|push| push.viewer.party == last.viewer.party).count();
        (to_last_viewer > MAX_PUSHES + cut_short + switches.count())
            .then(|| Complaint::about(life, last.span, format!("watchers pushed it {to_last_viewer} times")))
    };
    lives.iter().filter_map(check).collect()
}

pub fn first_arrivals_are_in_order(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let mut routes: BTreeMap<_, Vec<&Life<'_>>> = BTreeMap::new();
    for life in lives.iter().filter(|life| life.sending.outcome == Outcome::Done && !life.showings.is_empty()) {
        routes.entry((&life.sending.from, &life.sending.to)).or_default().push(life);
    }
    let mut complaints = Vec::new();
    for route in routes.values() {
        for earlier in route {
            if let Some(later) = route.iter().find(|later| overtakes(history, later, earlier)) {
                let messages = vec![earlier.sending.message, later.sending.message];
                let detail = "the second was sent later, and arrived first".to_owned();
                complaints.push(Complaint { messages, at: earlier.showings[0].span, detail });
            }
        }
    }
    complaints
}

/// Whether `later` came first, and for none of the reasons for which it may.
fn overtakes(history: &History, later: &Life<'_>, earlier: &Life<'_>) -> bool {
    let (arrival, overtaken) = (later.showings[0], earlier.showings[0]);
    if !earlier.sending.span.precedes(later.sending.span) || !earlier.showings.iter().all(|one| is_before(arrival, one))
    {
        return false;
    }
    let (party, window) = (arrival.viewer.party, earlier.sending.span.through(overtaken.span));
    // A recipient may ask for any message by itself, and a watcher leaves an answer to the command that awaits it.
    let was_asked_for =
        |one: &&Showing| matches!(one.via, Via::Show | Via::Log | Via::Answer) && !is_before(arrival, one);
    let by_request = later.showings.iter().any(was_asked_for) || earlier.sending.re.is_some();
    // A digest is an arrival too, and mail whose time has run out is not pushed a second time.
    let announced = history.may_have_digest(party, window) || (earlier.sending.has_ttl && overtaken.labelled);
    // Across a name's move or a resume, one address is not one recipient.
    let renamed =
        history.namings.iter().any(|one| Address::Name(one.name) == later.sending.to && one.span.overlaps(window));
    let may_have_come_first = history
        .possible_showings
        .iter()
        .any(|one| one.message == earlier.sending.message && one.viewer.party == party && !is_before(arrival, one));
    // An answer to one's own question is let in while its sender's other mail is held.
    let by_request = by_request
        || (party == UNATTENDED && later.sending.re.is_some() && history.may_have_policy(Policy::Unset, window));
    !(by_request || may_have_come_first || announced || renamed || history.may_have_resumed(party, window))
}

/// A key lasts for as long as its message is kept, unless that expires unshown.
pub fn a_key_sends_once(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let is_stored = |life: &&Life<'_>| life.sending.outcome == Outcome::Done || !life.showings.is_empty();
    let keyed: Vec<&Life<'_>> = lives.iter().filter(|life| life.sending.key.is_some()).filter(is_stored).collect();
    let mut complaints = Vec::new();
    for (at, second) in keyed.iter().map(|life| life.sending).enumerate() {
        let duplicated = keyed[..at].iter().find(|life| {
            let first = life.sending;
            // Either may have been stored first.
            let may_have_expired = [life, &keyed[at]].iter().any(|one| one.sending.has_ttl && one.showings.is_empty());
            let is_kept = |life: &Life<'_>, other: &Sending| {
                life.reports.iter().any(|report| other.span.precedes(report.span) && report.state != "pruned")
            };
            let are_both_kept =
                is_kept(life, second) && (first.span.precedes(second.span) || is_kept(keyed[at], first));
            let window =
                Span { start: first.span.start.min(second.span.start), end: first.span.end.max(second.span.end) };
            (&first.key, &first.to) == (&second.key, &second.to)
                && !may_have_expired
                && (are_both_kept || !history.prunings.iter().any(|pruning| pruning.overlaps(window)))
                && !matches!(&first.to, Address::Id(session) if history.may_have_resumed(session.party, window))
        });
        complaints.extend(duplicated.map(|first| Complaint {
            messages: vec![first.sending.message, second.message],
            at: second.span,
            detail: "both were sent under one key".to_owned(),
        }));
    }
    complaints
}
