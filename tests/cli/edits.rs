//! `ccread --file` and `--overlap`. `tests/live/test_sight.py` has each real agent's records.

use std::path::PathBuf;

use engine::reading::edits::Overlaps;
use serde_json::{Value, json};

use crate::claude::Claude;
use crate::records::json_text;
use crate::util::*;

/// A home with the repository `proj`, and its worktree `lane`.
fn machine() -> Home {
    let home = Home::new();
    let commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x";
    home.sh(&format!("git init -q proj && cd proj && {commit} && git worktree add -q ../lane")).ok();
    home
}

fn running<'a>(home: &'a Home, number: u32, directory: &str) -> Claude<'a> {
    let mut session = Claude::stopped_in(home, number, ".claude", home.path(directory));
    session.start();
    session
}

/// Records an edit that was made at 10:`minute`.
fn edit(session: &Claude<'_>, path: &str, minute: u32) {
    let call = session.call("Edit", json!({"file_path": path}));
    let content = json!([{"type": "tool_result", "tool_use_id": call, "content": "done"}]);
    let time = format!("2026-01-01T10:{minute:02}:00Z");
    session.record(json!({"type": "user", "timestamp": time, "message": {"content": content}}));
}

fn editors(home: &Home, path: &str) -> Vec<Value> {
    home.run(&format!("ccread --file {path} --json")).ok().json()
}

#[test]
fn a_file_is_one_in_every_worktree_of_its_repository_and_no_other() {
    let home = machine();
    home.sh("git init -q other && ln -s proj alias").ok();
    let [main, lane, other] = [(1, "proj"), (2, "lane"), (3, "other")].map(|(number, at)| running(&home, number, at));
    edit(&main, "src/db.rs", 1);
    edit(&main, "~/alias/src/db.rs", 2);
    edit(&main, "db.rs", 5);
    edit(&lane, &home.path("lane/src/db.rs").to_string_lossy(), 3);
    edit(&other, "src/db.rs", 4);
    let found = editors(&home, "proj/src/db.rs");
    assert_eq!(column(&found, "id"), [uuid(2), uuid(1)]);
    assert_eq!(column(&found, "edits"), ["1", "2"]);
    assert_eq!(found[0]["path"], json!(home.path("lane/src/db.rs")));
    assert!(column(&found, "last_edit")[1].starts_with("2026-01-01T10:02:00"));
    home.run("ccread --file lane/src/db.rs").ok().says("2 edits").says("through a shell are not seen");
    home.sh("rm -r lane").ok();
    assert_eq!(editors(&home, "proj/src/db.rs").len(), 2);
    home.run("ccread --file proj").exits(1).says("is a folder");
}

#[test]
fn a_call_that_failed_or_has_no_result_is_no_edit() {
    let home = machine();
    let session = running(&home, 1, "proj");
    let denied = session.call("Write", json!({"file_path": "a.rs"}));
    let content = json!([{"type": "tool_result", "tool_use_id": denied, "is_error": true, "content": "rejected"}]);
    session.record(json!({"type": "user", "message": {"content": content}}));
    session.tool("Read", json!({"file_path": "a.rs"}), "text").call("Edit", json!({"file_path": "a.rs"}));
    home.run("ccread --file proj/a.rs").exits(1).says("through a shell are not seen");
}

#[test]
fn a_subagents_edit_is_its_sessions_and_a_forks_copy_is_not_the_forks() {
    let home = machine();
    let parent = running(&home, 1, "proj");
    edit(&parent, "a.rs", 1);
    let fork = running(&home, 2, "proj");
    std::fs::copy(&parent.transcript, &fork.transcript).unwrap();
    assert_eq!(column(&editors(&home, "proj/a.rs"), "id"), [uuid(1)]);
    assert_eq!(home.run("ccread --overlap").ok().out, "");

    let helper = Claude::stopped(&home, 3);
    edit(&helper, "a.rs", 2);
    let folder = fork.transcript.with_extension("").join("subagents");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::rename(&helper.transcript, folder.join("agent-a1.jsonl")).unwrap();
    assert_eq!(column(&editors(&home, "proj/a.rs"), "id"), [uuid(2), uuid(1)]);
}

