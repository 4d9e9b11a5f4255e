//! Many watchers at once.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::bench::*;

fn crowd(home: &Home, count: usize) -> Vec<Watcher> {
    (0..count).map(|number| home.watch(&format!("lane-{number} --json"))).collect()
}

pub fn idle() {
    const SPAN: Duration = Duration::from_secs(20);
    let home = Home::new();
    let (_others, watcher) = (crowd(&home, 200), home.watch("quiet"));
    time(&mut home.cmd("ccsend quiet --wait hello"));
    until(|| home.output(&mut home.sh("ls .claude/mailbox | grep inflight")).is_empty());
    let (before, started, mut sent) = (watcher.status("voluntary_ctxt_switches"), Instant::now(), 0);
    while started.elapsed() < SPAN {
        time(&mut home.cmd(&format!("ccsend lane-{} busy", sent % 200)));
        sent += 1;
    }
    figure("messages to 200 other watchers in 20 s", f64::from(sent), "");
    let heartbeats = started.elapsed().as_secs_f64() / mailbox_core::internal::heartbeat().as_secs_f64();
    // A heartbeat sleeps once in `poll`, and may wait for the busy file system's journal.
    target(
        "the idle watcher's sleeps per heartbeat",
        (watcher.status("voluntary_ctxt_switches") - before) / heartbeats,
        ..=2.0,
    );
    target("its resident memory, MB", watcher.status("VmRSS") / 1024.0, ..5.0);
}

/// More watchers than Linux's default of 128 inotify instances allows, so that most of them poll.
pub fn thousand() {
    const SPAN: Duration = Duration::from_secs(10);
    engine::platform::allow_many_open_files();
    let home = Home::new();
    // A user namespace has a limit of its own, whatever this machine's is.
    let limit = "echo 128 >/proc/sys/user/max_inotify_instances && echo ready && exec sleep 1000";
    let namespace = Watcher::start(home.cmd("unshare -Ur sh -c").arg(limit));
    namespace.arrival("ready");
    let start = |number: usize| {
        let enter = format!("nsenter -U --preserve-credentials -t {}", namespace.child.id());
        let watcher = Watcher::start(&mut home.cmd(&format!("{enter} ccarm lane-{number} --json")));
        home.await_lease(&format!("lane-{number}"), watcher.child.id());
        watcher
    };
    let watchers: Vec<Watcher> = (0..1000).map(start).collect();
    figure("watchers with file events", watchers.iter().filter(|one| one.status("Threads") > 1.0).count() as f64, "");
    let cpu = || watchers.iter().map(|watcher| cpu_seconds(watcher.child.id())).sum::<f64>();
    let before = cpu();
    std::thread::sleep(SPAN);
    target("CPU of 1,000 idle watchers, in percent of a core", (cpu() - before) / SPAN.as_secs_f64() * 100.0, ..25.0);
    let started = Instant::now();
    time(&mut home.cmd("ccsend @all hello"));
    let last = watchers.iter().map(|watcher| watcher.arrival("hello")).max().unwrap();
    figure("@all has reached every one after", millis(last - started), "ms");
    let largest = watchers.iter().map(|watcher| watcher.status("VmRSS") / 1024.0).fold(0.0, f64::max);
    target("the largest one's resident memory, MB", largest, ..5.0);
}

pub fn coordinate() {
    let home = Home::new();
    let oracle = home.watch("oracle --json");
    let round_trip = |_| {
        let (mut ask, started) = (home.cmd("ccsend oracle --ask why"), Instant::now());
        let mut asker = ask.spawn().unwrap();
        let question: Value = serde_json::from_str(&oracle.lines.recv().unwrap().1).unwrap();
        time(&mut home.cmd(&format!(
            "ccsend {} --as oracle --re {} because",
            question["from"]["id"].as_str().unwrap(),
            question["id"].as_str().unwrap()
        )));
        assert!(asker.wait().unwrap().success());
        millis(started.elapsed())
    };
    figure("an ask's round trip, with a script that answers at once", median((0..100).map(round_trip).collect()), "ms");
    drop(oracle);

    let _watchers = crowd(&home, 200);
    let [sent, taken] = race(5, [home.cmd("ccsend @all hello"), home.cmd("ccsend @all --wait hello")]);
    figure("@all to 200 watchers", sent, "ms");
    figure("the same with --wait", taken, "ms");
}

