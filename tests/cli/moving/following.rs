//! All that belongs to a session follows it.

use crate::claude::Claude;
use crate::showing::cleared;
use crate::util::*;

const AGE: &str = "find .claude/mailbox -type f -exec touch -t 202001010000 {} +";

/// The same client under a new id, with no hook run. Its transcript begins with `first`.
pub fn switched<'a>(old: &mut Claude<'a>, number: u32, first: &str) -> Claude<'a> {
    let mut new = Claude::stopped(old.home, number);
    new.client = old.client.take();
    new.human(first).set_status("idle");
    new
}

pub const CLEAR: &str = "<command-name>/clear</command-name>";

#[test]
fn a_hand_started_watcher_forwards_after_clear_and_not_after_resume() {
    for (first, is_forwarded) in [(CLEAR, true), ("an earlier task", false)] {
        let home = Home::new();
        let mut old = Claude::running(&home, 1);
        old.run("ccmail name api").ok();
        let watcher = old.watch();
        let new = switched(&mut old, 2, first);
        let _watcher = home.armed(&new.id, watcher);
        home.heartbeats(&new.id);
        for address in ["@api", &old.id] {
            assert_eq!(home.run(&format!("ccsend {address} hello")).code == 0, is_forwarded, "{first} {address}");
        }
    }
}

#[test]
fn an_answer_to_an_ask_that_outlives_clear_comes_once() {
    let home = Home::new();
    let (mut old, oracle) = (Claude::running(&home, 1), home.watch("oracle --json"));
    let mut ask = home.spawn(&mut old.cmd("ccsend oracle --ask why"));
    let question = until_some("the question", || column(&oracle.json(), "id").pop());
    let new = cleared(&mut old);
    let watcher = new.watch();
    ask.signal(Signal::SIGSTOP);
    home.run(&format!("ccsend --as oracle --re {question} because")).ok().says("its --ask is waiting");
    home.heartbeats(&new.id);
    ask.signal(Signal::SIGCONT);
    assert_eq!((ask.wait(), ask.out(), watcher.out()), (0, "because\n".to_owned(), String::new()));
}

#[test]
fn pruning_keeps_a_forward_an_open_question_and_a_watch_for_a_session_that_can_resume() {
    let home = Home::new();
    let (mut old, lane) = (Claude::running(&home, 1), Claude::running(&home, 3));
    let question = old.run("ccsend @human --ask --timeout 0 --json drop?").exits(4).field("id");
    home.run("ccmail inbox").ok().says("drop?");
    let mut new = cleared(&mut old);
    new.run(&format!("ccmail watch {}", lane.id)).ok();
    new.client.take();
    until("the release", || home.sh(&format!("{AGE}; ccmail gc")).code == 0 && home.inflight() == 0);
    home.sh(&format!("{AGE}; ccmail gc")).ok();

    new.start();
    home.run(&format!("ccsend --re {question} keep")).ok();
    new.run("ccmail inbox").ok().says("| keep");
    new.run("ccmail watch").ok().says("watching a0000003");
}

#[test]
fn pruning_forgets_a_conversation_whose_transcript_is_gone() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    home.run(&format!("ccarm {} --force --timeout 0", old.id)).ok();
    let mut new = cleared(&mut old);
    new.client.take();
    home.sh(&format!("{AGE}; ccmail gc")).ok();
    assert!(home.mailbox(&format!("{}.forward", old.id)).exists());
    std::fs::remove_file(&new.transcript).unwrap();
    home.run("ccmail gc").ok();
    assert_eq!(home.sh("find .claude/mailbox -name 'a000*'").out, "");
}

#[test]
fn a_lane_that_finishes_is_told_of_though_it_then_clears_or_gives_up_its_name() {
    for upset in ["clear", "release"] {
        let home = Home::new();
        let mut lane = Claude::running(&home, 1);
        lane.run("ccmail name api").ok();
        lane.human("go").set_status("busy");
        let lead = home.watch("lead --json");
        lead.signal(Signal::SIGSTOP);
        home.run("ccmail watch @api --as lead").ok();
        home.run("ccsend @api --as lead --notify-idle").ok();
        lane.reply("tests are green").set_status("idle");
        let _next = (upset == "clear").then(|| cleared(&mut lane));
        if upset == "release" {
            lane.run("ccmail name api --release").ok();
        }
        lead.signal(Signal::SIGCONT);
        lead.shows("done: ");
        home.outlast("lead", unhurried::NEXT_TURN);
        let told = column(&lead.json(), "body");
        assert!(told.len() == 2 && told.iter().all(|text| text.contains("tests are green")), "{upset}: {told:?}");
        assert!(told[0].contains("is idle"), "{told:?}");
    }
}

