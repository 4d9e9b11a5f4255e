//! Running Claude Code sessions, as their files show them, and what it costs to leave many of them alone.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bench::*;

pub fn session_id(number: usize) -> String {
    format!("{:08x}-0000-4000-8000-{number:012x}", 0xa000_0000 + number)
}

/// A session in the repository `proj`, with a process that stands for its client.
pub struct Lane {
    id: String,
    client: Watcher,
}

impl Lane {
    /// Starts `count` lanes, each of which has had one turn.
    pub fn start_all(home: &Home, count: usize) -> Vec<Lane> {
        time(&mut home.sh("git init -q proj && mkdir -p .claude/sessions .claude/projects/-proj"));
        let start = |number| {
            let lane = Lane { id: session_id(number), client: Watcher::start(&mut home.cmd("sleep 3600")) };
            lane.prompt(home);
            lane.finish(home, "ready");
            lane
        };
        (0..count).map(start).collect()
    }

    fn cmd(&self, home: &Home, line: &str) -> Command {
        let mut command = home.cmd(line);
        command.env("CLAUDE_CODE_SESSION_ID", &self.id).env("CLAUDE_PID", self.client.child.id().to_string());
        command
    }

    fn prompt(&self, home: &Home) {
        self.append(home, json!({"type": "user", "message": {"role": "user", "content": "go on"}}));
        self.set_status(home, "busy");
    }

    fn finish(&self, home: &Home, words: &str) {
        let message = json!({"id": words, "content": [{"type": "text", "text": words}], "stop_reason": "end_turn"});
        self.append(home, json!({"type": "assistant", "message": message}));
        self.set_status(home, "idle");
    }

    fn append(&self, home: &Home, mut record: Value) {
        record["timestamp"] = json!(engine::wording::rfc3339(mailbox_core::time::now()));
        record["cwd"] = json!(home.path("proj"));
        let path = home.path(&format!(".claude/projects/-proj/{}.jsonl", self.id));
        let mut transcript = std::fs::File::options().create(true).append(true).open(path).unwrap();
        transcript.write_all(format!("{record}\n").as_bytes()).unwrap();
    }

    fn set_status(&self, home: &Home, status: &str) {
        let pid = self.client.child.id();
        let start = session_core::process::Process::find(pid).unwrap().start.to_string();
        let entry = json!({
            "pid": pid, "sessionId": self.id, "cwd": home.path("proj"), "procStart": start, "status": status,
            "statusUpdatedAt": mailbox_core::time::now(),
        });
        std::fs::write(home.path("entry"), entry.to_string()).unwrap();
        std::fs::rename(home.path("entry"), home.path(&format!(".claude/sessions/{pid}.json"))).unwrap();
    }
}

pub fn run() {
    engine::platform::allow_many_open_files();
    let [(few, _), (many, told_after)] = [20, 200].map(leave_alone);
    figure("20 sessions: idle CPU, in percent of a core", few, "");
    target("200 sessions: the same", many, ..10.0);
    target("the ratio", many / few, ..=12.0);
    target("a finished lane of 200 is told of after at most, s", told_after, ..=5.0);
}

/// Each lane is in a long turn, with a message that it has not seen, and a lead watches them all.
///
/// Returns the CPU that all the watchers use, and the longest wait for a notice.
fn leave_alone(count: usize) -> (f64, f64) {
    const SPAN: Duration = Duration::from_secs(40);
    let home = Home::new();
    let lanes = Lane::start_all(&home, count);
    let arm = |lane: &Lane| {
        lane.prompt(&home);
        let watcher = Watcher::start(&mut lane.cmd(&home, "ccarm"));
        home.await_lease(&lane.id, watcher.child.id());
        watcher
    };
    let watchers: Vec<Watcher> = lanes.iter().map(arm).collect();
    time(&mut home.cmd("ccsend @all unseen"));
    let lead = home.watch("lead --json");
    time(home.cmd("ccmail watch @repo --as lead").current_dir(home.path("proj")));
    let read = |watcher: &Watcher| -> String {
        let mut frame = String::new();
        while !frame.contains("[end of") {
            frame += &(watcher.lines.recv().unwrap().1 + "\n");
        }
        frame
    };
    let frames: Vec<String> = watchers.iter().map(read).collect();
    // A watcher looks for a receipt more often while its message is new.
    std::thread::sleep(Duration::from_secs(10));

    let cpu = || watchers.iter().chain([&lead]).map(|watcher| cpu_seconds(watcher.child.id())).sum::<f64>();
    let before = cpu();
    std::thread::sleep(SPAN);
    let percent = (cpu() - before) / SPAN.as_secs_f64() * 100.0;

    let tell = |(number, (lane, frame)): (usize, (&Lane, String))| {
        // Each finishes at another point between two of the lead's looks.
        std::thread::sleep(Duration::from_millis(number as u64 * 330));
        lane.append(&home, json!({"type": "user", "message": {"content": frame}, "origin": {"kind": "peer"}}));
        let (words, started) = (format!("lane {number} is done"), Instant::now());
        lane.finish(&home, &words);
        (lead.arrival(&words) - started).as_secs_f64()
    };
    (percent, lanes.iter().zip(frames).enumerate().take(6).map(tell).fold(0.0, f64::max))
}
