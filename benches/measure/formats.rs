//! How each reading command's work grows with the number of sessions, in each agent's format.

use std::fs;

use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::bench::*;
use crate::growth::{Step, compare, step};

/// Every session is from the hour of the commit, and has the file's name, so that none is ruled out unread.
const COMMAND: &str = "git log -1 -- cart.rs && gh pr view 14";
const EXCHANGES: usize = 10;

const fn of_one(line: &'static str) -> Step {
    Step { before: "cat id", ..step(line) }
}

const fn finding_nothing(line: &'static str) -> Step {
    Step { exit: 1, ..step(line) }
}

const STEPS: &[Step] = &[
    step("ccread"),
    step("ccread --all --json"),
    step("env -C proj ccread --here"),
    step("ccread --doing --since 1d"),
    of_one("ccread $NEW"),
    of_one("ccread $NEW --last 2 --tools"),
    of_one("ccread $NEW --new"),
    of_one("ccread $NEW --doing"),
    of_one("ccread $NEW --grep reply --context 1"),
    Step { exit: 1, ..of_one("ccread $NEW --subagent") },
    finding_nothing("ccread no-such-branch"),
    finding_nothing("ccread --all --grep zanzibar"),
    step("ccread --all --grep reply --json"),
    step("ccread --all --grep reply --last 5 --context 1"),
    step("ccread --all --grep cart --tools"),
    finding_nothing("env -C proj ccread --commit HEAD"),
    step("ccread --pr 14"),
    finding_nothing("ccread --file proj/cart.rs"),
    step("ccread --overlap"),
];

/// What every format is given to write.
struct Plan {
    id: String,
    number: usize,
    cwd: String,
    time: String,
}

type Writer = fn(&Home, &[Plan]);

const FORMATS: [(&str, Writer); 9] = [
    ("claude", claude),
    ("codex", codex),
    ("pi", pi),
    ("opencode", |home, plans| database(home, "opencode", plans)),
    ("kilo", |home, plans| database(home, "kilo", plans)),
    ("gemini", gemini),
    ("copilot", copilot),
    ("qwen", qwen),
    ("cursor", cursor),
];

pub fn run() {
    for (agent, write) in FORMATS {
        compare(
            &format!("300 and 3,000 sessions of {agent}"),
            [300, 3000].map(|count| fill(agent, write, count)),
            STEPS,
        );
    }
}

fn fill(agent: &str, write: Writer, count: usize) -> Home {
    let home = Home::new();
    time(&mut home.sh("git init -q proj && git -C proj -c user.name=d -c user.email=d@e commit -q --allow-empty -m a"));
    let (cwd, time_now) = (home.path("proj").display().to_string(), mailbox_core::time::now() + 1000);
    let prefix = if ["opencode", "kilo"].contains(&agent) { "ses_" } else { "" };
    let plan = |number: usize| Plan {
        id: format!("{prefix}{number:08x}-0000-7000-8000-{number:012x}"),
        number,
        cwd: cwd.clone(),
        time: engine::wording::rfc3339(time_now),
    };
    let plans: Vec<Plan> = (0x100..0x100 + count).map(plan).collect();
    write(&home, &plans);
    fs::write(home.path("id"), &plans[0].id).unwrap();
    let listed = home.output(&mut home.cmd("ccread --all --grep reply --json"));
    assert_eq!(listed.lines().count(), count * EXCHANGES, "{agent}");
    home
}

/// Writes `head`, and then an exchange's records over and over, with `#` standing for its number.
fn write(home: &Home, relative: &str, head: &[Value], exchange: &[Value]) {
    let lines = |records: &[Value]| records.iter().map(|record| format!("{record}\n")).collect::<String>();
    let exchanges = (0..EXCHANGES).map(|number| lines(exchange).replace('#', &number.to_string()));
    let path = home.path(relative);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, lines(head) + &exchanges.collect::<String>()).unwrap();
}

