//! Runs the steps of one seed concurrently, and records what comes of them.

mod linking;
mod reading;
mod sending;
mod settling;
mod sweeping;
mod upsets;
mod watching;

use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::client::Client;
use super::generator::{AGENTS, Hearing, NAMES, Operation, PARTIES, Step, action_of};
use super::history::{Ending, HUMAN, History, Party, Policy, Process, Session, Span};
use super::in_parallel;
use super::machine::{Appetite, Machine, PATIENCE, Pipes, ending_of};
use super::network::{Carrier, Network};
use super::output::{Item, Splitter};
use super::recorder::Recorder;
use linking::Linked;
pub use sweeping::sweep;
use watching::Watchers;

/// How many steps are under way at once, beside the watchers.
const WORKERS: usize = 6;
/// How long a command stays stopped, while the other steps go on.
const STOPPED_FOR: Duration = Duration::from_millis(250);

/// The value of `CCMAIL_FAULT`, if any.
type Fault<'a> = Option<&'a str>;

pub fn run(machines: &[Machine], link: Option<Carrier>, steps: &[Step]) -> History {
    let (recorder, network) = (Recorder::default(), link.map(|carrier| Network::new(machines, carrier)));
    recorder.history().has_link = link.is_some();
    let agent = |number| {
        let machine = &machines[Party::Agent(number).site() % machines.len()];
        Agent { client: Mutex::new(Client::start(machine, &recorder, number)), turn: RwLock::new(()) }
    };
    let agents = (0..AGENTS).map(agent).collect();
    let runner = Runner {
        machines,
        network,
        recorder: &recorder,
        agents,
        settings: Mutex::new(()),
        prunings: RwLock::default(),
        faulty_links: Mutex::default(),
    };
    std::thread::scope(|scope| {
        let _linked = runner.network.as_ref().map(|network| Linked::new(network, scope));
        runner.prepare();
        let watchers = Watchers::new(&runner, scope);
        runner.await_ring(&watchers);
        in_parallel(WORKERS, steps.iter(), |step| runner.perform(step, &watchers));
        runner.settle(&watchers);
        drop(watchers);
        runner.collect_the_rest();
        runner.await_notices(&Watchers::new(&runner, scope));
    });
    drop(runner);
    recorder.finish()
}

struct Agent<'a> {
    client: Mutex<Client<'a>>,
    /// Shared by the session's commands. A client changes its session only while none of them runs.
    turn: RwLock<()>,
}

struct Runner<'a> {
    machines: &'a [Machine],
    network: Option<Network<'a>>,
    recorder: &'a Recorder,
    agents: Vec<Agent<'a>>,
    /// Keeps changes of the policy, and of the clock, in a known order.
    settings: Mutex<()>,
    /// Shared by the prunings that are under way.
    prunings: RwLock<()>,
    /// For each machine, the upset in which its link's process runs with a fault planned.
    faulty_links: Mutex<[Option<usize>; 2]>,
}

/// A party that is running commands, and stays in one session meanwhile.
struct Actor<'r> {
    session: Session,
    _turn: Option<RwLockReadGuard<'r, ()>>,
}

impl Actor<'_> {
    /// What a command needs in order to act as it. An agent is known by its environment.
    fn flag(&self) -> String {
        match self.session.party {
            Party::Agent(_) => String::new(),
            Party::Script(id) => format!("--as {id}"),
        }
    }
}

/// A command that has ended.
struct Ran {
    span: Span,
    ending: Ending,
    items: Vec<Item>,
}

