//! `Finder`, the entry point for listing and looking up this machine's sessions, across all agents.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use crate::agent::Agent;
use crate::cache::Cache;
use crate::client::{Client, Liveness};
use crate::discovery::{TornEntry, Wanted};
use crate::id::is_valid_id;
use crate::machine::{Machine, is_misspelled, variable};
use crate::owners::{self, Ownership};
use crate::pack::is_worth_writing;
use crate::parallel;
use crate::process::{self, Process};
use crate::reader::Reader;
use crate::roster::Roster;
use crate::session::Session;
use crate::status::Leases;

/// Up to this many single look-ups cost less than one search for all sessions.
const FEW_LOOKUPS: usize = 8;

#[derive(Clone, Debug)]
pub struct Finder {
    pub machine: Machine,
    /// When set, the only agent whose sessions are looked for.
    pub only: Option<Agent>,
    readers: Arc<[&'static dyn Reader]>,
    agents: Arc<[Agent]>,
    leases: Arc<dyn Leases>,
    lookups: Option<Arc<Mutex<Lookups>>>,
}

/// The state that one command's look-ups share. Looking up one session lists every agent's folders, so after
/// `FEW_LOOKUPS` look-ups, all sessions are found once and kept.
#[derive(Debug, Default)]
struct Lookups {
    made: usize,
    census: Option<Arc<Census>>,
    described: Option<Arc<Roster>>,
}

#[derive(Debug, Default)]
struct Census {
    sessions: BTreeMap<String, Session>,
    owners: HashMap<String, Vec<Client>>,
    torn_entry: Option<TornEntry>,
}

impl Finder {
    pub fn new(machine: Machine, readers: Arc<[&'static dyn Reader]>, leases: Arc<dyn Leases>) -> Finder {
        let agents = readers.iter().map(|reader| reader.agent()).collect();
        Finder { machine, only: None, readers, agents, leases, lookups: None }
    }

    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    pub(crate) fn readers(&self) -> &[&'static dyn Reader] {
        &self.readers
    }

    pub fn reader(&self, agent: Agent) -> Option<&'static dyn Reader> {
        self.readers.iter().copied().find(|reader| reader.agent() == agent)
    }

    /// A copy of this finder that may answer all look-ups from one search, until [`Finder::forget_lookups`] is called.
    #[must_use]
    pub fn for_many_lookups(&self) -> Finder {
        Finder { lookups: Some(Arc::default()), ..self.clone() }
    }

    /// The list of sessions that `make` returns. A finder from [`Finder::for_many_lookups`] keeps it for later calls.
    pub fn kept_roster(&self, make: impl FnOnce() -> Roster) -> Arc<Roster> {
        let lookups = || self.lookups.as_ref().map(|lookups| lookups.lock().unwrap_or_else(PoisonError::into_inner));
        let kept = lookups().and_then(|lookups| lookups.described.clone());
        let roster = kept.unwrap_or_else(|| Arc::new(make()));
        if let Some(mut lookups) = lookups() {
            lookups.described = Some(Arc::clone(&roster));
        }
        roster
    }

    /// Drops the kept search results, in this finder and all its clones, so that the next look-up is current.
    pub fn forget_lookups(&self) {
        if let Some(lookups) = &self.lookups {
            *lookups.lock().unwrap_or_else(PoisonError::into_inner) = Lookups::default();
        }
    }

    /// A cached list of every session, once more than `FEW_LOOKUPS` sessions have been looked up one by one.
    fn census(&self) -> Option<Arc<Census>> {
        let mut lookups = self.lookups.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        lookups.made += 1;
        if lookups.made > FEW_LOOKUPS && lookups.census.is_none() {
            let mut roster = self.starting_with("");
            let mut census = Census { torn_entry: roster.torn_entries.pop(), ..Census::default() };
            for session in roster.sessions {
                census.sessions.insert(session.id.clone(), session);
            }
            for owner in owners::clients(&self.machine, &self.agents, "") {
                census.owners.entry(owner.session.clone()).or_default().push(owner);
            }
            lookups.census = Some(Arc::new(census));
        }
        lookups.census.clone()
    }

    /// Every session, with its title, directory and times filled in. If the cache has to catch up, `progress` gets the
    /// bytes read so far, and the total to read.
    pub fn roster(&self, cache: &Cache, progress: &(dyn Fn(u64, u64) + Sync)) -> Roster {
        let (mut roster, packed) = parallel::join(|| self.starting_with(""), || cache.packed_summaries());
        cache.sweep(&roster.sessions.iter().flat_map(|session| &session.copies).collect::<Vec<_>>());
        roster.describe(&self.machine, &self.readers, cache, packed, progress);
        roster
    }

