//! How each command's work and memory grow with the mailbox.
//!
//! Work is CPU time, since a send's elapsed time is mostly the disk's. It is what bash reports for the command under
//! GNU `time`, which adds about a millisecond and gives the peak memory. GNU `time` itself counts only hundredths.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use xxhash_rust::xxh64::xxh64;

use crate::bench::*;
use crate::lanes::{Lane, session_id};

const ROUNDS: usize = 3;
/// What ten times the size may cost.
const MAX_RATIO: f64 = 12.0;
const MAX_LISTING_MB: f64 = 50.0;
/// A command that takes longer is killed, and counts as a miss.
const MAX_CPU_SECONDS: u32 = 60;

const MAILBOX: &str = ".claude/mailbox";
const BODY: &str = "The schema has changed, so rebase on main and run the migrations before you go on";

/// One command to measure. Its lines are for bash, where `$OWN` and `$OTHER` are two sessions, `$OLD` is a delivered
/// message, and `$NEW` is what `before` printed.
#[derive(Clone, Copy)]
pub struct Step {
    pub line: &'static str,
    /// Runs first in each round, and is not measured.
    pub before: &'static str,
    pub exit: i32,
    /// Whether it goes through all the history, and has to do so in bounded memory.
    pub lists: bool,
    /// Whether it can be measured only once.
    pub destroys: bool,
}

pub const fn step(line: &'static str) -> Step {
    Step { line, before: ":", exit: 0, lists: false, destroys: false }
}

const fn listing(line: &'static str) -> Step {
    Step { lists: true, ..step(line) }
}

const TOP: &str = "ccmail top";
const SEND_TO_SELF: &str = "ccsend $OWN --as script --json hello | cut -d'\"' -f4";

const STEPS: &[Step] = &[
    step("ccsend $OTHER hello"),
    step("ccsend $OTHER --key $RANDOM hello"),
    step("ccsend $OTHER --re $OLD hello"),
    step("ccsend 'lane 1' hello"),
    Step { exit: 4, ..step("ccsend $OTHER --wait --timeout 0 hello") },
    Step { exit: 4, ..step("ccsend $OTHER --ask --timeout 0 why") },
    step("ccsend --list"),
    Step { exit: 1, ..step("ccsend --self --as script") },
    Step { exit: 1, ..step("ccsend --ping --as script") },
    step("ccsend $OTHER --arm"),
    step("ccmail status $OLD"),
    Step { exit: 1, ..step("ccmail status zzzzzzzzzzzz") },
    step("ccmail show $OLD"),
    Step { before: SEND_TO_SELF, ..step("ccmail cancel $NEW") },
    listing("ccmail log"),
    listing("ccmail log --last 1"),
    listing("ccmail log --json"),
    listing("ccmail log --thread $OLD"),
    listing("ccmail log $OTHER"),
    listing(TOP),
    Step { exit: 1, ..listing("ccmail doctor") },
    Step { before: SEND_TO_SELF, ..step("ccmail inbox") },
    Step { before: "ccmail name api --as $OTHER --force", ..step("ccmail name api --force") },
    Step { exit: 3, ..step("ccmail wait $OTHER") },
    step("ccmail whoami"),
    step("./gemini -c 'ccmail hook gemini step <payload; exit'"),
    step("ccmail gc"),
    step("ccsend @all hello"),
    Step { destroys: true, ..step("ccmail gc --older-than 0") },
];

const RESTORE: &str = "rm -r .claude/mailbox && cp -a waiting .claude/mailbox";
const RESTORE_AND_MOVE: &str = "rm -r .claude/mailbox && cp -a waiting .claude/mailbox && ccmail name api --as next";

const MOVE_STEPS: &[Step] = &[
    Step { before: RESTORE, ..step("ccmail name api --as next") },
    Step { before: RESTORE_AND_MOVE, ..step("ccmail gc") },
    // A watcher prunes for a moment at each heartbeat, and finishes the session that it has begun.
    Step { before: RESTORE_AND_MOVE, ..step("ccarm bystander --timeout 0") },
];

const RUNNING_STEPS: &[Step] = &[
    Step { before: "ls .claude/projects/-proj | cut -c1-8 | tail -n +2", ..step("ccmail wait $NEW") },
    Step { before: "ccmail watch --stop", ..step("env -C proj ccmail watch @repo") },
    Step {
        before: "ccsend @all --as script --force --no-wake --json x | head -1 | cut -d'\"' -f4",
        ..step("ccmail cancel $NEW --all")
    },
];

