//! What a process reads, where that must not grow with the number of sessions or the length of a transcript.

use serde_json::json;

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

/// A counter from `/proc/PID/io`.
fn counter(io: &str, name: &str) -> u64 {
    io.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap().parse().unwrap()
}

/// How much a counter of the watcher on `id` rises over a few heartbeats.
fn rise(home: &Home, id: &str, watcher: &Running, name: &str) -> u64 {
    let now = || counter(&std::fs::read_to_string(format!("/proc/{}/io", watcher.child.id())).unwrap(), name);
    home.heartbeats(id);
    let before = now();
    home.heartbeats(id);
    now() - before
}

#[test]
fn one_look_at_ten_times_the_sessions_takes_about_ten_times_the_reads() {
    let reads = |count: u32| {
        let home = Home::new();
        home.sh("git init -q proj").ok();
        let lanes: Vec<Claude<'_>> = (1..=count).map(|number| Claude::running(&home, number)).collect();
        let (id, ids) = (home.send("@all --force --no-wake x"), Vec::from_iter(lanes.iter().map(|lane| &lane.id[..8])));
        [
            format!("wait {} --timeout 0", ids.join(" ")),
            "watch @repo --as lead".to_owned(),
            format!("cancel {id} --all"),
        ]
        .map(
            // A shell's counters take in those of the children that it has waited for.
            |line| {
                counter(&home.sh(&format!("cd proj && ccmail {line} >/dev/null && cat /proc/$$/io")).ok().out, "syscr")
            },
        )
    };
    let (few, many) = (reads(8), reads(80));
    assert!(few.iter().zip(many).all(|(few, many)| many <= 20 * few), "{few:?} {many:?}");
}

#[test]
fn a_watcher_with_unseen_mail_does_not_read_every_sessions_entry() {
    let home = Home::new();
    let lanes: Vec<Claude<'_>> = (1..=100).map(|number| Claude::running(&home, number)).collect();
    lanes[0].human("go").set_status("busy");
    let (watcher, id) = (lanes[0].watch(), home.send(&format!("{} hello", lanes[0].id)));
    home.reaches(&id, "handed");
    // Now and then it does search.
    assert!((0..3).any(|_| rise(&home, &lanes[0].id, &watcher, "syscr") < 100));
}

#[test]
fn a_watch_does_not_read_an_unchanged_transcript_again() {
    let home = Home::new();
    let (lane, lead) = (Claude::running(&home, 1), home.watch("lead --json"));
    previewed(&lane);
    lane.set_status("busy");
    (0..100).for_each(|_| _ = lane.tool("Bash", json!({"command": "make"}), &"y".repeat(10_000)));
    home.run(&format!("ccsend {} --as lead --notify-idle", lane.id)).ok();
    assert!(rise(&home, "lead", &lead, "rchar") < 100_000);
    home.run(&format!("ccmail watch {} --as lead", lane.id)).ok();
    lane.reply("built").set_status("idle");
    lead.shows("done: ");
    assert!(rise(&home, "lead", &lead, "rchar") < 100_000);
}
