//! A Codex thread, written as `fixtures/recorded` shows that the client writes it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::util::*;

pub struct Rollout {
    pub id: String,
    pub path: PathBuf,
    locks: PathBuf,
}

impl Rollout {
    pub fn new(home: &Home, number: u32) -> Rollout {
        Rollout::with_header(home, ".codex", number, json!({"cwd": home.path("")}))
    }

    pub fn with_header(home: &Home, folder: &str, number: u32, header: Value) -> Rollout {
        let id = uuid(number);
        let path = home.write(&format!("{folder}/sessions/2026/12/23/rollout-2026-12-23T04-26-00-{id}.jsonl"), "");
        let rollout = Rollout { id, path, locks: home.path(folder).join("thread-writer-locks") };
        rollout.add("session_meta", header);
        rollout
    }

    /// Holds the thread's lock, as a client does.
    pub fn load(&self) -> File {
        std::fs::create_dir_all(&self.locks).unwrap();
        let lock = File::create(self.locks.join(format!("{}.lock", self.id))).unwrap();
        lock.lock().unwrap();
        lock
    }

    pub fn add(&self, kind: &str, payload: Value) -> &Self {
        let time = engine::wording::rfc3339(mailbox_core::time::now() + 5);
        let line = format!("{}\n", json!({"timestamp": time, "type": kind, "payload": payload}));
        File::options().append(true).open(&self.path).unwrap().write_all(line.as_bytes()).unwrap();
        self
    }

    pub fn event(&self, kind: &str) -> &Self {
        self.add("event_msg", json!({"type": kind}))
    }

    pub fn item(&self, role: &str, text: &str) -> &Self {
        self.add("response_item", json!({"type": "message", "role": role, "content": [{"text": text}]}))
    }

    pub fn prompt(&self, text: &str) -> &Self {
        self.event("task_started").item("user", text).add("event_msg", json!({"type": "user_message", "message": text}))
    }

    pub fn turn(&self, prompt: &str, reply: &str) -> &Self {
        self.prompt(prompt).add("event_msg", json!({"type": "agent_message", "message": reply}));
        self.item("assistant", reply).event("task_complete")
    }

    pub fn call(&self, command: &str) -> &Self {
        let arguments = json!({"cmd": command}).to_string();
        self.add(
            "response_item",
            json!({"type": "function_call", "name": "exec", "call_id": command, "arguments": arguments}),
        )
    }
}
