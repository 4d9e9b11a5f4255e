//! Qwen Code's transcripts, settings and set-up, with records in the shapes that the client writes.

use std::process::Command;

use mailbox_core::time::now;
use serde_json::{Value, json};

use crate::records::{json_text, reading};
use crate::util::{Home, Run, Running, column, until, until_some, uuid};

const SETTINGS: &str = ".qwen/settings.json";

/// Writes a session's transcript under `root`, each record the child of the one before unless it names a parent.
fn write_session(home: &Home, root: &str, id: &str, records: &[Value]) {
    let line = |(at, record): (usize, &Value)| {
        let parent = at.checked_sub(1).map(|before| format!("r{before}"));
        let mut line = json!({"uuid": format!("r{at}"), "parentUuid": parent, "timestamp": now(), "cwd": "/"});
        line.as_object_mut().unwrap().extend(record.as_object().unwrap().clone());
        format!("{line}\n")
    };
    home.write(
        &format!("{root}/projects/-/chats/{id}.jsonl"),
        records.iter().enumerate().map(line).collect::<String>(),
    );
}

fn says(kind: &str, texts: &[&str]) -> Value {
    json!({"type": kind, "message": {"parts": texts.iter().map(|text| json!({"text": text})).collect::<Vec<_>>()}})
}

fn system(subtype: &str, payload: Value) -> Value {
    json!({"type": "system", "subtype": subtype, "systemPayload": payload})
}

fn with(mut record: Value, key: &str, value: Value) -> Value {
    record[key] = value;
    record
}

fn inside(home: &Home, id: &str, line: &str) -> Command {
    let mut command = home.cmd(line);
    command.env("QWEN_CODE_SESSION_ID", id);
    command
}

/// A stand-in for the terminal client, with its watcher. It runs each script that is written to `next`.
fn start_client(home: &Home, id: &str) -> Running {
    home.write("start", json!({"session_id": id, "permission_mode": "default"}).to_string());
    home.write("entry", json!({"schemaVersion": 1, "sessionId": id}).to_string());
    std::os::unix::fs::symlink("/bin/sh", home.path("qwen")).unwrap();
    let script = "mkdir -p .qwen/sessions; cp entry .qwen/sessions/$$.json; ccarm --via qwen <start; echo up; \
                  while sleep 0.1; do [ -s next ] && mv next running && . ./running; done";
    let client = home.spawn(home.program("./qwen").args(["-c", script]));
    client.shows("up");
    until("the watcher", || home.run(&format!("ccsend --self --as {id}")).code == 0);
    client
}

#[test]
fn the_humans_words_are_all_there_and_nobody_elses() {
    let (home, id) = (Home::new(), uuid(1));
    let from_peer = "<cross_session_message from=\"x\">\nrebase first\n</cross_session_message>\n\nA warning.";
    let thinking = json!({"parts": [{"text": "hm", "thought": true}, {"text": "read"}]});
    let records = [
        says("user", &["see @README", "\n--- Content from referenced files ---", "the file"]),
        json!({"type": "assistant", "message": thinking}),
        with(says("user", &["ship it", "a hook's context"]), "systemPayload", json!({"displayText": "ship it"})),
        with(says("user", &["and tag it"]), "subtype", json!("mid_turn_user_message")),
        system("slash_command", json!({"phase": "invocation", "rawCommand": "/greet all", "sentToModel": true})),
        says("user", &["Say hello to all"]),
        with(says("user", &[from_peer]), "subtype", json!("notification")),
        with(says("user", &["check the build"]), "subtype", json!("cron")),
        with(says("user", &["a mod's words"]), "provenance", json!("mod_prompt")),
        with(says("user", &["an agent's words"]), "subtype", json!("agent_message")),
        system("file_history_snapshot", json!({})),
        system("permission_context_snapshot", json!({})),
        system("hologram", json!({})),
    ];
    write_session(&home, ".qwen", &id, &records);
    let ran = home.run(&format!("ccread {id} --json")).ok().says("1 record").says("(hologram)");
    let turns = column(&ran.json(), "role").into_iter().zip(column(&ran.json(), "text"));
    assert_eq!(
        turns.map(|(role, text)| format!("{role}: {text}")).collect::<Vec<_>>(),
        [
            "human: see @README",
            "assistant: read",
            "human: ship it",
            "human: and tag it",
            "human: /greet all",
            "notice: Say hello to all",
            "peer: rebase first",
            "notice: check the build",
            "notice: a mod's words",
            "peer: an agent's words",
        ]
    );
}

