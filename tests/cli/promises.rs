//! The history checker's quick run, and proof that each of its checks can fail. `benches/check-history` is the long run.

use crate::checker::history::*;
use crate::checker::{self, Carrier, Options};
use crate::story::*;
use crate::util::bin_dir;

fn check(link: Option<Carrier>) {
    let binaries = bin_dir().to_owned();
    let options = Options { binaries, seeds: 1..4, operations: 300, jobs: 3, without: Vec::new(), keep: false, link };
    let summary = checker::run(&options);
    assert!(summary.is_clean(), "{summary}");
}

#[test]
fn concurrent_commands_keep_every_promise() {
    check(None);
}

#[test]
fn every_promise_holds_across_a_command() {
    check(Some(Carrier::Command));
}

#[test]
#[ignore = "needs nats-server"]
fn every_promise_holds_across_a_hub() {
    check(Some(Carrier::Hub));
}

#[test]
fn mail_is_lost_until_a_transcript_has_it() {
    let mut story = Story::default();
    story.send(AGENT);
    story.breaks(&["lost"]);
    story.show(0, AGENT).via = Via::Watcher;
    story.breaks(&["lost"]);
    story.receipt();
    story.breaks(&[]);
}

#[test]
fn pruning_excuses_only_mail_that_could_have_been_withdrawn() {
    let mut story = Story::default();
    story.send(BOB);
    story.prune();
    story.breaks(&["lost"]);
    story.history.sendings[0].has_ttl = true;
    story.breaks(&[]);
    story.report("queued");
    story.breaks(&["lost"]);
}

#[test]
fn of_prunings_that_overlap_the_one_that_ends_last_may_have_taken_it() {
    let mut story = Story::default();
    story.send(AGENT);
    let [slow, quick] = [story.next(), story.next()];
    let listing = story.report("queued").span;
    let refusal = story.next();
    story.history.prunings = vec![slow.through(refusal), quick.through(listing)];
    story.policy(Policy::Refuse);
    story.breaks(&["lost"]);
    story.history.policies[0].span = refusal;
    story.breaks(&[]);
}

#[test]
fn a_far_host_may_be_in_doubt_only_after_an_upset_and_of_mail_that_could_have_been_withdrawn() {
    let mut story = Story::default();
    story.history.has_link = true;
    story.send(FAR_SCRIPT);
    story.report("unconfirmed");
    story.breaks(&["lost"]);
    story.history.sendings[0].has_ttl = true;
    story.history.link_upsets = vec![story.next()];
    story.breaks(&["lost"]);
    story.history.link_upsets[0] = story.history.sendings[0].span;
    story.breaks(&[]);
    story.history.sendings[0].to = Address::Id(session(BOB));
    story.breaks(&["lost"]);
}

#[test]
fn a_reply_to_a_preview_does_not_deliver_the_rest() {
    let mut story = Story::default();
    story.send(AGENT);
    let preview = story.show(0, AGENT);
    (preview.via, preview.whole) = (Via::Watcher, false);
    story.reply(AGENT, ALICE);
    story.report("answered");
    story.breaks(&["lost"]);
}

#[test]
fn mail_that_was_not_sent_must_not_arrive() {
    let mut story = Story::default();
    story.send(BOB).outcome = Outcome::NotDone;
    story.show(0, BOB);
    story.breaks(&["unsent-but-shown"]);
    story.history.sendings[0].outcome = Outcome::Unknown;
    story.breaks(&[]);
}

#[test]
fn only_the_first_showing_may_lack_a_label() {
    let mut story = Story::default();
    story.send(BOB);
    story.show(0, BOB).labelled = true;
    story.show(0, BOB);
    story.breaks(&["unlabelled-repeat"]);
    story.history.showings[1].span.start = 0;
    story.breaks(&[]);
    story.history.showings[0].labelled = false;
    story.breaks(&["unlabelled-repeat"]);
}

#[test]
fn a_fourth_push_is_too_many_unless_a_watcher_was_cut_short() {
    let mut story = Story::default();
    story.send(BOB);
    for _ in 0..4 {
        story.breaks(if story.history.showings.is_empty() { &["lost"] } else { &[] });
        let push = story.show(0, BOB);
        (push.span.start, push.labelled) = (1, true);
    }
    story.breaks(&["pushed-too-often"]);
    story.history.showings[0].span.start = 0;
    story.breaks(&[]);
}

#[test]
fn later_mail_comes_first_only_by_request_or_in_a_race() {
    let mut story = Story::default();
    story.send(BOB);
    story.send(BOB);
    story.show(1, BOB);
    story.show(0, BOB);
    story.breaks(&["out-of-order"]);
    story.history.showings[0].via = Via::Show;
    story.breaks(&[]);
    story.history.showings[0].via = Via::Inbox;
    story.history.sendings[1].span.start = 0;
    story.breaks(&[]);
}

