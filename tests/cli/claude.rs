//! The files of a Claude Code session, written as `fixtures/recorded` shows that the client writes them.

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::util::{Home, Ran, Run, Running, uuid};

pub struct Claude<'a> {
    pub home: &'a Home,
    pub id: String,
    pub cwd: PathBuf,
    pub transcript: PathBuf,
    /// Stands for the client's process.
    pub client: Option<Running>,
    records: Cell<u32>,
}

impl<'a> Claude<'a> {
    /// A session that is not running.
    pub fn stopped(home: &'a Home, number: u32) -> Claude<'a> {
        Claude::stopped_in(home, number, ".claude", home.path("proj"))
    }

    pub fn stopped_in(home: &'a Home, number: u32, account: &str, cwd: PathBuf) -> Claude<'a> {
        let id = uuid(number);
        std::fs::create_dir_all(home.path(account).join("sessions")).unwrap();
        let transcript =
            home.write(&format!("{account}/projects/{}/{id}.jsonl", agents::claude::homes::slug(&cwd)), "");
        Claude { home, id, cwd, transcript, client: None, records: Cell::new(0) }
    }

    pub fn running(home: &'a Home, number: u32) -> Claude<'a> {
        let mut session = Claude::stopped(home, number);
        session.start();
        session
    }

    /// Starts a client, killing any earlier one and leaving its registry entry behind.
    pub fn start(&mut self) {
        self.client = Some(self.home.spawn(&mut self.home.cmd("sleep 600")));
        self.set_status("idle");
    }

    pub fn pid(&self) -> u32 {
        self.client.as_ref().unwrap().child.id()
    }

    /// Its client's registry entry, relative to the home.
    pub fn entry(&self) -> String {
        format!(".claude/sessions/{}.json", self.pid())
    }

    pub fn set_status(&self, status: &str) {
        let (start, now) = (session_core::process::Process::find(self.pid()).unwrap().start, self.home.now());
        let entry = json!({"pid": self.pid(), "sessionId": self.id, "cwd": self.cwd, "procStart": start.to_string(), "startedAt": now, "status": status, "statusUpdatedAt": now});
        std::fs::rename(self.home.write(".claude/entry", entry.to_string()), self.home.path(&self.entry())).unwrap();
    }

    /// A command as the session's Bash tool runs it.
    pub fn cmd(&self, line: &str) -> Command {
        let mut command = self.home.cmd(line);
        command
            .env("CLAUDE_CODE_SESSION_ID", &self.id)
            .envs(self.client.as_ref().map(|client| ("CLAUDE_PID", client.child.id().to_string())));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.cmd(line).run()
    }

    pub fn watch(&self) -> Running {
        self.home.armed(&self.id, self.home.spawn(&mut self.cmd("ccarm")))
    }

    pub fn append(&self, record: Value) {
        std::fs::File::options()
            .append(true)
            .open(&self.transcript)
            .unwrap()
            .write_all(format!("{record}\n").as_bytes())
            .unwrap();
    }

    /// Appends a conversation record, with the fields that all of them have.
    pub fn record(&self, mut record: Value) {
        let number = self.records.replace(self.records.get() + 1);
        let time = engine::wording::rfc3339(self.home.now());
        for (key, value) in [
            ("parentUuid", json!(format!("u{number}"))),
            ("uuid", json!(format!("u{}", number + 1))),
            ("timestamp", json!(time)),
            ("cwd", json!(self.cwd)),
            ("sessionId", json!(self.id)),
        ] {
            record.as_object_mut().unwrap().entry(key).or_insert(value);
        }
        self.append(record);
    }

    pub fn title(&self, title: &str) -> &Self {
        self.append(json!({"type": "custom-title", "customTitle": title}));
        self
    }

    pub fn human(&self, text: &str) -> &Self {
        self.record(json!({"type": "user", "message": {"role": "user", "content": text}}));
        self
    }

    pub fn reply(&self, text: &str) -> &Self {
        let usage = json!({"input_tokens": 100, "output_tokens": 10});
        let message = json!({"id": format!("msg{}", self.records.get()), "content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": usage});
        self.record(json!({"message": message, "type": "assistant"}));
        self
    }

    /// Ends the turn in an API error.
    pub fn fail(&self, error: &str) -> &Self {
        let message = json!({"content": [{"type": "text", "text": error}]});
        self.record(json!({"type": "assistant", "isApiErrorMessage": true, "message": message}));
        self
    }

    /// Opens a dialog that asks the human.
    pub fn ask(&self, question: &str) {
        self.call("AskUserQuestion", json!({"questions": [{"question": question}]}));
        self.set_status("waiting");
    }

    pub fn call(&self, tool: &str, input: Value) -> String {
        let id = format!("toolu{}", self.records.get());
        self.record(json!({"message": {"id": id, "content": [{"type": "tool_use", "id": id, "name": tool, "input": input}]}, "type": "assistant"}));
        id
    }

    pub fn tool(&self, tool: &str, input: Value, output: &str) -> &Self {
        let call = self.call(tool, input);
        self.record(json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": call, "content": output}]}}));
        self
    }

    /// Runs a command as a Bash call, and returns what it printed.
    pub fn bash(&self, line: &str) -> String {
        let output = self.run(line).ok().out;
        self.tool("Bash", json!({"command": line}), &output);
        output
    }

    pub fn enqueue(&self, event: &str) -> &Self {
        self.append(json!({"type": "queue-operation", "operation": "enqueue", "content": notification(event)}));
        self
    }

    /// A monitor's event enters the conversation of an idle session.
    pub fn wake(&self, event: &str) -> &Self {
        self.record(json!({"type": "user", "message": {"content": notification(event)}, "origin": {"kind": "task-notification"}}));
        self
    }
}

pub fn notification(event: &str) -> String {
    let event = event.trim().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(
        "<task-notification>\n<summary>Monitor event: \"mail\"</summary>\n<event>{event}</event>\n</task-notification>"
    )
}
