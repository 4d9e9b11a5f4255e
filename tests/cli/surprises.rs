//! Ordinary things in transcripts that are easy to misread, and conversations that span files and ids.

use std::path::Path;

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::util::*;

fn home_with(fixture: &str) -> (Home, Value) {
    let (home, folder) = (Home::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture));
    home.copy(&folder.join("claude"), ".claude");
    home.copy(&folder.join("codex"), ".codex");
    (home, serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap())
}

/// The human's and the model's turns, and the texts of those that were rewound.
fn reading(home: &Home, arguments: &str) -> (Value, Value) {
    let mut turns = home.run(&format!("ccread {arguments} --json")).ok().json();
    turns.retain(|turn| turn["role"] == "human" || turn["role"] == "assistant");
    let abandoned = turns.iter().filter(|turn| turn["abandoned"] == true).map(|turn| turn["text"].clone());
    (turns.iter().map(|turn| json!([turn["role"], turn["text"]])).collect(), abandoned.collect())
}

fn assert_reads_as_expected(fixture: &str, sessions: usize) {
    let (home, expected) = home_with(fixture);
    let list = home.run("ccread --json").ok();
    assert_eq!((list.json().len(), list.err.as_str()), (sessions, ""));
    for (id, case) in expected.as_object().unwrap() {
        let row = list.json().into_iter().find(|row| row["id"] == **id).unwrap();
        if let Some(turns) = case.get("turns") {
            let wanted = (turns.clone(), case.get("abandoned").cloned().unwrap_or(json!([])));
            assert_eq!(reading(&home, id), wanted, "{case}");
            assert_eq!(reading(&home, &format!("{id} --tools --last 99")), wanted, "{case}");
            assert_eq!(home.run(&format!("ccread {id}")).warnings(), "", "{case}");
        }
        for field in ["title", "continues_in"] {
            assert!(case.get(field).is_none_or(|value| row.get(field) == Some(value)), "{case}: {row}");
        }
        for text in case["shows"].as_array().into_iter().flatten() {
            home.run(&format!("ccread {id}")).ok().says(text.as_str().unwrap());
        }
    }
}

#[test]
fn surprising_files_read_as_expected() {
    assert_reads_as_expected("surprising", 11);
}

#[test]
fn what_public_reports_describe_reads_as_expected() {
    assert_reads_as_expected("reported", 5);
    let (home, _) = home_with("reported");
    home.run("ccread 03cc33dd --subagent").ok().says("a0c3f1d2e4b5a6978  workflow-subagent");
    home.run("ccread 03cc33dd --subagent a0c3").ok().says("the cart rounds twice");
    let task = "Library/Application Support/Claude/local-agent-mode-sessions/org/account/local_1";
    home.sh(&format!("mkdir -p '{task}' && mv .claude '{task}'")).ok();
    home.run("ccread 02cc33dd").ok().says("round every total");
}

#[test]
fn another_sessions_title_addresses_nobody_and_an_own_summary_is_a_title() {
    let (home, _) = home_with("surprising");
    for title in ["Guide", "Upload"] {
        home.run(&format!("ccsend {title} --force hi")).exits(1).says("no session matches");
    }
    let session = Claude::stopped(&home, 1);
    session.append(json!({"type": "summary", "summary": "Own work", "leafUuid": "u1"}));
    session.human("hi");
    assert_eq!(home.run("ccsend Own --force --json hi").ok().field("to"), session.id);
}

fn queue(session: &Claude<'_>, operation: &str, content: Option<&str>) {
    session.append(json!({"type": "queue-operation", "operation": operation, "content": content}));
}

#[test]
fn words_typed_mid_turn_are_read_once_however_the_file_is_read() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    let found = || column(&home.run("ccread --all --grep typed --json").json(), "text");
    session.human("go");
    queue(&session, "enqueue", Some("typed and lost to a kill"));
    session.human("again");
    queue(&session, "enqueue", Some("/clear"));
    queue(&session, "enqueue", Some("typed early"));
    assert_eq!(found(), [""; 0]);
    session.tool("Bash", json!({}), &"x".repeat(200_000));
    queue(&session, "remove", None);
    session.reply("one");
    queue(&session, "enqueue", Some("typed with a record"));
    queue(&session, "remove", None);
    session.record(
        json!({"type": "attachment", "attachment": {"type": "queued_command", "prompt": "typed with a record"}}),
    );
    session.reply("two");
    assert_eq!(found(), ["typed early", "typed with a record"]);
    let last = column(&home.run(&format!("ccread {} --last 4 --json", session.id)).json(), "text");
    assert_eq!(last, ["typed early", "one", "typed with a record", "two"]);
}

#[test]
fn a_command_that_prints_a_refusal_is_not_the_human() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    let text = "The user doesn't want to proceed with this tool use. The tool use was rejected. the user said:\ndeploy";
    session.human("go").tool("Bash", json!({}), text);
    let result = json!({"type": "tool_result", "is_error": true, "content": format!("Exit code 1\n{text}")});
    session.record(json!({"type": "user", "message": {"content": [result]}}));
    assert_eq!(reading(&home, &session.id).0, json!([["human", "go"]]));
}

