//! Nothing is dropped in silence.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::json;

use super::rollout::Rollout;
use crate::claude::Claude;
use crate::records::{json_text, reading};
use crate::util::*;

#[test]
fn codex_prose_with_no_event_is_shown_once() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    thread
        .item("user", "# AGENTS.md instructions")
        .item("user", "add a cart")
        .item("assistant", "added")
        .item("user", "more");
    assert_eq!(reading(&home, &thread.id), ["human: add a cart", "assistant: added", "human: more"]);
    thread.item("assistant", "more added").turn("test it", "tested").prompt("ship it").item("assistant", "shipped");
    assert_eq!(
        reading(&home, &thread.id)[3..],
        ["assistant: more added", "human: test it", "assistant: tested", "human: ship it", "assistant: shipped"]
    );
}

#[test]
fn a_codex_reply_is_shown_once_in_any_order_of_its_event_and_its_item() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let event = |text| thread.add("event_msg", json!({"type": "agent_message", "message": text}));
    thread.event("task_started").item("assistant", "one");
    event("one");
    event("two");
    event("three").item("assistant", "two").item("assistant", "three");
    assert_eq!(reading(&home, &thread.id), ["assistant: one", "assistant: two", "assistant: three"]);
}

#[test]
fn subagents_in_or_beside_their_parents_file_are_read() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    let side =
        |kind, text| json!({"type": kind, "isSidechain": true, "sessionId": session.id, "message": {"content": text}});
    session.human("split it").record(side("user", "count"));
    session.record(side("assistant", "nine"));
    std::fs::write(session.transcript.with_file_name("agent-b7.jsonl"), json_text(&[side("user", "look")])).unwrap();
    assert_eq!(column(&home.run("ccread a0000001 --subagent --json").ok().json(), "id"), ["sidechain", "b7"]);
    assert_eq!(reading(&home, "a0000001 --subagent sidechain"), ["peer: count", "assistant: nine"]);
    assert_eq!(reading(&home, "a0000001 --subagent b7"), ["peer: look"]);

    let event = |kind, agent: Option<&str>, text| json!({"type": kind, "agentId": agent, "data": {"content": text}});
    let events = [event("user.message", None, "split it"), event("user.message", Some("c1"), "count")];
    home.write(".copilot/session-state/copilot1/events.jsonl", json_text(&events));
    assert_eq!(reading(&home, "copilot1 --subagent c1"), ["peer: count"]);
    assert_eq!(reading(&home, "copilot1"), ["human: split it"]);
}

#[test]
fn cursors_thinking_is_no_reply_and_its_times_and_subagents_are_kept() {
    let home = Home::new();
    let line = |role, text: &str| json!({"role": role, "message": {"content": [{"type": "text", "text": text}]}});
    let ask = |zone| {
        line(
            "user",
            &format!(
                "<timestamp>Tuesday, Mar 3, 2026, 1:11 PM (UTC{zone})</timestamp><user_query>go {zone}</user_query>"
            ),
        )
    };
    let folder = ".cursor/projects/p/agent-transcripts/cursor1";
    let records = [
        ask("+5:30"),
        ask(""),
        ask("-8"),
        line("assistant", "[REDACTED]"),
        line("assistant", "the key is [REDACTED]\n\n[REDACTED]"),
    ];
    home.write(&format!("{folder}/cursor1.jsonl"), json_text(&records));
    home.write(&format!("{folder}/subagents/helper.jsonl"), json_text(&[ask("+2")]));
    let times = column(&home.run("ccread cursor1 --json").json()[..3], "time");
    assert_eq!(Vec::from_iter(times.iter().map(|time| &time[11..16])), ["07:41", "13:11", "21:11"]);
    assert_eq!(reading(&home, "cursor1")[3..], ["assistant: the key is [REDACTED]"]);
    assert_eq!(reading(&home, "cursor1 --subagent helper"), ["peer: go +2"]);
}

#[test]
fn every_zstd_frame_is_read_and_a_cut_one_is_an_error() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let frame = |prompt| {
        let text = std::fs::read(&thread.turn(prompt, "ok").path).unwrap();
        std::fs::write(&thread.path, "").unwrap();
        compress_to_vec(&text[..], CompressionLevel::Fastest)
    };
    let skippable = [0x184d_2a50, 4, 0_u32].map(u32::to_le_bytes).concat();
    let whole = [&skippable[..], &frame("first"), &skippable, &frame("second")].concat();
    std::fs::remove_file(&thread.path).unwrap();
    let path = thread.path.with_extension("jsonl.zst");
    std::fs::write(&path, &whole).unwrap();
    assert_eq!(reading(&home, &thread.id), ["human: first", "assistant: ok", "human: second", "assistant: ok"]);
    std::fs::write(&path, &whole[..whole.len() - 30]).unwrap();
    home.run(&format!("ccread {}", thread.id)).exits(1).says(".jsonl.zst");
}