#[test]
fn news_is_told_though_the_leads_watcher_ends_just_after_finding_it() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    lane.human("go").set_status("busy");
    home.run(&format!("ccmail watch {} --as lead", lane.id)).ok();
    lane.reply("tests are green").set_status("idle");
    assert_eq!(home.run("ccarm lead --timeout 0").ok().out, "");
    lane.human("more").set_status("busy");
    home.run("ccmail inbox --as lead").ok().says("tests are green");
}

#[test]
fn a_halt_is_not_told_again_when_its_name_is_taken_again() {
    let home = Home::new();
    let (lane, lead) = (Claude::running(&home, 1), home.watch("lead --json"));
    lane.run("ccmail name api").ok();
    home.run("ccmail watch @api --as lead").ok();
    lane.human("go").reply("tests are green");
    lead.shows("tests are green");
    for line in ["name api --release", "name api", "whoami"] {
        lane.run(&format!("ccmail {line}")).ok();
        home.outlast("lead", unhurried::NEXT_TURN);
    }
    assert_eq!(lead.json().len(), 1);
}

#[test]
fn a_turn_in_a_second_window_is_not_taken_for_finished() {
    let home = Home::new();
    let (_first, lead) = (Claude::running(&home, 1), home.watch("lead --json"));
    home.run(&format!("ccmail watch {} --as lead", uuid(1))).ok();
    home.heartbeats("lead");
    let second = Claude::running(&home, 1);
    second.human("go").set_status("busy");
    second.call("Bash", serde_json::json!({"command": "make"}));
    home.outlast("lead", unhurried::TRANSCRIPT_LAG);
    assert_eq!(lead.out(), "");
}

#[test]
fn forwards_that_could_not_be_made_at_first_are_made_for_each_clear() {
    let home = Home::new();
    let mut first = Claude::running(&home, 1);
    first.run("ccmail name api").ok();
    let watcher = first.watch();
    let obstacle = home.mailbox(&format!("{}.forward", first.id));
    std::fs::create_dir(&obstacle).unwrap();
    let mut second = switched(&mut first, 2, CLEAR);
    let watcher = home.armed(&second.id, watcher);
    let third = switched(&mut second, 3, CLEAR);
    let watcher = home.armed(&third.id, watcher);
    std::fs::remove_dir(&obstacle).unwrap();
    until("the forwards", || home.run("ccsend @api hello").code == 0);
    watcher.shows("| hello");
}

#[test]
fn notices_that_are_owed_follow_any_number_of_clears() {
    let home = Home::new();
    let first = Claude::stopped(&home, 100);
    let id = first.run(&format!("ccsend {} --force --json --ttl 0.01 late", uuid(9))).ok().field("id");
    for number in 100..112 {
        let (old, new) = (uuid(number), uuid(number + 1));
        let forward = format!("mkdir msgs/{new} && echo {old} >msgs/{new}/formerly && echo {new} >{old}.forward");
        home.sh(&format!("umask 077 && cd .claude/mailbox && {forward}")).ok();
    }
    Claude::running(&home, 112).watch().shows(&format!("Your message {id} to a0000009 is expired"));
}

#[cfg(debug_assertions)]
#[test]
fn the_lease_stays_fresh_while_a_backlog_moves() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    let ids = Vec::from_iter((0..20).map(|number| home.send(&format!("{} --force old-{number}", old.id))));
    let new = cleared(&mut old);
    let moved = || home.sh(&format!("ls .claude/mailbox/msgs/{}/*.md", new.id)).out.lines().count();
    let watcher = crate::scenes::stopped_at(&home, &mut new.cmd("ccarm"), 150).unwrap();
    assert!((2..20).contains(&moved()), "{} have moved", moved());
    let modified = |name: String| home.mailbox(&name).metadata().unwrap().modified().unwrap();
    let first = &ids[0];
    assert!(modified(format!("{}.armed", new.id)) >= modified(format!("msgs/{}/{first}.md", new.id)));
    watcher.signal(Signal::SIGCONT);
    watcher.shows("old-19");
}

#[test]
fn mail_that_reaches_the_old_id_long_after_clear_still_moves() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    home.send(&format!("{} --force first", old.id));
    let new = cleared(&mut old);
    // Every timer of the watcher that could excuse it has run out by the time that the obstacle is gone.
    let obstacle = home.mailbox(&format!("{}.armed", old.id));
    std::fs::create_dir(&obstacle).unwrap();
    let watcher = home.armed(&new.id, home.spawn(new.cmd("ccarm").env("CCMAIL_FAULT_HASTE", "20")));
    // These 18 beats are more than the 15 for which it looks at an old id anyway, at any haste.
    (0..9).for_each(|_| home.heartbeats(&new.id));
    assert_eq!(watcher.out(), "");
    std::fs::remove_dir(&obstacle).unwrap();
    watcher.shows("| first");
    home.append(&old.id, plain_line("second"));
    watcher.shows("| second");
}
