//! Any possible repeat is labelled, whichever commands show the copies.

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

const LABEL: &str = "[redelivered";

/// Runs `inbox` while `rival` is stopped at each of its points, and asserts that at most one copy has no label.
#[cfg(debug_assertions)]
fn race_inbox_against(rival: &str) {
    for has_receipts in [true, false] {
        let copies_at = |point| {
            let home = Home::new();
            let session = Claude::running(&home, 1);
            let id = home.send(&format!("{} --force hello", session.id));
            let own = |line: &str| {
                let mut command = session.cmd(&line.replace("ID", &id));
                command.envs((!has_receipts).then_some(("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "1")));
                command
            };
            let mut first = stopped_at(&home, &mut own(rival), point)?;
            let second = own("ccmail inbox --json").run().ok();
            first.signal(Signal::SIGCONT);
            first.wait();
            let labels = column(&[first.json(), second.json()].concat(), "redelivered");
            let unlabelled = labels.iter().filter(|label| *label == "false").count();
            assert!(!labels.is_empty() && unlabelled <= 1, "at point {point}, receipts {has_receipts}: {labels:?}");
            Some(labels.len())
        };
        // At many points, `inbox` waits for seconds.
        let batches = (0..).map(|batch| at_once(1..=8, |point| copies_at(batch * 8 + point)));
        let copies: Vec<usize> = batches.flatten().map_while(|copies| copies).collect();
        assert!(copies.contains(&2), "no point gave a second copy, with receipts {has_receipts}: {copies:?}");
    }
}

#[cfg(debug_assertions)]
#[test]
fn two_inboxes_at_once_label_the_second_copy() {
    race_inbox_against("ccmail inbox --json");
}

#[cfg(debug_assertions)]
#[test]
fn show_and_inbox_at_once_label_the_second_copy() {
    race_inbox_against("ccmail show ID --json");
}

#[cfg(debug_assertions)]
#[test]
fn a_watcher_and_inbox_at_once_label_the_second_copy() {
    race_inbox_against("ccarm --json --once --timeout 0");
}

#[test]
fn show_labels_what_its_recipient_has_had_before() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let show = format!("ccmail show {}", home.send(&format!("{} --force hello", session.id)));
    assert!(!session.run(&show).ok().out.contains(LABEL));
    session.run(&show).ok().says(LABEL);
    assert_eq!(session.run(&format!("{show} --json")).ok().field("redelivered"), "true");
}

#[test]
fn log_labels_what_its_recipient_has_had_before() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    home.send(&format!("{} --force hello", session.id));
    session.run("ccmail inbox").ok().says("hello");
    let listed = session.run("ccmail log --json").ok();
    assert_eq!([listed.field("body"), listed.field("redelivered")], ["hello", "true"]);
    session.run("ccmail log").ok().says(LABEL);
}

#[test]
fn a_watcher_labels_what_log_has_shown() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    home.send(&format!("{} --force hello", session.id));
    session.run("ccmail log").ok().says("hello");
    session.run("ccarm --once --timeout 0").ok().says("| hello").says(LABEL);
}

/// Has the session see a message, and then puts back a copy of the mailbox from before that. Returns its id.
fn seen_and_then_restored(session: &Claude<'_>) -> String {
    let home = session.home;
    let id = home.send(&format!("{} --force hello", session.id));
    home.sh("cp -Rp .claude/mailbox copy").ok();
    session.wake(&session.watch().shows("[end of message")).reply("noted");
    assert_eq!(home.state(&id), "seen");
    home.sh("rm -r .claude/mailbox && mv copy .claude/mailbox").ok();
    id
}

#[test]
fn a_watcher_does_not_pass_off_restored_mail_as_new() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    seen_and_then_restored(&session);
    home.send(&format!("{} --force later", session.id));
    let pushed = session.watch().shows("| later");
    assert_eq!([pushed.matches("| hello").count(), pushed.matches(LABEL).count()], [0, 0], "{pushed}");
}

#[test]
fn no_command_passes_off_restored_mail_as_new() {
    let outcome = |line: &str| {
        let home = Home::new();
        let session = Claude::running(&home, 1);
        let ran = session.run(&line.replace("ID", &seen_and_then_restored(&session)));
        (ran.code, ran.out.contains("hello"), ran.out.contains(LABEL))
    };
    assert_eq!(["ccarm --once --timeout 0", "ccmail inbox"].map(outcome), [(1, false, false), (0, false, false)]);
    assert_eq!(["ccmail show ID", "ccmail log"].map(outcome), [(0, true, true); 2]);
}

#[test]
fn an_answer_that_is_collected_again_is_labelled_on_stderr() {
    let home = Home::new();
    let asker = Claude::running(&home, 1);
    let collect = format!("ccmail status {} --answer", answered(&asker).0);
    let [first, second] = [(); 2].map(|()| asker.run(&collect).ok());
    assert_eq!([first.out.as_str(), second.out.as_str()], ["because\n"; 2]);
    assert_eq!([first.err.contains(LABEL), second.err.contains(LABEL)], [false, true]);
}

#[test]
fn a_second_waiter_that_comes_and_goes_does_not_double_the_answer() {
    let home = Home::new();
    let (oracle, own) = (home.watch("oracle --json"), home.watch("asker --json"));
    let mut ask = home.spawn(&mut home.cmd("ccsend oracle --as asker --ask why"));
    until("the send", || ask.err().contains("accepted"));
    let question = until_some("the question", || column(&oracle.json(), "id").pop());
    home.run(&format!("ccmail status {question} --answer --timeout 0")).exits(4);
    // The asker's watcher gets the first chance at the answer.
    ask.signal(Signal::SIGSTOP);
    home.send(&format!("asker --as oracle --re {question} because"));
    home.heartbeats("asker");
    ask.signal(Signal::SIGCONT);
    assert_eq!((ask.wait(), ask.out()), (0, "because\n".to_owned()));
    assert_eq!((own.out().as_str(), ask.err().contains(LABEL)), ("", false));
}
