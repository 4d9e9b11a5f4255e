//! Watchers: those that run until they are killed or superseded, and `--once`.

use std::io::{self, Write};
use std::process::Child;
use std::sync::Mutex;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::super::generator::{Hearing, PARTIES};
use super::super::history::{Digest, Party, Process, Ride, Session, Tick, Via};
use super::super::machine::{Appetite, Pipes, ending_of};
use super::super::output::{Item, Splitter};
use super::{Actor, Fault, Runner, flag};

/// How many of one party's watchers may run at once. The later one supersedes the earlier.
const MAX_PER_PARTY: usize = 2;
/// A watcher that is superseded at once may never be seen to hold the lease.
const ARM_WITHIN: Duration = Duration::from_secs(2);

struct Watcher<'scope> {
    party: Party,
    start: Tick,
    line: String,
    has_fault: bool,
    child: Child,
    /// Gives what the watcher wrote to standard error.
    reader: ScopedJoinHandle<'scope, Option<String>>,
}

/// The watchers that have been started and not yet waited for. Dropping this kills them.
pub(super) struct Watchers<'scope, 'env, 'a> {
    runner: &'env Runner<'a>,
    scope: &'scope Scope<'scope, 'env>,
    running: Mutex<Vec<Watcher<'scope>>>,
}

impl<'scope, 'env, 'a> Watchers<'scope, 'env, 'a> {
    pub fn new(runner: &'env Runner<'a>, scope: &'scope Scope<'scope, 'env>) -> Self {
        Watchers { runner, scope, running: Mutex::default() }
    }

    pub fn start(&self, party: Party, json: bool, fault: Fault<'_>) {
        let (runner, actor) = (self.runner, self.runner.act_as(party));
        let (mut command, line) = runner.command(Some(&actor), &command_line(&actor, json), fault);
        self.kill_all_but(MAX_PER_PARTY - 1, party);
        let start = runner.recorder.tick();
        let mut child = command.spawn().unwrap();
        let (pipes, mut splitter) = (Pipes::of(&mut child), Splitter::default());
        let reader = self.scope.spawn(move || {
            pipes.read(Appetite::All, None, |bytes| {
                splitter.feed(bytes).into_iter().for_each(|event| runner.take_event(party, start, json, event));
            })
        });
        let pid = child.id();
        self.running.lock().unwrap().push(Watcher { party, start, line, has_fault: fault.is_some(), child, reader });
        self.await_arming(&actor, pid);
    }

    /// Keeps the client in its session until the watcher has found it. The client is no ancestor of the watcher, as in
    /// a sandbox, so the two are matched by the session's id.
    fn await_arming(&self, actor: &Actor<'_>, pid: u32) {
        let Session { party: party @ Party::Agent(_), id } = &actor.session else { return };
        let lease = self.runner.machine_of(*party).path(&format!(".claude/mailbox/{id}.armed"));
        let has_armed = || std::fs::read_to_string(&lease).is_ok_and(|text| text.contains(&format!("\"pid\":{pid}}}")));
        let is_running = || {
            self.running
                .lock()
                .unwrap()
                .iter()
                .any(|watcher| watcher.child.id() == pid && !watcher.reader.is_finished())
        };
        let started = Instant::now();
        while !has_armed() && is_running() && started.elapsed() < ARM_WITHIN {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn is_watching(&self, party: Party) -> bool {
        self.running.lock().unwrap().iter().any(|watcher| watcher.party == party && !watcher.reader.is_finished())
    }

    /// Gives a fault a watcher of the party to strike, and says whether one runs.
    pub fn provide(&self, party: Party) -> bool {
        if !self.is_watching(party) {
            self.start(party, matches!(party, Party::Script(_)), None);
        }
        self.is_watching(party)
    }

    /// Whether the party has a watcher, and none with a fault planned.
    pub fn is_sound(&self, party: Party) -> bool {
        let running = self.running.lock().unwrap();
        let mut own =
            running.iter().filter(|watcher| watcher.party == party && !watcher.reader.is_finished()).peekable();
        own.peek().is_some() && own.all(|watcher| !watcher.has_fault)
    }

    pub fn stop_for(&self, party: Party, pause: Duration) {
        let signal = |signal| {
            for watcher in self.running.lock().unwrap().iter().filter(|watcher| watcher.party == party) {
                kill(Pid::from_raw(watcher.child.id() as i32), signal).unwrap();
            }
        };
        signal(Signal::SIGSTOP);
        std::thread::sleep(pause);
        signal(Signal::SIGCONT);
    }

    pub fn kill(&self, party: Party) {
        self.kill_all_but(0, party);
    }

    /// Kills the party's watchers except for the `latest`, and reads what they had written.
    fn kill_all_but(&self, latest: usize, party: Party) {
        let mut running = self.running.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let excess = running.iter().filter(|watcher| watcher.party == party).count().saturating_sub(latest);
        for Watcher { start, line, has_fault, mut child, reader, .. } in
            running.extract_if(.., |watcher| watcher.party == party).take(excess)
        {
            child.kill().unwrap();
            let (ending, stderr) = (ending_of(child.wait().unwrap()), reader.join().unwrap().unwrap_or_default());
            let span = self.runner.recorder.since(start);
            self.runner.recorder.history().processes.push(Process { span, line, has_fault, ending, stderr });
        }
    }
}

impl Drop for Watchers<'_, '_, '_> {
    fn drop(&mut self) {
        PARTIES.into_iter().for_each(|party| self.kill(party));
    }
}

impl Runner<'_> {
    pub(super) fn watch_once(&self, party: Party, json: bool, fault: Fault<'_>) {
        let actor = self.act_as(party);
        let line = format!("{} --once --timeout 0", command_line(&actor, json));
        let ran = self.run(Some(&actor), &line, fault);
        self.note_showings(&actor, via(json), &ran, |_| true);
        if !json {
            self.transcribe(&actor, &line, &ran, Hearing::Heard);
        }
    }

    /// Runs the hook of a tool call, during which the agent's watcher may push quiet mail.
    pub(super) fn offer_ride(&self, agent: usize, fault: Fault<'_>) {
        let actor = self.act_as(Party::Agent(agent));
        let (mut command, line) = self.command(Some(&actor), "ccmail hook claude call", fault);
        let (stdin, mut payload) = io::pipe().unwrap();
        write!(payload, "{}", serde_json::json!({"session_id": actor.session.id})).unwrap();
        drop(payload);
        command.stdin(stdin);
        let span = self.execute((command, line), Appetite::All).span;
        self.recorder.history().rides.push(Ride { span, party: actor.session.party });
    }

    /// Takes an event from the watcher that was started at `start`.
    fn take_event(&self, party: Party, start: Tick, json: bool, event: Item) {
        if let Some(printed) = &event.printed {
            // An agent's watcher follows it from session to session, so only the output can say which one it served.
            let id = if let Party::Script(id) = party { id.to_owned() } else { printed.to.clone() };
            self.recorder.shown(start, Session { party, id }, via(json), printed);
        }
        if event.is_notice() {
            self.recorder.noticed(start, party);
        }
        if event.is_digest {
            let span = self.recorder.since(start);
            self.recorder.history().digests.push(Digest { span, viewer: party });
        }
        if let (Party::Agent(agent), false) = (party, json) {
            self.client(agent).receive(event);
        }
    }
}

fn command_line(actor: &Actor<'_>, json: bool) -> String {
    let id = if let Party::Script(id) = actor.session.party { id } else { "" };
    format!("ccarm {id} {}", flag("--json", json))
}

fn via(json: bool) -> Via {
    if json { Via::JsonWatcher } else { Via::Watcher }
}
