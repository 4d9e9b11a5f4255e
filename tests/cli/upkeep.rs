//! Pruning, backups, clock steps and set-up leave nothing lost or stuck.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

const HOUR_MS: u64 = 3_600_000;

#[test]
fn settings_that_cannot_be_read_delete_nothing() {
    let home = Home::new();
    let id = home.send(&format!("{} --force old", uuid(2)));
    let mut delivering = home.watch(&uuid(2));
    until("the release", || home.state(&id) == "handed" && home.inflight() == 0);
    delivering.kill();
    let a_month_ago = SystemTime::now() - Duration::from_secs(30 * 86_400);
    for file in home.sh("find .claude/mailbox -type f").ok().out.lines() {
        fs::File::open(home.path(file)).unwrap().set_modified(a_month_ago).unwrap();
    }

    home.settings("keep_for = '365d'\nredeliver_afetr = '5s'");
    home.run("ccmail gc").exits(1).says("redeliver_afetr");
    let session = Claude::running(&home, 1);
    let watcher = home.armed(&session.id, home.spawn(&mut session.cmd("ccarm --via monitor")));
    home.heartbeats(&session.id);
    assert_eq!(home.state(&id), "handed");
    assert!(watcher.err().contains("redeliver_afetr"), "{}", watcher.err());
}

/// Moves the time in `field` an hour ahead, on each JSON line of a file. So it looks after the clock has stepped back.
fn move_ahead(path: &std::path::Path, field: &str) {
    let mut lines = json_lines(&fs::read_to_string(path).unwrap().trim().replace("\n\n", "\n"));
    for line in &mut lines {
        line[field] = json!(line[field].as_u64().unwrap() + HOUR_MS);
    }
    fs::write(path, lines.iter().map(Value::to_string).collect::<Vec<_>>().join("\n")).unwrap();
}

/// Hands a busy session a message that its client drops. Returns the watcher and the message's id.
fn dropped(session: &Claude<'_>, watcher: &mut std::process::Command) -> (Running, String) {
    let home = session.home;
    home.settings("redeliver_after = 0.1");
    session.set_status("busy");
    let watcher = home.armed(&session.id, home.spawn(watcher));
    let id = home.send(&format!("{} hello", session.id));
    home.reaches(&id, "handed");
    (watcher, id)
}

#[test]
fn lost_mail_is_pushed_again_though_its_times_are_in_the_future() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let (mut first, id) = dropped(&session, &mut session.cmd("ccarm"));
    first.kill();
    session.set_status("idle");
    move_ahead(&home.mailbox(&format!("msgs/{}/{id}.log", session.id)), "at");
    move_ahead(&home.path(&session.entry()), "statusUpdatedAt");
    home.spawn(&mut session.cmd("ccarm")).shows("[redelivered");
}

#[cfg(debug_assertions)]
#[test]
fn a_running_watcher_pushes_lost_mail_again_after_the_clock_steps_back() {
    let home = Home::new();
    let (session, clock) = (Claude::running(&home, 1), home.write("clock", "0"));
    let (watcher, _) = dropped(&session, session.cmd("ccarm").env("CCMAIL_FAULT_CLOCK", clock));
    home.write("clock", format!("-{HOUR_MS}"));
    session.set_status("idle");
    watcher.shows("[redelivered");
}

#[test]
fn four_watchers_start_together_in_a_new_mailbox() {
    for _ in 0..25 {
        let home = Home::new();
        let start = |id| home.spawn(&mut home.cmd(&format!("ccarm {id} --timeout 0")));
        for mut watcher in ["one", "two", "three", "four"].map(start) {
            assert_eq!((watcher.wait(), watcher.err()), (0, String::new()));
        }
    }
}

