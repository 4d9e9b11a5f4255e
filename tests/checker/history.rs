//! What was observed in one run.
//!
//! Time is a counter that all threads share. A fact has a span and took effect at some unknown moment within it, so
//! two facts are ordered only if their spans do not overlap.

use std::collections::BTreeMap;

pub type Tick = u64;

/// Identifies one attempt to send. The body carries it, so it is known even where the message's id is not.
pub type Token = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// For a fact that a process printed, this is when the process started, and so also identifies the process.
    pub start: Tick,
    pub end: Tick,
}

impl Span {
    pub fn precedes(self, other: Span) -> bool {
        self.end < other.start
    }

    pub fn overlaps(self, other: Span) -> bool {
        !self.precedes(other) && !other.precedes(self)
    }

    /// From the start of this span to the end of `other`.
    pub fn through(self, other: Span) -> Span {
        Span { start: self.start, end: other.end }
    }
}

/// Someone who sends and receives. An agent is one client, whichever session it has open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Agent(usize),
    Script(&'static str),
}

/// In a run across a link, the names of the two machines.
pub const HOSTS: [&str; 2] = ["near", "far"];

impl Party {
    /// Which of [`HOSTS`] it is on, in a run across a link.
    pub fn site(self) -> usize {
        usize::from(matches!(self, Party::Agent(1..) | FAR_SCRIPT))
    }
}

pub const FAR_SCRIPT: Party = Party::Script("ci-bot");

/// The agent that acts with no prompt. The others prompt.
pub const UNATTENDED: Party = Party::Agent(2);

/// The person at the machine, whose address a script may arm.
pub const HUMAN: Party = Party::Script("human");

/// A party under one of its ids.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Session {
    pub party: Party,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Id(Session),
    Name(&'static str),
}

/// Whether a command did what it was asked to, as far as it said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    NotDone,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Sending {
    pub span: Span,
    pub message: Token,
    /// `None` for a script's plain line.
    pub from: Option<Session>,
    pub to: Address,
    pub re: Option<Token>,
    pub key: Option<String>,
    pub has_ttl: bool,
    /// `--no-wake`.
    pub quiet: bool,
    /// How many attachments it has.
    pub files: usize,
    /// The broadcast that it is a copy of.
    pub broadcast: Option<Token>,
    /// A send that only repeats a key is `NotDone`.
    pub outcome: Outcome,
}

impl Sending {
    /// One that was stored, and has nothing but a body.
    pub fn plain(span: Span, message: Token, from: Option<Session>, to: Address) -> Sending {
        let (re, key, broadcast, outcome) = (None, None, None, Outcome::Done);
        Sending { span, message, from, to, re, key, has_ttl: false, quiet: false, files: 0, broadcast, outcome }
    }
    /// Whether it was sent to an id of `party`.
    pub fn is_to(&self, party: Party) -> bool {
        matches!(&self.to, Address::Id(session) if session.party == party)
    }
}

/// The way in which a body reached its recipient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// `ccarm`, printing frames.
    Watcher,
    JsonWatcher,
    Inbox,
    Show,
    Log,
    /// `ccsend --ask` or `ccmail status --answer`.
    Answer,
}

impl Via {
    pub fn is_push(self) -> bool {
        matches!(self, Via::Watcher | Via::JsonWatcher)
    }
}

/// What was found at the path that a showing gave for an attachment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileState {
    Intact,
    Missing,
    /// Its bytes, or the size that was given, are not those that were sent.
    Different,
}

/// A body that was printed to a recipient, and read. What an onlooker reads is no showing.
#[derive(Clone, Debug)]
pub struct Showing {
    pub span: Span,
    pub message: Token,
    pub viewer: Session,
    pub via: Via,
    /// False for a preview.
    pub whole: bool,
    /// Whether it was marked as a possible repeat.
    pub labelled: bool,
    /// The attachments that it listed, in order. They were read within the span.
    pub files: Vec<FileState>,
}

/// An attachment that was on disk after a last pruning, though its message was no longer listed.
#[derive(Clone, Debug)]
pub struct Leftover {
    pub message: Token,
    /// Whether it was old enough to be pruned as the litter of a crash.
    pub is_old: bool,
}