pub fn soak() {
    const WATCHERS: usize = 100;
    const MESSAGES: usize = 100_000;
    const SENDERS: usize = 4;
    let (home, sent, started) = (Home::new(), AtomicUsize::new(0), Instant::now());
    let mut watchers = crowd(&home, WATCHERS);
    let (mut arrived, mut latest, mut faults, mut kills) = (vec![false; MESSAGES], HashMap::new(), 0, 0);
    let mut take = |(_, line): (Instant, String)| {
        // A kill can cut a line short. The message is then not handed, and comes again.
        let Ok(message) = serde_json::from_str::<Value>(&line) else { return };
        let number: usize = message["body"].as_str().unwrap().parse().unwrap_or(MESSAGES);
        match arrived.get_mut(number).map(|known| std::mem::replace(known, true)) {
            Some(true) => faults += usize::from(message["redelivered"] != true),
            Some(false) => {
                faults +=
                    usize::from(latest.insert((number % SENDERS, message["to"].to_string()), number) > Some(number))
            }
            None => {}
        }
    };
    // The first watcher is never killed, so that growth would show in it.
    let footprint = |watcher: &Watcher| {
        (
            watcher.status("VmRSS") / 1024.0,
            std::fs::read_dir(format!("/proc/{}/fd", watcher.child.id())).unwrap().count() as f64,
        )
    };
    let mut footprints = Vec::new();
    std::thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (home, sent) = (&home, &sent);
            scope.spawn(move || {
                for number in (sender..MESSAGES).step_by(SENDERS) {
                    time(&mut home.cmd(&format!("ccsend lane-{} --force {number}", number / SENDERS % WATCHERS)));
                    sent.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let mut dice = Dice(1);
        while sent.load(Ordering::Relaxed) < MESSAGES {
            std::thread::sleep(Duration::from_millis(100));
            let victim = 1 + dice.below(WATCHERS - 1);
            watchers[victim].kill();
            watchers[victim].lines.iter().for_each(&mut take);
            watchers[victim] = home.watch(&format!("lane-{victim} --json"));
            footprints.push(footprint(&watchers[0]));
            kills += 1;
        }
    });
    time(&mut home.cmd("ccsend @all --wait end"));
    until(|| home.output(&mut home.sh("ls .claude/mailbox | grep inflight")).is_empty());
    watchers.iter().flat_map(|watcher| watcher.lines.try_iter()).for_each(take);
    figure("100,000 messages to 100 watchers", started.elapsed().as_secs_f64(), "s");
    figure("watchers killed", f64::from(kills), "");
    target("lost", arrived.iter().filter(|known| !**known).count() as f64, ..=0.0);
    target("out of order, or repeated with no label", faults as f64, ..=0.0);
    let tenth = |at: usize, pick: fn(&(f64, f64)) -> f64| {
        median(footprints.chunks(footprints.len() / 10).nth(at).unwrap().iter().map(pick).collect())
    };
    target("one watcher's memory, last tenth over second tenth", tenth(9, |f| f.0) / tenth(1, |f| f.0), ..=1.1);
    target("its descriptors, the same way", tenth(9, |f| f.1) / tenth(1, |f| f.1), ..=1.0);
    let disk = || home.output(&mut home.sh("du -sk .claude/mailbox | cut -f1")).trim().parse::<f64>().unwrap() / 1024.0;
    let before = disk();
    time(&mut home.cmd("ccmail gc --older-than 0"));
    figure("the mailbox before gc", before, "MB");
    target("after gc, percent of that", disk() / before * 100.0, ..=2.0);
}
