//! Attachments are where their message is, for as long as it is kept, and no longer.

use super::super::history::{FileState, History, Leftover, Life, Outcome, Process, Showing};
use super::Complaint;
use super::delivery::may_be_withdrawn_in_doubt;

pub fn every_showing_lists_them(_: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let sent = life.sending.files;
        let showing = life.showings.iter().find(|showing| showing.files.len() != sent)?;
        let detail = format!("{:?} listed {} attachments of {sent}", showing.via, showing.files.len());
        Some(Complaint::about(life, showing.span, detail))
    };
    lives.iter().filter_map(check).collect()
}

/// A file may be pruned before its reader gets to it, if its message is final or has moved on from that folder.
pub fn listed_files_have_the_sent_bytes(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let may_be_pruned = |showing: &Showing| {
            let is_kept = life.reports.iter().any(|report| !report.is_final && showing.span.precedes(report.span));
            history
                .prunings
                .iter()
                .any(|&pruning| pruning.overlaps(showing.span) && !pruning.precedes(life.sending.span))
                && (!is_kept || history.may_have_moved(life.sending))
        };
        let is_damaged = |showing: &Showing| {
            showing.files.contains(&FileState::Different)
                || (showing.files.contains(&FileState::Missing) && !may_be_pruned(showing))
        };
        let showing = life.showings.iter().find(|showing| is_damaged(showing))?;
        Some(Complaint::about(life, showing.span, format!("{:?} listed {:?}", showing.via, showing.files)))
    };
    lives.iter().filter_map(check).collect()
}

/// A send, a crossing, a move or a pruning that is cut short may leave files, but only until they are old.
pub fn none_outlives_its_message(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let sending = life.sending;
        let may_have_pruned_in_part = |process: &Process| {
            let is_too_early = life.reports.iter().any(|report| process.span.precedes(report.span));
            process.has_fault && process.line.contains("ccmail gc") && !is_too_early
        };
        let may_be_litter = || match sending.outcome {
            Outcome::Done => history.may_have_moved(sending) || history.processes.iter().any(may_have_pruned_in_part),
            Outcome::NotDone | Outcome::Unknown => history.had_fault(sending.span),
        };
        let is_wrong = |left: &&Leftover| {
            left.message == sending.message
                && (left.is_old || !(may_be_litter() || may_be_withdrawn_in_doubt(history, life)))
        };
        let left = history.leftovers.iter().find(is_wrong)?;
        let at = life.reports.last().map_or(sending.span, |report| report.span);
        let age = if left.is_old { "old " } else { "" };
        Some(Complaint::about(life, at, format!("pruning left its {age}attachments, and no message")))
    };
    lives.iter().filter_map(check).collect()
}
