//! Proof that the history checker's rules on broadcasts, duties and powers can fail.

use crate::checker::history::*;
use crate::story::*;

#[test]
fn exit_0_is_wrong_for_a_body_that_was_not_stored() {
    let mut story = Story::default();
    let sending = story.send(BOB);
    sending.outcome = Outcome::NotDone;
    let span = sending.span;
    story.process(span, "ccsend bob --key k");
    story.breaks(&["accepted-but-not-stored"]);
    story.history.processes[0].ending = Ending::Exited(1);
    story.breaks(&[]);
}

#[test]
fn anothers_copy_is_not_for_a_session_whose_own_was_withdrawn() {
    let mut story = Story::default();
    story.send(AGENT).broadcast = Some(7);
    story.report("cancelled");
    let span = story.next();
    story.history.side_glances.push(SideGlance { span, broadcast: 7, own_ids: vec![session(BOB).id] });
    story.breaks(&[]);
    story.history.side_glances[0].own_ids.push(session(AGENT).id);
    story.breaks(&["withheld-broadcast-shown"]);
}

#[test]
fn cancelling_all_must_not_pass_over_a_copy_that_was_shown() {
    let mut story = Story::default();
    story.send(BOB).broadcast = Some(7);
    story.show(0, BOB);
    let span = story.next();
    story.report("handed");
    story.breaks(&[]);
    story.history.recalls.push(Recall { span, broadcast: 7 });
    story.breaks(&["cancel-all-untrue"]);
}

#[test]
fn a_prompting_session_reaches_an_unattended_one_only_if_its_user_accepts_that() {
    for (policy, expected) in [(Policy::Accept, &[][..]), (Policy::Unset, &["driven-by-confined"])] {
        let mut story = Story::default();
        story.policy(policy);
        story.send(UNATTENDED).from = Some(session(AGENT));
        story.show(0, UNATTENDED);
        story.breaks(expected);
    }
}

#[test]
fn each_duty_that_was_left_undone_and_each_second_ring_is_a_violation() {
    let mut story = Story::default();
    story.send(HUMAN);
    story.show(0, HUMAN);
    story.history.rings = vec![0, 0];
    story.breaks(&["not-rung-once"]);
    story.history.rings.pop();
    for (duty, kind) in [(Duty::Deliver, "stuck"), (Duty::TellOfHalt, "halt-not-told"), (Duty::Ring, "not-rung-once")] {
        story.history.omissions = vec![Omission { span: story.next(), duty, message: None, detail: String::new() }];
        story.breaks(&[kind]);
    }
}
