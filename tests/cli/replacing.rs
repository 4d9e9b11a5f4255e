//! An upgrade under running processes: each starts the new program in its own place.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use mailbox_core::Mailbox;
use mailbox_core::internal::Presence;

use crate::claude::Claude;
use crate::links::Site;
use crate::moving::following::{CLEAR, switched};
use crate::util::*;

/// Passes its input on. While the file `hold` exists it stops after 200 KB, and creates the file `held`.
const GATE: &str = r#"
import os, time
passed = 0
while piece := os.read(0, 4096):
    passed = passed + len(piece) if os.path.exists("hold") else 0
    while passed > 200_000 and os.path.exists("hold"):
        open("held", "w").close()
        time.sleep(0.01)
    os.write(1, piece)
"#;

/// Puts a new copy of `program` in the home's `bin`, as an installer does.
fn install(home: &Home, program: &str) {
    let built = bin_dir().join(program);
    home.sh(&format!("mkdir -p bin && cp '{}' bin/new && mv bin/new bin/{program}", built.display())).ok();
}

fn runs_installed(home: &Home, pid: impl std::fmt::Display, program: &str) -> bool {
    let inode = |path: &std::path::Path| path.metadata().unwrap().ino();
    inode(format!("/proc/{pid}/exe").as_ref()) == inode(&home.path("bin").join(program))
}

/// Runs `act`, and asserts that the lease of `id` is live at every look meanwhile.
fn with_lease_unbroken(home: &Home, id: &str, act: impl FnOnce()) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (own, is_over) = (Mailbox::open(home.mailbox("")).unwrap().for_session(&id.parse().unwrap()), false.into());
    std::thread::scope(|scope| {
        let _ending = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let presence = own.lease_file().presence().unwrap();
                assert!(matches!(presence, Presence::Live(_)), "the lease of {id} was {presence:?}");
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        act();
    });
}

#[test]
fn a_watcher_with_a_half_read_pipe_goes_on_in_the_new_program() {
    let (home, long) = (Home::new(), "long ".repeat(60_000));
    install(&home, "ccarm");
    let mut watcher = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob --json"), Some(Stdio::piped())));
    let (pid, mut pipe) = (watcher.child.id(), BufReader::new(watcher.child.stdout.take().unwrap()));
    let mut printed = vec![0; 1000];
    with_lease_unbroken(&home, "bob", || {
        home.cmd("ccsend bob --file -").feed(long.as_bytes()).ok();
        pipe.read_exact(&mut printed).unwrap();
        install(&home, "ccarm");
        home.send("bob meanwhile");
        home.heartbeats("bob");
        home.heartbeats("bob");
        assert!(!runs_installed(&home, pid, "ccarm"), "it left an event half written");
        for _ in 0..2 {
            pipe.read_until(b'\n', &mut printed).unwrap();
        }
        until("the new program", || runs_installed(&home, pid, "ccarm"));
        let last = home.send("bob afterwards");
        pipe.read_until(b'\n', &mut printed).unwrap();
        home.reaches(&last, "handed");
    });
    let lines = json_lines(std::str::from_utf8(&printed).unwrap());
    assert_eq!(column(&lines, "body"), [&long, "meanwhile", "afterwards"]);
    assert_eq!(column(&lines, "redelivered"), ["false"; 3]);
    assert_eq!((watcher.ended(), watcher.err()), (None, String::new()));
    let leases = home.sh(&format!("ls -l /proc/{pid}/fd | grep -c 'bob.armed'")).out;
    assert_eq!(leases, "1\n", "the old lease is still open");
}

#[test]
fn an_integrations_watcher_keeps_its_lease_and_its_receipts() {
    let home = Home::new();
    install(&home, "ccarm");
    let session = Claude::running(&home, 1);
    let watcher = home.armed(&session.id, home.spawn(&mut session.cmd("ccarm --via monitor")));
    session.set_status("busy");
    let id = home.send(&format!("{} before", session.id));
    let event = watcher.shows("[end of message");
    with_lease_unbroken(&home, &session.id, || {
        install(&home, "ccarm");
        until("the new program", || runs_installed(&home, watcher.child.id(), "ccarm"));
        home.heartbeats(&session.id);
        session.wake(&event).reply("noted");
        until("the release", || home.inflight() == 0);
    });
    assert_eq!((home.state(&id), watcher.out(), watcher.err()), ("seen".to_owned(), event, String::new()));
}

#[test]
fn a_replacement_that_does_not_start_leaves_the_old_program_running() {
    let home = Home::new();
    install(&home, "ccarm");
    let watcher = home.watch("bob --json");
    with_lease_unbroken(&home, "bob", || {
        home.sh("head -c 100000 bin/ccarm >bin/new && chmod +x bin/new && mv bin/new bin/ccarm").ok();
        until("the warning", || watcher.err().contains("the new program does not start"));
        home.run("ccsend bob --wait kept").ok();
        install(&home, "ccarm");
        until("the new program", || runs_installed(&home, watcher.child.id(), "ccarm"));
    });
    assert_eq!(column(&watcher.json(), "body"), ["kept"]);
}

