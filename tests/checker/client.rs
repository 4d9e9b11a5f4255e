//! A stand-in for Claude Code: a process, its registry entry, its SessionStart hook and its transcripts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::generator::Mood;
use super::history::{Party, Receipt, Session, UNATTENDED};
use super::machine::{Machine, read_line};
use super::output::Item;
use super::recorder::Recorder;

pub struct Client<'a> {
    machine: &'a Machine,
    recorder: &'a Recorder,
    number: usize,
    /// A shell, so that the hook can run as its child.
    process: Child,
    started_at_ms: i64,
    /// Every session that it has had, oldest first.
    pub sessions: Vec<String>,
    current: String,
    /// The earlier sessions whose mail is certain to be the current one's.
    predecessors: Vec<String>,
    /// How many conversation records each transcript has.
    records: HashMap<String, usize>,
    mood: Mood,
    queue: Vec<Item>,
}

impl<'a> Client<'a> {
    pub fn start(machine: &'a Machine, recorder: &'a Recorder, number: usize) -> Client<'a> {
        let mut client = Client {
            machine,
            recorder,
            number,
            process: spawn_shell(machine, number),
            started_at_ms: machine.now().as_millisecond(),
            sessions: Vec::new(),
            current: String::new(),
            predecessors: Vec::new(),
            records: HashMap::new(),
            mood: Mood::Show,
            queue: Vec::new(),
        };
        client.open_new_session();
        client.announce("startup");
        client
    }

    pub fn session(&self) -> Session {
        Session { party: Party::Agent(self.number), id: self.current.clone() }
    }

    /// Whether mail for the session `id` is certain to be this conversation's own.
    pub fn owns(&self, id: &str) -> bool {
        self.current == id || self.predecessors.iter().any(|earlier| earlier == id)
    }

    pub fn own_ids(&self) -> Vec<String> {
        self.predecessors.iter().chain([&self.current]).cloned().collect()
    }

    /// Makes `command` one that the session's Bash tool runs.
    pub fn adopt(&self, command: &mut Command) {
        command.env("CLAUDE_CODE_SESSION_ID", &self.current).env("CLAUDE_PID", self.process.id().to_string());
    }

    /// `/clear`. Arming the old id undoes its forwarding, which a running watcher may be just about to do.
    pub fn clear(&mut self, is_watched: bool) {
        self.predecessors.push(self.current.clone());
        if is_watched {
            self.predecessors.clear();
        }
        self.open_new_session();
        self.announce("clear");
    }

    /// `/resume`.
    pub fn resume(&mut self, id: &str) {
        self.predecessors.clear();
        id.clone_into(&mut self.current);
        self.announce("resume");
    }

    /// Dies with whatever it had queued, and starts again in the same session.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.started_at_ms) =
            (spawn_shell(self.machine, self.number), self.machine.now().as_millisecond());
        self.announce("resume");
    }

    pub fn set_mood(&mut self, mood: Mood) {
        self.mood = mood;
        if mood != Mood::Queue {
            for event in std::mem::take(&mut self.queue) {
                self.append(json!({"type": "queue-operation", "operation": "remove", "content": notification(&event)}));
                self.receive(event);
            }
        }
        self.register();
    }

    /// Takes an event from the session's monitor.
    pub fn receive(&mut self, event: Item) {
        let content = notification(&event);
        match self.mood {
            Mood::Show => {
                let origin = json!({"kind": "task-notification"});
                self.record(json!({"type": "user", "message": {"content": content}, "origin": origin}));
                self.reply(&[event]);
            }
            Mood::Queue => {
                self.append(json!({"type": "queue-operation", "operation": "enqueue", "content": content}));
                self.queue.push(event);
            }
            Mood::Drop => {}
        }
    }

    /// Shows the model what a Bash call printed.
    pub fn show_tool_result(&mut self, line: &str, output: &[Item]) {
        let call = format!("toolu{}", self.recorder.tick());
        let tool_use = json!({"type": "tool_use", "id": call, "name": "Bash", "input": {"command": line}});
        self.record(json!({"type": "assistant", "message": {"id": call, "content": [tool_use]}}));
        let text: String = output.iter().map(|item| item.text.as_str()).collect();
        let result = json!({"type": "tool_result", "tool_use_id": call, "content": text});
        self.record(json!({"type": "user", "message": {"content": [result]}}));
        self.reply(output);
    }

    /// Has a turn that its human starts, and that ends in `words`.
    pub fn finish(&mut self, words: &str) {
        self.record(json!({"type": "user", "message": {"role": "user", "content": "finish"}}));
        self.reply_with(words, &[]);
    }

    /// Ends the turn in which the model was given `shown`.
    fn reply(&mut self, shown: &[Item]) {
        self.reply_with("ok", shown);
    }

    fn reply_with(&mut self, words: &str, shown: &[Item]) {
        let start = self.recorder.tick();
        let (content, usage) =
            (json!([{"type": "text", "text": words}]), json!({"input_tokens": 9, "output_tokens": 1}));
        let message =
            json!({"id": format!("msg{start}"), "content": content, "stop_reason": "end_turn", "usage": usage});
        self.record(json!({"type": "assistant", "message": message}));
        let span = self.recorder.since(start);
        let whole = shown.iter().filter_map(|item| item.printed.as_ref()).filter(|printed| printed.whole);
        self.recorder.history().receipts.extend(whole.map(|printed| Receipt { span, message: printed.token }));
    }

    fn open_new_session(&mut self) {
        self.current = format!("a{}{:06x}-0000-4000-8000-000000000000", self.number, self.sessions.len());
        self.sessions.push(self.current.clone());
        self.machine.replace(&self.transcript(), "");
        self.record(json!({"type": "user", "message": {"role": "user", "content": "carry on"}}));
        // One title has a word that is also a name, which may be another session's.
        let title = if self.number == 0 { "Schema for the web app" } else { "Other work" };
        self.append(json!({"type": "custom-title", "customTitle": title}));
    }

    /// Updates the registry and runs the SessionStart hook. With no socket to post to, the hook returns at once.
    fn announce(&mut self, source: &str) {
        self.queue.clear();
        self.register();
        let (id, payload) = (&self.current, json!({"session_id": self.current, "source": source}));
        let hook = format!("CLAUDE_PID=$$ CLAUDE_CODE_SESSION_ID={id} ccarm --via socket");
        writeln!(self.process.stdin.as_ref().unwrap(), "echo '{payload}' | {hook} 2>&1; echo exit $?").unwrap();
        let said = read_line(self.process.stdout.as_mut().unwrap());
        assert_eq!(said.as_deref(), Some("exit 0"), "the SessionStart hook failed");
    }

    fn register(&self) {
        let (pid, status) = (self.process.id(), if self.mood == Mood::Queue { "busy" } else { "idle" });
        let entry = json!({
            "pid": pid,
            "sessionId": self.current,
            "cwd": self.machine.path("project"),
            "procStart": start_time(pid),
            "startedAt": self.started_at_ms,
            "status": status,
            "statusUpdatedAt": self.machine.now().as_millisecond(),
        });
        self.machine.replace(&format!(".claude/sessions/{pid}.json"), &entry.to_string());
    }

    fn transcript(&self) -> String {
        let project = self.machine.path("project").to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        format!(".claude/projects/{project}/{}.jsonl", self.current)
    }

    /// Appends a conversation record, with the fields that all of them have.
    fn record(&mut self, mut record: Value) {
        let count = self.records.entry(self.current.clone()).or_default();
        *count += 1;
        record["parentUuid"] = json!(format!("u{}", *count - 1));
        record["uuid"] = json!(format!("u{count}"));
        record["timestamp"] = json!(format!("{:.3}", self.machine.now()));
        record["cwd"] = json!(self.machine.path("project"));
        record["sessionId"] = json!(self.current);
        self.append(record);
    }

    fn append(&self, record: Value) {
        let mut transcript = File::options().append(true).open(self.machine.path(&self.transcript())).unwrap();
        transcript.write_all(format!("{record}\n").as_bytes()).unwrap();
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn_shell(machine: &Machine, number: usize) -> Child {
    let flags = if Party::Agent(number) == UNATTENDED { "-s -- --dangerously-skip-permissions" } else { "" };
    machine.command(&format!("/bin/sh {flags}")).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

/// Field 22 of the process's `stat`. Where there is no `/proc`, ccmail goes by `startedAt` instead.
fn start_time(pid: u32) -> String {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(19)).unwrap_or("0").to_owned()
}

fn notification(event: &Item) -> String {
    let event = event.text.trim().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(
        "<task-notification>\n<summary>Monitor event: \"mail\"</summary>\n<event>{event}</event>\n</task-notification>"
    )
}