impl<'a> Runner<'a> {
    fn perform(&self, step: &Step, watchers: &Watchers<'_, '_, 'a>) {
        let (fault, hearing) = (step.fault.as_deref(), step.hearing);
        // Nothing would continue a process that runs on.
        let lasting_fault = fault.filter(|fault| !is_stop(fault));
        match step.operation {
            Operation::Send(ref letter) => self.send(letter, hearing, fault),
            Operation::Broadcast(party) => self.broadcast(party, fault.filter(|fault| is_stop(fault))),
            Operation::CancelAll(copy) => self.cancel_all(copy, fault),
            Operation::Reply(question, replier, extras) => self.reply(question, replier, extras, fault),
            Operation::AppendLine(party) => self.append_line(party),
            Operation::Cancel { message, force } => self.cancel(message, force, fault),
            Operation::Watch { party, json } => watchers.start(party, json, lasting_fault),
            Operation::WatchOnce { party, json } => self.watch_once(party, json, fault),
            Operation::Inbox { party, json } => self.inbox(party, json, (Appetite::All, hearing), fault),
            Operation::TwoInboxes(party) => {
                in_parallel(2, [false, true].into_iter(), |json| {
                    self.inbox(party, json, (Appetite::All, hearing), fault)
                });
            }
            Operation::HumanInbox { inside, json } => self.human_inbox(inside, json, fault),
            Operation::OfferRide(agent, ref letter) => {
                if let Some(letter) = letter {
                    self.send(letter, hearing, None);
                }
                self.offer_ride(agent, fault);
            }
            Operation::FirstLine(party) => self.inbox(party, true, (Appetite::FirstLine, hearing), fault),
            Operation::Show { agent, message, json } => self.show(agent, message, json, hearing, fault),
            Operation::Log(agent) => self.log(agent, fault),
            Operation::LookOn(agent, message) => self.look_on(agent, message, fault),
            Operation::Status(message) => self.status(message, fault),
            Operation::AwaitAnswer(question) => self.await_answer(question, hearing, fault),
            Operation::ReleaseName => self.release_name(fault),
            Operation::StopWatchers(party, pause_ms) => {
                self.recorder.struck(step.kind, watchers.provide(party));
                watchers.stop_for(party, Duration::from_millis(pause_ms));
            }
            Operation::TakeName { party, name, force } => self.take_name(party, name, force, fault),
            Operation::Clear(agent) => self.clear(agent, watchers),
            Operation::Resume(agent, session) => {
                let id = session.among(self.client(agent).sessions.iter()).unwrap().clone();
                self.resume(agent, &id);
            }
            Operation::SetPolicy(policy) => self.set_policy(policy),
            Operation::SetMood(agent, mood) => self.client(agent).set_mood(mood),
            Operation::Prune => self.prune(fault),
            Operation::PruneLater => self.prune_later(fault),
            Operation::KillWatchers(party) => {
                self.recorder.struck(step.kind, watchers.provide(party));
                watchers.kill(party);
            }
            Operation::KillClient(agent) => self.kill_client(agent, watchers),
            Operation::StepClock { offset_ms } => self.step_clock(offset_ms),
            Operation::CutLink => self.strike_connection(step.kind, || self.upset_link(None, Network::cut)),
            Operation::MendLink => self.network().mend(),
            Operation::HalfOpenLink => self.strike_connection(step.kind, || self.network().half_open()),
            Operation::KillLink(site) => self.upset_link(Some((site, lasting_fault)), |network| {
                self.recorder.struck(step.kind, network.restart_link(site, lasting_fault))
            }),
            Operation::KillHub => self.upset_link(None, |network| network.restart_hub()),
        }
    }

    /// Makes every party's id and every name an address. The watchers race to create the mailbox.
    ///
    /// The person's address has to work without that.
    fn prepare(&self) {
        self.set_policy(Policy::Accept);
        let armed = PARTIES.into_iter().filter(|&party| party != HUMAN);
        in_parallel(PARTIES.len(), armed, |party| self.watch_once(party, false, None));
        NAMES
            .into_iter()
            .zip(PARTIES.into_iter().rev())
            .for_each(|(name, party)| self.take_name(party, name, false, None));
        self.watch_lanes();
    }

    /// With no faults and no watchers left, has every session read its inbox. What is not shown even then is lost.
    fn collect_the_rest(&self) {
        // One round may finish a move that a crash cut short, and so bring mail to a session that has had its turn.
        for _ in 0..2 {
            self.await_link();
            in_parallel(PARTIES.len(), PARTIES.into_iter(), |party| {
                self.inbox(party, true, (Appetite::All, Hearing::Heard), None);
                if let Party::Agent(agent) = party {
                    let sessions = self.client(agent).sessions.clone();
                    for id in &sessions {
                        self.resume(agent, id);
                        self.inbox(party, true, (Appetite::All, Hearing::Heard), None);
                    }
                }
            });
        }
        self.await_reports();
        self.list_states();
    }

    fn client(&self, agent: usize) -> MutexGuard<'_, Client<'a>> {
        self.agents[agent].client.lock().unwrap()
    }