#[test]
fn a_watcher_still_follows_its_client_and_ends_with_it_after_clear_and_an_upgrade() {
    let home = Home::new();
    install(&home, "ccarm");
    let mut first = Claude::running(&home, 1);
    let mut watcher = first.watch();
    let mut second = switched(&mut first, 2, CLEAR);
    until("the forward", || home.mailbox(&format!("{}.forward", first.id)).exists());
    install(&home, "ccarm");
    until("the new program", || runs_installed(&home, watcher.child.id(), "ccarm"));
    home.heartbeats(&second.id);
    let mut third = switched(&mut second, 3, CLEAR);
    until("the next forward", || home.mailbox(&format!("{}.forward", second.id)).exists());
    third.client.take();
    until("the watcher's end", || watcher.ended().is_some());
    assert_eq!((watcher.ended(), watcher.err()), (Some(0), String::new()));
}

#[test]
fn an_upgrade_waits_while_the_settings_have_a_mistake() {
    let home = Home::new();
    install(&home, "ccarm");
    let watcher = home.watch("bob --json");
    with_lease_unbroken(&home, "bob", || {
        let settings = home.write(".config/ccmail/config.toml", "keep_for =\n");
        install(&home, "ccarm");
        (0..3).for_each(|_| home.heartbeats("bob"));
        assert!(!runs_installed(&home, watcher.child.id(), "ccarm"));
        std::fs::remove_file(settings).unwrap();
        until("the new program", || runs_installed(&home, watcher.child.id(), "ccarm"));
    });
}

/// Replaces a watcher's program with a shell script, and returns how the watcher ends.
fn end_of_watcher_replaced_by(script: &str) -> Option<i32> {
    let home = Home::new();
    install(&home, "ccarm");
    let mut watcher = home.watch("bob --json");
    home.write("bin/new", format!("#!/bin/sh\n{script}\n"));
    home.sh("chmod +x bin/new && mv bin/new bin/ccarm").ok();
    until("the watcher's end", || watcher.ended().is_some());
    watcher.ended()
}

#[test]
fn a_signal_during_the_new_programs_trial_ends_the_watcher() {
    assert_eq!(end_of_watcher_replaced_by("[ \"$1\" = --version ] && kill $PPID && exit\nexit 9"), Some(143));
}

#[test]
fn a_write_to_a_closed_pipe_cannot_end_a_process_that_starts_its_replacement() {
    let end = end_of_watcher_replaced_by("[ \"$1\" = --version ] && exit\nkill -PIPE $$\nexit 9");
    assert_eq!(end, Some(9), "SIGPIPE was not ignored across the exec");
}

#[test]
fn either_end_of_a_link_in_mid_transfer_goes_on_in_the_new_program() {
    let (laptop, devbox) = (Site::new(), Site::new());
    install(&laptop, "ccmail");
    install(&devbox, "ccmail");
    laptop.write("gate.py", GATE);
    let (far, mut dice) = (devbox.path("").display().to_string(), Dice(22));
    let carrier = format!(r#"python3 gate.py | HOME={far} PATH={far}/bin:$PATH "$@""#);
    laptop.cmd("ccmail link add devbox --as laptop -- sh -c").args([&carrier, "carrier"]).run().ok();
    let api = devbox.watch("api --json");
    let attached: Vec<u8> = (0..2 << 20).map(|_| dice.below(256) as u8).collect();
    laptop.write("dump", &attached);
    for (site, served) in [(&devbox, "laptop"), (&laptop, "")] {
        let (pid, lease) = (until_some("the process", || site.link_process(served)), format!("link---{served}"));
        laptop.write("hold", "");
        let id = laptop.send("api@devbox --attach dump -- transfer");
        until("the stalled transfer", || laptop.path("held").exists());
        with_lease_unbroken(site, &lease, || {
            install(site, "ccmail");
            site.heartbeats(&lease);
            assert_eq!(laptop.state(&id), "queued");
            laptop.sh("rm hold").ok();
            until("the new program", || runs_installed(site, pid, "ccmail"));
            laptop.reaches(&id, "handed");
            laptop.run("ccsend api@devbox --wait afterwards").ok();
        });
        assert_eq!(site.link_process(served), Some(pid));
        laptop.sh("rm held").ok();
    }
    let mail = api.json();
    assert_eq!(column(&mail, "body"), ["transfer", "afterwards"].repeat(2));
    for transfer in [&mail[0], &mail[2]] {
        assert!(std::fs::read(transfer["attachments"][0]["path"].as_str().unwrap()).unwrap() == attached);
    }
}
