//! `ccmail watch`, and `ccmail wait` on several sessions.

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

fn busy_lane<'a>(home: &'a Home, number: u32, name: &str) -> Claude<'a> {
    let lane = Claude::running(home, number);
    lane.run(&format!("ccmail name {name}")).ok();
    lane.human("go").set_status("busy");
    lane
}

fn finish(lane: &Claude<'_>, words: &str) {
    lane.reply(words).set_status("idle");
}

fn notices(watcher: &Running) -> Vec<String> {
    column(&watcher.json(), "body")
}

#[test]
fn a_watch_tells_of_each_halt_once() {
    let home = Home::new();
    let (mut lane, lead) = (busy_lane(&home, 1, "api"), home.watch("lead --json"));
    home.run("ccmail watch @api --as lead").ok().says("watching @api");
    finish(&lane, "tests are green");
    lead.shows("tests are green");
    lane.human("more").ask("Which one?");
    lead.shows("Which one?");
    lane.human("that one").fail("API Error: 529").set_status("idle");
    lead.shows("API Error: 529");
    lane.client.take();
    lead.shows("stopped");
    home.outlast("lead", unhurried::NEXT_TURN);
    let told = notices(&lead);
    assert_eq!(told[0], "done: @api (a0000001). Its last words: tests are green\n");
    let kinds: Vec<&str> = told.iter().map(|notice| notice.split(':').next().unwrap()).collect();
    assert_eq!(kinds, ["done", "blocked", "failed", "stopped"]);

    home.run("ccmail watch @api --stop --as lead").ok().says("nothing is watched");
    lane.start();
    finish(lane.human("go"), "unwatched");
    home.outlast("lead", unhurried::NEXT_TURN);
    assert_eq!(notices(&lead), told);
}

#[test]
fn a_watch_outlasts_both_sides_and_merges_what_came_together() {
    let home = Home::new();
    let (api, web) = (busy_lane(&home, 1, "api"), busy_lane(&home, 2, "web"));
    home.run("ccmail watch @api @web --as lead").ok().says("no notice can come");
    finish(&api, "api is ready");
    finish(&web, "web is ready");
    let lead = home.watch("lead --json");
    lead.shows("is ready");
    assert_eq!(notices(&lead)[0].lines().count(), 2);
    home.reaches(lead.json()[0]["id"].as_str().unwrap(), "handed");
    drop((lead, api));

    let next = busy_lane(&home, 3, "api");
    let lead = home.watch("lead --json");
    finish(&next, "the new api is ready");
    lead.shows("the new api is ready");
    assert_eq!(notices(&lead), ["done: @api (a0000003). Its last words: the new api is ready\n"]);
}

#[test]
fn a_plain_shell_prints_the_events_of_its_repository() {
    let home = Home::new();
    home.sh("git init -q proj").ok();
    let lane = busy_lane(&home, 1, "api");
    let events = home.spawn(home.cmd("ccmail watch @repo --json").current_dir(home.path("proj")));
    until("the start", || events.err().contains("until interrupted"));
    lane.fail("API Error: 500").set_status("idle");
    events.shows("API Error");
    let mut event = events.json().remove(0);
    assert!(event.as_object_mut().unwrap().remove("time").unwrap().is_string());
    assert_eq!(
        event,
        json!({"id": lane.id, "names": ["api"], "event": "failed", "detail": "API Error: 500", "interrupted": false, "host": null})
    );
}

#[test]
fn a_watch_that_cannot_work_is_refused_whole() {
    let home = Home::new();
    let (lead, _lane) = (busy_lane(&home, 1, "lead"), busy_lane(&home, 2, "api"));
    lead.run("ccmail watch @api @lead").exits(1).says("cannot watch itself");
    lead.run("ccmail watch @api @aip").exits(1).says("@api");
    lead.run("ccmail watch @api --stop").exits(1).says("not watched");
    lead.run("ccmail watch").ok().says("nothing is watched");
    home.run("ccmail watch --stop").exits(2).says("--as");
}

