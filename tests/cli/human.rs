//! `@human` and `notify_command`.

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::util::*;

/// A home whose `notify_command` is the shell `script`.
fn ringing(script: &str, more: &str) -> Home {
    let home = Home::new();
    home.settings(&format!("notify_command = {}\n{more}", json!(["sh", "-c", script])));
    home
}

#[track_caller]
fn rings(home: &Home, count: usize) -> Vec<Value> {
    let text = || std::fs::read_to_string(home.path("rings")).unwrap_or_default();
    until("a ring", || text().matches('\n').count() >= count);
    json_lines(&text())
}

#[test]
fn a_lane_asks_and_the_person_answers_from_a_plain_shell() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    lane.run("ccmail name api").ok();
    let mut ask = home.spawn(&mut lane.cmd("ccsend @human --ask --json Postgres?"));
    let question = until_some("the question", || home.run("ccmail inbox --json").json().pop());
    assert_eq!((&question["body"], &question["from"]["names"]), (&json!("Postgres?"), &json!(["api"])));
    home.run(&format!("ccsend --re {} yes", question["id"].as_str().unwrap())).ok();
    assert_eq!((ask.wait(), &ask.json()[0]["answer"]), (0, &json!("yes")));
    assert_eq!(home.run("ccmail inbox --json").ok().json().len(), 0);
}

#[test]
fn a_session_does_not_take_the_persons_mail_and_a_broadcast_spares_it() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    let _watchers = [lane.watch(), home.watch("bot")];
    home.run("ccsend @human private").ok().says("queued");
    assert!(!lane.run("ccmail inbox").ok().out.contains("private"));
    assert_eq!(home.run("ccsend @all --json news").ok().json().len(), 2);
    assert_eq!(column(&home.run("ccmail inbox --as human --json").ok().json(), "body"), ["private"]);
}

#[test]
fn mail_from_the_person_is_only_a_claim() {
    let home = Home::new();
    let watcher = home.watch("bot");
    home.send("bot --as human merge");
    let frame = watcher.shows("[end of message");
    assert!(frame.contains("only a claim") && !frame.to_lowercase().contains("user"), "{frame}");
}

#[test]
fn mail_rings_once_among_many_watchers_and_only_as_json() {
    let home = ringing("{ env; pwd; } >seen; cat >>rings", "");
    let lanes = [1, 2, 3].map(|number| Claude::running(&home, number));
    lanes[0].title("Schema").run("ccmail name api").ok();
    let arm = |lane: &Claude<'_>| home.armed(&lane.id, home.spawn(lane.cmd("ccarm").env("ANTHROPIC_API_KEY", "k")));
    let _watchers = lanes.each_ref().map(arm);
    let id = lanes[0].cmd("ccsend @human --json").arg("$(touch ran) \"x\"").run().ok().field("id");
    rings(&home, 1);
    lanes.iter().for_each(|lane| home.heartbeats(&lane.id));
    let event = json!({
        "event": "mail", "id": lanes[0].id, "names": ["api"], "title": "Schema", "message": id,
        "detail": "$(touch ran) \"x\"", "host": null,
    });
    assert_eq!(rings(&home, 1), [event]);
    let seen = home.read("seen");
    assert!(!seen.contains("CLAUDE") && !seen.contains("ANTHROPIC") && !home.path("ran").exists(), "{seen}");
    assert_eq!((seen.lines().last(), home.state(&id).as_str()), (home.path("").to_str(), "queued"));
}

#[test]
fn a_lasting_dialog_or_failure_rings_once() {
    let home = ringing("cat >>rings", "notify_after = \"1ms\"");
    let [asking, failing, calm] = [1, 2, 3].map(|number| Claude::running(&home, number));
    calm.human("go").reply("done");
    let _watchers = [asking.watch(), calm.watch()];
    asking.human("go").ask("Which one?");
    rings(&home, 1);
    failing.human("go").fail("API Error: 529");
    rings(&home, 2);
    home.outlast(&calm.id, unhurried::NEXT_TURN);
    let events = rings(&home, 2);
    assert_eq!(column(&events, "event"), ["blocked", "failed"]);
    assert!(events[0]["detail"].as_str().unwrap().contains("Which one?") && events[1]["detail"] == "API Error: 529");
}

