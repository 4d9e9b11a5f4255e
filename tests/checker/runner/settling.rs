//! The end of a run: the faults stop, and ccmail is left to do its duties with no command typed.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::super::generator::{AGENTS, Extras, Hearing, Letter, Mood, PARTIES, Target};
use super::super::history::{Duty, HUMAN, Omission, Party, Policy, Token};
use super::Runner;
use super::watching::Watchers;

/// A backlog is paced for up to half a minute, and a push may be repeated.
const SETTLE_WITHIN: Duration = Duration::from_secs(90);
const TELL_WITHIN: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(300);
/// No step of a run takes the clock further ahead.
const LATEST_OFFSET_MS: i64 = 3_600_000;
/// The script that watches the agents. It is stopped for all of the run.
pub(super) const LEAD: &str = "lead";

/// Calls `open` until it returns nothing or the time is up, and returns what it did last.
fn until_none<T>(timeout: Duration, mut open: impl FnMut() -> Vec<T>) -> Vec<T> {
    let started = Instant::now();
    loop {
        let left = open();
        if left.is_empty() || started.elapsed() > timeout {
            return left;
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

impl<'a> Runner<'a> {
    /// The agents on the machine of the person and the lead.
    fn lanes(&self) -> impl Iterator<Item = usize> {
        (0..AGENTS).filter(|&agent| std::ptr::eq(self.machine_of(Party::Agent(agent)), self.machine_of(HUMAN)))
    }

    fn name_lane(&self, agent: usize) {
        self.run(Some(&self.act_as(Party::Agent(agent))), &format!("ccmail name lane{agent} --force"), None);
    }

    pub(super) fn watch_lanes(&self) {
        for agent in self.lanes() {
            self.name_lane(agent);
            self.run(None, &format!("ccmail watch @lane{agent} --as {LEAD}"), None);
        }
    }

    fn omit(&self, duty: Duty, message: Option<Token>, detail: String) {
        let span = self.recorder.since(self.recorder.tick());
        self.recorder.history().omissions.push(Omission { span, duty, message, detail });
    }

    /// Gives every party a watcher and an open policy. Its waking mail then has to get through.
    pub(super) fn settle(&self, watchers: &Watchers<'_, '_, 'a>) {
        self.set_policy(Policy::Accept);
        (0..AGENTS).for_each(|agent| self.client(agent).set_mood(Mood::Show));
        self.heal_link();
        let stuck = until_none(SETTLE_WITHIN, || {
            // A watcher ends by itself if its client has dropped a message three times.
            for party in PARTIES.into_iter().filter(|&party| !watchers.is_sound(party)) {
                watchers.kill(party);
                watchers.start(party, matches!(party, Party::Script(_)), None);
            }
            PARTIES.into_iter().flat_map(|party| self.waiting_for(party)).collect()
        });
        for line in stuck {
            let (id, state) = (line["id"].as_str().unwrap(), &line["state"]);
            self.omit(Duty::Deliver, self.recorder.token_of(id), format!("{id} to {} stays {state}", line["to"]));
        }
    }

    /// The waking mail of `party` that is still on its way.
    fn waiting_for(&self, party: Party) -> Vec<Value> {
        let ids = match party {
            Party::Agent(agent) => self.client(agent).own_ids(),
            Party::Script(id) => vec![id.to_owned()],
        };
        let is_waiting = |line: &Value| {
            ["queued", "handed", "held"].iter().any(|state| line["state"] == *state)
                && (line["final"] == false && line["wake"] == true && line["host"].is_null())
                && ids.iter().any(|id| line["to"] == *id)
        };
        self.machine_of(party).log().into_iter().filter(is_waiting).collect()
    }

    /// Has each lane finish, and the first of them clear.
    pub(super) fn await_notices(&self, watchers: &Watchers<'_, '_, 'a>) {
        self.step_clock(LATEST_OFFSET_MS);
        for agent in self.lanes() {
            self.name_lane(agent);
            self.client(agent).finish(&format!("lane{agent} has finished"));
        }
        self.clear(0, watchers);
        let (mut told, lead) = (String::new(), format!("ccarm {LEAD} --json --once --timeout 5"));
        let untold = until_none(TELL_WITHIN, || {
            told.extend(self.run(None, &lead, None).items.into_iter().map(|item| item.text));
            self.lanes().filter(|agent| !told.contains(&format!("lane{agent} has finished"))).collect()
        });
        for agent in untold {
            self.omit(Duty::TellOfHalt, None, format!("lane{agent} has finished, and the lead was told: {told}"));
        }

        self.recorder.history().rings = self.rings();
    }

    /// Has a session write to the person on its way out. This comes before the run, since only ten ring in a minute.
    pub(super) fn await_ring(&self, watchers: &Watchers<'_, '_, 'a>) {
        let first = Party::Agent(0);
        watchers.start(first, false, None);
        let line = format!("ccsend --self --as {}", self.session_of(first).id);
        until_none(TELL_WITHIN, || {
            Vec::from_iter((!self.machines[0].command(&line).output().unwrap().status.success()).then_some(()))
        });
        let (from, to, extras) = (first, Target::Current(HUMAN), Extras::default());
        let letter = Letter { from, to, long: false, force: false, ttl_ms: None, key: None, awaits: None, extras };
        self.send(&letter, Hearing::Heard, None);
        watchers.kill(first);
        let last = self.recorder.history().sendings.last().unwrap().message;
        for message in until_none(TELL_WITHIN, || Vec::from_iter((!self.rings().contains(&last)).then_some(last))) {
            self.omit(Duty::Ring, Some(message), "its session ended at once, and nothing rang".to_owned());
        }
    }

    fn rings(&self) -> Vec<Token> {
        let events = std::fs::read_to_string(self.machines[0].path("rung")).unwrap_or_default();
        let message = |line| self.recorder.token_of(serde_json::from_str::<Value>(line).ok()?["message"].as_str()?);
        events.lines().filter_map(message).collect()
    }
}