#[test]
fn a_key_sends_again_only_after_pruning() {
    let mut story = Story::default();
    for message in 0..3 {
        story.send(BOB).key = Some("job".to_owned());
        story.show(message, BOB);
        story.breaks(if message < 2 { &[] } else { &["key-sent-twice"] });
        if message == 0 {
            story.prune();
        }
    }
}

#[test]
fn pruning_frees_no_key_whose_message_it_has_kept() {
    let mut story = Story::default();
    for message in 0..2 {
        story.send(BOB).key = Some("job".to_owned());
        story.show(message, BOB);
        story.prune();
    }
    story.breaks(&[]);
    story.report("handed");
    story.breaks(&["key-sent-twice"]);
}

#[test]
fn mail_follows_a_clear_until_its_id_is_resumed() {
    let (mut story, first) = (Story::default(), session(AGENT).id);
    story.switch(&first, "second", false);
    story.send(AGENT);
    story.show(0, AGENT).viewer.id = "second".to_owned();
    story.breaks(&[]);
    story.switch("second", &first, true);
    story.send(AGENT);
    story.show(1, AGENT).viewer.id = "second".to_owned();
    story.breaks(&["wrong-recipient"]);
}

#[test]
fn mail_for_a_name_goes_to_its_holder() {
    let mut story = Story::default();
    story.name(ALICE);
    story.name(BOB);
    story.send(BOB).to = Address::Name("web");
    story.show(0, ALICE);
    story.breaks(&["wrong-recipient"]);
    story.history.namings[1].outcome = Outcome::Unknown;
    story.breaks(&[]);
}

#[test]
fn waiting_mail_moves_with_a_name() {
    let mut story = Story::default();
    story.name(BOB);
    story.send(BOB).to = Address::Name("web");
    story.name(ALICE);
    story.show(0, BOB);
    story.breaks(&["left-with-old-holder"]);
    story.history.showings[0].viewer = session(ALICE);
    story.breaks(&[]);
}

#[test]
fn either_of_two_moves_that_overlap_may_have_been_the_last() {
    let mut story = Story::default();
    story.name(BOB);
    story.send(BOB).to = Address::Name("web");
    story.name(ALICE);
    story.show(0, BOB);
    story.history.namings[1].span.start = story.history.namings[0].span.start;
    story.breaks(&[]);
}

#[test]
fn a_hold_stops_new_mail_and_not_history() {
    let mut story = Story::default();
    story.send(AGENT);
    story.policy(Policy::Hold);
    story.show(0, AGENT);
    story.breaks(&["shown-against-policy"]);
    story.history.policies[0].span.end = story.now;
    let again = story.show(0, AGENT);
    (again.via, again.labelled) = (Via::Show, true);
    story.breaks(&[]);
    story.report("held");
    story.show(0, AGENT).labelled = true;
    story.breaks(&["shown-against-policy"]);
}

#[test]
fn mail_is_refused_only_by_a_policy_that_it_met() {
    let mut story = Story::default();
    story.policy(Policy::Refuse);
    story.policy(Policy::Accept);
    story.send(AGENT);
    story.report("refused");
    story.breaks(&["refused-without-policy"]);
    story.history.policies[1].span.end = story.now;
    story.breaks(&[]);
}

#[test]
fn withdrawn_mail_is_shown_neither_before_nor_after() {
    for state in ["cancelled", "expired", "refused"] {
        let mut story = Story::default();
        story.policy(Policy::Refuse);
        story.send(BOB);
        story.report(state);
        story.breaks(&[]);
        story.show(0, BOB);
        story.breaks(&["withdrawn-but-shown"]);
        story.history.reports[0].span = story.next();
        story.breaks(&["withdrawn-but-shown"]);
    }
}

#[test]
fn seen_cannot_come_before_the_receipt() {
    let mut story = Story::default();
    story.send(AGENT);
    story.report("seen");
    story.receipt();
    story.breaks(&["false-seen"]);
    story.history.reports[0].span.end = story.now;
    story.breaks(&[]);
}

#[test]
fn only_the_recipients_reply_to_the_asker_answers() {
    let carol = Party::Script("carol");
    for (from, to, expected) in
        [(BOB, ALICE, None), (carol, ALICE, Some("false-answered")), (BOB, carol, Some("false-answered"))]
    {
        let mut story = Story::default();
        story.send(BOB);
        story.show(0, BOB);
        story.reply(from, to);
        story.report("answered");
        story.breaks(expected.as_slice());
    }
}

