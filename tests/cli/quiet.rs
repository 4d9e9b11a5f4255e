//! `--no-wake` and broadcasts. `tests/live/test_quiet.py` counts the real agents' requests.

use std::io::{self, BufRead, BufReader};

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::scenes::drain;
use crate::util::*;

fn tool_call(home: &Home, payload: Value) -> Ran {
    home.cmd("ccmail hook claude call").feed(payload.to_string().as_bytes()).ok()
}

#[test]
fn quiet_mail_goes_out_in_order_with_the_next_waking_mail() {
    let home = Home::new();
    let watcher = home.watch("bot --json");
    let first = home.run("ccsend bot --no-wake --json one").ok();
    assert_eq!((first.field("wake").as_str(), first.field("state").as_str()), ("false", "queued"));
    let withdrawn = home.send("bot --no-wake withdrawn");
    let late = home.send("bot --no-wake --ttl 0.001 late");
    home.run("ccsend bot --no-wake two").ok().says("quiet");
    home.heartbeats("bot");
    assert_eq!(watcher.out(), "");
    home.run(&format!("ccmail cancel {withdrawn}")).ok();
    assert_eq!(home.run("ccsend bot --json three").ok().field("wake"), "true");
    watcher.shows("three");
    assert_eq!(column(&watcher.json(), "body"), ["one", "two", "three"]);
    assert_eq!(home.state(&late), "expired");
}

#[test]
fn quiet_mail_ends_no_one_shot_watcher_and_is_in_the_inbox() {
    let home = Home::new();
    drain(&home, "bot");
    home.send("bot --no-wake news");
    assert_eq!(drain(&home, "bot"), Vec::<Value>::new());
    assert_eq!(home.run("ccmail inbox --as bot --json").ok().field("body"), "news");
    for flag in ["--wait", "--ask"] {
        home.run(&format!("ccsend bot --no-wake {flag} news")).exits(2);
    }
}

#[test]
fn quiet_mail_rides_the_main_conversations_tool_call() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    let id = home.send(&format!("{} --no-wake main-moved", session.id));
    tool_call(&home, json!({"session_id": session.id, "agent_id": "a1", "tool_name": "Read"}));
    home.heartbeats(&session.id);
    assert_eq!((watcher.out().as_str(), home.state(&id).as_str()), ("", "queued"));

    session.set_status("busy");
    // A ride lasts a second, which a starved watcher can miss.
    until("a ride", || {
        assert_eq!(tool_call(&home, json!({"session_id": session.id, "tool_name": "Read"})).out, "");
        watcher.out().contains("[end of message")
    });
    session.wake(&watcher.out()).reply("noted");
    home.reaches(&id, "seen");
}

#[test]
fn nobody_waits_for_quiet_mail_or_is_told_that_it_is_unseen() {
    let home = Home::new();
    home.settings("unseen_notice_after = \"1ms\"");
    let (lead, lane, other) = (Claude::running(&home, 1), Claude::running(&home, 2), Claude::running(&home, 3));
    let (own, _lanes) = (lead.watch(), [lane.watch(), other.watch()]);
    let quiet = lead.run(&format!("ccsend {} --no-wake --json news", lane.id)).ok().field("id");
    assert_eq!(home.run(&format!("ccmail wait {} --timeout 0", lane.id)).ok().out, "idle\n");
    let waking = lead.run(&format!("ccsend {} --json task", other.id)).ok().field("id");
    own.shows(&waking);
    home.outlast(&lead.id, unhurried::EVENT_GAP);
    assert!(!own.out().contains(&quiet), "{}", own.out());
}

#[test]
fn a_broadcast_says_so_and_is_one_row_of_the_log() {
    let home = Home::new();
    let watchers = ["api", "web", "docs"].map(|id| home.watch(id));
    let sent = home.run("ccsend @all --as lead --wait --json main-moved").ok().json();
    assert_eq!(sent.len(), 3);
    for watcher in &watchers {
        watcher.shows("[broadcast to @all: no reply is needed]");
    }
    let log = home.run("ccmail log").ok().out;
    assert!(log.matches("main-moved").count() == 1 && log.contains("@all"), "{log}");
    assert_eq!(home.run("ccmail log --json").ok().json().len(), 3);
}

#[test]
fn cancelling_a_broadcast_names_the_copies_that_are_left() {
    let home = Home::new();
    let _watchers = ["api", "web", "docs"].map(|id| home.watch(id));
    let ids = column(&home.run("ccsend @all --no-wake --json wrong").ok().json(), "id");
    home.run(&format!("ccmail cancel {}", ids[0])).ok().says("2 other sessions").says("--all");
    home.run(&format!("ccmail cancel {} --all", ids[0])).ok();
    assert_eq!(Vec::from_iter(ids.iter().map(|id| home.state(id))), ["cancelled"; 3]);
}

#[test]
fn an_events_first_line_names_the_mail_that_woke_the_session() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = session.watch();
    home.send(&format!("{} --no-wake --from git main-moved", session.id));
    home.send(&format!("{} --from CI stop", session.id));
    assert_eq!(watcher.shows("| stop").lines().next(), Some("| CI: stop (+1 more)"));
}

#[test]
fn quiet_mail_stays_when_the_waking_mail_with_it_has_gone() {
    let home = Home::new();
    // Until its first event is read, the watcher only collects what comes.
    let (output, pipe) = io::pipe().unwrap();
    let mut watcher = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob --json"), Some(pipe.into())));
    home.send("bob first");
    let is_collected = || home.mailbox("bob.inbox").metadata().map_or(true, |inbox| inbox.len() == 0);
    until("the first message to be collected", is_collected);
    let (quiet, waking) = (home.send("bob --no-wake quiet"), home.send("bob waking"));
    until("the others to be collected", is_collected);
    home.run(&format!("ccmail cancel {waking}")).ok();

    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("first"));
    home.heartbeats("bob");
    watcher.kill();
    assert_eq!(lines.next(), None);
    let fetched = home.run("ccmail inbox --as bob --json").ok().json();
    assert_eq!((&fetched[0]["id"], &fetched[0]["redelivered"]), (&quiet.into(), &false.into()));
}
