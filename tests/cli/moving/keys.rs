//! Exit 0 means that the text is stored, once, for the one that was meant.

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

#[test]
fn a_used_key_fails_unless_its_message_stands_for_the_send() {
    let home = Home::new();
    let send = |rest: &str| home.run(&format!("ccsend {} --force --json --key k {rest}", uuid(1)));
    let first = send("passed").ok().field("id");
    send("--wait failed").exits(1).says(&format!("a different message, {first}"));
    home.write("log", "text");
    send("--attach log passed").exits(1);
    home.run(&format!("ccmail cancel {first}")).ok();
    send("passed").exits(1).says("which is cancelled");
}

#[test]
fn a_key_does_not_stand_for_a_reply_to_another_question_or_for_a_names_next_holder() {
    let home = Home::new();
    let questions = ["one", "two"].map(|text| home.send(&format!("{} --as asker --force {text}", uuid(1))));
    let reply = |question: &str| home.run(&format!("ccsend --as {} --re {question} --key k yes", uuid(1)));
    reply(&questions[0]).ok();
    reply(&questions[1]).exits(1).says("a different message");

    home.run("ccmail name api --as one").ok();
    let first = home.send("@api --force --key k deploy");
    assert_eq!(drain(&home, "one").len(), 1);
    home.run(&format!("ccmail name api --as {} --force", uuid(2))).ok();
    assert_ne!(home.send(&format!("{} --force --key k deploy", uuid(2))), first);
}

#[test]
fn a_key_is_free_once_its_message_has_expired() {
    let home = Home::new();
    let send = |ttl: &str| home.send(&format!("{} --force --key k --ttl {ttl} rebase", uuid(1)));
    let first = send("0.05");
    home.reaches(&first, "expired");
    let second = send("1h");
    assert_eq!((home.state(&second).as_str(), send("1h")), ("queued", second));
}

#[cfg(debug_assertions)]
#[test]
fn a_send_that_clear_and_its_own_retry_overtake_is_stored_once() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    let line = format!("ccsend {} --force --key k --json deploy", old.id);
    home.send(&format!("{} --force earlier", old.id));
    let mut slow = stopped_at(&home, &mut home.cmd(&line), 1).unwrap();
    let _new = crate::showing::cleared(&mut old);
    let retry = home.run(&line).ok().field("id");
    slow.signal(Signal::SIGCONT);
    assert_eq!((slow.wait(), column(&slow.json(), "id")), (0, vec![retry]));
}

#[test]
fn a_key_to_a_name_outlasts_its_release_and_pruning() {
    let home = Home::new();
    let retry = || home.send("@api --force --key build-7 deploy");
    home.run("ccmail name api --as one").ok();
    let first = retry();
    assert_eq!(drain(&home, "one").len(), 1);
    for holder in ["two", "three"] {
        home.run("ccmail name api --release --force --as one").ok();
        home.run(&format!("ccmail name api --as {holder}")).ok();
        home.sh("find .claude/mailbox -name '*.key' -exec touch -t 202001010000 {} +; ccmail gc").ok();
        assert_eq!(retry(), first);
    }
    until("the pruning", || home.run("ccmail gc --older-than 0").ok().out.contains("deleted 1"));
    assert_eq!(home.sh("find .claude/mailbox -name '*.key'").out, "");
    assert_ne!(retry(), first);
}

#[test]
fn a_send_goes_by_a_directorys_own_name_and_not_by_the_folders_above_it() {
    let home = Home::new();
    home.sh("git init -q code/shop").ok();
    let mut lane = Claude::stopped_in(&home, 1, ".claude", home.path("code/shop/.claude/worktrees/tor-55"));
    lane.start();
    lane.human("go");
    for word in ["claude", "worktrees", "code"] {
        home.run(&format!("ccsend {word} --force merge")).exits(1).says("did you mean");
        home.run(&format!("ccread {word}")).ok();
    }
    for word in ["tor-55", "shop", "worktrees/tor-55", lane.cwd.to_str().unwrap()] {
        home.send(&format!("{word} --force merge"));
    }
}