fn claude(home: &Home, plans: &[Plan]) {
    for Plan { id, cwd, time, .. } in plans {
        let record =
            |kind, content| json!({"type": kind, "timestamp": time, "cwd": cwd, "message": {"content": content}});
        let exchange = [
            record("user", json!("prompt #")),
            record(
                "assistant",
                json!([{"type": "tool_use", "id": "c#", "name": "Bash", "input": {"command": COMMAND}}]),
            ),
            record("user", json!([{"type": "tool_result", "tool_use_id": "c#", "content": "ok"}])),
            record("assistant", json!("reply #")),
        ];
        write(home, &format!(".claude/projects/-proj/{id}.jsonl"), &[], &exchange);
    }
}

/// One thread in three is a fork of the one before it, and keeps none of its turns.
fn codex(home: &Home, plans: &[Plan]) {
    for (at, Plan { id, number, cwd, time }) in plans.iter().enumerate() {
        let record = |kind, payload| json!({"type": kind, "timestamp": time, "ordinal": 1, "payload": payload});
        let base = (at % 3 == 2).then(|| json!({"thread_id": plans[at - 1].id, "end_ordinal_exclusive": 1}));
        let arguments = json!({"cmd": COMMAND}).to_string();
        let exchange = [
            record("event_msg", json!({"type": "user_message", "message": "prompt #"})),
            record(
                "response_item",
                json!({"type": "function_call", "name": "exec", "call_id": "c#", "arguments": arguments}),
            ),
            record("response_item", json!({"type": "function_call_output", "call_id": "c#", "output": "ok"})),
            record("event_msg", json!({"type": "agent_message", "message": "reply #"})),
        ];
        let day = format!("{:02}/{:02}", 1 + number / 280, 1 + number / 10 % 28);
        let path = format!(".codex/sessions/2026/{day}/rollout-2026-12-23T04-26-00-{id}.jsonl");
        write(home, &path, &[record("session_meta", json!({"cwd": cwd, "history_base": base}))], &exchange);
    }
}

fn pi(home: &Home, plans: &[Plan]) {
    for Plan { id, cwd, time, .. } in plans {
        let record = |role, content| json!({"type": "message", "timestamp": time, "message": {"role": role, "toolCallId": "c#", "content": content}});
        let exchange = [
            record("user", json!("prompt #")),
            record(
                "assistant",
                json!([{"type": "toolCall", "id": "c#", "name": "bash", "arguments": {"command": COMMAND}}]),
            ),
            record("toolResult", json!("ok")),
            record("assistant", json!("reply #")),
        ];
        let head = json!({"type": "session", "id": id, "cwd": cwd});
        write(home, &format!(".pi/agent/sessions/--proj--/2026_{id}.jsonl"), &[head], &exchange);
    }
}

fn gemini(home: &Home, plans: &[Plan]) {
    for Plan { id, cwd, time, .. } in plans {
        let calls = json!([{"id": "c#", "name": "run_shell_command", "args": {"command": COMMAND}}]);
        let result = json!([{"functionResponse": {"id": "c#", "response": {"output": "ok"}}}]);
        let exchange = [
            json!({"id": "a#", "type": "user", "timestamp": time, "content": "prompt #"}),
            json!({"id": "b#", "type": "gemini", "timestamp": time, "content": "", "toolCalls": calls}),
            json!({"id": "c#", "type": "user", "timestamp": time, "content": result}),
            json!({"id": "d#", "type": "gemini", "timestamp": time, "content": "reply #"}),
        ];
        let path = format!(".gemini/tmp/proj/chats/session-2026-12-23T04-26-{}.jsonl", &id[..8]);
        write(home, &path, &[json!({"sessionId": id, "kind": "main"})], &exchange);
        fs::write(home.path(".gemini/tmp/proj/.project_root"), cwd).unwrap();
    }
}

