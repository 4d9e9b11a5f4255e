//! A state that was reported is true.

use super::super::history::{Address, History, Life, Outcome, Report, Sending};
use super::Complaint;
use super::routing::may_be_recipient;

pub fn withdrawn_mail_is_never_shown(_: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let (report, showing) = (life.reports.iter().find(|report| report.is_withdrawal())?, life.showings.first()?);
        let at = if report.span.end > showing.span.end { report.span } else { showing.span };
        Some(Complaint::about(life, at, format!("it is {}, and {:?} printed it", report.state, showing.via)))
    };
    lives.iter().filter_map(check).collect()
}

pub fn seen_needs_a_receipt(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let report = life.reports.iter().find(|report| report.state == "seen")?;
        let mut receipts = history.receipts.iter().filter(|receipt| receipt.message == report.message);
        (!receipts.any(|receipt| !report.span.precedes(receipt.span)))
            .then(|| Complaint::about(life, report.span, "no transcript had its whole text with a reply after it"))
    };
    lives.iter().filter_map(check).collect()
}

pub fn answered_needs_the_recipients_reply(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let report = life.reports.iter().find(|report| report.state == "answered")?;
        let replies = || history.sendings.iter().filter(|reply| reply.re == Some(report.message));
        if replies().any(|reply| !report.span.precedes(reply.span) && is_answer(history, reply, life)) {
            return None;
        }
        let messages = std::iter::once(report.message).chain(replies().map(|reply| reply.message)).collect();
        Some(Complaint { messages, at: report.span, detail: "its recipient had not replied to its sender".to_owned() })
    };
    lives.iter().filter_map(check).collect()
}

/// Whether `reply` may have been sent by the recipient of `question` to its sender.
pub fn is_answer(history: &History, reply: &Sending, question: &Life<'_>) -> bool {
    let question = question.sending;
    let (Some(replier), Some(asker), Address::Id(to)) = (&reply.from, &question.from, &reply.to) else { return false };
    reply.re == Some(question.message)
        && reply.outcome != Outcome::NotDone
        && to.party == asker.party
        && may_be_recipient(history, replier.party, question, question.span.through(reply.span))
}

/// Mail that has arrived can still be answered, and any final message can be pruned.
///
/// A command that cannot write still reports what the transcript shows, which the next may not have read yet.
pub fn final_states_last(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let may_follow = |first: &Report, second: &Report| {
        second.is_final && (second.state == first.state || (second.state == "answered" && !first.is_withdrawal()))
    };
    let may_be_unrecorded =
        |report: &Report| ["seen", "answered"].contains(&report.state.as_str()) && history.had_fault(report.span);
    let check = |life: &Life<'_>| {
        let reports = || life.reports.iter().filter(|report| report.state != "pruned");
        reports().filter(|first| first.is_final && !may_be_unrecorded(first)).find_map(|first| {
            let second = reports().find(|second| {
                // Of two that overlap, either may have been read first.
                let may_be_earlier =
                    !first.span.precedes(second.span) && (!second.is_final || may_follow(second, first));
                !may_be_earlier && !may_follow(first, second)
            })?;
            Some(Complaint::about(
                life,
                second.span,
                format!("it was finally {}, and then {}", first.state, second.state),
            ))
        })
    };
    lives.iter().filter_map(check).collect()
}