#[test]
fn a_final_state_is_not_taken_back() {
    let mut story = Story::default();
    story.send(BOB);
    story.report("expired");
    story.report("queued");
    story.breaks(&["final-state-changed"]);
    story.history.reports[1].span.start = 0;
    story.breaks(&[]);
    story.report("cancelled").span.start = 0;
    story.breaks(&["final-state-changed"]);
}

#[test]
fn quiet_mail_is_pushed_only_with_mail_that_still_waits() {
    let mut story = Story::default();
    story.send(BOB);
    story.send(BOB).quiet = true;
    story.report("cancelled");
    story.show(1, BOB);
    story.breaks(&["quiet-mail-woke"]);
    story.history.showings[0].via = Via::Inbox;
    story.breaks(&[]);
    story.history.showings[0].via = Via::Watcher;
    story.send(BOB);
    story.show(2, BOB);
    story.breaks(&["quiet-mail-woke"]);
    story.history.showings[0].span.end = story.history.sendings[2].span.end;
    story.breaks(&[]);
}

#[test]
fn a_notice_excuses_quiet_mail_unless_later_mail_came_before_it() {
    let mut story = Story::default();
    story.send(AGENT).quiet = true;
    story.show(0, AGENT);
    let early = story.next();
    story.send(AGENT);
    story.show(1, AGENT);
    let span = story.next();
    story.history.notices.push(Notice { span, viewer: AGENT });
    story.breaks(&["quiet-mail-woke"]);
    story.history.notices[0].span = early;
    story.breaks(&[]);
}

#[test]
fn quiet_mail_may_ride_but_not_with_a_one_shot_watcher() {
    let mut story = Story::default();
    story.send(AGENT).quiet = true;
    let (early, span) = (story.next(), story.show(0, AGENT).span);
    story.history.rides.push(Ride { span: early, party: AGENT });
    story.breaks(&["quiet-mail-woke"]);
    story.history.rides[0].span = span;
    story.breaks(&[]);
    story.process(span, "ccarm --once");
    story.breaks(&["quiet-mail-woke"]);
}

#[test]
fn attachments_are_listed_and_intact_until_pruned() {
    let mut story = Story::default();
    story.send(BOB).files = 2;
    let span = story.show(0, BOB).span;
    story.history.showings[0].files.pop();
    story.breaks(&["attachment-not-listed"]);
    story.history.showings[0].files.push(FileState::Missing);
    story.breaks(&["attachment-damaged"]);
    story.history.prunings.push(span);
    story.breaks(&[]);
    story.report("queued");
    story.breaks(&["attachment-damaged"]);
    story.history.reports.clear();
    story.history.showings[0].files[1] = FileState::Different;
    story.breaks(&["attachment-damaged"]);
}

#[test]
fn only_a_fault_leaves_attachments_behind_and_not_for_long() {
    let mut story = Story::default();
    let failed = story.send(BOB);
    (failed.files, failed.outcome) = (1, Outcome::NotDone);
    story.history.leftovers.push(Leftover { message: 0, is_old: false });
    story.breaks(&["attachment-left-behind"]);
    let process = story.process(story.history.sendings[0].span, "ccsend");
    (process.has_fault, process.ending) = (true, Ending::Exited(1));
    story.breaks(&[]);
    story.history.leftovers[0].is_old = true;
    story.breaks(&["attachment-left-behind"]);
}

#[test]
fn only_a_fault_keeps_mail_from_the_person() {
    let mut story = Story::default();
    story.send(HUMAN).outcome = Outcome::NotDone;
    story.process(story.history.sendings[0].span, "ccsend @human").ending = Ending::Exited(1);
    story.breaks(&["human-turned-away"]);
    story.history.processes[0].has_fault = true;
    story.breaks(&[]);
}

#[test]
fn the_persons_reply_answers() {
    for (state, expected) in [("answered", None), ("handed", Some("human-answer-ignored"))] {
        let mut story = Story::default();
        story.send(HUMAN);
        story.show(0, HUMAN);
        story.reply(HUMAN, ALICE);
        story.report(state);
        story.breaks(expected.as_slice());
    }
}

#[test]
fn a_command_may_fail_only_by_a_planned_fault() {
    let missing = "No such file or directory (os error 2)";
    for (ending, stderr, has_fault, expected) in [
        (Ending::Crashed(Default::default()), "", true, Some("broken-command")),
        (Ending::Hung, "", true, Some("broken-command")),
        (Ending::Exited(1), missing, false, Some("broken-command")),
        (Ending::Exited(1), missing, true, None),
    ] {
        let mut story = Story::default();
        let (span, line, stderr) = (story.next(), "ccarm".to_owned(), stderr.to_owned());
        story.history.processes.push(Process { span, line, has_fault, ending, stderr });
        story.breaks(expected.as_slice());
    }
}
