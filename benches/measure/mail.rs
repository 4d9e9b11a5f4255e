//! One send, beside the floor and hcom.

use std::time::{Duration, Instant};

use crate::bench::*;

const ROUNDS: usize = 60;
/// Every watcher is back at rest by then. hcom's has to start again after each message.
const PAUSE: Duration = Duration::from_millis(150);

pub fn speed() {
    let home = Home::new();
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
    target("send, times the floor's", sends[1] / sends[0], ..=2.5);
    target("send, times faster than hcom's", sends[2] / sends[1], 2.5..);
    target("latency, times faster than hcom's", latencies[2] / latencies[1], 2.5..);
    history();
}

fn history() {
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
}
