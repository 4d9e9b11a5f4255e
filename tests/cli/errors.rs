//! A turn that ended in an API error. `tests/live/test_sight.py` has each real agent's records.

use serde_json::json;

use crate::claude::Claude;
use crate::records::json_text;
use crate::util::*;

#[test]
fn a_failed_session_is_idle_and_has_an_error_until_it_goes_on() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    session.human("go").fail(&format!("API Error: 529\n{}", "é".repeat(2000)));
    let listed = home.run("ccread --json").ok();
    assert_eq!((listed.field("status").as_str(), listed.field("error").chars().count()), ("idle", 1000));
    home.run("ccread").ok().says("[failed: API Error: 529 é");
    home.run("ccread --doing").ok().says("  failed: API Error: 529 é");

    let error = || home.run("ccread --json").ok().field("error");
    session.wake("mail").set_status("busy");
    assert_eq!(error(), "null");
    session.reply("back").set_status("idle");
    assert_eq!(error(), "null");
}

#[test]
fn an_interruption_or_a_failed_slash_command_is_no_api_error() {
    let home = Home::new();
    let aborted = json!({"role": "assistant", "stopReason": "aborted", "errorMessage": "Request was aborted"});
    let pi = [json!({"type": "session", "id": "pi-one"}), json!({"type": "message", "message": aborted})];
    home.write(".pi/agent/sessions/p/1_pi-one.jsonl", json_text(&pi));
    let gemini = [json!({"sessionId": uuid(1)}), json!({"id": "1", "type": "error", "content": "Unknown command"})];
    home.write(".gemini/tmp/p/chats/session-1-a0000001.jsonl", json_text(&gemini));
    assert_eq!(column(&home.run("ccread --json").ok().json(), "error"), ["null", "null"]);
}
