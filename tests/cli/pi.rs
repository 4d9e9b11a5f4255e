//! pi's tree, its expanded prompts and its session folders.

use serde_json::{Value, json};

use crate::records::*;
use crate::util::*;

const ID: &str = "pi-session";
const FILE: &str = ".pi/agent/sessions/--p--/2026_pi-session.jsonl";

fn entry(id: &str, parent: &str, mut fields: Value) -> Value {
    fields["id"] = json!(id);
    fields["parentId"] = if parent.is_empty() { Value::Null } else { json!(parent) };
    fields
}

fn message(id: &str, parent: &str, role: &str, text: &str) -> Value {
    entry(
        id,
        parent,
        json!({"type": "message", "message": {"role": role, "content": [{"type": "text", "text": text}]}}),
    )
}

fn session(entries: &[Value]) -> String {
    json_text(&[json!({"type": "session", "version": 3, "id": ID, "cwd": "/p"})]) + &json_text(entries)
}

#[test]
fn a_branch_is_abandoned_whatever_entry_starts_the_next() {
    let shell = json!({"type": "message", "message": {"role": "bashExecution", "command": "ls"}});
    for first in [json!({"type": "branch_summary", "summary": "files"}), json!({"type": "model_change"}), shell] {
        let home = Home::new();
        let entries = [
            message("a", "", "user", "plan"),
            message("b", "a", "user", "files"),
            entry("c", "a", first),
            message("d", "c", "user", "database"),
        ];
        home.write(FILE, session(&entries));
        let mut turns = reading(&home, ID);
        turns.retain(|turn| turn != "human: ! ls");
        assert_eq!(turns, ["human: plan", "(human: files)", "human: database"]);
    }
}

#[test]
fn a_branch_that_is_returned_to_is_current_again_in_the_cache_too() {
    let home = Home::new();
    let mut entries = vec![message("a", "", "user", "x first"), message("b", "", "user", "x second")];
    let abandoned = |entries: &[Value]| {
        home.write(FILE, session(entries));
        let found = home.run("ccread --all --grep x --json").ok().json();
        column(&found.into_iter().filter(|turn| turn["abandoned"] == true).collect::<Vec<_>>(), "text")
    };
    assert_eq!(abandoned(&entries), ["x first"]);
    entries.push(message("c", "a", "user", "x third"));
    assert_eq!(abandoned(&entries), ["x second"]);
    assert_eq!(reading(&home, &format!("{ID} --last 2")), ["(human: x second)", "human: x third"]);
}

#[test]
fn a_damaged_line_abandons_nothing() {
    let home = Home::new();
    let after = json_text(&[message("c", "lost", "user", "second")]);
    home.write(FILE, session(&[message("a", "", "user", "first")]) + "{\"id\":\"lost\n" + &after);
    let turns = home.run(&format!("ccread {ID} --json")).ok().says("1 damaged line").json();
    assert!(turns.len() == 2 && turns.iter().all(|turn| turn["abandoned"] != true), "{turns:?}");
}

#[test]
fn a_skills_text_is_not_the_humans() {
    let home = Home::new();
    let skill = "<skill name=\"ship\" location=\"/s/SKILL.md\">\nPush the tag.\n</skill>";
    let with_words = format!("{skill}\n\nonly the shop");
    home.write(FILE, session(&[message("a", "", "user", skill), message("b", "a", "user", &with_words)]));
    assert_eq!(reading(&home, ID), ["human: /skill:ship", "human: /skill:ship only the shop"]);
}

#[test]
fn mail_is_seen_after_a_compaction_only_if_that_kept_it() {
    for (first_kept, is_seen) in [("call", true), ("later", false), ("summary", false)] {
        let home = Home::new();
        home.write(FILE, session(&[]));
        let (mail, printed) = fetched_mail(&home, ID);
        let entries = [
            message("call", "", "assistant", "looking"),
            message("mail", "call", "toolResult", &printed),
            message("later", "mail", "user", "go on"),
            entry("summary", "later", json!({"type": "compaction", "firstKeptEntryId": first_kept})),
            message("reply", "summary", "assistant", "ok"),
        ];
        home.write(FILE, session(&entries));
        assert_eq!(home.state(&mail) == "seen", is_seen, "{first_kept}");
    }
}

#[test]
fn session_dir_is_followed_with_no_extension_installed() {
    for (settings, folder) in [(".pi/agent/settings.json", "~/moved"), (".pi/settings.json", "moved")] {
        let home = Home::new();
        home.write(settings, json!({"sessionDir": folder}).to_string());
        home.write("moved/2026_pi-session.jsonl", session(&[message("a", "", "user", "hi")]));
        assert_eq!(reading(&home, ID), ["human: hi"]);
    }
}

#[test]
fn unknown_entries_roles_and_blocks_are_counted() {
    let home = Home::new();
    let block = json!({"type": "message", "message": {"role": "user", "content": [{"type": "audio"}]}});
    let entries = [entry("a", "", json!({"type": "memo"})), message("b", "a", "critic", "no"), entry("c", "b", block)];
    home.write(FILE, session(&entries));
    home.run(&format!("ccread {ID}")).says("3 records").says("block/audio, memo, message/critic");
}