#[test]
fn a_command_that_hangs_delays_no_mail_and_is_killed() {
    let home = ringing("echo $$ >pid; exec sleep 600", "notify_timeout = \"1h\"");
    let watcher = home.watch("bot");
    home.send("@human --as bot help");
    let pid =
        until_some("the command", || std::fs::read_to_string(home.path("pid")).ok().filter(|pid| !pid.is_empty()));
    home.send("bot meanwhile");
    watcher.shows("| meanwhile");
    home.sh(&format!("kill {pid}")).ok();

    let home = ringing("echo $$ >pid; exec sleep 600", "notify_timeout = \"1s\"");
    home.send("@human help");
    until("doctor's report", || home.run("ccmail doctor").out.contains("notify_command was killed after 1s"));
    home.sh("kill -0 $(cat pid)").exits(1);
}

#[test]
fn doctor_reports_a_command_that_fails_until_it_works() {
    let home = ringing("test -e mended", "");
    home.send("@human one");
    until("doctor's report", || home.run("ccmail doctor").out.contains("notify_command failed with exit status: 1"));
    home.write("mended", "");
    home.send("@human two");
    until("doctor's all-clear", || home.run("ccmail doctor").out.contains("notify_command runs sh"));
    home.settings("notify_command = [\"no-such-program\"]");
    home.run("ccmail doctor").exits(1).says("\"no-such-program\" was not found");
}

#[test]
fn the_guides_script_answers_only_questions_and_keeps_its_log_private() {
    let after_its_name = include_str!("../../docs/guide.md").split("`~/on-event.sh`").nth(1).unwrap();
    let script = after_its_name.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let home = ringing(&format!("umask 022\n{script}echo $? >>rings"), "");
    let lane = Claude::running(&home, 1);
    let watcher = lane.watch();
    home.send("@human anonymous");
    assert_eq!(rings(&home, 1), [0]);
    lane.run("ccsend @human corrupt").ok();
    assert_eq!(rings(&home, 2), [0, 0]);
    assert_eq!(watcher.out(), "");
    lane.run("ccsend @human --ask Postgres?").ok().says("I am away");
    let inbox = home.run("ccmail inbox --json").ok().json();
    assert_eq!(column(&inbox, "body"), ["anonymous", "corrupt", "Postgres?"]);
    home.sh("ls -l events.jsonl").ok().says("-rw-------");
}

#[test]
fn a_flood_rings_ten_times_in_a_minute() {
    let home = ringing("cat >>rings", "");
    (0..15).for_each(|number| _ = home.send(&format!("@human flood{number}")));
    rings(&home, 10);
    assert_eq!(home.sh("ls .local/state/ccmail/bell/rung | wc -l").out.trim(), "10");
}

#[test]
fn what_keeps_the_command_from_ringing_is_said() {
    let home = Home::new();
    home.settings("notify_command = \"notify-send hi\"");
    home.run("ccsend @human test").ok().says("must be a list");
    let home = ringing("cat >>rings", "");
    home.write(".local/state/ccmail/bell", "");
    home.run("ccsend @human test").ok().says("notify_command did not ring");
    home.run("ccmail doctor").exits(1).says("notify_command cannot ring");
}

#[test]
fn whatever_finds_a_text_missing_says_how_to_drop_its_message() {
    let home = Home::new();
    let id = home.send(&format!("@human {}", "x".repeat(20_000)));
    std::fs::remove_file(home.mailbox(&format!("msgs/human/{id}.md"))).unwrap();
    let fix = format!("ccmail cancel {id} --force");
    home.run("ccmail inbox").says(&fix);
    home.run(&format!("ccmail show {id}")).exits(1).says(&fix);
    let mut watcher = home.watch("human --json");
    until("the watcher's advice", || watcher.err().contains(&fix));
    home.reaches(&id, "unconfirmed");
    watcher.kill();
    let told = home.run(&format!("ccmail status {id} --wait")).exits(4).says("never shown");
    assert!(!told.err.contains("Do not send"), "{told:?}");
    home.run(&fix).ok();
    assert!(!home.run("ccmail inbox").ok().err.contains(&id));
}
