//! One send, beside the floor and hcom.

use std::time::{Duration, Instant};

use crate::bench::*;

const ROUNDS: usize = 60;
/// Every watcher is back at rest by then. hcom's has to start again after each message.
const PAUSE: Duration = Duration::from_millis(150);

pub fn speed() {
    let [floor, hcom, latency] = compare(&Home::new());
    target("send, times the floor's", floor, ..=1.5);
    target("send, times faster than hcom's", hcom, 3.0..);
    target("latency, times faster than hcom's", latency, 4.0..);
}

/// Returns a send's time over the floor's, and hcom's time and latency over ours.
fn compare(home: &Home) -> [f64; 3] {
    time(&mut home.sh("mkdir -p .hcom/.tmp/flags && touch .hcom/.tmp/flags/update_check && hcom start --as luna"));
    let mut watchers = [
        Watcher::start(&mut home.cmd("floor watch floor.inbox")),
        home.watch("luna"),
        Watcher::start(&mut home.sh("while hcom listen --name luna --json; do :; done")),
    ];
    let senders = ["floor send floor.inbox", "ccsend luna", "hcom send --from s1 @luna --"];
    let (mut sends, mut latencies) = (<[Vec<f64>; 3]>::default(), <[Vec<f64>; 3]>::default());
    for round in 0..ROUNDS / 6 * 7 {
        // ccarm paces a run of messages, and this measures lone ones. A new watcher's first is a warm-up for all three.
        if round % 7 == 0 {
            watchers[1] = home.watch("luna");
        }
        for (at, sender) in senders.iter().enumerate() {
            std::thread::sleep(PAUSE);
            let (text, mut command) = (format!("message-{round}-"), home.cmd(sender));
            command.arg(&text);
            let (started, sent) = (Instant::now(), time(&mut command));
            let latency = millis(watchers[at].arrival(&text) - started);
            if round % 7 > 0 {
                sends[at].push(sent);
                latencies[at].push(latency);
            }
        }
    }
    let (sends, latencies) = (sends.map(median), latencies.map(median));
    for (at, name) in ["floor", "ccsend", "hcom"].iter().enumerate() {
        figure(&format!("{name}: send"), sends[at], "ms");
        figure(&format!("{name}: from spawn to the watcher's output"), latencies[at], "ms");
    }
    [sends[1] / sends[0], sends[2] / sends[1], latencies[2] / latencies[1]]
}

/// The hook of a tool call, in a session that has a watcher and no mail.
pub fn hook() {
    const SESSION: &str = "a0000000-0000-4000-8000-000000000000";
    let home = Home::new();
    let _watchers: Vec<Watcher> =
        (0..20).map(|lane| home.watch(&format!("lane{lane}"))).chain([home.watch(SESSION)]).collect();
    let payload = serde_json::json!({
        "session_id": SESSION, "hook_event_name": "PostToolBatch", "cwd": "/work",
        "tool_calls": [{"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_response": "a file\n".repeat(300)}],
    });
    let before = |command: &str| {
        serde_json::json!({
            "session_id": SESSION, "hook_event_name": "PreToolUse", "cwd": "/work", "tool_name": "Bash", "tool_input": {"command": command},
        })
    };
    let payloads = [
        ("after", payload),
        ("before", before("cargo test 2>&1 | tail")),
        ("send", before("ccsend api --attach build.log see")),
    ];
    payloads.iter().for_each(|(name, payload)| std::fs::write(home.path(name), payload.to_string()).unwrap());
    let run = |(line, input): (&str, &str)| time(home.cmd(line).stdin(std::fs::File::open(home.path(input)).unwrap()));
    let call = "ccmail hook claude call";
    let runs = [("floor", "after"), (call, "after"), (call, "before"), (call, "send")];
    let rounds: Vec<[f64; 4]> = (0..1000).map(|_| runs.map(run)).collect();
    let [nothing, hook, passing, ruling] =
        [0, 1, 2, 3].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
    figure("a static program that does nothing", nothing, "ms");
    figure("the hook", hook, "ms");
    target("  times that", hook / nothing, ..=1.5);
    figure("the hook before another program's call", passing, "ms");
    figure("the hook before a send of a file", ruling, "ms");
}

pub fn history() {
    let (empty, full) = (Home::new(), Home::new());
    let _watchers = [empty.watch("luna --json"), full.watch("luna --json")];
    (0..10_000).for_each(|_| _ = time(&mut full.cmd("ccsend luna old")));
    time(&mut full.cmd("ccsend luna --wait last"));
    until(|| full.output(&mut full.sh("ls .claude/mailbox | grep inflight")).is_empty());
    // A history is old. The kernel is still writing this one out.
    time(&mut full.cmd("sync"));
    let [new, old] = race(300, [empty.cmd("ccsend luna hello"), full.cmd("ccsend luna hello")]);
    figure("back-to-back send, empty history", new, "ms");
    target("with 10,000 messages in the history, times that", old / new, ..=1.2);
    // Quiet mail is always proven.
    let [plain, proven] = race(300, [empty.cmd("ccsend luna hello"), empty.cmd("ccsend luna --no-wake hello")]);
    figure("a send that writes a proof, over one that does not", proven / plain, "times");
}
