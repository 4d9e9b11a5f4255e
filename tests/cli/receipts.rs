//! `seen` is claimed only on the transcript's word, and what is lost is repeated.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::claude::{Claude, notification};
use crate::util::*;

/// Sends `body`, and returns its id and the event that the session's watcher printed for it.
fn deliver(session: &Claude<'_>, watcher: &Running, body: &str) -> (String, String) {
    let before = watcher.out().len();
    let id = session.home.cmd(&format!("ccsend {} --file - --json", session.id)).feed(body.as_bytes()).ok().field("id");
    session.home.reaches(&id, "handed");
    (id, watcher.out()[before..].to_owned())
}

#[test]
fn seen_needs_a_shown_record_and_a_reply_also_after_the_watcher_has_died() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let mut watcher = session.watch();
    let (id, event) = deliver(&session, &watcher, "use Vec<T> & co\n  indented");
    watcher.kill();

    session.enqueue(&event).reply("a reply to something else");
    session.append(json!({"type": "api-request-blob", "message": {"role": "user", "content": notification(&event)}}));
    session.record(json!({"type": "user", "isSidechain": true, "message": {"content": notification(&event)}}));
    session.wake(&event.replace("|   indented\n", "")).wake(&format!("[end of message {id}]"));
    session.wake(&event.lines().map(|line| format!("| {line}\n")).collect::<String>()).reply("none of those count");
    assert_eq!(home.state(&id), "handed");

    session.wake(&event);
    session.record(json!({"type": "assistant", "isApiErrorMessage": true, "message": {"content": [{"type": "text", "text": "API Error"}]}}));
    home.run(&format!("ccmail status {id} --wait --timeout 0")).exits(4).says("handed").says("Do not send it again");
    session.reply("got it");
    home.run(&format!("ccmail status {id} --wait")).ok().says("seen");
}

#[test]
fn mail_absorbed_mid_turn_is_seen_and_released() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    let (_, event) = deliver(&session, &watcher, "hello");
    home.outlast(&session.id, unhurried::LATE_WRITE);
    assert_eq!(home.inflight(), 1);
    session.record(
        json!({"attachment": {"type": "queued_command", "prompt": notification(&event)}, "type": "attachment"}),
    );
    session.reply("ok");
    until("the release", || home.inflight() == 0);
}

#[test]
fn a_preview_is_seen_only_once_every_part_was_shown() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let (watcher, body) = (session.watch(), (0..1500).map(|number| format!("line {number}\n")).collect::<String>());
    let (id, event) = deliver(&session, &watcher, &body);
    session.wake(&event).reply("I will read it");
    home.run(&format!("ccmail status {id} --wait")).ok().says("previewed");
    session.run("ccmail inbox").ok().says(&id);
    // A subagent's Bash has the session's variables, and its results are not in the session's transcript.
    session.run(&format!("ccmail show {id} --part 2")).ok();
    session.bash(&format!("ccmail show {id}"));
    session.bash(&format!("ccmail show {id} --part 3"));
    session.reply("the head and the tail");
    assert_eq!(home.state(&id), "previewed");
    session.bash(&format!("ccmail show {id} --part 2"));
    session.reply("all of it");
    assert_eq!(home.state(&id), "seen");

    let (id, event) = deliver(&session, &watcher, &body);
    let path = home.mailbox(&format!("msgs/{}/{id}.md", session.id));
    let read = |lines: std::ops::Range<usize>| lines.map(|at| format!("{}\tline {at}\n", at + 1)).collect::<String>();
    session.wake(&event).tool("Read", json!({"file_path": path, "offset": 869}), &read(868..1500)).reply("the tail");
    assert_eq!(home.state(&id), "previewed");
    session.tool("Read", json!({"file_path": path}), &read(0..868)).reply("and the head");
    assert_eq!(home.state(&id), "seen");
}

#[test]
fn a_digest_line_is_previewed_and_not_enough_for_wait() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force first", session.id));
    home.append(&session.id, plain_line(&"x".repeat(2000)).repeat(40));
    let watcher = session.watch();
    session.wake(&watcher.shows("[end of digest")).reply("I will look");
    home.run(&format!("ccmail status {id} --wait --timeout 0")).exits(4).says("previewed");
    session.bash("ccmail inbox");
    session.reply("read the first page");
    assert_eq!(home.state(&id), "seen");
}

#[test]
fn queued_mail_waits_while_its_client_lives_and_is_repeated_after_it_dies() {
    let home = Home::new();
    home.settings("redeliver_after = 0.1");
    let mut session = Claude::running(&home, 1);
    session.set_status("busy");
    let mut first = session.watch();
    let (seen, event) = deliver(&session, &first, "one");
    session.wake(&event).reply("ok");
    let (queued, event) = deliver(&session, &first, "two");
    session.enqueue(&event).set_status("idle");
    first.kill();
    let mut second = session.watch();
    home.heartbeats(&session.id);
    assert_eq!(second.out(), "");
    second.kill();

    session.start();
    session.set_status("busy");
    let repeat = session.watch().shows(&format!("[end of message {queued}]"));
    assert!(repeat.contains("[redelivered") && !repeat.contains(&seen));
}

#[test]
fn an_event_waits_for_a_client_that_may_still_join_it_to_the_last() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    let start = Instant::now();
    deliver(&session, &watcher, "read, and never queued");
    deliver(&session, &watcher, "the next");
    assert!(start.elapsed() >= Duration::from_millis(1400));
}

