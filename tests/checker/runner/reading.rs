//! The commands with which a recipient fetches its mail, and with which an onlooker reads it.

use super::super::generator::{Hearing, Pick};
use super::super::history::{Address, Digest, HUMAN, History, Party, Sending, Showing, SideGlance, Via};
use super::super::machine::Appetite;
use super::super::output::{Item, Printed};
use super::super::recorder::Known;
use super::{Actor, Fault, Ran, Runner, flag};

impl Runner<'_> {
    pub(super) fn inbox(&self, party: Party, json: bool, (appetite, hearing): (Appetite, Hearing), fault: Fault<'_>) {
        let actor = self.act_as(party);
        let line = format!("ccmail inbox {} {}", actor.flag(), flag("--json", json));
        let (command, mut description) = self.command(Some(&actor), &line, fault);
        description += flag(" | read -r first", appetite == Appetite::FirstLine);
        let ran = self.execute((command, description), appetite);
        self.note_showings(&actor, Via::Inbox, &ran, |_| true);
        self.transcribe(&actor, &line, &ran, hearing);
    }

    /// What is printed inside an agent's session stays out of its transcript, as when its user runs the command.
    pub(super) fn human_inbox(&self, inside: Option<usize>, json: bool, fault: Fault<'_>) {
        let is_beside = |party: &Party| std::ptr::eq(self.machine_of(*party), self.machine_of(HUMAN));
        let host = inside.map(Party::Agent).filter(is_beside).map(|party| self.act_as(party));
        let line = format!("ccmail inbox {} {}", flag("--as human", host.is_some()), flag("--json", json));
        let ran = self.run(host.as_ref(), &line, fault);
        self.note_showings(&self.act_as(HUMAN), Via::Inbox, &ran, |_| true);
    }

    pub(super) fn show(&self, agent: usize, message: Pick, json: bool, hearing: Hearing, fault: Fault<'_>) {
        let party = Party::Agent(agent);
        let may_be_own = |sending: &Sending, _: &History| match &sending.to {
            Address::Id(session) => session.party == party || sending.broadcast.is_some(),
            Address::Name(_) => true,
        };
        let Some(Known { id, .. }) = self.recorder.pick(message, may_be_own) else { return };
        let (actor, line) = (self.act_as(party), format!("ccmail show {id} {}", flag("--json", json)));
        let ran = self.run(Some(&actor), &line, fault);
        self.note_showings(&actor, Via::Show, &ran, |printed| self.owns(&actor, &printed.to));
        for printed in
            ran.items.iter().filter_map(|item| item.printed.as_ref()).filter(|one| !self.owns(&actor, &one.to))
        {
            let (&Printed { token: message, whole, labelled, .. }, viewer) = (printed, actor.session.clone());
            let (span, files) = (ran.span, printed.read_files());
            let showing = Showing { span, message, viewer, via: Via::Show, whole, labelled, files };
            self.recorder.history().possible_showings.push(showing);
        }
        // The text of another session's mail would be no receipt.
        if ran.items.iter().filter_map(|item| item.printed.as_ref()).all(|printed| self.owns(&actor, &printed.to)) {
            self.transcribe(&actor, &line, &ran, hearing);
        }
    }

    /// The output stays out of the transcript, as when it is piped to a filter.
    pub(super) fn log(&self, agent: usize, fault: Fault<'_>) {
        let actor = self.act_as(Party::Agent(agent));
        let ran = self.run(Some(&actor), "ccmail log --json --last 15", fault);
        self.note_showings(&actor, Via::Log, &ran, |printed| self.owns(&actor, &printed.to));
    }

    /// None of this is a showing. If it changed a state, the mail would be missed, or found to be unshown and final.
    pub(super) fn look_on(&self, agent: usize, message: Pick, fault: Fault<'_>) {
        self.run(None, "ccmail log --json --last 30", fault);
        if let Some(Known { id, .. }) = self.recorder.pick(message, |_, _| true) {
            self.run(None, &format!("ccmail show {id}"), fault);
        }
        self.run(None, &format!("ccmail inbox --as {}", self.session_of(Party::Agent(agent)).id), fault);
    }

    /// Records the state of every message.
    pub(super) fn list_states(&self) {
        self.shells().for_each(|shell| _ = self.run(Some(&shell), "ccmail log --json", None));
    }

    /// Whether mail for the session `id` is certain to be the actor's own.
    pub(super) fn owns(&self, actor: &Actor<'_>, id: &str) -> bool {
        match actor.session.party {
            Party::Agent(agent) => self.client(agent).owns(id),
            Party::Script(own) => own == id,
        }
    }

    /// Records the bodies that a command printed to `actor` as their recipient. `is_own` tells which those are.
    pub(super) fn note_showings(&self, actor: &Actor<'_>, via: Via, ran: &Ran, is_own: impl Fn(&Printed) -> bool) {
        for printed in ran.items.iter().filter_map(|item| item.printed.as_ref()).filter(|printed| is_own(printed)) {
            self.recorder.shown(ran.span.start, actor.session.clone(), via, printed);
        }
        if let Party::Agent(agent) = actor.session.party {
            let others = ran.items.iter().filter_map(|item| item.printed.as_ref()).filter(|printed| !is_own(printed));
            let own_ids = self.client(agent).own_ids();
            let glance = |broadcast| SideGlance { span: ran.span, broadcast, own_ids: own_ids.clone() };
            self.recorder.history().side_glances.extend(others.filter_map(|printed| printed.broadcast).map(glance));
        }
        if (via.is_push() || via == Via::Inbox) && ran.items.iter().any(Item::is_notice) {
            self.recorder.noticed(ran.span.start, actor.session.party);
        }
        if ran.items.iter().any(|item| item.is_digest) {
            self.recorder.history().digests.push(Digest { span: ran.span, viewer: actor.session.party });
        }
    }

    /// Gives an agent's model the output of its command.
    pub(super) fn transcribe(&self, actor: &Actor<'_>, line: &str, ran: &Ran, hearing: Hearing) {
        if let (Party::Agent(agent), Hearing::Heard) = (actor.session.party, hearing) {
            self.client(agent).show_tool_result(line, &ran.items);
        }
    }
}