#[test]
fn overlaps_are_among_running_sessions_and_those_in_one_checkout_come_first() {
    let home = machine();
    let [one, two, lane] = [(1, "proj"), (2, "proj"), (3, "lane")].map(|(number, at)| running(&home, number, at));
    let stopped = Claude::stopped(&home, 4);
    let edits = [(&one, "near"), (&two, "near"), (&one, "far"), (&lane, "far"), (&one, "own"), (&stopped, "own")];
    for (minute, (session, path)) in (1..).zip(edits) {
        edit(session, path, minute);
    }
    let found = home.run("ccread --overlap --json").ok().json();
    assert_eq!(column(&found, "path"), ["near", "far"]);
    assert_eq!(column(&found, "same_checkout"), ["true", "false"]);
    assert_eq!(found[1]["sessions"], json!([lane.id, one.id]));
    home.run("ccread --overlap").ok().says("near  [same checkout]").says("nothing is locked");
    assert_eq!(column(&home.run("ccread --overlap --json --since 2026-01-01T10:02:00Z").ok().json(), "path"), ["far"]);
}

#[test]
fn an_older_codex_rollout_has_only_the_patch_and_its_output() {
    let home = machine();
    let item = |payload: Value| json!({"type": "response_item", "payload": payload});
    let mut records = vec![json!({"type": "session_meta", "payload": {"id": uuid(1), "cwd": home.path("proj")}})];
    for (file, output) in [("good", "Success. Updated the following files:"), ("bad", "verification failed")] {
        let patch = format!("*** Begin Patch\n*** Update File: {file}\n@@\n-a\n+b\n*** End Patch");
        records.push(item(json!({"type": "custom_tool_call", "call_id": file, "name": "apply_patch", "input": patch})));
        records.push(item(json!({"type": "custom_tool_call_output", "call_id": file, "output": output})));
    }
    let rollout = format!(".codex/sessions/2026/01/01/rollout-2026-01-01T10-00-00-{}.jsonl", uuid(1));
    home.write(&rollout, json_text(&records));
    assert_eq!(column(&editors(&home, "lane/good"), "agent"), ["codex"]);
    home.run("ccread --file proj/bad").exits(1);
}

#[test]
fn following_overlaps_keeps_its_place_and_only_the_latest_edits() {
    // The engine reads agents' variables, so it is called only in a process that has none.
    const INSIDE: &str = "CCMAIL_TEST_CLEARED";
    if std::env::var_os(INSIDE).is_none() {
        let (home, own) = (Home::new(), std::env::current_exe().unwrap());
        home.program(own.to_str().unwrap()).arg("following_overlaps").env(INSIDE, "1").run().ok().says("1 passed");
        return;
    }
    let (home, mut context, mut overlaps) = (machine(), ccmail::context("test"), Overlaps::default());
    context.finder.machine.home = home.path("");
    let mut update = || -> Vec<PathBuf> {
        let sessions = context.roster().sessions;
        let found = overlaps.update(&context, &sessions.iter().collect::<Vec<_>>());
        found.into_iter().map(|overlap| overlap.file.path).collect()
    };
    let (one, two, shared) = (running(&home, 1, "proj"), running(&home, 2, "proj"), [PathBuf::from("shared")]);
    let padding = "x".repeat(5000);
    edit(one.human(&padding), "shared", 1);
    let call = two.call("Edit", json!({"file_path": "shared"}));
    one.human(&padding);
    assert!(update().is_empty());

    // What has been read is not read again, so a change in the middle of it goes unnoticed.
    let text = std::fs::read_to_string(&one.transcript).unwrap();
    std::fs::write(&one.transcript, text.replace("shared", "SHARED")).unwrap();
    one.reply("more");
    two.record(json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": call}]}}));
    assert_eq!(update(), shared);

    std::fs::write(&one.transcript, "").unwrap();
    assert!(update().is_empty());
    edit(&one, "shared", 2);
    (1..10_000).for_each(|_| edit(&one, "own", 3));
    assert_eq!(update(), shared);
    edit(&one, "own", 4);
    assert!(update().is_empty());
}

#[test]
fn an_overlap_outlasts_clear() {
    let home = machine();
    let (old, web) = (Claude::stopped(&home, 1), running(&home, 2, "proj"));
    edit(&old, "a.rs", 1);
    edit(&web, "a.rs", 2);
    let new = running(&home, 3, "proj");
    let mailbox = mailbox_core::Mailbox::open(home.mailbox("")).unwrap();
    mailbox.forward(&old.id.parse().unwrap(), &new.id.parse().unwrap()).unwrap();
    assert_eq!(home.run("ccread --overlap --json").ok().json()[0]["sessions"], json!([web.id, new.id]));
}
