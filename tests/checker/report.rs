//! The counts of a set of runs, and the short history that explains a violation.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use super::checks::{CHECKS, Complaint, Violation};
use super::generator::Step;
use super::history::{Address, HUMAN, History, Sending, Span};

/// How many violations of one kind are explained, each from another seed.
const EXAMPLES_PER_KIND: usize = 2;
const MAX_LINES: usize = 40;
const CROSSED: &str = "shown on the other host";

#[derive(Default)]
pub struct Summary {
    seeds: usize,
    has_link: bool,
    operations: BTreeMap<&'static str, usize>,
    /// What the operations came to, which shows whether the checks had anything to check.
    observed: BTreeMap<String, usize>,
    /// How often each kind of fault that the steps asked for has struck.
    faults: BTreeMap<String, usize>,
    violations: BTreeMap<&'static str, Found>,
}

#[derive(Default)]
struct Found {
    count: usize,
    seeds: BTreeSet<u64>,
    examples: Vec<String>,
}

impl Summary {
    /// `kept` is where the run's files were left, if they were.
    pub fn add(&mut self, seed: u64, steps: &[Step], history: &History, found: &[Violation], kept: Vec<PathBuf>) {
        (self.seeds, self.has_link) = (self.seeds + 1, history.has_link);
        steps.iter().for_each(|step| *self.operations.entry(step.kind).or_default() += 1);
        steps.iter().flat_map(Step::faults).for_each(|kind| _ = self.faults.entry(kind.to_owned()).or_default());
        history.faults.iter().for_each(|kind| *self.faults.entry(kind.clone()).or_default() += 1);
        let sends = history.sendings.iter().map(|sending| format!("send {:?}", sending.outcome));
        let showings = history.showings.iter().map(|showing| format!("shown by {:?}", showing.via));
        let repeats =
            history.showings.iter().filter(|showing| showing.labelled).map(|_| "shown with a label".to_owned());
        let states: BTreeSet<_> = history.reports.iter().map(|report| (&report.state, report.message)).collect();
        let states = states.iter().map(|(state, _)| format!("reported {state}"));
        let faults = history.processes.iter().map(|process| format!("process {:?}", process.ending));
        for what in sends.chain(showings).chain(repeats).chain(states).chain(faults).chain(rarities(history)) {
            *self.observed.entry(what).or_default() += 1;
        }
        let place: String = kept.iter().map(|home| format!(" (HOME={})", home.display())).collect();
        for Violation { kind, complaint } in found {
            let found = self.violations.entry(kind).or_default();
            found.count += 1;
            if found.seeds.insert(seed) && found.examples.len() < EXAMPLES_PER_KIND {
                let story = explain(history, complaint);
                found.examples.push(format!("{kind}, seed {seed}{place}: {}\n{story}", complaint.detail));
            }
        }
    }

    /// Whether every promise holds. A run in which mail did not flow, or a kind of fault never struck, has not shown that.
    pub fn is_clean(&self) -> bool {
        let essential = ["shown by Watcher", "shown by Inbox", "reported seen"];
        let mut essential = essential.into_iter().chain(self.has_link.then_some(CROSSED));
        self.violations.is_empty()
            && self.faults.values().all(|&count| count > 0)
            && essential.all(|what| self.observed.contains_key(what))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.violations.values().flat_map(|found| &found.examples).try_for_each(|example| writeln!(f, "{example}"))?;
        writeln!(f, "{} operations over {} seeds", self.operations.values().sum::<usize>(), self.seeds)?;
        self.operations.iter().try_for_each(|(kind, count)| writeln!(f, "{count:9}  {kind}"))?;
        writeln!(f, "observed")?;
        self.observed.iter().try_for_each(|(what, count)| writeln!(f, "{count:9}  {what}"))?;
        writeln!(f, "faults that struck, each of which has to")?;
        self.faults.iter().try_for_each(|(kind, count)| writeln!(f, "{count:9}  {kind}"))?;
        writeln!(f, "violations")?;
        for (kind, _) in CHECKS {
            match self.violations.get(kind) {
                Some(Found { count, seeds, .. }) => writeln!(f, "{count:9}  {kind}, with seeds {seeds:?}")?,
                None => writeln!(f, "{:9}  {kind}", 0)?,
            }
        }
        Ok(())
    }
}

/// What the checks of quiet mail, attachments and the person's mail had to go on.
fn rarities(history: &History) -> Vec<String> {
    let mut found = vec!["shown a notice".to_owned(); history.notices.len()];
    found.extend(history.leftovers.iter().map(|_| "attachments left as litter".to_owned()));
    for life in history.lives() {
        for showing in &life.showings {
            let party = showing.viewer.party;
            found.extend(history.crosses_link(life.sending, party).then(|| CROSSED.to_owned()));
            found.extend(showing.files.iter().map(|file| format!("attachment {file:?}")));
            found.extend((party == HUMAN).then(|| format!("shown to the person by {:?}", showing.via)));
            if life.sending.quiet {
                let end = Span { start: showing.span.end, ..showing.span };
                let is_riding = history.rides.iter().any(|ride| ride.party == party && ride.span.overlaps(end));
                let during = if is_riding && showing.via.is_push() { " during a ride" } else { "" };
                found.push(format!("quiet mail shown by {:?}{during}", showing.via));
            }
        }
    }
    found
}

