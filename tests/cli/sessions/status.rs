//! What a session is doing, and what a sandbox can tell of that.

use serde_json::json;

use super::rollout::Rollout;
use crate::claude::Claude;
use crate::records::json_text;
use crate::scenes::sandboxed;
use crate::util::*;

fn status(home: &Home) -> String {
    home.run("ccread --json").ok().field("status")
}

#[test]
fn a_missing_registry_entry_is_no_death_while_a_call_is_open_or_the_lease_is_held() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session.human("go").call("Bash", json!({"command": "make"}));
    assert_eq!(status(&home), "unknown");
    home.run("ccmail wait a0000001 --timeout 0").exits(3).says("may be at work");

    session.reply("made");
    assert_eq!(status(&home), "stopped");
    let watcher = session.watch();
    assert_eq!(status(&home), "unknown");
    drop(watcher);
    let _script = home.watch(&format!("{} --json", session.id));
    assert_eq!(status(&home), "stopped");
}

#[cfg(target_os = "linux")]
#[test]
fn a_teammate_is_known_by_its_owner_record_and_listed_with_its_team() {
    let home = Home::new();
    let mut mate = Claude::running(&home, 1);
    let start = session_core::process::Process::find(mate.pid()).unwrap().start;
    let namespace = session_core::process::namespace();
    let owner = json!({"agent": "claude", "session": mate.id, "start": start, "namespace": namespace, "hooked": false, "left": false});
    home.write(&format!(".local/state/ccmail/owners/{}.{}", mate.pid(), mate.id), owner.to_string());
    std::fs::remove_file(home.path(&mate.entry())).unwrap();
    let task = json!({"content": "<teammate-message teammate_id=\"team-lead\">\ntest it\n</teammate-message>"});
    mate.record(
        json!({"type": "user", "parentUuid": null, "teamName": "crew", "agentName": "tester", "message": task}),
    );
    mate.call("Bash", json!({"command": "make"}));

    let row = home.run("ccread --json").ok();
    assert_eq!(["status", "title", "team"].map(|name| row.field(name)), ["busy", "tester", "crew"]);
    home.run("ccread").says("tester [team crew]");
    home.run("ccmail wait tester --timeout 0").exits(4).says("still busy");
    mate.client = None;
    let end = home.run("ccmail wait tester --json").ok();
    assert_eq!(["event", "interrupted", "detail"].map(|name| end.field(name)), ["stopped", "true", "Bash make"]);
}

#[test]
fn a_dialog_that_a_hook_reports_lasts_until_its_own_call_ends_or_the_transcript_moves() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let _client = thread.load();
    let hook = |event: &str, command: &str| {
        let payload = json!({"hook_event_name": event, "session_id": thread.id, "tool_name": "Bash", "tool_input": {"command": command}});
        assert_eq!(home.cmd("ccmail hook codex call").feed(payload.to_string().as_bytes()).ok().err, "");
    };
    let ask = || {
        until("the dialog", || {
            hook("PermissionRequest", "rm -r build");
            status(&home) == "waiting"
        })
    };
    thread.prompt("clean up").call("ls").call("rm -r build");
    ask();
    let blocked = home.run("ccmail wait a0000001 --json").ok();
    assert_eq!(["event", "detail"].map(|name| blocked.field(name)), ["blocked", "Bash rm -r build"]);
    hook("PostToolUse", "ls");
    assert_eq!(status(&home), "waiting");
    hook("PostToolUse", "rm -r build");
    assert_eq!(status(&home), "busy");

    ask();
    thread.event("turn_aborted");
    assert_eq!(status(&home), "idle");
}

#[test]
fn a_dialog_that_opens_before_its_call_is_recorded_is_told_of_with_that_call() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let _client = thread.load();
    thread.prompt("clean up");
    let events = home.spawn(&mut home.cmd("ccmail watch a0000001 --json"));
    until("the start", || events.err().contains("until interrupted"));
    // The report has to be later than the call's record, which is yet to be written.
    let time = engine::wording::rfc3339(mailbox_core::time::now() + 1900);
    let dialog = json!({"notification_type": "permission_prompt", "session_id": thread.id, "timestamp": time});
    home.cmd("ccmail hook qwen call").feed(dialog.to_string().as_bytes()).ok();
    home.run("ccmail wait a0000001 --timeout 0").exits(4).says("opening a dialog");
    thread.call("rm -r build");
    events.shows("blocked");
    assert_eq!(column(&events.json(), "detail"), ["exec rm -r build"]);
}

