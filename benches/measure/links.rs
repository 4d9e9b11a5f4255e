//! Mail between hosts, through a real `sshd` and a real `nats-server` on loopback.

use std::collections::HashMap;
use std::fs;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::bench::*;

const ROUNDS: usize = 30;
const PAUSE: Duration = Duration::from_millis(100);
const MAX_IDLE_MB: f64 = 15.0;

pub fn run() {
    over_ssh();
    over_a_hub();
}

/// Makes `ssh devbox` in `near` reach `far`, with the files of neither real home.
fn start_sshd(near: &Home, far: &Home) -> Watcher {
    let (own, other, path) = (near.path(""), far.path(""), std::env::var("PATH").unwrap());
    let (own, other) = (own.display(), other.display());
    time(&mut near.sh(&format!(
        "mkdir -p /run/sshd && ssh-keygen -q -t ed25519 -N '' -f key && echo devbox $(cat key.pub) >known
        printf '%s\\n' 'ListenAddress 127.0.0.1:2222' 'HostKey {own}/key' 'AuthorizedKeysFile {own}/key.pub' 'PidFile none' \\
            'UsePAM no' 'StrictModes no' 'PermitUserRC no' 'SetEnv HOME={other} PATH={path}' >sshd_config
        printf '%s\\n' 'HostName 127.0.0.1' 'Port 2222' 'HostKeyAlias devbox' 'IdentityFile {own}/key' 'IdentitiesOnly yes' \\
            'IdentityAgent none' 'UserKnownHostsFile {own}/known' 'GlobalKnownHostsFile /dev/null' >ssh_config"
    )));
    let server = Watcher::start(&mut near.cmd(&format!("sshd -D -f {own}/sshd_config")));
    until(|| TcpStream::connect("127.0.0.1:2222").is_ok());
    server
}

fn over_ssh() {
    let (near, far) = (Home::new(), Home::new());
    let _server = start_sshd(&near, &far);
    let _master = Watcher::start(&mut near.cmd("ssh -F ssh_config -S master -M -N devbox"));
    until(|| near.path("master").exists());
    time(&mut near.cmd("ccmail link add devbox --as laptop -- ssh -F ssh_config devbox"));
    let (link, api) = (start_link(&near), far.watch("api --json"));
    let [by_link, by_ssh] =
        latencies(&near, &api, ["ccsend api@devbox", "ssh -F ssh_config -S master devbox ccsend api"]);
    figure("ssh link: from spawn to the far watcher's output", by_link, "ms");
    figure("ssh HOST ccsend, over a warm ControlMaster", by_ssh, "ms");
    target("times sooner", by_ssh / by_link, 3.0..);
    target("the link's process at rest, MB", resident_mb(link.child.id()), ..MAX_IDLE_MB);
    attachment(&near, &api, by_link);
    target("the link's process after that, MB", resident_mb(link.child.id()), ..MAX_IDLE_MB);
}

fn start_hub(home: &Home, hosts: &[String]) -> Watcher {
    let hub =
        Watcher::start(&mut home.cmd(&format!("ccmail link hub hub --listen 127.0.0.1:4222 {}", hosts.join(" "))));
    hub.arrival("the hub is ready");
    hub
}

fn join(hub: &Home, host: &str) -> Home {
    let home = Home::new();
    time(home.cmd("ccmail link join --allow send").arg(hub.path(&format!("hub/{host}.invite"))));
    home
}

/// Takes over from the process that was started on demand.
fn start_link(home: &Home) -> Watcher {
    let link = Watcher::start(&mut home.cmd("ccmail link run"));
    let holder = format!("\"pid\":{}", link.child.id());
    until(|| fs::read_to_string(home.path(".claude/mailbox/link---.armed")).is_ok_and(|lease| lease.contains(&holder)));
    link
}

fn over_a_hub() {
    let hub = Home::new();
    let _hub = start_hub(&hub, &["laptop", "devbox"].map(str::to_owned));
    let (near, far) = (join(&hub, "laptop"), join(&hub, "devbox"));
    let (links, api) = ([start_link(&near), start_link(&far)], far.watch("api --json"));
    until(|| near.output(&mut near.cmd("ccmail link --json")).contains("\"up\""));
    let [latency] = latencies(&near, &api, ["ccsend api@devbox"]);
    figure("hub: from spawn to the far watcher's output", latency, "ms");
    target("the link's process and its carrier at rest, MB", with_children_mb(links[0].child.id()), ..MAX_IDLE_MB);
    attachment(&near, &api, latency);
}

fn latency(home: &Home, watcher: &Watcher, sender: &str, text: &str) -> f64 {
    let started = Instant::now();
    time(home.cmd(sender).arg(text));
    millis(watcher.arrival(text) - started)
}

/// The median for each sender, which take turns.
fn latencies<const N: usize>(home: &Home, watcher: &Watcher, senders: [&str; N]) -> [f64; N] {
    let round = |number: usize| {
        senders.map(|sender| {
            std::thread::sleep(PAUSE);
            latency(home, watcher, sender, &format!("message-{number}-"))
        })
    };
    let rounds: Vec<[f64; N]> = (0..=ROUNDS).map(round).skip(1).collect();
    std::array::from_fn(|at| median(rounds.iter().map(|round| round[at]).collect()))
}