/// A state that a command gave for a message.
#[derive(Clone, Debug)]
pub struct Report {
    pub span: Span,
    pub message: Token,
    pub state: String,
    pub is_final: bool,
}

impl Report {
    /// Whether it promises that the message was never shown, and never will be.
    pub fn is_withdrawal(&self) -> bool {
        ["cancelled", "expired", "refused"].contains(&self.state.as_str())
    }
}

/// A message's whole text entered a transcript, and a reply followed it.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub span: Span,
    pub message: Token,
}

/// A `ccmail cancel` that may have taken effect.
#[derive(Clone, Debug)]
pub struct Cancel {
    pub span: Span,
    pub message: Token,
    pub forced: bool,
}

/// A `ccmail cancel --all` that exited 0, and so says that no copy was shown.
#[derive(Clone, Debug)]
pub struct Recall {
    pub span: Span,
    pub broadcast: Token,
}

/// An agent was shown the text of a broadcast, in another recipient's copy.
#[derive(Clone, Debug)]
pub struct SideGlance {
    pub span: Span,
    pub broadcast: Token,
    /// The ids whose mail was certain to be that agent's.
    pub own_ids: Vec<String>,
}

/// Something that ccmail was to do by itself, and had not done when the checker gave up waiting.
#[derive(Clone, Debug)]
pub struct Omission {
    pub span: Span,
    pub duty: Duty,
    pub message: Option<Token>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Deliver,
    TellOfHalt,
    Ring,
}

/// The inbound policy, which all agents share. It starts as `Accept`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Accept,
    /// As `Accept`, but that [`UNATTENDED`] takes no mail from a session that prompts.
    Unset,
    Hold,
    Refuse,
}

#[derive(Clone, Debug)]
pub struct PolicyChange {
    pub span: Span,
    pub policy: Policy,
}

/// A `ccmail name` that may have taken effect.
#[derive(Clone, Debug)]
pub struct Naming {
    pub span: Span,
    pub name: &'static str,
    pub taker: Party,
    pub outcome: Outcome,
}

/// An agent went on to another session.
#[derive(Clone, Debug)]
pub struct Switch {
    pub span: Span,
    pub party: Party,
    pub from: String,
    pub to: String,
    /// Whether `to` is an earlier session. Otherwise `/clear` has just made it.
    pub resumed: bool,
}

/// A watcher printed a digest, which stands for messages that it does not name.
#[derive(Clone, Debug)]
pub struct Digest {
    pub span: Span,
    pub viewer: Party,
}

/// A hook ran at an agent's tool call, and so may have offered its quiet mail a ride.
#[derive(Clone, Debug)]
pub struct Ride {
    pub span: Span,
    pub party: Party,
}

/// A message from ccmail itself was printed. It wakes as any other does, but nothing tells when it was sent.
#[derive(Clone, Debug)]
pub struct Notice {
    pub span: Span,
    pub viewer: Party,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    /// By the checker, or by an injected fault.
    Killed,
    /// By a panic, or by a signal that nobody sent.
    Crashed(std::process::ExitStatus),
    Hung,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub span: Span,
    pub line: String,
    /// Whether a fault was planned for it.
    pub has_fault: bool,
    pub ending: Ending,
    pub stderr: String,
}