    /// Fills in each session's title, directory and times, and picks the current copy of its transcript.
    pub fn describe(&self, roster: &mut Roster, cache: &Cache) {
        // For a few sessions, opening their cache entries is faster than reading the file that has every summary.
        let count = roster.sessions.len();
        let packed = if is_worth_writing(count, count) { cache.packed_summaries() } else { Vec::new() };
        roster.describe(&self.machine, &self.readers, cache, packed, &|_, _| {});
    }

    /// The sessions whose ids start with `prefix`, without the fields that [`Finder::describe`] fills in.
    pub fn starting_with(&self, prefix: &str) -> Roster {
        if !prefix.is_empty()
            && let Some(census) = self.census()
        {
            let matches = census.sessions.range(prefix.to_owned()..).take_while(|(id, _)| id.starts_with(prefix));
            return Roster { sessions: matches.map(|(_, session)| session.clone()).collect(), ..Roster::default() };
        }
        self.search(None, Wanted { prefix, exact: false })
    }

    /// The session `id`, without the fields that [`Finder::describe`] fills in. Giving `agent` saves looking in the
    /// other agents' folders.
    pub fn session(&self, agent: Option<Agent>, id: &str) -> Option<Session> {
        self.look_up(agent, id).0
    }

    /// As [`Finder::session`], but also returns any registry entry (a client's file about itself) that the search found
    /// half written, since that entry may hide the session's client.
    pub fn look_up(&self, agent: Option<Agent>, id: &str) -> (Option<Session>, Option<TornEntry>) {
        match self.census() {
            Some(census) => (census.sessions.get(id).cloned(), census.torn_entry.clone()),
            None if is_valid_id(id) => {
                // A reader may build a path from the id. On a file system that ignores case, that path can lead to the
                // transcript of another id that differs only by case.
                let is_anothers = |session: &Session| {
                    session.clients.is_empty() && session.transcript().is_some_and(|source| is_misspelled(&source.path))
                };
                let mut roster = self.search(agent, Wanted { prefix: id, exact: true });
                (roster.sessions.pop().filter(|session| !is_anothers(session)), roster.torn_entries.pop())
            }
            None => (None, None),
        }
    }

    fn search(&self, agent: Option<Agent>, wanted: Wanted<'_>) -> Roster {
        let mut readers = self.readers.to_vec();
        readers.retain(|reader| agent.iter().chain(&self.only).all(|&only| only == reader.agent()));
        Roster::find(&self.machine, &self.agents, &readers, wanted, &self.leases.survey(wanted))
    }

    /// The processes that are recorded as having had `session` open.
    pub fn owners_of(&self, session: &str) -> Vec<Client> {
        if let Some(census) = self.census() {
            return census.owners.get(session).cloned().unwrap_or_default();
        }
        let mut owners = owners::clients(&self.machine, &self.agents, session);
        owners.retain(|owner| owner.session == session);
        owners
    }

    /// The owner record of the running process `pid`, which says what session the process has open.
    pub fn owned_by(&self, pid: u32) -> Option<Client> {
        let files = owners::entries(&self.machine).ok()?;
        let mut clients = files.iter().filter(|file| file.pid == pid).filter_map(|file| file.read(&self.agents).ok());
        clients.find(|client| client.liveness == Liveness::Alive)
    }

    /// Records `ownership`. If the session replaces another that the same process had open, returns the other's id.
    pub fn record_owner(&self, ownership: &Ownership<'_>) -> io::Result<Option<String>> {
        let &Ownership { agent, session, .. } = ownership;
        let is_replaced = |old: &str| {
            !agent.facts().shares_process
                || self.reader(agent).is_some_and(|reader| reader.replaces(&self.machine, session, old))
        };
        owners::record(&self.machine, &self.agents, ownership, &is_replaced)
    }

    /// Records that `owner` has ended.
    pub fn record_end(&self, owner: &Process) -> io::Result<()> {
        owners::record_end(&self.machine, owner)
    }

    /// The nearest ancestor of this process that is a process of `agent`.
    pub fn nearest_process(&self, agent: Agent) -> Option<Process> {
        let named = agent.facts().pid_variable.and_then(variable).and_then(|pid| pid.parse().ok());
        let is_agents = |process: &Process| Agent::of_process(&self.agents, process) == Some(agent);
        process::ancestors().find(|process| Some(process.pid) == named || is_agents(process))
    }
}
