//! Processes that cannot be inspected, and start times as macOS gives them.

use std::process::Command;

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::util::*;

/// Runs `script` where a test can mount over `/proc/PID`.
fn in_namespace(mut unshare: Command, script: &str) -> Command {
    unshare.args(["-Urm", "sh", "-ec", script]);
    unshare
}

/// The command `line`, to which the folder `shown` is all that there is to see of process `pid`.
fn seeing(home: &Home, pid: u32, line: &str) -> Command {
    let script = format!("mkdir -p shown; mount --bind shown /proc/{pid}; exec {line}");
    in_namespace(home.program("unshare"), &script)
}

#[test]
fn a_client_that_cannot_be_inspected_has_not_stopped() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let mut session = Claude::running(&home, 1);
    std::fs::create_dir(&session.cwd).unwrap();
    session.human("hi").set_status("busy");
    let pid = session.pid();
    let run = |line: &str| seeing(&home, pid, line).run();

    assert_eq!(run("ccread --json").ok().field("status"), "unknown");
    run("ccmail resume a0000001 --dry-run").exits(3).says("cannot tell whether");
    run("ccmail adopt a0000001 --dry-run").exits(3).says("not visible");
    run("ccmail open a0000001 --print").ok().says("may be running");
    run("ccmail wait a0000001 --timeout 300ms").exits(3).says("may be at work");

    session.client = None;
    assert_eq!(home.run("ccread --json").ok().field("status"), "stopped");
}

#[test]
fn a_wait_for_a_hidden_client_ends_when_its_process_does() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let mut session = Claude::running(&home, 1);
    session.human("hi").set_status("busy");
    let mut wait = home.spawn(&mut seeing(&home, session.pid(), "ccmail wait a0000001"));
    let stat = format!("/proc/{}/stat", wait.child.id());
    until("its first pause", || wait.ended().is_some() || home.read(&stat).contains("(ccmail) S "));
    assert_eq!(wait.ended(), None, "{}{}", wait.out(), wait.err());
    session.client = None;
    assert_eq!(wait.wait(), 0, "{}", wait.err());
    assert!(wait.out().contains("stopped"), "{}{}", wait.out(), wait.err());
}

#[test]
fn a_watcher_outlasts_losing_sight_of_its_client() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let mut session = Claude::running(&home, 1);
    let mut watcher = home.armed(&session.id, home.spawn(&mut in_namespace(session.cmd("unshare"), "exec ccarm")));
    let (inside, empty) = (watcher.child.id(), home.path("logs"));
    let hide = format!("mount --bind {} /proc/{}", empty.display(), session.pid());
    home.run(&format!("nsenter -t {inside} -U -m --preserve-credentials {hide}")).ok();
    home.heartbeats(&session.id);
    home.send(&format!("{} hello", session.id));
    watcher.shows("hello");
    session.client = None;
    assert_eq!(watcher.wait(), 0);
}

#[test]
fn an_interpreter_whose_arguments_are_withheld_may_be_the_client() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let (client, folder) = (home.spawn(&mut home.cmd("sleep 600")), format!(".copilot/session-state/{}", uuid(1)));
    let pid = client.child.id();
    home.write(&format!("{folder}/events.jsonl"), "{\"type\":\"user.message\",\"data\":{\"content\":\"hi\"}}\n");
    home.write(&format!("{folder}/inuse.{pid}.lock"), "");
    let stat = home.read(&format!("/proc/{pid}/stat"));
    for (name, status) in [("node", "unknown"), ("cron", "stopped")] {
        home.write("shown/stat", format!("{pid} ({name}{}", &stat[stat.rfind(')').unwrap()..]));
        assert_eq!(seeing(&home, pid, "ccread --json").run().ok().field("status"), status);
    }
}

#[test]
fn a_start_time_of_zero_proves_nothing() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let session = Claude::running(&home, 1);
    session.human("hi");
    let stat = home.read(&format!("/proc/{}/stat", session.pid()));
    let mut fields: Vec<&str> = stat.split(' ').collect();
    fields[21] = "0";
    home.write("shown/stat", fields.join(" "));
    assert_eq!(seeing(&home, session.pid(), "ccread --json").run().ok().field("status"), "unknown");
}

#[test]
fn the_registrys_start_time_may_be_the_text_that_ps_prints() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    session.human("hi");
    let path = session.entry();
    let status = |start: &str, written_at: u64| {
        let mut entry: Value = serde_json::from_str(&home.read(&path)).unwrap();
        (entry["procStart"], entry["startedAt"]) = (json!(start), json!(written_at));
        home.write(&path, entry.to_string());
        home.run("ccread --json").ok().field("status")
    };
    let lstart = |zone: &str| home.cmd(&format!("ps -o lstart= -p {}", session.pid())).env("TZ", zone).run().ok().out;
    let (now, an_hour_ago) = (mailbox_core::time::now(), mailbox_core::time::now() - 3_600_000);

    assert_eq!(status(&lstart("UTC"), now), "idle");
    assert_eq!(status(&lstart("NPT-5:45"), now), "idle");
    assert_eq!(status("Mon Jan  5 09:00:00 2026", now), "stopped");
    // Text that fits some time zone, or cannot be read, leaves it to the time at which the entry was written.
    assert_eq!(status(&lstart("WAT+1"), an_hour_ago), "stopped");
    assert_eq!(status("sam. 26 déc. 09:00:00 2026", an_hour_ago), "stopped");
    assert_eq!(status("sam. 26 déc. 09:00:00 2026", now), "idle");
}
