//! What changes around the mail: names, sessions, the policy, the clock, and pruning.

use super::super::generator::NAMES;
use super::super::history::{Ending, Naming, Outcome, Party, Policy, PolicyChange, Switch};
use super::settling::LEAD;
use super::watching::Watchers;
use super::{Fault, Runner, flag};

impl Runner<'_> {
    pub(super) fn take_name(&self, taker: Party, name: &'static str, forced: bool, fault: Fault<'_>) {
        let actor = self.act_as(taker);
        let ran =
            self.run(Some(&actor), &format!("ccmail name {name} {} {}", actor.flag(), flag("--force", forced)), fault);
        let outcome = match ran.ending {
            Ending::Exited(0) => Outcome::Done,
            Ending::Exited(_) if fault.is_none() => return,
            _ => Outcome::Unknown,
        };
        self.recorder.history().namings.push(Naming { span: ran.span, name, taker, outcome });
    }

    pub(super) fn release_name(&self, fault: Fault<'_>) {
        let span = self.run(None, &format!("ccmail name {} --release --force --as nobody", NAMES[1]), fault).span;
        self.recorder.history().releases.push(span);
    }

    pub(super) fn clear(&self, agent: usize, watchers: &Watchers<'_, '_, '_>) {
        let (party, _between_turns) = (Party::Agent(agent), self.agents[agent].turn.write().unwrap());
        let (is_watched, from, start) = (watchers.is_watching(party), self.session_of(party).id, self.recorder.tick());
        self.client(agent).clear(is_watched);
        let (span, to) = (self.recorder.since(start), self.session_of(party).id);
        self.recorder.history().switches.push(Switch { span, party, from, to, resumed: false });
    }

    pub(super) fn resume(&self, agent: usize, id: &str) {
        let (party, _between_turns) = (Party::Agent(agent), self.agents[agent].turn.write().unwrap());
        let (from, start) = (self.session_of(party).id, self.recorder.tick());
        if from != id {
            self.client(agent).resume(id);
            let span = self.recorder.since(start);
            self.recorder.history().switches.push(Switch { span, party, from, to: id.to_owned(), resumed: true });
        }
    }

    pub(super) fn kill_client(&self, agent: usize, watchers: &Watchers<'_, '_, '_>) {
        let _between_turns = self.agents[agent].turn.write().unwrap();
        watchers.kill(Party::Agent(agent));
        self.client(agent).restart();
    }

    pub(super) fn set_policy(&self, policy: Policy) {
        let (_in_order, start) = (self.settings.lock().unwrap(), self.recorder.tick());
        let value = format!("{policy:?}").to_lowercase();
        let setting =
            if policy == Policy::Unset { String::new() } else { format!(r#""crossSessionInbound": "{value}""#) };
        for machine in self.machines {
            machine.replace(".claude/settings.json", &format!("{{{setting}}}"));
        }
        let span = self.recorder.since(start);
        self.recorder.history().policies.push(PolicyChange { span, policy });
    }

    pub(super) fn step_clock(&self, offset_ms: i64) {
        let (_in_order, start) = (self.settings.lock().unwrap(), self.recorder.tick());
        self.machines[0].step_clock(offset_ms);
        let span = self.recorder.since(start);
        self.recorder.history().clock_steps.push((span, offset_ms));
    }

    /// Prunes as if two hours had passed for the keys and the lead's watches.
    ///
    /// A pruning that is under way would find a key old whose message is younger than the pruning.
    pub(super) fn prune_later(&self, fault: Fault<'_>) {
        let alone = self.prunings.write().unwrap();
        let is_aged = |path: &str| path.ends_with(".key") || path.contains(&format!("/{LEAD}/"));
        self.machines.iter().for_each(|machine| machine.age(".claude/mailbox", &is_aged));
        drop(alone);
        self.prune(fault);
    }

    /// The listing comes first, since nothing can be asked about a message once it is deleted.
    pub(super) fn prune(&self, fault: Fault<'_>) {
        let (_beside_others, start) = (self.prunings.read().unwrap(), self.recorder.tick());
        self.list_states();
        self.shells().for_each(|shell| _ = self.run(Some(&shell), "ccmail gc --older-than 0", fault));
        let span = self.recorder.since(start);
        self.recorder.history().prunings.push(span);
    }
}