#[test]
fn a_repeat_is_not_taken_for_queued_because_its_first_push_was() {
    let home = Home::new();
    home.settings("redeliver_after = 2");
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    let mut before_the_repeat = Instant::now();
    let (_, event) = deliver(&session, &watcher, "cut");
    session.wake(&event.replace("| cut", "| c")).reply("ok");
    until("the repeat", || {
        let (now, has_come) = (Instant::now(), watcher.out().contains("[redelivered"));
        if !has_come {
            before_the_repeat = now;
        }
        has_come
    });
    deliver(&session, &watcher, "the next");
    assert!(before_the_repeat.elapsed() >= Duration::from_millis(1400));
}

#[test]
fn a_watcher_whose_output_goes_nowhere_gives_up_after_three_pushes() {
    let home = Home::new();
    home.settings("redeliver_after = 0.1");
    let session = Claude::running(&home, 1);
    let mut watcher = session.watch();
    let id = home.send(&format!("{} hello", session.id));
    assert_eq!(watcher.wait(), 1);
    assert_eq!((watcher.out().matches("| hello").count(), watcher.out().matches("[redelivered").count()), (3, 2));
    assert_eq!(home.state(&id), "unconfirmed");
    home.run(&format!("ccsend {} more", session.id)).exits(1);
    session.bash("ccmail inbox");
    session.reply("found it");
    assert_eq!(home.state(&id), "seen");
}

#[test]
fn what_once_handed_over_is_repeated_only_after_a_turn_ends_without_it() {
    let home = Home::new();
    home.settings("redeliver_after = 0");
    let session = Claude::running(&home, 1);
    home.send(&format!("{} --force hello", session.id));
    session.run("ccarm --once").ok().says("| hello");
    session.run("ccarm --once --timeout 0").exits(1);
    session.reply("I never looked");
    session.run("ccarm --once").ok().says("[redelivered");
}

#[test]
fn a_ping_is_received_once_the_client_has_queued_it() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    session.run("ccsend --ping --wait --timeout 2").exits(4).says("NOT RECEIVED");
    let (mut ping, first) = (home.spawn(&mut session.cmd("ccsend --ping --wait --timeout 60")), watcher.out());
    until("the second ping", || watcher.out().lines().count() == 2);
    session.enqueue(&watcher.out()[first.len()..]);
    assert_eq!(ping.wait(), 0);
    assert!(ping.out().contains("\nRECEIVED"));
}

#[test]
fn the_inbound_policy_holds_releases_and_refuses() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    home.write(".claude/settings.json", "{\n  // for now\n  \"crossSessionInbound\": \"hold\",\n}");
    let held = home.run(&format!("ccsend {} --wait --json secret", session.id)).exits(4);
    assert_eq!(held.field("state"), "held");
    assert!(!session.run("ccmail inbox").ok().out.contains("secret"));
    session.run(&format!("ccmail show {}", held.field("id"))).exits(1).says("inbound policy");
    assert_eq!(watcher.out(), "");

    home.write(".claude/settings.json", r#"{"crossSessionInbound": "accept"}"#);
    watcher.shows("| secret");
    home.write("proj/.claude/settings.json", r#"{"crossSessionInbound": "refuse"}"#);
    home.run(&format!("ccsend {} --wait no", session.id)).exits(4).says("refused");
}

#[test]
fn no_receipt_is_promised_where_none_can_come() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    for watcher in [session.cmd("ccarm").env("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "1"), &mut session.cmd("ccarm --json")]
    {
        let _watcher = home.armed(&session.id, home.spawn(watcher));
        home.run(&format!("ccsend {} --wait hi", session.id)).ok().says("handed is final");
    }
    home.run(&format!("ccarm {}", session.id)).exits(1).says("running agent session").says("--force");
}

#[test]
fn a_reply_on_a_branch_without_the_mail_is_no_receipt() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let (id, event) = deliver(session.human("one").reply("two"), &session.watch(), "hello");
    session.wake(&event).record(json!({"type": "user", "parentUuid": "u2", "message": {"content": "rewound"}}));
    session.reply("three");
    assert_eq!(home.state(&id), "handed");
    session.wake(&event).human("not rewound").reply("four");
    assert_eq!(home.state(&id), "seen");
}

#[test]
fn no_command_is_a_way_around_the_policy() {
    let home = Home::new();
    let (session, oracle) = (Claude::running(&home, 1), home.watch("oracle --json"));
    home.write(".claude/settings.json", r#"{"crossSessionInbound": "refuse"}"#);
    let [waiting, withdrawn] = [(); 2].map(|()| home.send(&format!("{} --force secret", session.id)));
    home.run(&format!("ccmail cancel {withdrawn}")).ok();
    let question = session.run("ccsend oracle --json why").ok().field("id");
    oracle.shows("why");
    home.send(&format!("{} --as oracle --re {question} secret", session.id));
    for (line, code) in [
        ("log".to_owned(), 0),
        (format!("show {waiting}"), 1),
        (format!("show {withdrawn}"), 1),
        (format!("status {question} --answer"), 4),
    ] {
        assert!(!session.run(&format!("ccmail {line}")).exits(code).out.contains("secret"), "{line}");
    }
}
