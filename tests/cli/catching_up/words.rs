//! Plans, questions, subagents' reports and sent mail are part of the conversation.

use serde_json::json;

use super::run_as_call;
use crate::claude::Claude;
use crate::records::reading;
use crate::scenes::set_policy;
use crate::util::*;

fn lane(home: &Home) -> Claude<'_> {
    std::fs::create_dir_all(home.path("proj")).unwrap();
    Claude::running(home, 1)
}

#[test]
fn a_plan_and_an_open_question_are_the_assistants() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session.tool("ExitPlanMode", json!({"plan": "# Plan\nNo PELICAN.\n"}), "approved");
    let options = json!([{"label": "Postgres", "description": "shared"}, {"label": "SQLite"}]);
    session.call(
        "AskUserQuestion",
        json!({"questions": [{"question": "Which?", "options": options}, {"question": "When?"}]}),
    );
    let expected = ["assistant: # Plan\nNo PELICAN.", "assistant: Which?\n- Postgres: shared\n- SQLite\nWhen?"];
    assert_eq!(reading(&home, "a0"), expected);
    home.run("ccread --all --grep pelican").ok().says("No PELICAN");
}

#[test]
fn a_subagents_report_is_a_peers_and_its_start_or_failure_is_none() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session.tool("Agent", json!({}), "Async agent launched successfully.\nagentId: a1");
    let notice =
        "<task-notification>\n<summary>Agent \"x\" finished</summary>\n<result>a &lt; b</result>\n</task-notification>";
    session.record(json!({"type": "user", "origin": {"kind": "task-notification"}, "message": {"content": notice}}));
    let refused = json!({"type": "tool_result", "tool_use_id": session.call("Agent", json!({})), "is_error": true, "content": "no"});
    session.record(json!({"type": "user", "message": {"content": [refused]}}));
    // The cache ends between this call and its result.
    let call = session.call("Task", json!({}));
    home.run("ccread --all --grep cormorant").exits(1);
    let result =
        json!({"type": "tool_result", "tool_use_id": call, "content": "No CORMORANT.\nagentId: a2 (to go on)"});
    session.record(json!({"type": "user", "message": {"content": [result]}}));
    assert_eq!(reading(&home, "a0"), ["peer: Agent \"x\" finished\na < b", "peer: No CORMORANT."]);
    home.run("ccread --all --grep cormorant").ok().says("peer: No CORMORANT.");
}

#[test]
fn mail_is_sent_only_where_ccsend_has_said_so() {
    let home = Home::new();
    let (session, _watchers) = (lane(&home), [home.watch("api"), home.watch("web")]);
    let question = home.send(&format!("{} --as api --force why", session.id));
    home.write("proj/notes", "from a file");
    let reply = format!("ccsend --re {question} because");
    for (script, expected) in [
        ("ccsend api 'one; two' --key k", &[("api", "one; two")][..]),
        ("ccsend api 'one; two' --key k", &[]),
        ("ccsend api --json --file - <<'EOF'\n1. keep\n2. it's\nEOF", &[("api", "1. keep\n2. it's")]),
        ("cd . && ccsend api first && ccsend web second | tail -1", &[("api", "first"), ("web", "second")]),
        ("ccsend api --also web both", &[("api, web", "both")]),
        ("ccsend api --ask --timeout 0 well", &[("api", "well")]),
        ("ccsend api --attach notes see", &[("api", "see\n[attachment: notes]")]),
        ("cat notes | ccsend api -", &[("api", "cat notes | ccsend api -")]),
        ("ccsend nobody lost; ccsend web kept", &[("web", "ccsend nobody lost; ccsend web kept")]),
        ("V=2; ccsend api \"at $V\"", &[("api", "V=2; ccsend api \"at $V\"")]),
        ("ccsend api 'keep `$HOME`'", &[("api", "keep `$HOME`")]),
        (&reply, &[("api", "because")]),
        ("ccsend nobody lost", &[]),
        ("false && ccsend api never", &[]),
        ("echo ccsend api quoted; ccsend --list", &[]),
    ] {
        home.run("ccread a0000001 --new").ok();
        run_as_call(&session, script);
        let turns = home.run("ccread a0000001 --new --json").ok().json();
        let expected = expected.iter().map(|(to, text)| json!(["sent", to, text]));
        assert_eq!(
            Vec::from_iter(turns.iter().map(|turn| json!([turn["role"], turn["to"], turn["text"]]))),
            Vec::from_iter(expected)
        );
    }
    home.run("ccread --all --grep because").ok().says("sent to api: because");
}

#[test]
fn a_recipient_cannot_read_in_the_senders_transcript_what_it_was_not_shown() {
    let home = super::home_with_repository();
    let (sender, recipient, bystander) = (lane(&home), Claude::running(&home, 2), Claude::running(&home, 3));
    set_policy(&home, "hold");
    let _watcher = recipient.watch();
    run_as_call(&sender, &format!("ccsend {} --wait 'secret 3f9a2c1'", recipient.id));
    run_as_call(&sender, "ccsend a0000002 'secret too' >/dev/null; ccsend a0000001 --force hello");
    super::in_project(&home, "ccmail checkpoint a0000001").ok();
    sender.call("Bash", json!({"command": "ccsend a0000002 --wait 'secret again'"}));
    for flags in [
        "a0000001",
        "a0000001 --tools --json",
        "--all --grep secre.",
        "--all --grep secre. --tools",
        "--doing",
        "--commit HEAD",
        "--commit 3f9a2c1",
    ] {
        let shows = |reader: &Claude<'_>| {
            reader.cmd(&format!("ccread {flags}")).current_dir(home.path("proj")).run().out.contains("secret")
        };
        assert_eq!((shows(&recipient), shows(&bystander)), (false, true), "{flags}");
    }
    recipient.run("ccread a0000001").ok().says("mail that you have not been shown");
}