#[test]
fn wait_takes_all_of_several_or_the_first() {
    let home = Home::new();
    let (api, web) = (busy_lane(&home, 1, "api"), busy_lane(&home, 2, "web"));
    home.run("ccmail wait @api @web --any --timeout 0").exits(4).says("ccmail wait a0000001 a0000002 --any");
    web.fail("API Error: 529").set_status("idle");
    let first = home.run("ccmail wait @api @web --any --json").ok();
    assert_eq!(["id", "status", "event"].map(|name| first.field(name)), [&web.id, "idle", "failed"]);
    assert_eq!(home.run("ccmail wait @web").ok().says("API Error: 529").out, "idle\n");
    home.run("ccmail wait @api @web --timeout 0").exits(4).says("still busy");
    finish(&api, "green");
    home.run("ccmail wait @api @web").ok().says("done: @api (a0000001). Its last words: green\nfailed: @web");
}

#[test]
fn wait_gives_a_client_that_says_idle_time_to_record_the_end_of_its_turn() {
    let home = Home::new();
    let (lane, before) = (busy_lane(&home, 1, "api"), mailbox_core::time::now());
    lane.set_status("idle");
    // The end never comes here, so this returns only once it has been given up on.
    assert_eq!(home.run("ccmail wait @api").ok().out, "idle\n");
    assert!(mailbox_core::time::now() >= before + 2000);

    finish(&lane, "green");
    assert_eq!(home.run("ccmail wait @api --timeout 0 --json").ok().field("detail"), "green");
}

#[test]
fn a_turn_that_mail_starts_and_that_fails_at_once_is_told_of_each_time() {
    let home = Home::new();
    let (lane, lead) = (busy_lane(&home, 1, "api"), home.watch("lead --json"));
    finish(&lane, "ready");
    let watcher = lane.watch();
    home.run("ccmail watch @api --as lead").ok();
    home.send("@api task");
    lane.wake(&watcher.shows("[end of message")).fail("API Error: 529");
    assert_eq!(home.run("ccmail wait @api --timeout 0 --json").ok().field("event"), "failed");
    lead.shows("API Error: 529");

    let other = busy_lane(&home, 2, "web");
    other.fail("API Error: 500").set_status("idle");
    home.run("ccmail watch @web --as lead").ok();
    other.wake("a background command has ended").fail("API Error: 401");
    lead.shows("API Error: 401");
}

#[test]
fn a_lane_with_watches_of_its_own_is_told_of_unless_it_only_read_a_notice() {
    let home = Home::new();
    let (api, db, lead) = (busy_lane(&home, 1, "api"), busy_lane(&home, 2, "db"), home.watch("lead --json"));
    finish(&api, "waiting for the tests");
    let watcher = api.watch();
    api.run("ccmail watch @db").ok();
    home.run("ccmail watch @api --as lead").ok();
    api.wake("a background command has ended").reply("the tests passed");
    lead.shows("the tests passed");

    finish(&db, "migrated");
    api.wake(&watcher.shows("[end of message")).reply("noted");
    home.run("ccmail wait @api").ok();
    home.outlast("lead", unhurried::NEXT_TURN);
    assert_eq!(notices(&lead).len(), 1);
}

#[test]
fn a_lane_of_the_repository_that_is_only_resumed_is_no_news() {
    let home = Home::new();
    home.sh("git init -q proj").ok();
    let (mut web, api) = (busy_lane(&home, 1, "web"), busy_lane(&home, 2, "api"));
    let events = home.spawn(home.cmd("ccmail watch @repo --json").current_dir(home.path("proj")));
    until("the start", || events.err().contains("until interrupted"));
    finish(&web, "web is ready");
    events.shows("web is ready");
    web.client.take();
    events.shows("stopped");
    api.ask("Which one?");
    events.shows("Which one?");
    web.start();
    finish(api.human("that one"), "api is ready");
    events.shows("api is ready");
    assert_eq!(column(&events.json(), "event"), ["done", "stopped", "blocked", "done"]);
}
