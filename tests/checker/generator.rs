//! The operations of a run, as a pure function of its seed.

use super::history::{FAR_SCRIPT, HUMAN, Party, Policy};
use super::network::Carrier;

pub const AGENTS: usize = 3;
pub const PARTIES: [Party; 6] =
    [Party::Agent(0), Party::Agent(1), Party::Agent(2), HUMAN, Party::Script("worker10"), FAR_SCRIPT];
pub const NAMES: [&str; 2] = ["web", "reviewer"];
/// Nobody has this id, and it is the start of one that somebody has.
const NOBODY: Party = Party::Script("worker1");
/// For how many steps one `--key` is in use.
const STEPS_PER_KEY: usize = 60;

/// Chooses among things that exist only once the run is under way, counting back from the latest.
#[derive(Clone, Copy, Debug)]
pub struct Pick(usize);

impl Pick {
    pub fn among<T>(self, items: impl DoubleEndedIterator<Item = T>) -> Option<T> {
        items.rev().take(self.0 + 1).last()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// The session that the party has open.
    Current(Party),
    /// One of the sessions that an agent has had.
    Earlier(usize, Pick),
    Name(&'static str),
    /// A name, without its `@`.
    BareName(&'static str),
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub from: Party,
    pub to: Target,
    /// Too long for one event, so that a framing watcher previews it.
    pub long: bool,
    pub force: bool,
    pub ttl_ms: Option<usize>,
    pub key: Option<String>,
    /// `--ask` or `--wait`.
    pub awaits: Option<&'static str>,
    pub extras: Extras,
}

/// What any message may have, a reply too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    /// `--no-wake`.
    pub quiet: bool,
    /// How many files are attached.
    pub files: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Replier {
    Recipient,
    /// The recipient, writing to this party instead of the asker.
    RecipientTo(Party),
    ThirdParty(Party),
    /// The person, from a plain shell, with `--re` and neither a recipient nor `--as`.
    Human,
}

/// What a stand-in client does with its watcher's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mood {
    Show,
    Queue,
    Drop,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Send(Letter),
    Reply(Pick, Replier, Extras),
    AppendLine(Party),
    /// To `@all`.
    Broadcast(Party),
    CancelAll(Pick),
    Cancel {
        message: Pick,
        force: bool,
    },
    Watch {
        party: Party,
        json: bool,
    },
    WatchOnce {
        party: Party,
        json: bool,
    },
    Inbox {
        party: Party,
        json: bool,
    },
    TwoInboxes(Party),
    /// The person reads: in a plain shell with no flag, or with `--as human` inside this agent's session.
    HumanInbox {
        inside: Option<usize>,
        json: bool,
    },
    /// The hook of an agent's tool call, perhaps just after a quiet letter to that agent.
    OfferRide(usize, Option<Letter>),
    /// `ccmail inbox --json`, to a reader that takes one line and leaves.
    FirstLine(Party),
    Show {
        agent: usize,
        message: Pick,
        json: bool,
    },
    Log(usize),
    /// A plain shell reads the log, a message, and an agent's inbox.
    LookOn(usize, Pick),
    Status(Pick),
    AwaitAnswer(Pick),
    TakeName {
        party: Party,
        name: &'static str,
        force: bool,
    },
    /// Of the name that is in no title.
    ReleaseName,
    Clear(usize),
    Resume(usize, Pick),
    SetPolicy(Policy),
    SetMood(usize, Mood),
    Prune,
    PruneLater,
    KillWatchers(Party),
    /// They are continued after this many milliseconds.
    StopWatchers(Party, u64),
    KillClient(usize),
    StepClock {
        offset_ms: i64,
    },
    CutLink,
    MendLink,
    HalfOpenLink,
    /// On this one of the two machines.
    KillLink(usize),
    /// Its store is deleted too.
    KillHub,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hearing {
    Heard,
    /// The command was left in the background, or its output was redirected.
    Unheard,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kind: &'static str,
    pub operation: Operation,
    /// The value of `CCMAIL_FAULT` for its commands.
    pub fault: Option<String>,
    /// Whether an agent's model gets the output of its command.
    pub hearing: Hearing,
}

impl Step {
    /// The kinds of fault that it asks for, as [`History::faults`](super::history::History::faults) names them.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.fault.as_deref().map(action_of).into_iter().chain(UPSETS.contains(&self.kind).then_some(self.kind))
    }
}

/// The `kill` of `kill:3`.
pub fn action_of(fault: &str) -> &str {
    fault.split_once(':').unwrap().0
}

/// A kind of operation: its name, its weight, and how to make one.
type Kind = (&'static str, usize, fn(&mut Dice) -> Operation);

const KINDS: &[Kind] = &[
    ("send", 200, |dice| Operation::Send(dice.letter())),
    ("send-by-name", 60, |dice| Operation::Send(Letter { to: Target::Name(dice.one_of(&NAMES)), ..dice.letter() })),
    ("send-by-bare-name", 8, |dice| Operation::Send(Letter { to: Target::BareName(NAMES[0]), ..dice.letter() })),
    ("send-to-earlier-id", 25, |dice| {
        Operation::Send(Letter { to: Target::Earlier(dice.agent(), Pick(dice.below(3))), ..dice.letter() })
    }),
    ("send-to-nobody", 4, |dice| Operation::Send(Letter { to: Target::Current(NOBODY), ..dice.letter() })),
    ("send-ttl", 40, |dice| Operation::Send(Letter { ttl_ms: Some(1 + dice.below(200)), ..dice.letter() })),
    ("send-key", 40, |dice| Operation::Send(dice.keyed_letter())),
    ("send-ask", 30, |dice| Operation::Send(Letter { awaits: Some("--ask"), ..dice.letter() })),
    ("send-wait", 10, |dice| Operation::Send(Letter { awaits: Some("--wait"), ..dice.letter() })),
    ("send-quiet", 80, |dice| Operation::Send(dice.letter_with(Extras { quiet: true, files: 0 }))),
    ("send-attach", 60, |dice| {
        let extras = dice.attachments();
        Operation::Send(dice.letter_with(extras))
    }),
    ("send-to-human", 20, |dice| {
        let awaits = dice.one_in(2).then_some("--ask");
        Operation::Send(Letter { to: Target::Current(HUMAN), force: false, awaits, ..dice.letter() })
    }),
    ("broadcast", 14, |dice| Operation::Broadcast(dice.party())),
    ("cancel-all", 10, |dice| Operation::CancelAll(dice.pick())),
    ("reply", 45, |dice| Operation::Reply(dice.pick(), Replier::Recipient, Extras::default())),
    ("reply-attach", 15, |dice| Operation::Reply(dice.pick(), Replier::Recipient, dice.attachments())),
    ("reply-by-human", 15, |dice| Operation::Reply(dice.pick(), Replier::Human, Extras::default())),
    ("reply-to-another", 8, |dice| {
        Operation::Reply(dice.pick(), Replier::RecipientTo(dice.party()), Extras::default())
    }),
    ("reply-by-third-party", 12, |dice| {
        Operation::Reply(dice.pick(), Replier::ThirdParty(dice.party()), Extras::default())
    }),
    ("append-line", 30, |dice| Operation::AppendLine(dice.party())),
    ("cancel", 50, |dice| Operation::Cancel { message: dice.pick(), force: false }),
    ("cancel-force", 8, |dice| Operation::Cancel { message: dice.pick(), force: true }),
    ("watch", 22, |dice| Operation::Watch { party: dice.party(), json: dice.one_in(3) }),
    ("watch-once", 45, |dice| Operation::WatchOnce { party: dice.party(), json: dice.one_in(3) }),
    ("inbox", 55, |dice| Operation::Inbox { party: dice.party(), json: dice.one_in(2) }),
    ("inbox-twice", 15, |dice| Operation::TwoInboxes(dice.party())),
    ("inbox-first-line", 12, |dice| Operation::FirstLine(dice.party())),
    ("inbox-of-human", 15, |dice| Operation::HumanInbox {
        inside: dice.one_in(3).then(|| dice.agent()),
        json: dice.one_in(2),
    }),
    ("ride", 30, |dice| {
        let (agent, extras) = (dice.agent(), Extras { quiet: true, files: 0 });
        let letter = Letter { to: Target::Current(Party::Agent(agent)), extras, ..dice.letter() };
        Operation::OfferRide(agent, (!dice.one_in(3)).then_some(letter))
    }),
    ("show", 45, |dice| Operation::Show { agent: dice.agent(), message: dice.pick(), json: dice.one_in(2) }),
    ("log", 12, |dice| Operation::Log(dice.agent())),
    ("look-on", 10, |dice| Operation::LookOn(dice.agent(), dice.pick())),
    ("status", 70, |dice| Operation::Status(dice.pick())),
    ("status-answer", 25, |dice| Operation::AwaitAnswer(dice.pick())),
    ("name", 25, |dice| Operation::TakeName { party: dice.party(), name: dice.one_of(&NAMES), force: dice.one_in(2) }),
    ("release-name", 6, |_| Operation::ReleaseName),
    ("clear", 8, |dice| Operation::Clear(dice.agent())),
    ("resume", 3, |dice| Operation::Resume(dice.agent(), Pick(1 + dice.below(2)))),
    ("policy", 20, |dice| {
        use Policy::*;
        Operation::SetPolicy(dice.one_of(&[Hold, Refuse, Unset, Unset, Accept, Accept]))
    }),
    ("client-mood", 20, |dice| {
        Operation::SetMood(dice.agent(), dice.one_of(&[Mood::Show, Mood::Show, Mood::Queue, Mood::Drop]))
    }),
    ("gc", 5, |_| Operation::Prune),
    ("gc-later", 4, |_| Operation::PruneLater),
    ("kill-watchers", 15, |dice| Operation::KillWatchers(dice.party())),
    ("stop-watchers", 8, |dice| Operation::StopWatchers(dice.party(), dice.one_of(&[20, 100, 300, 300, 2500]))),
    ("kill-client", 5, |dice| Operation::KillClient(dice.agent())),
    ("step-clock", 5, |dice| Operation::StepClock {
        offset_ms: dice.one_of(&[-3_600_000, -500, 0, 0, 500, 3_600_000]),
    }),
];

const LINK_KINDS: &[Kind] = &[
    ("cut-link", 10, |_| Operation::CutLink),
    ("mend-link", 80, |_| Operation::MendLink),
    ("half-open-link", 4, |_| Operation::HalfOpenLink),
    ("kill-link", 30, |dice| Operation::KillLink(dice.below(2))),
];
const HUB_KINDS: &[Kind] = &[("kill-hub", 6, |_| Operation::KillHub)];

/// These take for granted that every party has the same mailbox.
const LOCAL_KINDS: [&str; 9] = [
    "append-line",
    "name",
    "release-name",
    "look-on",
    "show",
    "log",
    "reply-by-third-party",
    "broadcast",
    "cancel-all",
];

const FAULTS: [&str; 5] = ["kill", "tear", "full", "readonly", "stop"];
/// The kinds of operation that are faults themselves, and that miss if there is nothing to strike.
const UPSETS: [&str; 5] = ["kill-watchers", "stop-watchers", "cut-link", "half-open-link", "kill-link"];

/// `without` names kinds of operation, and faults, that are left out.
pub fn generate(seed: u64, count: usize, link: Option<Carrier>, without: &[String]) -> Vec<Step> {
    let kinds = match link {
        None => KINDS.to_vec(),
        Some(Carrier::Command) => [KINDS, LINK_KINDS].concat(),
        Some(Carrier::Hub) => [KINDS, LINK_KINDS, HUB_KINDS].concat(),
    };
    let known = |name: &String| kinds.iter().map(|kind| kind.0).chain(FAULTS).any(|known| known == name);
    assert!(without.iter().all(known), "{without:?} are not all kinds of operation, or faults");
    let wanted = |name: &str| {
        !without.iter().any(|unwanted| unwanted == name) && (link.is_none() || !LOCAL_KINDS.contains(&name))
    };
    let mut dice = Dice { state: seed, step: 0 };
    // Each seed stresses its own mix: an even one never lets mail pile up, or a rare operation come twice in a row.
    let mut urn: Vec<&Kind> = Vec::new();
    for kind in kinds.iter().filter(|kind| wanted(kind.0)) {
        urn.extend(std::iter::repeat_n(kind, kind.1 * dice.one_of(&[1, 2, 2, 4])));
    }
    (0..count)
        .map(|step| {
            dice.step = step;
            let (kind, _, make) = dice.one_of(&urn);
            let (action, last_point) = (dice.one_of(&FAULTS), dice.one_of(&[3, 8, 24]));
            let fault = (dice.one_in(8) && wanted(action)).then(|| format!("{action}:{}", 1 + dice.below(last_point)));
            let hearing = if dice.one_in(4) { Hearing::Unheard } else { Hearing::Heard };
            Step { kind, operation: make(&mut dice), fault, hearing }
        })
        .collect()
}

/// SplitMix64.
struct Dice {
    state: u64,
    /// The index of the step that is being made.
    step: usize,
}

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn one_of<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn party(&mut self) -> Party {
        self.one_of(&PARTIES)
    }

    fn agent(&mut self) -> usize {
        self.below(AGENTS)
    }

    /// Mostly one of the latest few, since those are what other operations are working on.
    fn pick(&mut self) -> Pick {
        let reach = self.one_of(&[2, 6, 30]);
        Pick(self.below(reach))
    }

    fn letter(&mut self) -> Letter {
        let (from, to) = (self.party(), Target::Current(self.party()));
        let (long, force) = (self.one_in(15), !self.one_in(10));
        Letter { from, to, long, force, ttl_ms: None, key: None, awaits: None, extras: Extras::default() }
    }

    /// A letter with `extras`, sent in any of the ways in which it can move, expire or fail.
    fn letter_with(&mut self, extras: Extras) -> Letter {
        let letter = match self.below(8) {
            0 | 1 => Letter { to: Target::Name(self.one_of(&NAMES)), ..self.letter() },
            2 => Letter { to: Target::Earlier(self.agent(), Pick(self.below(3))), ..self.letter() },
            3 => Letter { ttl_ms: Some(1 + self.below(200)), ..self.letter() },
            4 => self.keyed_letter(),
            _ => self.letter(),
        };
        Letter { extras, ..letter }
    }

    /// With eight, a frame gives their folder once instead of a path for each.
    fn attachments(&mut self) -> Extras {
        Extras { quiet: self.one_in(4), files: self.one_of(&[1, 1, 2, 8]) }
    }

    /// Neighbouring steps repeat one key between the same two parties, as a job that retries does.
    fn keyed_letter(&mut self) -> Letter {
        let job = self.step / STEPS_PER_KEY;
        let (from, to) = (PARTIES[job / PARTIES.len() % PARTIES.len()], PARTIES[job / 2 % PARTIES.len()]);
        let to = if job % 2 == 1 { Target::Name(NAMES[job / 2 % NAMES.len()]) } else { Target::Current(to) };
        let ttl_ms = self.one_in(6).then(|| 1 + self.below(50));
        Letter { from, to, key: Some(format!("job-{job}")), ttl_ms, ..self.letter() }
    }
}