/// Prunes a new mailbox while `line` is stopped at each of its points, and then calls `check`.
#[cfg(debug_assertions)]
fn prune_during(line: &str, check: impl Fn(&Home)) {
    for pruner in ["ccarm other --timeout 0", "ccmail gc"] {
        at_each_point(|point| {
            let home = Home::new();
            let mut first = stopped_at(&home, &mut home.cmd(line), point)?;
            home.run(pruner).ok();
            first.signal(Signal::SIGCONT);
            assert_eq!((first.wait(), first.err()), (0, String::new()), "{pruner} at point {point}");
            check(&home);
            Some(())
        });
    }
}

#[cfg(debug_assertions)]
#[test]
fn pruning_spares_a_watcher_that_is_starting() {
    prune_during("ccarm bob --timeout 0", |home| assert!(!home.mailbox("bob.armed").exists()));
}

#[cfg(debug_assertions)]
#[test]
fn pruning_spares_a_first_send() {
    let to = uuid(1);
    prune_during(&format!("ccsend {to} --force hello"), |home| {
        assert_eq!(column(&drain(home, &to), "body"), ["hello"]);
    });
}

/// Backs `~/.claude` up with hard links, as `cp -al` does.
const SNAPSHOT: &str =
    "cd .claude && find . -type d -exec mkdir -p ../snapshot/{} ';' -o -exec ln {} ../snapshot/{} ';'";

#[test]
fn a_backup_of_hard_links_stops_no_command_and_is_never_changed() {
    let home = Home::new();
    let (session, checksums) = (Claude::running(&home, 1), "find snapshot/mailbox -type f -exec cksum {} + | sort");
    let send = |body: &str| session.run(&format!("ccsend bob --force --json --key {body} {body}")).ok().field("id");
    home.watch("bob").kill();
    let shown = home.send(&format!("{} --force shown", session.id));
    session.run("ccmail inbox").ok();
    let [_, withdrawn] = ["before", "withdrawn"].map(send);
    home.sh(SNAPSHOT).ok();
    let before = home.sh(checksums).ok().out;

    send("after");
    home.run(&format!("ccmail cancel {withdrawn}")).ok();
    assert_eq!(column(&drain(&home, "bob"), "body"), ["before", "after"]);
    assert_eq!(column(&drain(&home, "bob"), "body"), [""; 0]);
    session.bash(&format!("ccmail show {shown}"));
    session.reply("noted");
    assert_eq!(home.state(&shown), "seen");
    home.run("ccmail gc --older-than 0").ok();
    assert_eq!(home.sh(checksums).ok().out, before);
}

#[test]
fn a_running_watcher_outlasts_a_backup_of_hard_links() {
    let home = Home::new();
    let mut first = home.watch("bob --json");
    home.run("ccsend bob --wait before").ok();
    until("the release", || home.inflight() == 0);
    home.sh(SNAPSHOT).ok();
    home.run("ccsend bob --wait after").ok();
    let second = home.watch("bob --json");
    home.run("ccsend bob --wait last").ok();
    assert_eq!(first.wait(), 0);
    assert_eq!(column(&[first.json(), second.json()].concat(), "body"), ["before", "after", "last"]);
}

#[test]
fn nothing_is_written_through_a_planted_link() {
    let content = "a file of the user's, which is longer than anything that is written in place\n";
    for link in ["ln", "ln -s"] {
        for name in ["bob.inbox", "bob.armed", "msgs/bob/tally", "msgs/bob/arming", "msgs/bob/ID.log", "pruned"] {
            let home = Home::new();
            home.watch("bob").kill();
            let planted = home.mailbox(&name.replace("ID", &home.send("bob --force first")));
            let outside = home.write("outside", content);
            home.cmd(&format!("{link} -f")).args([&outside, &planted]).run().ok();
            for line in ["ccsend bob --force second", "ccmail inbox --as bob", "ccarm bob --timeout 0", "ccmail gc"] {
                home.run(line);
                assert_eq!(home.read("outside"), content, "{line} after {link} {name}");
            }
        }
    }
}

