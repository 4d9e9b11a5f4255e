//! `--self` and `--ping` tell the truth about the watcher.

use crate::util::*;

#[test]
fn self_says_no_lease_at_once_after_a_kill() {
    let home = Home::new();
    home.run("ccsend --self").exits(3).says("CANNOT TELL");
    home.run("ccsend --self --as bob").exits(1).says("NO LEASE").says("no watcher");
    let mut watcher = home.watch("bob");
    home.run("ccsend --self --as bob").ok().says("FRESH LEASE");
    watcher.kill();
    home.run("ccsend --self --as bob").exits(1).says("NO LEASE").says("dead");
}

#[test]
fn a_stopped_watcher_is_wedged_until_it_is_continued() {
    let home = Home::new();
    let watcher = home.watch("bob");
    watcher.signal(Signal::SIGSTOP);
    until("the stop", || watcher.is_stopped());
    home.sh("touch -m -t 202001010000 .claude/mailbox/bob.armed && ccsend --self --as bob")
        .exits(1)
        .says("NO LEASE")
        .says("wedged");
    watcher.signal(Signal::SIGCONT);
    home.run("ccsend --self --as bob").ok();
}

#[test]
fn a_lease_that_looks_old_after_a_sleep_gets_a_moment_to_beat() {
    let home = Home::new();
    let _watcher = home.watch("bob");
    home.sh("touch -m -t 202001010000 .claude/mailbox/bob.armed && ccsend bob hello").ok().says("✓ accepted");
}

#[test]
fn self_is_right_from_another_pid_namespace() {
    let home = Home::new();
    if home.has_namespaces() {
        let (mut watcher, check) = (home.watch("bob"), "unshare -Urpf --mount-proc ccsend --self --as bob");
        home.run(check).ok().says("FRESH LEASE");
        watcher.kill();
        home.run(check).exits(1).says("NO LEASE");
    }
}

#[test]
fn signals_end_a_watcher_with_their_codes() {
    let home = Home::new();
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let mut watcher = home.watch("bob");
        watcher.signal(signal);
        assert_eq!(watcher.wait(), code);
        assert!(!home.mailbox("bob.armed").exists());
    }
}

#[test]
fn a_ping_is_drained_with_its_token() {
    let home = Home::new();
    let watcher = home.watch("bob");
    let said = home.run("ccsend --ping --as bob --timeout 60").ok().out;
    let token = said.strip_prefix("DRAINED: token ").unwrap().split(' ').next().unwrap();
    assert!(watcher.out().starts_with(&format!("[ping {token}:")));
    home.run("ccsend --ping --as bob --wait --timeout 60").exits(4).says("NOT RECEIVED");
}

#[cfg(target_os = "linux")]
#[test]
fn a_ping_fails_when_stdout_is_unread_or_closed_and_is_never_redelivered() {
    let (home, (reader, writer)) = (Home::new(), std::io::pipe().unwrap());
    let mut watcher = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob"), Some(writer.into())));
    home.run("ccsend --ping --as bob --timeout 0.3").exits(1).says("NOT DRAINED");
    drop(reader);
    watcher.wait();
    home.run("ccsend --ping --as bob").exits(1).says("NO WATCHER");
    assert_eq!(home.run("ccarm bob --once --timeout 0").exits(1).out, "");
}

#[test]
fn arm_says_how_a_session_arms_itself() {
    let (home, id) = (Home::new(), uuid(1));
    home.run(&format!("ccsend {id} --arm")).ok().says("Monitor").says(&format!("ccarm {id}"));
}