#[test]
fn what_is_skipped_and_not_known_to_be_noise_is_counted() {
    let (home, _) = home_with("surprising");
    let session = Claude::stopped(&home, 1);
    session.human("hi").append(json!({"type": "last-prompt"}));
    assert_eq!(home.run(&format!("ccread {}", session.id)).warnings(), "");
    session.record(json!({"type": "voice-note", "text": "lost"}));
    session.record(json!({"type": "user", "message": {"content": [{"type": "sketch"}]}}));
    session.record(json!({"type": "attachment", "attachment": {"type": "aside", "prompt": "lost"}}));
    home.run(&format!("ccread {}", session.id))
        .ok()
        .says("skipped 3 records")
        .says("attachment aside, user sketch, voice-note");
    home.sh(r#"echo '{"type":"event_msg","payload":{"type":"dictation"}}' | tee -a .codex/sessions/*/*/*/*0b.jsonl"#)
        .ok();
    home.run("ccread 0bbb22cc").ok().says("skipped 1 record").says("dictation");
    home.run("ccread --all --grep lost").exits(1).says("skipped 4 damaged or unknown records in 2 sessions");
    home.sh("rm .codex/sessions/*/*/*/*09.jsonl").ok();
    home.run("ccread 09bb22cc").ok().says("add a coupon").says("whose file is gone");
}

#[test]
fn a_codex_thread_is_followed_through_several_rewinds_and_into_a_fork() {
    let (home, _) = home_with("surprising");
    let (thread, second) = ("09bb22cc-0000-4000-8000-000000000009", "0abb22cc-0000-4000-8000-00000000000a");
    let write = |name: String, base: &str, end: u64, words: &str| {
        let base = json!({"thread_id": base, "end_ordinal_exclusive": end});
        let header = json!({"ordinal": end, "type": "session_meta", "payload": {"history_base": base}});
        let prompt =
            json!({"ordinal": end + 1, "type": "event_msg", "payload": {"type": "user_message", "message": words}});
        home.write(
            &format!(".codex/sessions/2026/12/24/rollout-2026-12-24T01-00-00-{name}.jsonl"),
            format!("{header}\n{prompt}\n"),
        );
    };
    write(format!("{thread}_{}", uuid(1)), second, 12, "add tax");
    assert_eq!(reading(&home, thread).1, json!(["drop the table", "dropped"]));
    write(format!("{thread}_{}", uuid(2)), thread, 6, "add a basket");
    let (turns, abandoned) = reading(&home, thread);
    assert_eq!(abandoned, json!(["drop the table", "dropped", "add a coupon", "coupon added", "add tax"]));
    assert_eq!(turns[7], json!(["human", "add a basket"]));
    write(uuid(3), thread, 6, "forked");
    let fork = json!([["human", "add a cart"], ["assistant", "cart added"], ["human", "forked"]]);
    assert_eq!(reading(&home, &uuid(3)), (fork, json!([])));
}

#[test]
fn names_mail_and_resume_follow_a_conversation_into_the_background() {
    let home = Home::new();
    let (old, new) = (Claude::stopped(&home, 1), Claude::running(&home, 2));
    std::fs::create_dir(&old.cwd).unwrap();
    old.human("review").reply("reviewing");
    new.human("review").reply("reviewing");
    home.run(&format!("ccmail name lane --as {}", old.id)).ok();
    let early = home.send("@lane --force early");
    old.append(json!({"type": "continued-in", "continuedInSessionId": new.id}));
    old.append(json!({"type": "last-prompt"}));
    home.run(&format!("ccmail resume {} --dry-run", old.id)).exits(1).says(&format!("{} is", new.id));

    let watcher = new.watch();
    assert_eq!(home.run("ccsend @lane --json late").ok().field("to"), new.id);
    let shown = watcher.shows("| late");
    assert!(shown.split("| late").next().unwrap().contains(&early), "{shown}");
    assert_eq!(home.run(&format!("ccsend {} --json by id", old.id)).ok().field("to"), new.id);
    home.run(&format!("ccread {}", old.id)).ok().says(&format!("ccread {}", new.id));
}

#[test]
fn a_reader_goes_on_where_it_was_after_a_move_to_the_background() {
    let home = Home::new();
    let old = Claude::stopped(&home, 1);
    old.human("early").reply("ok");
    home.run(&format!("ccmail name lane --as {}", old.id)).ok();
    home.run("ccread @lane --new").ok().says("early");
    let follower = home.spawn(&mut home.cmd("ccread @lane --follow"));
    follower.shows("early");
    let new = Claude::running(&home, 2);
    std::fs::copy(&old.transcript, &new.transcript).unwrap();
    old.append(json!({"type": "continued-in", "continuedInSessionId": new.id}));
    new.reply("late");
    assert_eq!(follower.shows("late").matches("early").count(), 1);
    home.send("@lane --force hi");
    assert_eq!(column(&home.run("ccread @lane --new --json").json(), "text"), ["late"]);
}

#[test]
fn tags_that_the_human_types_are_the_humans() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    let typed = ["<teammate-message> is in my logs", "<channel name=\"x\"> is my XML", "fix this: <tick>1</tick>"];
    for text in typed {
        session.record(json!({"type": "user", "message": {"content": text}, "origin": {"kind": "human"}}));
    }
    session.human("<tick>12:00</tick>");
    assert_eq!(reading(&home, &session.id).0, json!(typed.map(|text| ["human", text])));
}

#[test]
fn a_codex_watcher_outlasts_the_reloading_of_its_thread() {
    let (home, thread) = (Home::new(), uuid(1));
    let lock = std::fs::File::open(home.write(&format!(".codex/thread-writer-locks/{thread}.lock"), "")).unwrap();
    lock.lock().unwrap();
    let watcher = home.spawn(home.cmd(&format!("ccarm {thread} --via codex")).env("CCMAIL_LOG", "debug"));
    let mut watcher = home.armed(&thread, watcher);
    lock.unlock().unwrap();
    let trace = || std::fs::read_to_string(home.path(crate::trace::TRACE)).unwrap_or_default();
    until("the watcher's look at the lock", || trace().contains("the thread is unloaded"));
    lock.lock().unwrap();
    // A thread that stays unloaded ends its watcher after this long.
    home.outlast(&thread, std::time::Duration::from_secs(2));
    drop(lock);
    assert_eq!(watcher.wait(), 0);
}
