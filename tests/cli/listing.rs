//! `log` reads a backlog only a few times, even where it cannot write or the mailbox changes under it.

use crate::util::*;

const READ_ONLY: &str = "mount --bind -o ro .claude .claude";
const BACKLOG_BYTES: u64 = 800_000;

/// Leaves about `BACKLOG_BYTES` of a script's mail waiting for `bot`, and returns the bodies.
fn backlog(home: &Home) -> Vec<String> {
    let bodies = Vec::from_iter((0..200).map(|number| format!("{number:03} {}", "x".repeat(3000))));
    bodies.iter().for_each(|body| home.append("bot", plain_line(body)));
    bodies
}

/// Runs `log --json` after `prepare`, in a mount namespace. `meanwhile` runs outside it, while `log` waits on its pipe.
#[track_caller]
fn list(home: &Home, prepare: &str, meanwhile: &str) -> Ran {
    // A shell's count includes what its children have read.
    let listing = format!("unshare -Urm sh -c '{prepare} && ccmail log --json && cat /proc/$$/io >&2'");
    let reader = format!("read -r first; {meanwhile} >/dev/null; printf '%s\\n' \"$first\"; cat");
    let ran = home.sh(&format!("{listing} | {{ {reader}; }}")).ok();
    let bytes_read: u64 = ran.err.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap();
    assert!(bytes_read < 20 * BACKLOG_BYTES, "it read {bytes_read} bytes");
    ran
}

fn sorted_bodies(listing: &Ran) -> Vec<String> {
    let mut bodies = column(&listing.json(), "body");
    bodies.sort();
    bodies
}

#[test]
fn bodies_that_cannot_be_spooled_come_from_their_lines() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let bodies = backlog(&home);
    assert_eq!(sorted_bodies(&list(&home, READ_ONLY, "true")), bodies);
}

#[test]
fn so_do_those_of_recorded_messages_that_a_power_cut_took_from_the_spool() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let bodies = backlog(&home);
    let ids = column(&home.run("ccmail log --json").ok().json(), "id");
    assert!(!ids.is_empty());
    for id in ids {
        home.run(&format!("ccmail cancel {id} --force")).ok();
    }
    home.sh("rm .claude/mailbox/msgs/bot/*.md").ok();
    assert_eq!(sorted_bodies(&list(&home, READ_ONLY, "true")), bodies);
}

#[test]
fn mail_that_is_pruned_meanwhile_is_left_out() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    (0..200).for_each(|_| home.append("bot", plain_line(&"old ".repeat(250))));
    assert_eq!(home.run("ccmail inbox --as bot --json").json().len(), 200);
    until("the release of their lines", || home.run("ccmail gc").code == 0 && home.inflight() == 0);
    backlog(&home);

    let listing = list(&home, "true", "ccmail gc --older-than 0");
    let states = column(&listing.json(), "state");
    assert_eq!(states.iter().filter(|state| *state == "queued").count(), 200);
    assert!(states.len() < 400, "nothing was pruned in time");
    assert!(!listing.err.contains("warning"), "{}", listing.err);
}

#[test]
fn waiting_mail_whose_id_changes_meanwhile_is_counted_in_a_warning() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    backlog(&home);
    let listing = list(&home, READ_ONLY, "ccmail gc");
    let missing = 200 - listing.json().len();
    listing.says(&format!("warning: skipped {missing} messages"));
}