#[test]
fn only_a_result_that_outlives_a_compaction_is_a_receipt() {
    let compaction = |reason| system("chat_compression", json!({"info": {"triggerReason": reason}}));
    let failure = json!({"uiEvent": {"event.name": "qwen-code.api_error", "prompt_id": "a########1"}});
    for (between, is_seen) in [
        (vec![compaction("token_limit")], true),
        (vec![compaction("manual")], false),
        (vec![system("ui_telemetry", failure), compaction("token_limit")], false),
        (vec![says("user", &["never mind"]), compaction("token_limit")], false),
        (vec![with(system("rewind", json!({})), "parentUuid", Value::Null)], false),
    ] {
        let (home, id) = (Home::new(), uuid(1));
        let mut records = vec![says("user", &["any mail?"])];
        write_session(&home, ".qwen", &id, &records);
        let message = home.send(&format!("{id} --force hello"));
        let printed = inside(&home, &id, "ccmail inbox").run().ok().out;
        let response =
            json!({"id": "call", "response": {"output": format!("Command: ccmail inbox\nOutput: {printed}")}});
        records.push(json!({"type": "tool_result", "message": {"parts": [{"functionResponse": response}]}}));
        records.extend(between.iter().cloned().chain([says("assistant", &["noted"])]));
        write_session(&home, ".qwen", &id, &records);
        assert_eq!(home.state(&message) == "seen", is_seen, "{between:?}");
    }
}

#[test]
fn a_result_that_went_only_to_a_script_is_no_receipt() {
    for (subtype, is_seen) in [(Value::Null, true), (json!("code_mode_tool_result"), false)] {
        let (home, id) = (Home::new(), uuid(1));
        write_session(&home, ".qwen", &id, &[says("user", &["any mail?"])]);
        let message = home.send(&format!("{id} --force hello"));
        let printed = inside(&home, &id, "ccmail inbox").run().ok().out;
        let output = format!("Directory: (root)\nOutput (stdout and stderr combined): {printed}");
        let parts = json!([{"functionResponse": {"id": "call", "response": {"output": output}}}]);
        let result = json!({"type": "tool_result", "subtype": subtype, "message": {"parts": parts}});
        write_session(&home, ".qwen", &id, &[says("user", &["any mail?"]), result, says("assistant", &["noted"])]);
        assert_eq!(home.state(&message) == "seen", is_seen);
        assert_eq!(reading(&home, &id).iter().any(|turn| turn.starts_with("peer: ")), is_seen);
    }
}

#[test]
fn a_failed_request_in_the_side_file_is_read_once_and_in_its_place() {
    let (home, id) = (Home::new(), uuid(1));
    let at = |second: u64, record| with(record, "timestamp", json!(format!("2026-12-25T09:00:0{second}Z")));
    let event = json!({"event.name": "qwen-code.api_error", "prompt_id": "a########1", "error_message": "429 slow"});
    let mut telemetry = vec![at(2, system("ui_telemetry", json!({"uiEvent": event})))];
    let mut pad_and_save = || {
        telemetry.extend(vec![at(2, system("ui_telemetry", json!({"padding": "x".repeat(1000)}))); 100]);
        home.write(&format!(".qwen/projects/-/chats/{id}.telemetry.json"), json_text(&telemetry));
    };
    let error = || home.run("ccread --json").ok().json()[0]["error"].clone();
    let new = || column(&home.run(&format!("ccread {id} --new --json")).ok().json(), "text");
    let mut records = vec![at(1, says("user", &["go"]))];
    write_session(&home, ".qwen", &id, &records);
    assert_eq!((error(), new()), (Value::Null, vec!["go".to_owned()]));

    pad_and_save();
    assert_eq!((error(), new()), (json!("429 slow"), vec!["429 slow".to_owned()]));
    pad_and_save();
    assert_eq!((error(), new()), (json!("429 slow"), vec![]));

    records.extend([at(3, says("user", &["again"])), at(4, says("assistant", &["done"]))]);
    write_session(&home, ".qwen", &id, &records);
    assert_eq!(error(), Value::Null);
    assert_eq!(reading(&home, &id), ["human: go", "notice: 429 slow", "human: again", "assistant: done"]);
}