pub fn run() {
    let template = Template::new();
    compare("100 and 1,000 sessions, with 10 messages each", [100, 1000].map(|count| template.fill(count, 10)), STEPS);
    compare("10,000 and 100,000 messages, in 10 sessions", [1000, 10_000].map(|each| template.fill(10, each)), STEPS);
    engine::platform::allow_many_open_files();
    let homes = [Home::new(), Home::new()];
    let _lanes = [Lane::start_all(&homes[0], 50), Lane::start_all(&homes[1], 500)];
    compare("50 and 500 running sessions", homes, RUNNING_STEPS);
    compare("a name that moves with 70 and 700 messages waiting", [70, 700].map(waiting_for_a_name), MOVE_STEPS);
}

pub fn compare(title: &str, homes: [Home; 2], steps: &[Step]) {
    println!("  {title}: CPU time and peak memory at each size, and the ratio of the times");
    for step in steps {
        let rounds: Vec<[Cost; 2]> = (0..if step.destroys { 1 } else { ROUNDS })
            .map(|_| homes.each_ref().map(|home| measure(home, step)))
            .collect();
        let [small, large] = [0, 1].map(|size| Cost {
            cpu_ms: median(rounds.iter().map(|round| round[size].cpu_ms).collect()),
            peak_mb: median(rounds.iter().map(|round| round[size].peak_mb).collect()),
        });
        target(&format!("{:<54}{small}{large}", step.line), large.cpu_ms / small.cpu_ms, ..=MAX_RATIO);
        if step.lists {
            target(&format!("{:<98}", "  its peak memory, MB"), large.peak_mb, ..MAX_LISTING_MB);
        }
    }
}

struct Cost {
    cpu_ms: f64,
    peak_mb: f64,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:>9.0} ms {:>6.1} MB", self.cpu_ms, self.peak_mb)
    }
}