#[cfg(target_os = "linux")]
#[test]
fn copilot_waits_while_a_request_for_consent_is_open_and_works_while_a_stop_hook_runs() {
    let home = Home::new();
    let _client = crate::scenes::hooked_client(&home, "copilot", &[("lane", "new")]);
    let mut events = vec![json!({"type": "user.message", "data": {"content": "go"}})];
    for (kind, agent, expected) in [
        ("permission.requested", Some("helper"), "waiting"),
        ("permission.completed", Some("helper"), "busy"),
        ("permission.requested", None, "waiting"),
        ("session.resume", None, "idle"),
        ("hook.start", None, "busy"),
        ("hook.end", None, "idle"),
    ] {
        events.push(json!({"type": kind, "agentId": agent, "data": {"requestId": "r1", "hookType": "agentStop"}}));
        home.write(".copilot/session-state/lane/events.jsonl", json_text(&events));
        assert_eq!(status(&home), expected);
    }
}

#[test]
fn a_cancelled_turn_is_interrupted_and_has_no_earlier_turns_words() {
    let home = Home::new();
    let (lane, thread) = (Claude::running(&home, 1), Rollout::new(&home, 2));
    let _client = thread.load();
    lane.human("test").reply("All tests pass").human("deploy").call("Bash", json!({"command": "./deploy"}));
    lane.human("[Request interrupted by user for tool use]");
    thread.turn("test", "All tests pass").prompt("deploy").call("./deploy").event("turn_aborted");
    for (id, call) in [(&lane.id, "Bash ./deploy"), (&thread.id, "exec ./deploy")] {
        let end = home.run(&format!("ccmail wait {id} --json")).ok();
        assert_eq!(["status", "interrupted", "detail"].map(|name| end.field(name)), ["idle", "true", call]);
        home.run(&format!("ccmail wait {id}")).ok().says("interrupted: a000000");
    }

    thread.prompt("only look").call("ls").event("task_complete");
    let end = home.run(&format!("ccmail wait {} --json", thread.id)).ok();
    assert_eq!(["interrupted", "detail"].map(|name| end.field(name)), ["false", ""]);
}

#[test]
fn a_command_that_asks_the_model_nothing_changes_no_outcome() {
    let home = Home::new();
    let (lane, thread) = (Claude::running(&home, 1), Rollout::new(&home, 2));
    let _client = thread.load();
    lane.human("test")
        .reply("All tests pass")
        .human("<command-name>/effort</command-name><command-args>high</command-args>");
    thread.turn("test", "All tests pass").event("task_started").event("context_compacted").event("task_complete");
    for id in [&lane.id, &thread.id] {
        let end = home.run(&format!("ccmail wait {id} --json")).ok();
        assert_eq!(["interrupted", "detail"].map(|name| end.field(name)), ["false", "All tests pass"]);
    }
}

#[test]
fn a_subagents_dialog_lasts_while_its_parent_moves_on() {
    let home = Home::new();
    let (parent, child) =
        (Rollout::new(&home, 1), Rollout::with_header(&home, ".codex", 2, json!({"source": {"subagent": {}}})));
    let _client = parent.load();
    child.prompt("deploy").call("./deploy");
    let ask = json!({"hook_event_name": "PermissionRequest", "session_id": parent.id, "agent_id": child.id, "transcript_path": child.path});
    until("the dialog", || {
        home.cmd("ccmail hook codex call").feed(ask.to_string().as_bytes()).ok();
        parent.turn("delegate", "delegated");
        status(&home) == "waiting"
    });
    let lead = home.watch("lead --json");
    home.run("ccmail watch a0000001 --as lead").ok();
    parent.turn("ask again", "still delegated");
    home.outlast("lead", unhurried::NEXT_TURN);
    child.event("turn_aborted");
    assert_eq!(status(&home), "idle");
    assert!(!lead.shows("still delegated").contains("blocked"), "the dialog was told of as a new one");
}

#[cfg(target_os = "linux")]
#[test]
fn a_session_that_a_new_client_names_has_not_stopped() {
    let home = Home::new();
    home.write(
        ".copilot/session-state/resumed-lane/events.jsonl",
        json_text(&[json!({"type": "user.message", "data": {"content": "go"}})]),
    );
    assert_eq!(status(&home), "stopped");
    let _client = crate::scenes::hooked_client_with(&home, "copilot", "--resume=resumed-lane", &[]);
    assert_eq!(status(&home), "unknown");
}

