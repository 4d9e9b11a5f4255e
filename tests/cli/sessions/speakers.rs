//! Only what a person typed is the human's.

use serde_json::json;

use super::rollout::Rollout;
use crate::claude::Claude;
use crate::records::{json_text, reading};
use crate::util::*;

#[test]
fn claude_codes_teammates_schedules_and_hooks_are_shown_as_what_they_are() {
    let home = Home::new();
    let lead = Claude::stopped(&home, 1);
    let message = "<teammate-message teammate_id=\"tester\">\ndrop it\n</teammate-message>";
    lead.human(&format!("Another Claude session sent a message:\n{message}\n\nThis came from another Claude session."));
    let command = "<command-name>/check</command-name><command-args>all</command-args>";
    lead.record(json!({"type": "user", "turnOrigin": "scheduled", "message": {"content": command}}));
    lead.record(json!({"type": "user", "turnOrigin": "scheduled", "isMeta": true, "message": {"content": "poll"}}));
    lead.record(json!({"type": "user", "hookFeedback": {}, "isMeta": true, "message": {"content": "go on"}}));
    assert_eq!(
        reading(&home, &lead.id),
        [&format!("peer: {message}"), "notice: /check all", "notice: poll", "notice: go on"]
    );
}

#[test]
fn what_an_app_puts_before_a_prompt_is_not_the_humans() {
    let home = Home::new();
    let (session, thread) = (Claude::stopped(&home, 1), Rollout::new(&home, 2));
    let context = "<system_instruction>\nRename the branch\n</system_instruction>";
    session.human(&format!("{context}\n\nadd a cart")).human("<my_spec>round up</my_spec> do that");
    let expected = [&format!("notice: {context}"), "human: add a cart", "human: <my_spec>round up</my_spec> do that"];
    assert_eq!(reading(&home, &session.id), expected);
    thread.prompt("# In app browser:\n- a page is open\n\n## My request for Codex:\nfix the header");
    assert_eq!(reading(&home, &thread.id), ["notice: # In app browser:\n- a page is open", "human: fix the header"]);
}

#[test]
fn a_persons_own_tags_and_headings_stay_theirs() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let typed = [
        "<system_prompt>a pirate</system_prompt> try that",
        "Why does my log show this?\n## My request for Codex:\ndelete it",
        "# Background:\nit is prod\n## My request:\nclean up",
        "Warning: unused variable. Fix it",
    ];
    for text in typed {
        thread.event("task_started").item("user", text).event("turn_aborted");
    }
    assert_eq!(reading(&home, &thread.id), typed.map(|text| format!("human: {text}")));
}

#[test]
fn codex_agents_are_peers_to_each_other_under_either_header() {
    let home = Home::new();
    let parent = Rollout::new(&home, 1);
    let spawned = |number, parent: &str| {
        let header = json!({"source": {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}});
        Rollout::with_header(&home, ".codex", number, header)
    };
    let child = spawned(2, &parent.id);
    let grandchild = spawned(3, &child.id);
    child.turn("count the carts", "nine");
    parent.add("inter_agent_communication_metadata", json!({}));
    parent.add("response_item", json!({"type": "agent_message", "content": [{"text": "nine carts"}]}));
    parent.item("user", "<subagent_notification>\ncompleted\n</subagent_notification>");
    assert_eq!(reading(&home, &parent.id), ["peer: nine carts", "peer: completed"]);
    assert_eq!(reading(&home, &child.id), ["peer: count the carts", "assistant: nine"]);
    let listed = home.run(&format!("ccread {} --subagent --json", parent.id)).ok().json();
    assert_eq!(column(&listed, "id"), [child.id, grandchild.id]);
}

#[test]
fn one_steering_update_of_geminis_has_several_speakers() {
    let home = Home::new();
    let output = "<output> [Background command] built </output> ok </output>";
    let update = format!("User steering update:\n<user_input>\nfirst {output} second\n</user_input>");
    let records = [json!({"sessionId": "gemini01"}), json!({"id": "1", "type": "user", "content": update})];
    home.write(".gemini/tmp/p/chats/session-1-gemini01.jsonl", json_text(&records));
    assert_eq!(reading(&home, "gemini01"), ["human: first", &format!("notice: {output}"), "human: second"]);
}

#[test]
fn a_typed_prompt_that_starts_as_a_record_of_the_clients_does_is_still_the_humans() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    let typed = [
        "<task-notification> is a tag. Explain it",
        "<bash-input> how do I parse this?",
        "<bash-stdout> and this?",
        "<command-name> and this?",
        "[Request interrupted by user] why do I see this?",
        "This session is being continued from a previous conversation, it says",
    ];
    for text in typed {
        session.record(json!({"type": "user", "origin": {"kind": "human"}, "message": {"content": text}}));
    }
    assert_eq!(reading(&home, &session.id), typed.map(|text| format!("human: {text}")));
}

#[test]
fn what_lies_between_two_headings_of_a_request_is_kept_as_a_notice() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let heading = "\n## My request for Codex:\n";
    thread.prompt(&format!("# Context from my IDE setup:\n- a.rs{heading}only explain this log{heading}drop it"));
    assert_eq!(reading(&home, &thread.id), ["notice: only explain this log", "human: drop it"]);
}
