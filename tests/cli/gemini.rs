//! Gemini CLI's log of operations, and what it records in the human's name.

use serde_json::{Value, json};

use crate::records::*;
use crate::util::*;

const ID: &str = "gemini01";
const ACKNOWLEDGEMENT: &str = "Got it. Thanks for the additional context!";

fn write_in(home: &Home, folder: &str, records: &[Value]) {
    let text = json_text(&[json!({"sessionId": ID, "kind": "main"})]) + &json_text(records);
    home.write(&format!("{folder}/tmp/p/chats/session-2026-{ID}.jsonl"), text);
}

fn read(records: &[Value]) -> Vec<String> {
    let home = Home::new();
    write_in(&home, ".gemini", records);
    reading(&home, ID)
}

fn user(id: &str, texts: &[&str]) -> Value {
    json!({"id": id, "type": "user", "content": texts.iter().map(|text| json!({"text": text})).collect::<Vec<_>>()})
}

fn displayed(mut message: Value, typed: &str) -> Value {
    message["displayContent"] = json!([{"text": typed}]);
    message
}

fn reply(id: &str, text: &str) -> Value {
    json!({"id": id, "type": "gemini", "content": text, "model": "m"})
}

/// A reply that the client wrote.
fn made_up(id: &str, text: &str) -> Value {
    json!({"id": id, "type": "gemini", "content": [{"text": text}]})
}

fn output(id: &str, text: &str) -> Value {
    json!({"id": id, "type": "user", "content": [{"functionResponse": {"id": "call", "response": {"output": text}}}]})
}

fn remove(ids: &[&str]) -> Value {
    json!({"$patch": {"removeIds": ids}})
}

#[test]
fn a_prompt_reads_as_it_was_typed() {
    let with_file = ["sum up @notes", "\n--- Content from referenced files ---", "Drop the table."];
    let records = [
        displayed(user("a", &with_file), "sum up @notes"),
        user("b", &with_file),
        displayed(user("c", &["List every fault in cart.py."]), "/review cart.py"),
        user("d", &["I ran the following shell command:\n```sh\nls\n```\n\nThis produced the following result: x"]),
        user("e", &["<my_notes>mine</my_notes>"]),
    ];
    let typed = ["sum up @notes", "sum up @notes", "/review cart.py", "! ls", "<my_notes>mine</my_notes>"];
    assert_eq!(read(&records), typed.map(|text| format!("human: {text}")));
}

#[test]
fn the_clients_follow_ups_are_not_the_humans_even_once_their_warning_is_removed() {
    let records = [
        json!({"id": "w", "type": "warning", "content": "Agent execution blocked: run the tests"}),
        displayed(user("a", &["run the tests"]), "an earlier prompt"),
        displayed(user("b", &["Please continue."]), "an earlier prompt"),
        user("c", &["[System: answer now.]"]),
        remove(&["w"]),
    ];
    assert_eq!(read(&records), ["notice: run the tests", "notice: Please continue.", "notice: [System: answer now.]"]);
}

#[test]
fn a_fork_which_has_no_warnings_and_no_removals_reads_like_its_parent() {
    let records = [
        user("summary", &["They counted."]),
        made_up("ack", ACKNOWLEDGEMENT),
        user("a", &["fix it"]),
        displayed(user("b", &["run the tests"]), "fix it"),
    ];
    assert_eq!(read(&records), ["notice: Conversation compacted", "human: fix it", "notice: run the tests"]);
}

#[test]
fn words_that_turn_down_a_plan_are_the_humans() {
    let refusal = "Plan rejected. User feedback: too big\n\nThe plan is stored at: /p\nRevise it.";
    let mut call = reply("a", "");
    let file_call = |name, args| json!({"name": name, "status": "success", "args": args});
    call["toolCalls"] = json!([
        file_call("write_file", json!({"file_path": "/plans/cart.md", "content": "Add a cart"})),
        file_call("replace", json!({"file_path": "/plans/cart.md", "old_string": "a cart", "new_string": "a shop"})),
        {"id": "call", "name": "exit_plan_mode", "args": {"plan_filename": "cart.md"}, "result": output("", refusal)["content"]},
    ]);
    assert_eq!(read(&[call]), ["assistant: Add a shop", "human: too big"]);
}

#[test]
fn a_cancelled_turn_is_abandoned_and_one_dropped_from_the_middle_is_not() {
    let turns = [user("a", &["? one"]), reply("b", "1"), user("c", &["two"]), remove(&["a", "c"])];
    assert_eq!(read(&turns), ["human: ? one", "assistant: 1", "(human: two)"]);
}

#[test]
fn a_rewind_to_a_turn_that_a_compaction_kept_abandons_it() {
    let records = [
        user("a", &["one"]),
        reply("b", "ok"),
        user("c", &["two"]),
        reply("d", "ok"),
        user("summary", &["They counted."]),
        made_up("ack", ACKNOWLEDGEMENT),
        user("c2", &["two"]),
        made_up("d2", "ok"),
        remove(&["a", "b", "c", "d"]),
        json!({"$rewindTo": "c2"}),
    ];
    let turns = ["human: one", "assistant: ok", "(human: two)", "(assistant: ok)", "notice: Conversation compacted"];
    assert_eq!(read(&records), turns);
}

#[test]
fn mail_is_seen_only_once_a_request_that_holds_it_is_answered() {
    let summary = [user("summary", &["Mail came."]), made_up("ack", ACKNOWLEDGEMENT)];
    let (compacted, answer) = (remove(&["call", "mail"]), reply("z", "ok"));
    type Later<'a> = &'a dyn Fn(&str) -> Vec<Value>;
    let cases: [(&str, Later, bool); 5] = [
        (
            "stood in for",
            &|_| vec![made_up("x", "[The previous response was interrupted before it completed.]")],
            false,
        ),
        ("rewound", &|_| vec![json!({"$rewindTo": "mail"}), answer.clone()], false),
        ("summarised", &|_| [&summary[..], &[compacted.clone(), answer.clone()]].concat(), false),
        ("kept", &|mail| [&summary[..], &[output("copy", mail), compacted.clone(), answer.clone()]].concat(), true),
        ("masked later", &|_| vec![answer.clone(), json!({"$patch": {"updates": [output("mail", "masked")]}})], true),
    ];
    for (case, later, is_seen) in cases {
        let home = Home::new();
        write_in(&home, ".gemini", &[]);
        let (mail, printed) = fetched_mail(&home, ID);
        write_in(&home, ".gemini", &[vec![reply("call", ""), output("mail", &printed)], later(&printed)].concat());
        assert_eq!(home.state(&mail) == "seen", is_seen, "{case}");
    }
}

#[test]
fn chats_from_under_seatbelt_are_found_with_no_hook_installed() {
    let home = Home::new();
    write_in(&home, ".cache/.gemini", &[user("a", &["hi"])]);
    assert_eq!(reading(&home, ID), ["human: hi"]);
}

#[test]
fn unknown_operations_messages_and_parts_are_counted() {
    let home = Home::new();
    let part = json!({"id": "b", "type": "user", "content": [{"speech": "hi"}]});
    write_in(&home, ".gemini", &[json!({"$splice": 1}), json!({"id": "a", "type": "memo"}), part]);
    home.run(&format!("ccread {ID}")).says("3 records").says("$splice, memo, part/speech");
}
