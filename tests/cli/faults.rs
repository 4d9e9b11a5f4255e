//! Every point at which a send or a drain changes something, with each fault of `mailbox_core::fault` at it.

use crate::scenes::drain;
use crate::util::*;

/// Calls `attempt` with `ACTION:1`, `ACTION:2` and so on, until it says that the fault never came.
fn at_every_point(action: &str, mut attempt: impl FnMut(&str) -> bool) {
    let points = (1..).take_while(|point| attempt(&format!("{action}:{point}"))).count();
    assert!(points >= 5, "only {points} points for {action}");
}

#[test]
fn a_send_is_all_or_nothing_at_every_point() {
    let to = uuid(1);
    for (action, body) in
        ["kill", "tear", "full"].into_iter().flat_map(|action| [(action, "x".to_owned()), (action, "x".repeat(20_000))])
    {
        let mut were_stored = Vec::new();
        at_every_point(action, |fault| {
            let home = Home::new();
            let ran = home.cmd(&format!("ccsend {to} --force {body}")).env("CCMAIL_FAULT", fault).run();
            home.send(&format!("{to} --force next"));
            let printed = column(&drain(&home, &to), "body");
            match ran.code {
                0 | 4 => assert_eq!(printed, [&body, "next"], "{fault}"),
                1 => assert_eq!(printed, ["next"], "{fault}: {ran:?}"),
                _ => assert!(printed == ["next"] || printed == [&body, "next"], "{fault}"),
            }
            were_stored.push(printed.len() == 2);
            ran.code != 0
        });
        // One point decides: a fault before it leaves nothing, and any after it the whole message.
        were_stored.dedup();
        assert_eq!(were_stored, [false, true], "{action}");
    }
}

#[test]
fn a_retry_with_a_key_sends_exactly_once_after_any_crash() {
    let to = uuid(1);
    for action in ["kill", "tear", "full"] {
        at_every_point(action, |fault| {
            let (home, line) = (Home::new(), format!("ccsend {to} --force --key k x"));
            let crashed = home.cmd(&line).env("CCMAIL_FAULT", fault).run().code != 0;
            home.run(&line).ok();
            assert_eq!(column(&drain(&home, &to), "body"), ["x"], "{fault}");
            crashed
        });
    }
}

/// A mailbox with a dead watcher's file, old enough to release, and newer mail in the inbox.
fn backlog(to: &str) -> (Home, Vec<String>) {
    let home = Home::new();
    home.send(&format!("{to} --force a-0"));
    home.append(to, plain_line("b-0"));
    std::fs::rename(home.mailbox(&format!("{to}.inbox")), home.mailbox(&format!("{to}.inflight.deadwatcher.1")))
        .unwrap();
    home.send(&format!("{to} --force a-1"));
    home.append(to, plain_line("b-1"));
    (home, ["a-0", "b-0", "a-1", "b-1"].map(str::to_owned).to_vec())
}

#[test]
fn a_drain_loses_nothing_at_any_point() {
    let to = uuid(1);
    for action in ["kill", "tear", "full"] {
        at_every_point(action, |fault| {
            let (home, expected) = backlog(&to);
            let ran = home.cmd(&format!("ccarm {to} --json --timeout 0")).env("CCMAIL_FAULT", fault).run();
            let released = !home.mailbox(&format!("{to}.armed")).exists()
                && ran.code == 0
                && ran.err.is_empty()
                && home.inflight() == 1;
            assert_nothing_lost(&[ran.json(), drain(&home, &to)].concat(), &expected);
            !released
        });
    }
}

#[test]
fn a_watcher_stopped_at_any_point_blocks_nobody() {
    let (to, mut wrote_after_losing_the_lease) = (uuid(1), Vec::new());
    at_every_point("stop", |fault| {
        let (home, mut expected) = backlog(&to);
        let mut first = home.spawn(home.cmd(&format!("ccarm {to} --json --timeout 0")).env("CCMAIL_FAULT", fault));
        until("the stop or the end", || first.ended().is_some() || first.is_stopped());
        if first.ended().is_some() {
            return false;
        }
        let had_armed =
            home.run(&format!("ccsend --self --as {to}")).out.contains(&format!("pid {}", first.child.id()));
        let (before, second) = (first.json(), home.watch(&format!("{to} --json")));
        home.run(&format!("ccsend {to} --wait a-2")).ok();
        first.signal(Signal::SIGCONT);
        assert_eq!(first.wait(), 0, "{fault}");
        // Stopped just before its own arming or its own write, it finishes that one step.
        let late = first.json().split_off(before.len());
        if had_armed && !late.is_empty() {
            wrote_after_losing_the_lease.push(fault.to_owned());
        }
        assert!(
            late.iter()
                .all(|line| second.json().iter().any(|copy| copy["id"] == line["id"] && copy["redelivered"] == true)),
            "{fault}"
        );
        home.send(&format!("{to} --force a-3"));
        expected.extend(["a-2".to_owned(), "a-3".to_owned()]);
        let third = drain(&home, &to);
        let mut second = second;
        second.wait();
        assert_nothing_lost(&[before, second.json(), third].concat(), &expected);
        true
    });
    assert_eq!(wrote_after_losing_the_lease.len(), 1, "{wrote_after_losing_the_lease:?}");
}

#[test]
fn a_sender_stopped_at_any_point_blocks_no_watcher() {
    at_every_point("stop", |fault| {
        let (home, to) = (Home::new(), uuid(1));
        home.send(&format!("{to} --force a-0"));
        let mut sender = home.spawn(home.cmd(&format!("ccsend {to} --force a-1")).env("CCMAIL_FAULT", fault));
        until("the stop or the end", || sender.ended().is_some() || sender.is_stopped());
        let (watcher, stopped) = (home.watch(&format!("{to} --json")), sender.ended().is_none());
        watcher.shows("a-0");
        if stopped {
            sender.signal(Signal::SIGCONT);
        }
        assert_eq!(sender.wait(), 0);
        watcher.shows("a-1");
        assert_eq!(column(&watcher.json(), "body"), ["a-0", "a-1"]);
        stopped
    });
}

#[test]
fn a_small_message_survives_the_loss_of_all_but_its_synced_line() {
    let (home, to) = (Home::new(), uuid(1));
    let id = home.send(&format!("{to} --force kept"));
    std::fs::remove_dir_all(home.mailbox("msgs")).unwrap();
    assert_eq!(home.state(&id), "queued");
    let line = drain(&home, &to).remove(0);
    assert_eq!(line["body"], "kept");
    assert_eq!(std::fs::read_to_string(line["path"].as_str().unwrap()).unwrap(), "kept");
}
