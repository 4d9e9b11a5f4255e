//! Hand-made histories, for trying the history checker's rules.

use crate::checker::checks;
use crate::checker::history::*;

pub const ALICE: Party = Party::Script("alice");
pub const BOB: Party = Party::Script("bob");
pub const AGENT: Party = Party::Agent(0);

/// A party under its first id.
pub fn session(party: Party) -> Session {
    Session { party, id: format!("{party:?}") }
}

/// A hand-made history, in which each fact comes wholly after the one before.
#[derive(Default)]
pub struct Story {
    pub history: History,
    pub now: Tick,
}

impl Story {
    pub fn next(&mut self) -> Span {
        self.now += 10;
        Span { start: self.now, end: self.now + 1 }
    }

    /// Alice sends. Messages are numbered from 0.
    pub fn send(&mut self, to: Party) -> &mut Sending {
        let (span, message) = (self.next(), self.history.sendings.len() as Token);
        self.history.sendings.push(Sending::plain(span, message, Some(session(ALICE)), Address::Id(session(to))));
        self.history.sendings.last_mut().unwrap()
    }

    /// A reply to message 0, which arrives.
    pub fn reply(&mut self, from: Party, to: Party) {
        let reply = self.send(to);
        (reply.from, reply.re) = (Some(session(from)), Some(0));
        let message = reply.message;
        self.show(message, to);
    }

    pub fn show(&mut self, message: Token, viewer: Party) -> &mut Showing {
        let (span, viewer, via) = (self.next(), session(viewer), Via::JsonWatcher);
        let files = vec![FileState::Intact; self.history.sendings[message as usize].files];
        self.history.showings.push(Showing { span, message, viewer, via, whole: true, labelled: false, files });
        self.history.showings.last_mut().unwrap()
    }

    /// Of message 0.
    pub fn report(&mut self, state: &str) -> &mut Report {
        let (span, is_final) = (self.next(), !["queued", "held"].contains(&state));
        self.history.reports.push(Report { span, message: 0, state: state.to_owned(), is_final });
        self.history.reports.last_mut().unwrap()
    }

    /// Of message 0.
    pub fn receipt(&mut self) {
        let span = self.next();
        self.history.receipts.push(Receipt { span, message: 0 });
    }

    pub fn policy(&mut self, policy: Policy) {
        let span = self.next();
        self.history.policies.push(PolicyChange { span, policy });
    }

    pub fn name(&mut self, taker: Party) -> &mut Naming {
        let span = self.next();
        self.history.namings.push(Naming { span, name: "web", taker, outcome: Outcome::Done });
        self.history.namings.last_mut().unwrap()
    }

    pub fn switch(&mut self, from: &str, to: &str, resumed: bool) {
        let span = self.next();
        self.history.switches.push(Switch { span, party: AGENT, from: from.to_owned(), to: to.to_owned(), resumed });
    }

    pub fn prune(&mut self) {
        let span = self.next();
        self.history.prunings.push(span);
    }

    /// The process that printed what has this span.
    pub fn process(&mut self, span: Span, line: &str) -> &mut Process {
        let (line, ending, stderr) = (line.to_owned(), Ending::Exited(0), String::new());
        self.history.processes.push(Process { span, line, has_fault: false, ending, stderr });
        self.history.processes.last_mut().unwrap()
    }

    #[track_caller]
    pub fn breaks(&self, expected: &[&str]) {
        let found = checks::all(&self.history);
        assert_eq!(found.iter().map(|violation| violation.kind).collect::<Vec<_>>(), expected, "{found:#?}");
    }
}
