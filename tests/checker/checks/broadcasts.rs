//! A broadcast is one thing, whichever of its copies a command is given.

use super::super::history::{Address, History, Life, Recall, SideGlance};
use super::Complaint;

/// A session whose own copy is withheld or withdrawn is not shown another recipient's.
pub fn no_copy_is_a_way_around_ones_own(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let (sending, Address::Id(to)) = (life.sending, &life.sending.to) else { return None };
        let is_forbidden = |glance: &&SideGlance| {
            Some(glance.broadcast) == sending.broadcast
                && glance.own_ids.contains(&to.id)
                && (life.reports.iter().any(|report| report.is_withdrawal())
                    || history.is_closed(sending.span.through(glance.span)))
        };
        let glance = history.side_glances.iter().find(is_forbidden)?;
        Some(Complaint::about(life, glance.span, "its recipient was shown another's copy"))
    };
    lives.iter().filter(|life| life.sending.broadcast.is_some()).filter_map(check).collect()
}

/// Once `cancel --all` has exited 0, each copy that the mailbox still has is withdrawn.
pub fn cancelling_all_tells_the_truth(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let is_of = |recall: &&Recall| Some(recall.broadcast) == life.sending.broadcast;
        let recall = history.recalls.iter().find(is_of)?;
        let mut later = life.reports.iter().filter(|report| recall.span.precedes(report.span));
        let report = later.find(|report| !report.is_withdrawal() && report.state != "pruned")?;
        Some(Complaint::about(
            life,
            report.span,
            format!("all copies were cancelled, and this one is {}", report.state),
        ))
    };
    lives.iter().filter_map(check).collect()
}
