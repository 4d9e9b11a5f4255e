//! The person at the machine can always be written to, and can answer.

use super::super::history::{Address, Ending, HUMAN, History, Life, Outcome, Sending};
use super::Complaint;
use super::states::is_answer;

/// Only a fault, a key that has been used, or a `--re` whose message has been pruned keeps it from being stored.
pub fn mail_to_the_person_always_queues(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let sending = Some(life.sending).filter(|one| one.is_to(HUMAN) && one.outcome == Outcome::NotDone)?;
        let process = history.process_of(sending.span)?;
        let may_lack_question = sending.re.is_some() && history.prunings.iter().any(|one| !sending.span.precedes(*one));
        let lacks_question = may_lack_question && process.stderr.contains("there is no message");
        let is_retry = sending.key.is_some() && process.stderr.contains("this key was used");
        (!process.has_fault && process.ending != Ending::Exited(0) && !lacks_question && !is_retry)
            .then(|| Complaint::about(life, sending.span, process.stderr.trim()))
    };
    lives.iter().filter(|life| !history.crosses_to_human(life.sending)).filter_map(check).collect()
}

/// Once the person has read all of a message and replied to its sender, it is `answered`.
pub fn the_persons_reply_answers(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let question = life.sending;
        let asker = question.from.as_ref().filter(|_| question.is_to(HUMAN))?;
        let is_abandoned = history.cancels.iter().any(|cancel| cancel.message == question.message && cancel.forced);
        let is_sure_answer = |reply: &&Sending| {
            is_answer(history, reply, life)
                && matches!(&reply.to, Address::Id(to) if to == asker)
                && reply.outcome == Outcome::Done
                && !history.had_fault(reply.span)
                && life.showings.iter().any(|showing| showing.span.precedes(reply.span))
                // The asker's address may lead to one session when the reply looks, and to another a moment later.
                && !history.switches.iter().any(|one| one.party == asker.party && one.span.overlaps(reply.span))
        };
        let reply = history.sendings.iter().find(is_sure_answer)?;
        let mut later = life.reports.iter().filter(|report| reply.span.precedes(report.span));
        let report = later.find(|report| !["answered", "pruned"].contains(&report.state.as_str()))?;
        (!is_abandoned && life.showings.iter().all(|showing| showing.whole)).then(|| Complaint {
            messages: vec![question.message, reply.message],
            at: report.span,
            detail: format!("it was {} after the person's reply", report.state),
        })
    };
    lives.iter().filter(|life| !history.crosses_to_human(life.sending)).filter_map(check).collect()
}