/// What happened to the messages concerned, and around them, up to the violation.
fn explain(history: &History, complaint: &Complaint) -> String {
    let sendings: Vec<_> = history.sendings.iter().filter(|one| complaint.messages.contains(&one.message)).collect();
    let start = sendings.iter().map(|sending| sending.span.start).min().unwrap_or(complaint.at.start);
    let mut lines = facts_about(history, complaint);
    lines.extend(surroundings(history, &sendings, Span { start, end: complaint.at.end }));
    lines.retain(|(span, _)| span.start <= complaint.at.end);
    lines.sort_by_key(|(span, _)| span.end);
    let mut lines: Vec<String> = lines
        .iter()
        .map(|(span, what)| format!("  {:>6}..{:<6} {what}{}\n", span.start, span.end, command_of(history, *span)))
        .collect();
    if lines.len() > MAX_LINES {
        let left_out = format!("  ({} more)\n", lines.len() - MAX_LINES);
        lines.splice(MAX_LINES / 2..lines.len() - MAX_LINES / 2, [left_out]);
    }
    lines.concat()
}

fn facts_about(history: &History, complaint: &Complaint) -> Vec<(Span, String)> {
    let mut lines = Vec::new();
    for life in history.lives().iter().filter(|life| complaint.messages.contains(&life.sending.message)) {
        let (message, sending) = (life.sending.message, life.sending);
        let mut add = |span, what: String| lines.push((span, format!("#{message} {what}")));
        let to = match &sending.to {
            Address::Id(session) => session.id.clone(),
            Address::Name(name) => format!("@{name}"),
        };
        let verb = if sending.from.is_some() { "sent" } else { "appended" };
        add(sending.span, format!("{verb} to {to}: {:?}", sending.outcome));
        for showing in &life.showings {
            let form = if showing.whole { "shown" } else { "previewed" };
            let label = if showing.labelled { ", labelled" } else { "" };
            add(showing.span, format!("{form} to {}{label}", showing.viewer.id));
        }
        let mut reports = life.reports.clone();
        reports.dedup_by(|next, last| {
            (&next.state, next.is_final) == (&last.state, last.is_final) && next.span != complaint.at
        });
        for report in reports {
            add(report.span, format!("is {}{}", report.state, if report.is_final { ", final" } else { "" }));
        }
        for receipt in history.receipts.iter().filter(|receipt| receipt.message == message) {
            add(receipt.span, "is in a transcript".to_owned());
        }
        for cancel in history.cancels.iter().filter(|cancel| cancel.message == message) {
            add(cancel.span, "may be withdrawn".to_owned());
        }
    }
    lines
}

/// The changes during `window` that could bear on `sendings`, with the state of things at its start.
fn surroundings(history: &History, sendings: &[&Sending], window: Span) -> Vec<(Span, String)> {
    let is_used = |name| sendings.iter().any(|sending| sending.to == Address::Name(name));
    let is_concerned = |party| {
        sendings.iter().any(|sending| match &sending.to {
            Address::Id(session) => session.party == party,
            Address::Name(_) => true,
        })
    };
    let policies = history.policies.iter().map(|one| (one.span, format!("policy {:?}", one.policy)));
    let clocks = history.clock_steps.iter().map(|(span, offset)| (*span, format!("clock {offset:+} ms")));
    let namings = history.namings.iter().filter(|one| is_used(one.name));
    let namings = namings.map(|one| (one.span, format!("@{} to {:?}", one.name, one.taker)));
    let switches = history.switches.iter().filter(|one| is_concerned(one.party)).map(|one| {
        (one.span, format!("{} from {:.8} to {:.8}", if one.resumed { "/resume" } else { "/clear" }, one.from, one.to))
    });
    let prunings = history.prunings.iter().filter(|span| span.overlaps(window));
    let mut lines: Vec<_> = prunings.map(|&span| (span, "gc".to_owned())).collect();
    let rides = history.rides.iter().filter(|ride| is_concerned(ride.party) && ride.span.overlaps(window));
    lines.extend(rides.map(|ride| (ride.span, "ride".to_owned())));
    for mut changes in [policies.collect::<Vec<_>>(), clocks.collect(), namings.collect(), switches.collect()] {
        changes.dedup_by(|next, last| next.1 == last.1);
        let in_force = changes.iter().rposition(|(span, _)| span.precedes(window)).unwrap_or(0);
        lines.extend(changes.drain(in_force..));
    }
    lines
}

fn command_of(history: &History, span: Span) -> String {
    let Some(process) = history.process_of(span) else { return String::new() };
    let words: Vec<&str> = process.line.split_whitespace().collect();
    format!("    [{}: {:?}]", words.join(" "), process.ending)
}