fn copilot(home: &Home, plans: &[Plan]) {
    for Plan { id, cwd, time, .. } in plans {
        let record = |kind, data| json!({"type": kind, "timestamp": time, "data": data});
        let calls = json!([{"toolCallId": "c#", "name": "bash", "arguments": {"command": COMMAND}}]);
        let exchange = [
            record("user.message", json!({"content": "prompt #"})),
            record("assistant.message", json!({"content": "", "toolRequests": calls})),
            record("tool.execution_complete", json!({"toolCallId": "c#", "result": {"content": "ok"}})),
            record("assistant.message", json!({"content": "reply #"})),
        ];
        let head = record("session.start", json!({"context": {"cwd": cwd}}));
        write(home, &format!(".copilot/session-state/{id}/events.jsonl"), &[head], &exchange);
    }
}

fn qwen(home: &Home, plans: &[Plan]) {
    for Plan { id, cwd, time, .. } in plans {
        let record = |kind, part| json!({"type": kind, "parentUuid": "p#", "timestamp": time, "cwd": cwd, "message": {"parts": [part]}});
        let exchange = [
            record("user", json!({"text": "prompt #"})),
            record(
                "assistant",
                json!({"functionCall": {"id": "c#", "name": "run_shell_command", "args": {"command": COMMAND}}}),
            ),
            record("tool_result", json!({"functionResponse": {"id": "c#", "response": {"output": "ok"}}})),
            record("assistant", json!({"text": "reply #"})),
        ];
        write(home, &format!(".qwen/projects/-proj/chats/{id}.jsonl"), &[], &exchange);
    }
}

fn cursor(home: &Home, plans: &[Plan]) {
    for Plan { id, .. } in plans {
        let record = |role, block| json!({"role": role, "message": {"content": [block]}});
        let exchange = [
            record("user", json!({"type": "text", "text": "prompt #"})),
            record("assistant", json!({"type": "tool_use", "name": "Shell", "input": {"command": COMMAND}})),
            record("assistant", json!({"type": "text", "text": "reply #"})),
        ];
        write(home, &format!(".cursor/projects/proj/agent-transcripts/{id}/{id}.jsonl"), &[], &exchange);
    }
}

/// It has the indexes that the client makes.
fn database(home: &Home, agent: &str, plans: &[Plan]) {
    fs::create_dir_all(home.path(&format!(".local/share/{agent}"))).unwrap();
    let store = Connection::open(home.path(&format!(".local/share/{agent}/{agent}.db"))).unwrap();
    let schema = "BEGIN;
        CREATE TABLE session (id TEXT PRIMARY KEY, parent_id, directory, title, revert, time_created, time_updated);
        CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, time_created, time_updated, data);
        CREATE TABLE part (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, time_updated, data);
        CREATE INDEX session_parent ON session (parent_id);
        CREATE INDEX message_session ON message (session_id, time_created, id);
        CREATE INDEX part_message ON part (message_id, id);
        CREATE INDEX part_session ON part (session_id)";
    store.execute_batch(schema).unwrap();
    let now = mailbox_core::time::now() as i64;
    let call = json!({"type": "tool", "tool": "bash", "callID": "c", "state": {"input": {"command": COMMAND}, "output": "ok"}});
    let [prompt, reply] = ["prompt", "reply"].map(|text| json!({"type": "text", "text": text}));
    for Plan { id, cwd, .. } in plans {
        store
            .execute("INSERT INTO session VALUES (?1, NULL, ?2, 'lane', NULL, ?3, ?3)", params![id, cwd, now])
            .unwrap();
        let messages = [("user", &prompt), ("assistant", &call), ("assistant", &reply)].repeat(EXCHANGES);
        for (at, (role, part)) in (0..).zip(messages) {
            let (message, data) = (format!("msg_{id}_{at:03}"), json!({"role": role, "finish": "stop"}).to_string());
            store
                .execute("INSERT INTO message VALUES (?1, ?2, ?3, ?3, ?4)", params![message, id, now + at, data])
                .unwrap();
            store
                .execute("INSERT INTO part VALUES (?1, ?1, ?2, ?3, ?4)", params![message, id, now, part.to_string()])
                .unwrap();
        }
    }
    store.execute_batch("COMMIT").unwrap();
}