#[test]
fn a_goal_is_at_work_before_its_first_turn_is_written() {
    let (home, id) = (Home::new(), uuid(1));
    let _client = start_client(&home, &id);
    // Far from now, and later than the client's start, so that the turns are this client's and have settled.
    let later = |record| with(record, "timestamp", json!("2100-01-01T00:00:00Z"));
    let goal = |status| system("goal_state", json!({"snapshot": {"goal": {"status": status}}}));
    let mut records = [says("user", &["hello"]), says("assistant", &["ok"]), goal("active")].map(later).to_vec();
    write_session(&home, ".qwen", &id, &records);
    home.run(&format!("ccmail wait {id} --timeout 0")).exits(4).says("still busy");
    records.push(later(goal("paused")));
    write_session(&home, ".qwen", &id, &records);
    home.run(&format!("ccmail wait {id} --timeout 0")).ok().says("idle");

    // A resumed client goes on with a goal unprompted, so all that was said is from before its start.
    let earlier = |record| with(record, "timestamp", json!("2020-01-01T00:00:00Z"));
    let mut records = [says("user", &["hello"]), says("assistant", &["ok"]), goal("active")].map(earlier).to_vec();
    write_session(&home, ".qwen", &id, &records);
    home.run(&format!("ccmail wait {id} --timeout 0")).ok().says("idle");
    records.push(later(with(says("user", &["Continue working"]), "subtype", json!("goal_runtime"))));
    write_session(&home, ".qwen", &id, &records);
    home.run(&format!("ccmail wait {id} --timeout 0")).exits(4).says("still busy");
}

#[test]
fn a_client_that_reports_idle_has_the_whole_timeout_to_write_its_transcript() {
    const TIMEOUT_MS: u64 = 3000;
    let (home, id) = (Home::new(), uuid(1));
    home.settings(&format!("redeliver_after = {}", TIMEOUT_MS / 1000));
    let client = start_client(&home, &id);
    // The turn must be later than the client's start, which is known only to the second.
    write_session(&home, ".qwen", &id, &[with(says("user", &["any mail?"]), "timestamp", json!(now() + 1000))]);
    let message = home.send(&format!("{id} --no-wake hello"));
    home.write("next", format!("QWEN_CODE_SESSION_ID={id} ccmail inbox"));
    client.shows("| hello");
    let time_of = |event: &str| {
        let record = std::fs::read_to_string(home.mailbox(&format!("msgs/{id}/{message}.log"))).unwrap();
        let mut events = record.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.find(|line| line["event"] == event)?["at"].as_u64()
    };
    let printed_at = until_some("the print's record", || time_of("fetched"));
    until("a turn that is longer than the timeout", || now() > printed_at + TIMEOUT_MS);

    let idle_at = now();
    let report = json!({"hook_event_name": "Notification", "notification_type": "idle_prompt", "session_id": id});
    home.write("report", report.to_string());
    home.write("next", "ccmail hook qwen call <report");
    let waited = until_some("the message being given up for lost", || time_of("requeued")) - idle_at;
    assert!(waited >= TIMEOUT_MS, "requeued {waited} ms after the report");
}

#[test]
fn a_branch_has_no_title_until_it_gets_its_own() {
    let (home, id) = (Home::new(), uuid(1));
    let title = |text| system("custom_title", json!({"customTitle": text, "titleSource": "manual"}));
    let copied = with(title("Invoices"), "forkedFrom", json!({"sessionId": uuid(2)}));
    let mut records = vec![says("user", &["hello"]), copied, says("user", &["go on"]), title("Invoices")];
    write_session(&home, ".qwen", &id, &records);
    home.run("ccread Invoices").exits(1);
    records.push(title("Receipts"));
    write_session(&home, ".qwen", &id, &records);
    assert_eq!(home.run("ccread --json").ok().field("title"), "Receipts");
}