/// Runs a step as session 0.
fn measure(home: &Home, step: &Step) -> Cost {
    let (own, other, old, Step { line, before, .. }) = (session_id(0), session_id(1), message_id(1, 0), step);
    let output = if *line == TOP { "" } else { ">output" };
    // A lease that `--once` left makes its session reachable for ten minutes.
    let script = format!(
        "OWN={own} OTHER={other} OLD={old} TIMEFORMAT='%3U %3S'
        export CLAUDE_CODE_SESSION_ID=$OWN
        touch -c {MAILBOX}/*.armed
        NEW=$({before})
        ulimit -t {MAX_CPU_SECONDS}
        {{ time command time -q -f '%M %x' -o peak {line} {output} 2>errors; }} 2>times
        mv times measured"
    );
    fs::write(home.path("step"), script).unwrap();
    if *line == TOP {
        until_first_frame(home);
    } else {
        time(&mut home.cmd("bash step"));
    }
    let numbers = |name: &str| -> Vec<f64> {
        let text = fs::read_to_string(home.path(name)).unwrap();
        fs::remove_file(home.path(name)).unwrap();
        text.split_whitespace().map(|number| number.parse().unwrap()).collect()
    };
    let (cpu_seconds, peak) = (numbers("measured").iter().sum::<f64>(), numbers("peak"));
    let peak_mb = peak[0] / 1024.0;
    if cpu_seconds > f64::from(MAX_CPU_SECONDS - 1) {
        return Cost { cpu_ms: f64::INFINITY, peak_mb };
    }
    assert_eq!(peak[1] as i32, step.exit, "{line}: {}", fs::read_to_string(home.path("errors")).unwrap());
    Cost { cpu_ms: (cpu_seconds * 1000.0).max(1.0), peak_mb }
}

/// Runs the step in a terminal, and quits `top` once it shows mail.
fn until_first_frame(home: &Home) {
    let (tmux, has_ended) = (Tmux(home), || home.path("measured").exists());
    tmux.run("new-session -d -x 160 -y 50 bash step");
    until(|| has_ended() || tmux.run("capture-pane -p").contains("queued"));
    tmux.run("send-keys q");
    until(has_ended);
    until(|| tmux.run("list-sessions").is_empty());
}

/// A tmux server of the home's own. It is ended when dropped.
struct Tmux<'a>(&'a Home);

impl Tmux<'_> {
    fn run(&self, arguments: &str) -> String {
        self.0.output(&mut self.0.cmd(&format!("tmux -f /dev/null -S tmux.sock {arguments}")))
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run("kill-server");
    }
}

fn message_id(session: usize, number: usize) -> String {
    format!("{session:05}m{number:06}")
}

fn write(home: &Home, relative: &str, content: &str) {
    let path = home.path(relative);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap()).unwrap();
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(path).unwrap();
    file.write_all(content.as_bytes()).unwrap();
}

/// What the binaries wrote for one delivered message. Copying it is far quicker than sending 100,000.
struct Template {
    /// The message's record, whose first event holds its envelope.
    record: Vec<Value>,
    /// The lease that `ccarm --once` left.
    lease: String,
}

impl Template {
    fn new() -> Template {
        let (home, to) = (Home::new(), session_id(0));
        let sent = home.output(home.cmd(&format!("ccsend {to} --as script --force --json")).arg(BODY));
        let id = serde_json::from_str::<Value>(&sent).unwrap()["id"].as_str().unwrap().to_owned();
        assert!(home.output(&mut home.cmd(&format!("ccarm {to} --once"))).contains(BODY));
        let read = |name: String| fs::read_to_string(home.path(MAILBOX).join(name)).unwrap();
        let record = read(format!("msgs/{to}/{id}.log"));
        Template {
            record: record.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
            lease: read(format!("{to}.armed")),
        }
    }

    /// A home with Claude Code sessions that have `each` messages, of which the last one waits.
    ///
    /// There is no registry, so their status is unknown. A session that is known to have stopped takes no mail.
    fn fill(&self, sessions: usize, each: usize) -> Home {
        let (home, mut record) = (Home::new(), self.record.clone());
        let first_sent_at = record[0]["envelope"]["sent_at"].as_u64().unwrap() - (sessions * each) as u64;
        for session in 0..sessions {
            let to = session_id(session);
            write(&home, &format!(".claude/projects/-proj/{to}.jsonl"), &transcript(session));
            write(&home, &format!("{MAILBOX}/{to}.armed"), &self.lease);
            for number in 0..each {
                let (id, sent_at) = (message_id(session, number), first_sent_at + (number * sessions + session) as u64);
                let envelope = &mut record[0]["envelope"];
                (envelope["id"], envelope["to"]) = (json!(id), json!(to));
                (envelope["sent_at"], envelope["seq"]) = (json!(sent_at), json!(sent_at * 1000));
                write(&home, &format!("{MAILBOX}/msgs/{to}/{id}.md"), BODY);
                if number + 1 == each {
                    write(&home, &format!("{MAILBOX}/{to}.inbox"), &inbox_line(envelope));
                } else {
                    let events: String = record.iter().map(|event| format!("\n{event}")).collect();
                    write(&home, &format!("{MAILBOX}/msgs/{to}/{id}.log"), &events);
                }
            }
        }
        // A hook looks for its agent among its ancestors, by name.
        time(&mut home.sh("ln -s /bin/sh gemini"));
        write(&home, "payload", &json!({"session_id": "hooked"}).to_string());
        time(&mut home.cmd("ccsend --list"));
        let last = message_id(sessions - 1, each - 1);
        assert_eq!(home.output(&mut home.cmd(&format!("ccmail show {last} --raw"))), BODY);
        home
    }
}

fn transcript(session: usize) -> String {
    let prompt = json!({
        "type": "user", "uuid": "u1", "sessionId": session_id(session), "cwd": "/proj",
        "timestamp": "2020-01-01T00:00:00Z", "message": {"role": "user", "content": "start"},
    });
    format!("{prompt}\n{}\n", json!({"type": "custom-title", "customTitle": format!("lane {session}")}))
}

/// The line of `docs/protocol.md`, for an envelope of [`BODY`].
fn inbox_line(envelope: &Value) -> String {
    let payload = format!("{envelope}\n{BODY}");
    STANDARD.encode(format!("\x1eccmail/1 {:016x} {payload}", xxh64(payload.as_bytes(), 0))) + "\n"
}

/// A home where `count` messages wait for `@api`, whose holder has stopped. `waiting` is a copy of its mailbox.
fn waiting_for_a_name(count: usize) -> Home {
    let home = Home::new();
    time(&mut home.cmd("ccmail name api --as first"));
    for _ in 0..count {
        time(home.cmd("ccsend @api --force").arg(BODY));
    }
    time(&mut home.cmd(&format!("cp -a {MAILBOX} waiting")));
    home
}