#[derive(Debug, Default)]
pub struct History {
    pub has_link: bool,
    pub sendings: Vec<Sending>,
    pub showings: Vec<Showing>,
    /// What `show` printed of mail to an id that may or may not have been forwarded to its caller.
    pub possible_showings: Vec<Showing>,
    pub reports: Vec<Report>,
    pub receipts: Vec<Receipt>,
    pub cancels: Vec<Cancel>,
    /// In order. They never overlap.
    pub policies: Vec<PolicyChange>,
    pub namings: Vec<Naming>,
    /// Each `ccmail name --release` that may have taken effect.
    pub releases: Vec<Span>,
    pub recalls: Vec<Recall>,
    pub side_glances: Vec<SideGlance>,
    pub omissions: Vec<Omission>,
    /// The messages that `notify_command` was run for, once for each run.
    pub rings: Vec<Token>,
    /// When a link's process or the hub was killed, and for how long one ran with a fault planned.
    pub link_upsets: Vec<Span>,
    pub switches: Vec<Switch>,
    pub digests: Vec<Digest>,
    pub rides: Vec<Ride>,
    pub notices: Vec<Notice>,
    pub leftovers: Vec<Leftover>,
    /// Each starts with a listing of every message's state, and goes on to delete all that are final.
    pub prunings: Vec<Span>,
    /// With the clock's new offset in milliseconds.
    pub clock_steps: Vec<(Span, i64)>,
    pub processes: Vec<Process>,
    /// The kind of each fault that was seen to strike. One that is planned for a point that never comes does not.
    pub faults: Vec<String>,
}

/// All that was observed of one message, in the order in which it was read.
pub struct Life<'a> {
    pub sending: &'a Sending,
    pub showings: Vec<&'a Showing>,
    pub reports: Vec<&'a Report>,
}

impl History {
    pub fn lives(&self) -> Vec<Life<'_>> {
        let life = |sending| Life { sending, showings: Vec::new(), reports: Vec::new() };
        let mut lives: BTreeMap<Token, Life<'_>> = self.sendings.iter().map(|one| (one.message, life(one))).collect();
        for showing in &self.showings {
            lives.get_mut(&showing.message).unwrap().showings.push(showing);
        }
        for report in &self.reports {
            lives.get_mut(&report.message).unwrap().reports.push(report);
        }
        for life in lives.values_mut() {
            life.showings.sort_by_key(|showing| showing.span.end);
            life.reports.sort_by_key(|report| report.span.end);
        }
        lives.into_values().collect()
    }

    /// Whether mail to the person goes over a link, which may be down, and takes time to bring word back.
    pub fn crosses_to_human(&self, sending: &Sending) -> bool {
        self.crosses_link(sending, HUMAN)
    }

    /// Whether `sending` has to cross a link to reach `party`.
    pub fn crosses_link(&self, sending: &Sending, party: Party) -> bool {
        self.has_link && sending.from.as_ref().is_some_and(|from| from.party.site() != party.site())
    }

    /// Whether `policy` may have been in force at any moment of `span`.
    pub fn may_have_policy(&self, policy: Policy, span: Span) -> bool {
        let at_start = self.policies.iter().rfind(|change| change.span.precedes(span));
        at_start.map_or(Policy::Accept, |change| change.policy) == policy
            || self.policies.iter().any(|change| change.policy == policy && change.span.overlaps(span))
    }

    /// Whether the policy stopped all mail for the whole of `span`.
    pub fn is_closed(&self, span: Span) -> bool {
        !self.may_have_policy(Policy::Accept, span) && !self.may_have_policy(Policy::Unset, span)
    }

    /// Whether a digest may have been printed to `party` during `span`.
    pub fn may_have_digest(&self, party: Party, span: Span) -> bool {
        self.digests.iter().any(|digest| digest.viewer == party && digest.span.overlaps(span))
    }

    /// The process that printed a fact which has this span.
    pub fn process_of(&self, span: Span) -> Option<&Process> {
        self.processes.iter().find(|process| process.span.start == span.start)
    }

    /// Whether a fault was planned for that process.
    pub fn had_fault(&self, span: Span) -> bool {
        self.process_of(span).is_some_and(|process| process.has_fault)
    }

    /// Whether the message may have moved to another session by the end of the run.
    pub fn may_have_moved(&self, sending: &Sending) -> bool {
        match &sending.to {
            Address::Id(session) => self.switches.iter().any(|switch| !switch.resumed && switch.from == session.id),
            Address::Name(_) => true,
        }
    }

    /// Whether `party` may have gone back to an earlier session during `span`.
    pub fn may_have_resumed(&self, party: Party, span: Span) -> bool {
        self.switches.iter().any(|switch| switch.resumed && switch.party == party && switch.span.overlaps(span))
    }
}