/// Another sender goes on sending for as long as the largest attachment is on its way.
fn attachment(home: &Home, watcher: &Watcher, usual_ms: f64) {
    time(&mut home.sh("head -c 16777216 /dev/urandom >large"));
    let (started, mut delays) = (Instant::now(), Vec::new());
    time(&mut home.cmd("ccsend api@devbox --as bulky --attach large bulk"));
    let mut crossed_at = None;
    while crossed_at.is_none() {
        let sent_at = Instant::now();
        time(&mut home.cmd("ccsend api@devbox --as other small"));
        for (at, line) in &watcher.lines {
            if line.contains("bulky") {
                crossed_at = Some(at);
            } else {
                delays.push(millis(at - sent_at));
                break;
            }
        }
    }
    figure("a 16 MiB attachment crosses in", millis(crossed_at.unwrap() - started), "ms");
    target("other messages that overtook it", (delays.len() - 1) as f64, 1.0..);
    figure("their median latency, times the usual", median(delays.clone()) / usual_ms, "");
    figure("the longest", delays.into_iter().fold(0.0, f64::max), "ms");
}

fn resident_mb(pid: u32) -> f64 {
    process_status(pid, "VmRSS") / 1024.0
}

fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn with_children_mb(pid: u32) -> f64 {
    resident_mb(pid) + children(pid).into_iter().map(resident_mb).sum::<f64>()
}

/// Every host sends to every other.
pub fn fleet() {
    const HOSTS: usize = 50;
    const MESSAGES: usize = 100_000;
    const SENDERS: usize = 5;
    let (hub_home, names) = (Home::new(), Vec::from_iter((0..HOSTS).map(|number| format!("host{number}"))));
    let hub = start_hub(&hub_home, &names);
    let server = children(hub.child.id())[0];
    let empty_mb = resident_mb(server);
    let homes: Vec<Home> = names.iter().map(|name| join(&hub_home, name)).collect();
    let links: Vec<Watcher> = homes.iter().map(start_link).collect();
    let watchers: Vec<Watcher> = homes.iter().map(|home| home.watch("api --json")).collect();
    homes.iter().for_each(|home| until(|| !home.output(&mut home.cmd("ccmail link --json")).contains("\"down\"")));
    figure("the server with 50 hosts' streams, and none connected", empty_mb, "MB");
    figure("with all connected", resident_mb(server), "MB");

    let (sent, started, cpu_before) = (AtomicUsize::new(0), Instant::now(), cpu_seconds(server));
    let (mut arrived, mut latest, mut faults, mut footprints) = (vec![false; MESSAGES], HashMap::new(), 0, Vec::new());
    let route = |number: usize| (number % HOSTS, (number + 1 + number / HOSTS % (HOSTS - 1)) % HOSTS);
    let mut collect = || {
        for (_, line) in watchers.iter().flat_map(|watcher| watcher.lines.try_iter()) {
            let message: Value = serde_json::from_str(&line).unwrap();
            let number: usize = message["body"].as_str().unwrap().parse().unwrap();
            let is_repeat = std::mem::replace(&mut arrived[number], true);
            let is_wrong = if is_repeat {
                message["redelivered"] != true
            } else {
                latest.insert(route(number), number) > Some(number)
            };
            faults += usize::from(is_wrong);
        }
        arrived.iter().filter(|known| !**known).count()
    };
    std::thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (homes, sent) = (&homes, &sent);
            scope.spawn(move || {
                for number in (sender..MESSAGES).step_by(SENDERS) {
                    let (from, to) = route(number);
                    time(&mut homes[from].cmd(&format!("ccsend api@host{to} --as script --force {number}")));
                    sent.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        while sent.load(Ordering::Relaxed) < MESSAGES {
            std::thread::sleep(Duration::from_secs(1));
            collect();
            let mean = links.iter().map(|link| with_children_mb(link.child.id())).sum::<f64>() / HOSTS as f64;
            footprints.push([mean, resident_mb(server)]);
        }
    });
    until(|| collect() == 0);
    figure("100,000 messages among 50 hosts, none lost", started.elapsed().as_secs_f64(), "s");
    target("out of order, or repeated with no label", faults as f64, ..=0.0);
    figure(
        "the server's CPU time for each message",
        (cpu_seconds(server) - cpu_before) * 1000.0 / MESSAGES as f64,
        "ms",
    );
    for (at, what) in ["a host's link and carrier", "the server"].into_iter().enumerate() {
        let tenth = |tenth: usize| {
            median(footprints.chunks(footprints.len() / 10).nth(tenth).unwrap().iter().map(|one| one[at]).collect())
        };
        figure(&format!("{what}, in the last tenth"), tenth(9), "MB");
        target("  over the fifth tenth", tenth(9) / tenth(4), ..=1.1);
    }
}