#[test]
fn sessions_are_found_where_a_setting_or_a_variable_has_moved_them() {
    let home = Home::new();
    home.write(SETTINGS, r#"{"advanced": {"runtimeOutputDir": "~/by-setting"}}"#);
    for (number, root) in (1..).zip([".qwen", "by-setting", "by-variable"]) {
        write_session(&home, root, &uuid(number), &[says("user", &["hello"])]);
    }
    assert_eq!(home.run("ccread --json").ok().json().len(), 2);
    assert_eq!(home.cmd("ccread --json").env("QWEN_RUNTIME_DIR", "by-variable").run().ok().json().len(), 3);
}

#[test]
fn the_system_outranks_the_user_and_a_workspace_only_tightens() {
    let inbound = |value: &str| json!({"agents": {"crossSessionInbound": value}}).to_string();
    let (unset, off) = ("{}".to_owned(), json!({"agents": {"crossSessionMessaging": false}}).to_string());
    for (system, user, workspace, is_shown) in [
        (&unset, &unset, &unset, true),
        (&unset, &inbound("hold"), &inbound("accept"), false),
        (&unset, &inbound("accept"), &inbound("hold"), false),
        (&inbound("hold"), &inbound("accept"), &unset, false),
        (&inbound("accept"), &inbound("refuse"), &unset, true),
        (&unset, &inbound("sometimes"), &unset, false),
        (&unset, &"{ broken".to_owned(), &unset, false),
        (&unset, &inbound("accept"), &off, false),
    ] {
        let (home, id) = (Home::new(), uuid(1));
        write_session(&home, ".qwen", &id, &[says("user", &["hello"])]);
        home.send(&format!("{id} --force secret"));
        home.write(SETTINGS, user);
        home.write("proj/.qwen/settings.json", workspace);
        let mut inbox = inside(&home, &id, "ccmail inbox");
        inbox.current_dir(home.path("proj")).env("QWEN_CODE_SYSTEM_SETTINGS_PATH", home.write("system.json", system));
        assert_eq!(inbox.run().ok().out.contains("secret"), is_shown, "{system} {user} {workspace}");
    }
}

#[test]
fn setup_only_offers_to_accept_and_is_undone_byte_for_byte() {
    let (home, mine) = (Home::new(), "{\n  // mine\n  \"model\": {\"name\": \"x\"}\n}\n");
    home.write(SETTINGS, mine);
    home.run("ccmail setup qwen --yes").ok().says("not set");
    assert!(home.read(SETTINGS).contains("--via qwen") && !home.read(SETTINGS).contains("crossSessionInbound"));
    home.run("ccmail doctor").says("auto, auto-edit or yolo").says("ccmail setup qwen --accept-in-bypass");
    home.run("ccmail setup qwen --yes --accept-in-bypass").ok();
    assert!(!home.run("ccmail doctor").says("Qwen Code is set up").out.contains("gets no mail"));
    home.run("ccmail setup qwen --remove --yes").ok();
    assert_eq!(home.read(SETTINGS), mine);
}

#[test]
fn doctor_names_each_setting_that_stops_mail() {
    for (settings, fix) in [
        (json!({"disableAllHooks": true}), "remove disableAllHooks"),
        (json!({"tools": {"executionSandbox": {"network": "open"}}}), "remove tools.executionSandbox"),
        (json!({"general": {"chatRecording": false}}), "remove general.chatRecording"),
        (json!({"agents": {"crossSessionMessaging": false}}), "remove agents.crossSessionMessaging"),
        (json!({"agents": {"crossSessionInbound": "refuse"}}), "remove agents.crossSessionInbound"),
    ] {
        let home = Home::new();
        home.write(SETTINGS, settings.to_string());
        home.run("ccmail doctor").says(fix);
    }
}