/// The faults that `doctor` finds with the session whose id starts with `short_id`.
fn faults_of(home: &Home, short_id: &str) -> Vec<String> {
    let mut findings = home.cmd("ccmail doctor --json").env("PATH", bin_dir()).run().json();
    findings.retain(|line| line["level"] == "fault" && line["finding"].as_str().unwrap().contains(short_id));
    column(&findings, "finding")
}

#[test]
fn a_forced_cancel_ends_a_stopped_sessions_previewed_mail() {
    let home = Home::new();
    let mut session = Claude::running(&home, 1);
    let id = previewed(&session);
    session.client.take();
    home.run(&format!("ccmail cancel {id}")).exits(1);
    assert_eq!(faults_of(&home, &session.id[..8]).len(), 1);
    home.run(&format!("ccmail cancel {id} --force")).ok();
    assert_eq!((home.state(&id).as_str(), is_final(&home, &id)), ("previewed", true));
    assert_eq!(faults_of(&home, &session.id[..8]), [""; 0]);
    until("its deletion", || home.run("ccmail gc --older-than 0").ok().out.contains("deleted 1 message"));
}

#[test]
fn a_forced_cancel_ends_a_late_answer_to_a_shell() {
    let home = Home::new();
    let oracle = home.watch("oracle --json");
    home.run("ccsend oracle --ask --timeout 0 why").exits(4);
    let question = until_some("the question", || oracle.json().pop());
    let [shell, id] = [&question["from"]["id"], &question["id"]].map(|field| field.as_str().unwrap());
    let answer = home.send(&format!("{shell} --as oracle --re {id} late"));
    home.run(&format!("ccmail cancel {answer} --force")).ok();
    assert_eq!(home.state(&answer), "cancelled");
    assert_eq!(faults_of(&home, "shell-"), [""; 0]);
}

#[test]
fn set_ups_that_run_at_once_are_all_removed() {
    for _ in 0..5 {
        let home = Home::new();
        let start = |agent| home.spawn(&mut home.cmd(&format!("ccmail setup {agent} --yes")));
        let codes = ["claude", "codex", "gemini", "copilot"].map(start).map(|mut setup| setup.wait());
        assert!(codes.contains(&0), "{codes:?}");
        home.run("ccmail setup --remove --yes").ok();
        let ours = "-name mailbox -prune -o -name .local -prune -o -name logs -prune -o";
        assert_eq!(home.sh(&format!("find . {ours} -type f -print")).ok().out, "");
    }
}

/// Set-up on a full disk, which a limit on a file's size stands for.
#[cfg(target_os = "linux")]
mod full_disk {
    use super::*;

    const SETTINGS: &str = ".claude/settings.json";

    /// Sets Claude Code up in a settings file that has a second name, and just under 1,024 bytes. Returns those.
    fn set_up(home: &Home) -> String {
        let original = format!("{{\"note\": \"{}\"}}\n", "x".repeat(1000));
        fs::hard_link(home.write(SETTINGS, &original), home.path("dotfile")).unwrap();
        home.run("ccmail setup claude --yes").ok();
        original
    }

    /// Runs `line` where no file can grow beyond `blocks` of 512 bytes.
    fn assert_settings_survive(home: &Home, blocks: u32, line: &str) {
        let before = home.read(SETTINGS);
        home.sh(&format!("trap '' XFSZ; ulimit -f {blocks}; {line}")).exits(1);
        assert_eq!([home.read(SETTINGS), home.read("dotfile")], [before.as_str(); 2]);
    }

    #[test]
    fn set_up_leaves_hard_linked_settings_whole() {
        let home = Home::new();
        // The record of set-up is larger than the settings. It is there already, so theirs is the write that fails.
        home.write(SETTINGS, set_up(&home));
        assert_settings_survive(&home, 2, "ccmail setup claude --yes");
    }

    #[test]
    fn removal_leaves_hard_linked_settings_whole() {
        let home = Home::new();
        set_up(&home);
        assert_settings_survive(&home, 1, "ccmail setup --remove --yes");
    }
}
