//! What differs when the parties are on two machines.

use std::thread::Scope;
use std::time::{Duration, Instant};

use super::super::generator::{NAMES, PARTIES};
use super::super::history::{Address, Ending, FAR_SCRIPT, HOSTS, HUMAN, Party, Process, Span, Tick};
use super::super::machine::{Machine, PATIENCE};
use super::super::network::Network;
use super::{Actor, Fault, Runner};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Another step may kill a link's process before it has dialled.
const DIAL_WITHIN: Duration = Duration::from_secs(1);

/// The network takes connections for as long as this lives.
pub(super) struct Linked<'n, 'a>(&'n Network<'a>);

impl<'n, 'a> Linked<'n, 'a> {
    pub fn new(network: &'n Network<'a>, scope: &'n Scope<'n, '_>) -> Self {
        scope.spawn(|| network.accept());
        let linked = Linked(network);
        network.link();
        linked
    }
}

impl Drop for Linked<'_, '_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<'a> Runner<'a> {
    pub(super) fn network(&self) -> &Network<'a> {
        self.network.as_ref().unwrap()
    }

    /// Kills some of the link's processes. `restarted` is a machine whose next one has the given fault, if any.
    pub(super) fn upset_link<T>(
        &self,
        restarted: Option<(usize, Fault<'_>)>,
        upset: impl FnOnce(&Network<'a>) -> T,
    ) -> T {
        let (mut faulty, start) = (self.faulty_links.lock().unwrap(), self.recorder.tick());
        let outcome = upset(self.network());
        let (span, upsets) = (self.recorder.since(start), &mut self.recorder.history().link_upsets);
        upsets.push(span);
        let Some((site, fault)) = restarted else { return outcome };
        if let Some(earlier) = std::mem::replace(&mut faulty[site], fault.map(|_| upsets.len())) {
            upsets[earlier].end = span.end;
        }
        upsets.extend(fault.map(|_| Span { end: Tick::MAX, ..span }));
        outcome
    }

    /// Calls `strike` until it says that it has met a connection. The link is down for much of a run.
    pub(super) fn strike_connection(&self, kind: &str, strike: impl Fn() -> bool) {
        let started = Instant::now();
        let has_struck = loop {
            if strike() {
                break true;
            } else if started.elapsed() > PATIENCE {
                break false;
            }
            self.network().mend();
            self.upset_link(Some((0, None)), |network| network.restart_link(0, None));
            let restarted = Instant::now();
            while !self.network().is_connected() && restarted.elapsed() < DIAL_WITHIN {
                std::thread::sleep(Duration::from_millis(5));
            }
        };
        self.recorder.struck(kind, has_struck);
    }

    /// Leaves one sound link.
    pub(super) fn heal_link(&self) {
        if self.network.is_some() {
            self.upset_link(None, |network| network.cut());
            self.network().mend();
            for site in (0..HOSTS.len()).rev() {
                self.upset_link(Some((site, None)), |network| network.restart_link(site, None));
            }
        }
    }

    pub(super) fn machine_of(&self, party: Party) -> &Machine {
        &self.machines[party.site() % self.machines.len()]
    }

    /// A plain shell on the machine of `party`.
    pub(super) fn shell_beside(&self, party: Party) -> Actor<'_> {
        self.act_as([HUMAN, FAR_SCRIPT][party.site()])
    }

    /// A plain shell on each machine.
    pub(super) fn shells(&self) -> impl Iterator<Item = Actor<'_>> {
        [HUMAN, FAR_SCRIPT].into_iter().take(self.machines.len()).map(|party| self.act_as(party))
    }

    /// What `from` has to put after the address `to`. Across a link, names stay with their first holders.
    pub(super) fn host_suffix(&self, from: Party, to: &Address) -> String {
        let party = match to {
            Address::Id(session) => session.party,
            Address::Name(name) => *NAMES.iter().zip(PARTIES.iter().rev()).find(|(own, _)| *own == name).unwrap().1,
        };
        let is_far = self.network.is_some() && party.site() != from.site();
        if is_far { format!("@{}", HOSTS[party.site()]) } else { String::new() }
    }

    /// Waits until each machine has every message that the other still keeps for it.
    pub(super) fn await_link(&self) {
        self.await_logs("mail crossing the link", |state, theirs| state["final"] == true || theirs.is_some());
    }

    /// Waits until each sender knows of every end that the other machine has recorded.
    pub(super) fn await_reports(&self) {
        self.await_logs("reports crossing the link", |state, theirs| {
            state["final"] == true || theirs.is_some_and(|theirs| theirs["final"] == false)
        });
    }

    /// `is_settled` is given each message to the other machine, and that machine's copy.
    fn await_logs(&self, what: &str, is_settled: impl Fn(&serde_json::Value, Option<&serde_json::Value>) -> bool) {
        let (started, start) = (Instant::now(), self.recorder.tick());
        while self.network.is_some() {
            let logs: Vec<_> = self.machines.iter().map(Machine::log).collect();
            let unsettled = [(0, 1), (1, 0)].into_iter().find_map(|(own, other)| {
                let mut outgoing = logs[own].iter().filter(|state| state["host"] == HOSTS[other]);
                outgoing.find(|state| !is_settled(state, logs[other].iter().find(|theirs| theirs["id"] == state["id"])))
            });
            let Some(unsettled) = unsettled else { return };
            if started.elapsed() > PATIENCE {
                let (span, line, stderr) = (self.recorder.since(start), what.to_owned(), unsettled.to_string());
                return self.recorder.history().processes.push(Process {
                    span,
                    line,
                    has_fault: false,
                    ending: Ending::Hung,
                    stderr,
                });
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }
}