    /// The session that `party` has open now.
    fn session_of(&self, party: Party) -> Session {
        match party {
            Party::Agent(agent) => self.client(agent).session(),
            Party::Script(id) => Session { party, id: id.to_owned() },
        }
    }

    fn act_as(&self, party: Party) -> Actor<'_> {
        let turn = match party {
            Party::Agent(agent) => Some(self.agents[agent].turn.read().unwrap()),
            Party::Script(_) => None,
        };
        Actor { session: self.session_of(party), _turn: turn }
    }

    /// A command of `actor`, or else of a plain shell, and a description of it.
    fn command(&self, actor: Option<&Actor<'_>>, line: &str, fault: Fault<'_>) -> (Command, String) {
        let mut command = self.machine_of(actor.map_or(HUMAN, |actor| actor.session.party)).command(line);
        command.envs(fault.map(|fault| ("CCMAIL_FAULT", fault)));
        let mut prompt = String::new();
        if let Some(Session { party: Party::Agent(agent), id }) = actor.map(|actor| &actor.session) {
            self.client(*agent).adopt(&mut command);
            prompt.push_str(&id[..8]);
        }
        let fault = fault.map_or(String::new(), |fault| format!("CCMAIL_FAULT={fault} "));
        (command, format!("{prompt}$ {fault}{}", line.trim_end()))
    }

    fn run(&self, actor: Option<&Actor<'_>>, line: &str, fault: Fault<'_>) -> Ran {
        self.execute(self.command(actor, line, fault), Appetite::All)
    }

    /// Runs a command to its end, and records the process and the states that it gave.
    fn execute(&self, (mut command, line): (Command, String), appetite: Appetite) -> Ran {
        let start = self.recorder.tick();
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{line}: {error}"));
        let (mut splitter, mut items, deadline) = (Splitter::default(), Vec::new(), Instant::now() + PATIENCE);
        let (pipes, pid, (running, ended)) = (Pipes::of(&mut child), Pid::from_raw(child.id() as i32), channel::<()>());
        let stderr = std::thread::scope(|scope| {
            if planned_fault(&command).is_some_and(is_stop) {
                scope.spawn(move || {
                    while ended.recv_timeout(STOPPED_FOR) == Err(RecvTimeoutError::Timeout) {
                        self.recorder.struck("stop", is_stopped(pid));
                        let _ = kill(pid, Signal::SIGCONT);
                    }
                });
            }
            let _running = running;
            pipes.read(appetite, Some(deadline), |bytes| items.extend(splitter.feed(bytes)))
        });
        if stderr.is_none() {
            child.kill().unwrap();
        }
        let status = child.wait().unwrap();
        let ending = if stderr.is_none() { Ending::Hung } else { ending_of(status) };
        let span = self.recorder.since(start);
        let site = self.machines.iter().position(|machine| Some(&*machine.path("")) == command.get_current_dir());
        self.recorder.observe(span, site.unwrap(), &items);
        let (has_fault, stderr) =
            (planned_fault(&command).is_some_and(|fault| !is_stop(fault)), stderr.unwrap_or_default());
        if let Some(action) = planned_fault(&command).map(action_of) {
            self.recorder.struck(action, shows_fault(action, ending, &stderr));
        }
        self.recorder.history().processes.push(Process { span, line, has_fault, ending, stderr });
        Ran { span, ending, items }
    }
}

fn planned_fault(command: &Command) -> Option<&str> {
    command.get_envs().find(|(name, _)| *name == "CCMAIL_FAULT")?.1?.to_str()
}

/// A process that is stopped and continued has no excuse for anything.
fn is_stop(fault: &str) -> bool {
    fault.starts_with("stop")
}

fn is_stopped(pid: Pid) -> bool {
    let state = Command::new("/bin/ps").args(["-o", "state=", "-p", &pid.to_string()]).env_clear().output().unwrap();
    state.stdout.trim_ascii().starts_with(b"T")
}

/// Whether a command that nothing else has harmed ended as `action` makes it end.
fn shows_fault(action: &str, ending: Ending, stderr: &str) -> bool {
    match action {
        "kill" | "tear" => matches!(ending, Ending::Killed),
        "full" => stderr.contains("No space left"),
        "readonly" => stderr.contains("Read-only"),
        _ => false,
    }
}

fn flag(name: &'static str, is_set: bool) -> &'static str {
    if is_set { name } else { "" }
}
