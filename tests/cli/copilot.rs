//! Copilot CLI's events.

use serde_json::{Value, json};

use crate::records::*;
use crate::util::*;

const ID: &str = "copilot1";

fn home_with(events: &[(&str, Value)]) -> Home {
    let home = Home::new();
    let events: Vec<Value> = events.iter().map(|(kind, data)| json!({"type": kind, "data": data})).collect();
    home.write(&format!(".copilot/session-state/{ID}/events.jsonl"), json_text(&events));
    home
}

/// Leaves the files of a session `new` that was opened this many seconds before `old` was last written.
#[cfg(target_os = "linux")]
pub fn open_as_another_ends(home: &Home, new: &str, old: &str, seconds: i64) {
    home.write(&format!(".copilot/session-state/{new}/workspace.yaml"), "created_at: 2001-09-09T01:46:40Z\n");
    let events = home.write(&format!(".copilot/session-state/{old}/events.jsonl"), "");
    home.sh(&format!("touch -d @{} {}", 1_000_000_000 + seconds, events.display())).ok();
}

#[cfg(target_os = "linux")]
#[test]
fn mail_follows_only_a_session_that_was_closed_to_make_way() {
    for (seconds, is_locked, follows) in [(1, false, true), (1, true, false), (-1, false, false), (60, false, false)] {
        let (home, old, new) = (Home::new(), uuid(1), uuid(2));
        open_as_another_ends(&home, &new, &old, seconds);
        if is_locked {
            home.write(&format!(".copilot/session-state/{old}/inuse.{}.lock", std::process::id()), "");
        }
        drop(crate::scenes::hooked_client(&home, "copilot", &[(&old, "new"), (&new, "new")]));
        let to = home.run(&format!("ccsend {old} --force --json hello")).ok().field("to");
        assert_eq!(to == new, follows, "{seconds} s, locked: {is_locked}");
    }
}

#[test]
fn a_skill_and_an_autopilot_turn_are_not_the_humans() {
    let skill = "<skill-context name=\"ship\">Push.</skill-context>";
    let home = home_with(&[
        ("user.message", json!({"content": "ship it"})),
        ("user.message", json!({"content": skill, "source": "skill-ship"})),
        ("user.message", json!({"content": skill})),
        ("user.message", json!({"content": "Go on.", "isAutopilotContinuation": true})),
        ("session.task_complete", json!({"summary": "shipped"})),
    ]);
    let notice = format!("notice: {skill}");
    assert_eq!(reading(&home, ID), ["human: ship it", &notice, &notice, "notice: Go on.", "assistant: shipped"]);
}

#[test]
fn answers_and_shell_commands_are_the_humans_unless_a_host_gave_them() {
    let response = |actor, response| ("human_response.recorded", json!({"actor": actor, "response": response}));
    let home = home_with(&[
        response("human_response", json!({"question": "Which?", "answer": "this"})),
        response("human_response", json!({"approved": false, "feedback": "too big"})),
        response("human_response", json!({"approved": true})),
        response("host_automation", json!({"question": "Sure?", "answer": "yes"})),
        ("tool.user_requested", json!({"toolName": "local_shell", "arguments": {"command": "ls"}})),
    ]);
    assert_eq!(reading(&home, ID), ["human: Which? this", "human: too big", "notice: Sure? yes", "human: ! ls"]);
}

#[test]
fn the_directory_is_the_latest_one() {
    let home = home_with(&[
        ("session.start", json!({"context": {"cwd": "/first"}})),
        ("user.message", json!({"content": "hi"})),
        ("session.context_changed", json!({"cwd": "/second"})),
    ]);
    assert_eq!(home.run("ccread --json").field("cwd"), "/second");
}

#[test]
fn a_compaction_that_failed_is_none() {
    let home = home_with(&[
        ("user.message", json!({"content": "hi"})),
        ("session.compaction_complete", json!({"success": false})),
    ]);
    assert_eq!(reading(&home, ID), ["human: hi"]);
}

#[test]
fn unknown_kinds_are_counted() {
    let home = home_with(&[("user.voice", json!({})), ("model.response", json!({})), ("session.info", json!({}))]);
    home.run(&format!("ccread {ID}")).says("1 record").says("(user.voice)");
}

#[cfg(target_os = "linux")]
#[test]
fn a_stop_hook_leaves_a_watchers_output_to_be_collected_though_the_reply_is_on_file() {
    let home = home_with(&[]);
    home.sh("mkdir bin && ln -s /bin/sh bin/copilot").ok();
    let hook = format!(r#"echo '{{"sessionId": "{ID}"}}' | ccmail hook copilot"#);
    let reply = r#"{\"type\": \"assistant.message\", \"data\": {}, \"timestamp\": $(date +%s%3N)}"#;
    let script = format!(
        r#"{hook} start; ccsend {ID} first; ccarm --once >printed; ccsend {ID} second
        echo "{reply}" >.copilot/session-state/{ID}/events.jsonl; {hook} stop; true"#
    );
    let ran = home.program("copilot").args(["-c", &script]).env("COPILOT_AGENT_SESSION_ID", ID).run().ok();
    ran.says("no mail watcher is running");
}

#[cfg(target_os = "linux")]
#[test]
fn the_call_that_starts_a_watcher_brings_no_notice() {
    let home = home_with(&[]);
    home.sh("mkdir bin && ln -s /bin/sh bin/copilot").ok();
    let hook = |moment, command| {
        format!(
            r#"echo '{{"sessionId": "{ID}", "toolArgs": {{"command": "{command}"}}}}' | ccmail hook copilot {moment}"#
        )
    };
    let (start, arm, other) = (hook("start", ""), hook("step", "ccarm --once"), hook("step", "ls"));
    let script = format!("{start}; ccsend {ID} first >/dev/null; {arm}; echo then; {other}; true");
    let ran = home
        .program("copilot")
        .env("COPILOT_AGENT_SESSION_ID", ID)
        .args(["-c", &script])
        .run()
        .ok()
        .says("mail from another session");
    assert!(ran.out.starts_with("then\n"), "{ran:?}");
}