#[test]
fn a_goals_next_turn_is_work_before_its_first_reply() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let _client = thread.load();
    thread.turn("port it", "one module is done").event("task_started");
    home.run("ccmail wait a0000001 --timeout 0").exits(4).says("still busy");
}

#[test]
fn a_sandbox_trusts_the_lease_and_else_says_unknown() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let (lane, lead) = (Claude::running(&home, 1), home.watch("lead --json"));
    lane.human("yesterday's task").reply("finished");
    let seen = || sandboxed(&home, "ccread --json").ok().field("status");
    assert_eq!(seen(), "unknown");

    sandboxed(&home, "ccmail watch a0000001 --as lead").ok();
    home.outlast("lead", unhurried::NEXT_TURN);
    lane.human("today's task").reply("done today");
    assert_eq!(lead.shows("done today").lines().count(), 1);

    let _watcher = lane.watch();
    for status in ["idle", "busy", "waiting"] {
        lane.set_status(status);
        assert_eq!(seen(), status);
    }
}

#[test]
fn new_keeps_its_place_from_a_sandbox() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let (lane, reader) = (Claude::running(&home, 1), Claude::running(&home, 2));
    let _mailbox = home.watch("other");
    let inside =
        || sandboxed(&home, &format!("CLAUDE_CODE_SESSION_ID={} ccread a0000001 --new --json", reader.id)).ok();
    lane.human("first");
    assert_eq!(column(&inside().json(), "text"), ["first"]);
    lane.reply("second");
    assert_eq!(column(&reader.run("ccread a0000001 --new --json").json(), "text"), ["second"]);
    lane.human("third");
    let last = inside();
    assert_eq!((column(&last.json(), "text"), last.warnings()), (vec!["third".to_owned()], String::new()));
}

#[test]
fn a_device_in_the_place_of_a_projects_settings_holds_nothing() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    home.sh("mkdir -p proj/.claude && ln -s /dev/null proj/.claude/settings.json").ok();
    home.send(&format!("{} --force hello", session.id));
    session.run("ccmail inbox").ok().says("| hello");
}

#[test]
fn a_turn_that_no_prompt_started_is_interrupted_if_it_ends_before_its_first_reply() {
    let home = Home::new();
    let starts = [
        json!({"message": {"content": "<command-message>deploy</command-message><command-name>/deploy</command-name>"}}),
        json!({"turnOrigin": "scheduled", "isMeta": true, "message": {"content": "deploy"}}),
        json!({"turnOrigin": "task_notification", "origin": {"kind": "task-notification"}, "message": {"content": "built"}}),
    ];
    for (number, mut start) in (1..).zip(starts) {
        start["type"] = "user".into();
        let lane = Claude::stopped(&home, number);
        lane.human("test").reply("All tests pass").record(start);
        let end = home.run(&format!("ccmail wait {} --json", lane.id));
        assert_eq!(["interrupted", "detail"].map(|name| end.field(name)), ["true", ""], "{number}");
    }
}

#[test]
fn a_session_waits_until_the_dialog_of_each_of_its_subagents_has_closed() {
    let home = Home::new();
    let parent = Rollout::new(&home, 1);
    let _client = parent.load();
    parent.prompt("delegate");
    let children = [2, 3, 4].map(|number| {
        let child = Rollout::with_header(&home, ".codex", number, json!({"source": {"subagent": {}}}));
        child.prompt("deploy").call("./deploy");
        child
    });
    let hook = |event: &str, child: &Rollout| {
        let payload = json!({"hook_event_name": event, "session_id": parent.id, "agent_id": child.id,
            "transcript_path": child.path, "tool_name": "Bash", "tool_input": {"command": child.id}});
        home.cmd("ccmail hook codex call").feed(payload.to_string().as_bytes()).ok();
    };
    let awaits = |child: &Rollout| {
        home.run("ccmail wait a0000001 --json --timeout 0").out.contains(&format!("Bash {}", child.id))
    };
    for child in &children {
        until("the dialog", || {
            hook("PermissionRequest", child);
            awaits(child)
        });
    }
    hook("PostToolUse", &children[2]);
    assert!(awaits(&children[1]));
    children[1].event("turn_aborted");
    assert!(awaits(&children[0]));
    hook("PostToolUse", &children[0]);
    assert_eq!(status(&home), "busy");
}