#[test]
fn a_large_gemini_document_and_a_large_codex_index_are_read() {
    let home = Home::new();
    let padding = "x".repeat(17 << 20);
    let messages = json!([{"id": "1", "type": "user", "content": "add a cart", "padding": padding}]);
    home.write(
        ".gemini/tmp/p/chats/session-1-gemini01.json",
        json!({"sessionId": "gemini01", "messages": messages}).to_string(),
    );
    assert_eq!(reading(&home, "gemini01"), ["human: add a cart"]);

    let thread = Rollout::new(&home, 1);
    home.write(
        ".codex/session_index.jsonl",
        json_text(&[json!({"padding": padding}), json!({"id": thread.id, "thread_name": "alpha"})]),
    );
    assert_eq!(home.run("ccread --agent codex --json").field("title"), "alpha");
}

#[test]
fn a_thread_of_over_a_thousand_files_is_whole() {
    let home = Home::new();
    for page in 1..=1002 {
        let base = (page > 1).then(|| json!({"thread_id": uuid(page - 1), "end_ordinal_exclusive": 9}));
        let name = if page == 1 { uuid(1) } else { format!("{}_{}", uuid(1), uuid(page)) };
        let prompt = json!({"type": "event_msg", "ordinal": 1, "payload": {"type": "user_message", "message": format!("q{page}")}});
        let header = json!({"type": "session_meta", "payload": {"history_base": base}});
        home.write(&format!(".codex/sessions/rollout-0-{name}.jsonl"), json_text(&[header, prompt]));
    }
    assert_eq!(reading(&home, &uuid(1)), Vec::from_iter((1..=1002).map(|page| format!("human: q{page}"))));
}

#[test]
fn a_message_whose_words_are_somewhere_else_is_counted() {
    let home = Home::new();
    let elsewhere = json!({"role": "user", "body": "add a cart"});
    for (id, path, record) in [
        ("claude01", ".claude/projects/p/claude01.jsonl", json!({"type": "user", "message": elsewhere})),
        ("pi000001", ".pi/agent/sessions/0_pi000001.jsonl", json!({"type": "message", "message": elsewhere})),
        ("qwen0001", ".qwen/projects/p/chats/qwen0001.jsonl", json!({"type": "user", "message": elsewhere})),
        (
            "copilot1",
            ".copilot/session-state/copilot1/events.jsonl",
            json!({"type": "user.message", "data": elsewhere}),
        ),
        ("cursor01", ".cursor/projects/p/agent-transcripts/cursor01.jsonl", elsewhere.clone()),
    ] {
        home.write(path, json_text(&[record]));
        home.run(&format!("ccread {id}")).says("user with no content");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_line_of_millions_of_blocks_does_not_abort_the_list() {
    let home = Home::new();
    let blocks = "{},".repeat(2_000_000);
    home.write(
        ".claude/projects/p/crowded.jsonl",
        format!(r#"{{"type": "user", "message": {{"content": [{blocks}{{}}]}}}}"#),
    );
    Claude::stopped(&home, 1).human("healthy");
    home.sh("ulimit -v 1000000; ccread --all").ok().says("healthy");
}

#[test]
fn a_codex_prompt_with_tags_and_no_event_is_shown() {
    let home = Home::new();
    let thread = Rollout::new(&home, 1);
    let (context, tagged) = ("<environment_context>x</environment_context>", "<bug_report>no cart</bug_report>");
    thread.item("user", "<user_instructions>be brief</user_instructions>").item("user", context);
    thread.item("user", &format!("{context}\nfix it")).item("assistant", "fixed").item("user", tagged);
    assert_eq!(
        reading(&home, &thread.id),
        [&format!("notice: {context}"), "human: fix it", "assistant: fixed", &format!("notice: {tagged}")]
    );
}

#[test]
fn a_block_whose_words_are_somewhere_else_is_counted() {
    let home = Home::new();
    let contents =
        [json!(["lost"]), json!([{"type": "text", "content": "lost"}]), json!([{"type": "text", "text": {}}])];
    let records =
        ["user", "assistant"].into_iter().flat_map(|kind| contents.iter().map(move |content| (kind, content)));
    for (number, (kind, content)) in (1..).zip(records) {
        let session = Claude::stopped(&home, number);
        session.human("go").record(json!({"type": kind, "message": {"content": content}}));
        assert_ne!(home.run(&format!("ccread {}", session.id)).ok().err, "", "{kind} {content}");
    }
}
