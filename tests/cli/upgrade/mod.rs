//! An upgrade from each release, by the fixtures that its own binaries wrote.

mod fixture;
mod writing;

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::links::{Pair, Site};
use crate::scenes::*;
use crate::setup::{configured, snapshot};
use crate::util::*;
use fixture::restore;

const RELEASES: [&str; 2] = [FIRST, "8d7eee0"];
/// It had no links, no watches and no Qwen Code. `catching_up` has a checkpoint of it.
const FIRST: &str = "7cecc87";

fn later_releases() -> &'static [&'static str] {
    &RELEASES[1..]
}

/// A home as `release` left it, and what that release said of it.
fn left_by(release: &str, name: &str) -> (Home, Value) {
    let home = Home::new();
    let said = restore(release, name, &[&home]);
    (home, said)
}

/// What `log` says of each message, by id.
fn history(home: &Home) -> Vec<Value> {
    let fields = "id to state final from/id from/label from/agent re thread sent_at path body";
    let values =
        |line: &Value| fields.split(' ').map(|field| line.pointer(&format!("/{field}")).unwrap().clone()).collect();
    let mut lines = home.run("ccmail log --json").ok().json();
    lines.sort_by_key(|line| line["id"].to_string());
    lines.iter().map(values).collect()
}

/// A body that is too long for its line in the inbox.
fn large() -> String {
    "large".repeat(2000)
}

#[test]
fn mail_in_every_state_opens_whole() {
    for release in RELEASES {
        let ((home, said), to) = (left_by(release, "states"), uuid(9));
        let [question, withdrawn] = ["question", "withdrawn"].map(|name| said[name].as_str().unwrap());
        let [previewing, slow, dropping, holding] = [2, 3, 4, 6].map(|number| Claude::running(&home, number));
        assert_eq!(json!(history(&home)), said["log"]);
        home.run("ccmail gc").ok().says("deleted 0 messages");
        home.run(&format!("ccmail cancel {withdrawn}")).ok();
        assert_eq!(column(&drain(&home, &to), "body"), ["small", &large()]);
        assert_eq!(home.run(&format!("ccmail status {question} --answer")).ok().out, "because\n");
        set_policy(&home, "accept");
        for (session, start) in [(&previewing, "line 0"), (&slow, "handed"), (&dropping, "unconfirmed")] {
            let fetched = session.run("ccmail inbox --json").ok();
            assert!(fetched.field("body").starts_with(start) && fetched.field("redelivered") == "true", "{fetched:#?}");
        }
        holding.watch().shows("| secret");
    }
}

#[test]
fn names_forwards_keys_and_plain_lines_carry_over() {
    for release in RELEASES {
        let ((home, said), old, new) = (left_by(release, "routes"), uuid(1), uuid(2));
        let keyed = said["keyed"].as_str().unwrap();
        assert_eq!(home.run(&format!("ccsend {old} --force --json after-clear")).ok().field("to"), new);
        assert_eq!(column(&drain(&home, &new), "body"), ["before-clear", "after-clear"]);
        assert_eq!(home.send("@api --force --key build-1 keyed"), keyed);
        home.run("ccmail name api --as next").ok();
        assert_eq!(column(&drain(&home, "next"), "id"), [keyed]);
        assert_eq!(column(&drain(&home, "script"), "body"), ["plain"]);
    }
}

#[test]
fn mail_that_was_waiting_reaches_an_unattended_session() {
    for release in RELEASES {
        let ((home, _), to) = (left_by(release, "waiting"), uuid(1));
        let _client = hooked_client_with(&home, "gemini", "--yolo", &[(&to, "startup")]);
        let watcher = home.watch(&format!("{to} --force --json"));
        home.append(&to, plain_line("too late"));
        home.send(&format!("{to} last"));
        watcher.shows("last");
        let mut bodies = column(&watcher.json(), "body");
        bodies.sort();
        assert_eq!(bodies, ["appended", "last", "sent"]);
    }
}

fn before_setup() -> Home {
    let home = configured();
    home.write(
        "dotfiles/claude.json",
        "\u{feff}{\r\n\t// mine\r\n\t\"permissions\": {\"allow\": [\"Bash(ls *)\"]}\r\n}",
    );
    home
}

