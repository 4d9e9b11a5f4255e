//! The promises, as pure functions over a history.
//!
//! A check complains only if no order of the overlapping operations would explain what was observed.

mod attachments;
mod broadcasts;
mod delivery;
mod duties;
mod human;
mod quiet;
mod routing;
mod states;

use super::history::{Ending, History, Life, Process, Span, Token};

#[derive(Debug)]
pub struct Violation {
    /// The name of the check.
    pub kind: &'static str,
    pub complaint: Complaint,
}

#[derive(Debug)]
pub struct Complaint {
    pub messages: Vec<Token>,
    /// The observation that completes the evidence.
    pub at: Span,
    pub detail: String,
}

impl Complaint {
    fn about(life: &Life<'_>, at: Span, detail: impl Into<String>) -> Complaint {
        Complaint { messages: vec![life.sending.message], at, detail: detail.into() }
    }
}

type Check = fn(&History, &[Life<'_>]) -> Vec<Complaint>;

pub const CHECKS: &[(&str, Check)] = &[
    ("lost", delivery::nothing_is_lost),
    ("unsent-but-shown", delivery::what_was_not_sent_is_not_shown),
    ("unlabelled-repeat", delivery::repeats_are_labelled),
    ("pushed-too-often", delivery::pushes_are_bounded),
    ("out-of-order", delivery::first_arrivals_are_in_order),
    ("key-sent-twice", delivery::a_key_sends_once),
    ("accepted-but-not-stored", delivery::exit_0_means_stored),
    ("stuck", duties::mail_keeps_moving),
    ("halt-not-told", duties::a_watch_tells),
    ("not-rung-once", duties::mail_to_the_person_rings_once),
    ("withheld-broadcast-shown", broadcasts::no_copy_is_a_way_around_ones_own),
    ("cancel-all-untrue", broadcasts::cancelling_all_tells_the_truth),
    ("driven-by-confined", routing::prompting_sessions_drive_no_unattended_one),
    ("wrong-recipient", routing::only_the_recipient_is_shown),
    ("left-with-old-holder", routing::mail_moves_with_its_name),
    ("shown-against-policy", routing::the_policy_withholds),
    ("refused-without-policy", routing::only_the_policy_refuses),
    ("withdrawn-but-shown", states::withdrawn_mail_is_never_shown),
    ("false-seen", states::seen_needs_a_receipt),
    ("false-answered", states::answered_needs_the_recipients_reply),
    ("final-state-changed", states::final_states_last),
    ("quiet-mail-woke", quiet::quiet_mail_is_never_pushed_alone),
    ("attachment-not-listed", attachments::every_showing_lists_them),
    ("attachment-damaged", attachments::listed_files_have_the_sent_bytes),
    ("attachment-left-behind", attachments::none_outlives_its_message),
    ("human-turned-away", human::mail_to_the_person_always_queues),
    ("human-answer-ignored", human::the_persons_reply_answers),
    ("broken-command", commands_end_properly),
];

pub fn all(history: &History) -> Vec<Violation> {
    let lives = history.lives();
    let mut violations = Vec::new();
    for &(kind, check) in CHECKS {
        violations.extend(check(history, &lives).into_iter().map(|complaint| Violation { kind, complaint }));
    }
    violations
}

/// No command crashes or hangs, and none trips over another: with no fault planned, no system call has cause to fail.
fn commands_end_properly(history: &History, _: &[Life<'_>]) -> Vec<Complaint> {
    let is_broken = |process: &&Process| {
        matches!(process.ending, Ending::Crashed(_) | Ending::Hung)
            // The reason that a link is down may be a fault that was planned for the link's process.
            || (!process.has_fault && process.stderr.contains("(os error ") && !process.stderr.contains(" is down: "))
    };
    let complain = |process: &Process| {
        let detail = format!("{:?}: {}\n{}", process.ending, process.line, process.stderr);
        Complaint { messages: Vec::new(), at: process.span, detail }
    };
    history.processes.iter().filter(is_broken).map(complain).collect()
}