#[test]
fn set_up_takes_the_released_wide_rules_out_and_can_still_be_undone() {
    for release in RELEASES {
        let home = before_setup();
        let before = snapshot(&home);
        restore(release, "setup", &[&home]);
        let wide_rules =
            || home.sh(r"grep -hE 'Bash\(cc[^)]*\*|Read\(|commandPrefix' -R .claude/*.json .qwen .gemini").out;
        assert!(wide_rules().contains("Bash(ccsend *)"));

        let all = "ccmail setup claude codex pi opencode gemini copilot qwen --yes";
        home.run(all).ok();
        assert_eq!(wide_rules(), "");
        assert!(home.read(".claude/settings.json").contains("Bash(ls *)"));
        home.run(all).ok().says("nothing to do");
        home.run("ccmail setup --remove --yes").ok();
        assert_eq!(snapshot(&home), before);
    }
}

#[test]
fn with_the_record_lost_remove_brings_back_no_released_file_and_keeps_the_users_rules() {
    for release in RELEASES {
        let (home, _) = left_by(release, "setup-without-record");
        let files = || home.sh("find .claude/skills .gemini/policies .pi -type f ! -name SKILL.md").out;
        assert_ne!(files(), "");
        home.sh("ccmail setup claude gemini pi --yes && ccmail setup --remove --yes").ok();
        assert_eq!(files(), "");
        assert!(home.read(".claude/settings.json").contains("Bash(ccsend *--force*)"));
    }
}

#[test]
fn a_link_comes_up_and_sends_what_waited_in_its_outbox() {
    for release in later_releases() {
        let (laptop, devbox) = (Site::new(), Site::new());
        let said = restore(release, "link", &[&laptop, &devbox]);
        let (api, lead) = (devbox.watch("api --json"), laptop.watch("lead --json"));
        laptop.reaches(said["id"].as_str().unwrap(), "handed");
        laptop.run("ccsend api@devbox --wait after").ok();
        assert_eq!(column(&api.json(), "body"), ["before", "after"]);
        // This is no reply, so it needs the level that the link was given.
        devbox.run("ccsend lead@laptop --as other --wait back").ok();
        assert_eq!(column(&lead.json(), "body"), ["back"]);
    }
}

#[test]
fn a_watch_goes_on_telling() {
    for release in later_releases() {
        let (home, _) = left_by(release, "watch");
        let lane = Claude::running(&home, 1);
        lane.human("go").set_status("busy");
        home.run("ccmail watch --as lead").ok().says("watching @api");
        let lead = home.watch("lead --json");
        lane.reply("tests are green").set_status("idle");
        lead.shows("tests are green");
        assert_eq!(column(&lead.json(), "body"), ["done: @api (a0000001). Its last words: tests are green\n"]);
    }
}

/// Makes a commit whose id is always the same, and a session with one turn.
fn before_checkpoint(home: &Home) -> Claude<'_> {
    const TIME: &str = "2026-07-29T06:00:00Z";
    home.write(".gitconfig", "[user]\nname = dev\nemail = dev@example.com\n");
    let mut commit = home.shell("git init -q -b main proj && git -C proj commit -q --allow-empty -m start");
    commit.env("GIT_AUTHOR_DATE", TIME).env("GIT_COMMITTER_DATE", TIME).run().ok();
    let session = Claude::stopped(home, 1);
    session.record(json!({"type": "user", "timestamp": TIME, "message": {"content": "first"}}));
    session
}

#[test]
fn a_checkpoint_opens_and_is_continued() {
    for release in later_releases() {
        let (home, said) = left_by(release, "checkpoint");
        let session = before_checkpoint(&home);
        home.sh("cd proj && git notes --ref ccmail add -F ../note && ccread --commit HEAD").ok().says("human: first");
        session.reply("second");
        let script =
            format!("cd proj && git commit -q --allow-empty -m next && ccmail checkpoint {} --json", session.id);
        let next = home.sh(&script).ok();
        assert_eq!([next.field("base"), next.field("first_new_turn")], [said["commit"].as_str().unwrap(), "2"]);
    }
}
