//! The sessions on this machine, put together from transcripts and live evidence.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::agents::Found;
use crate::cache::Summary;
use crate::{Activity, Agent, Cache, Client, Error, Liveness, Machine, Millis, Source, Status, owners, parallel};

#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    pub agent: Agent,
    /// Its transcripts, the current one first. A session that was never prompted has none.
    pub copies: Vec<Source>,
    /// The clients that have it open, or may have.
    pub clients: Vec<Client>,
    pub status: Status,
    /// The fields from here on are empty until [`Roster::describe`] has run.
    pub title: Option<String>,
    /// Its other titles, the oldest first.
    pub former_titles: Vec<String>,
    pub opening: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Every directory that its records name, the latest last.
    pub directories: Vec<PathBuf>,
    pub last_active: Option<Millis>,
    /// Whether another copy holds turns that the current one lacks.
    pub diverged: bool,
    pub unknown_shape: bool,
}

impl Session {
    pub fn transcript(&self) -> Option<&Source> {
        self.copies.first()
    }
}

#[derive(Debug, Default)]
pub struct Roster {
    pub sessions: Vec<Session>,
    /// What could not be read, and so may hide a session.
    pub skipped: Vec<Error>,
}

/// Which ids to look for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted<'a> {
    pub prefix: &'a str,
    /// Whether `prefix` is the whole id, which saves listing folders.
    pub exact: bool,
}

impl Wanted<'_> {
    pub fn accepts(&self, id: &str) -> bool {
        crate::is_valid_id(id) && if self.exact { id == self.prefix } else { id.starts_with(self.prefix) }
    }
}

impl Roster {
    /// Every session, described. `progress` gets the bytes read and to be read, if the cache has to catch up.
    pub fn load(machine: &Machine, cache: &Cache, progress: &(dyn Fn(u64, u64) + Sync)) -> Roster {
        let mut roster = Roster::starting_with(machine, "");
        cache.sweep(&roster.sessions.iter().flat_map(|session| session.copies.clone()).collect::<Vec<_>>());
        roster.describe(machine, cache, progress);
        roster
    }

    /// The sessions whose ids start with `prefix`, not yet described.
    pub fn starting_with(machine: &Machine, prefix: &str) -> Roster {
        Roster::find(machine, &Agent::ALL, Wanted { prefix, exact: false })
    }

    /// One session, not yet described. Knowing its agent saves looking in the others' folders.
    pub fn session(machine: &Machine, agent: Option<Agent>, id: &str) -> Option<Session> {
        let agents = agent.as_ref().map_or(&Agent::ALL[..], std::slice::from_ref);
        crate::is_valid_id(id)
            .then(|| Roster::find(machine, agents, Wanted { prefix: id, exact: true }).sessions.pop())?
    }

    fn find(machine: &Machine, agents: &[Agent], wanted: Wanted<'_>) -> Roster {
        let mut found = Found::default();
        let agents: Vec<Agent> =
            agents.iter().copied().filter(|&agent| machine.agent.is_none_or(|only| only == agent)).collect();
        for agent in agents.iter().filter(|&&agent| machine.root.is_none() || agent == Agent::Claude) {
            agent.driver().discover(machine, wanted, &mut found);
        }
        let recorded =
            owners::clients(machine, wanted.prefix).into_iter().filter(|client| client.agent != Agent::Claude);
        found
            .clients
            .extend(recorded.filter(|client| agents.contains(&client.agent) && wanted.accepts(&client.session)));

        let mut sessions: BTreeMap<String, Session> = BTreeMap::new();
        let mut files = HashSet::new();
        for (source, watched) in found.sources {
            let session = sessions.entry(source.id.clone()).or_insert_with(|| blank(source.agent, &source.id));
            if watched {
                session.status = Status::Stopped;
            }
            // Hard links are one copy.
            if session.agent == source.agent
                && files.insert((source.id.clone(), source.stamp.device, source.stamp.inode))
            {
                session.copies.push(source);
            }
        }
        for client in found.clients {
            if client.liveness != Liveness::Dead && machine.root.is_none() {
                sessions.entry(client.session.clone()).or_insert_with(|| blank(client.agent, &client.session));
            }
            match sessions.get_mut(&client.session) {
                Some(session) if client.liveness == Liveness::Dead => session.status = Status::Stopped,
                Some(session) => session.clients.push(client),
                None => {}
            }
        }
        for session in sessions.values_mut() {
            // Until the copies are read, the best guess: a stub is small, and of two real copies the newer is in use.
            session.copies.sort_by_key(|copy| std::cmp::Reverse((copy.stamp.bytes > 4096, copy.stamp.modified_ns)));
            session.status = status(session);
        }
        Roster { sessions: sessions.into_values().collect(), skipped: found.skipped }
    }

    /// Fills in titles, directories and times, and picks each session's current copy.
    pub fn describe(&mut self, machine: &Machine, cache: &Cache, progress: &(dyn Fn(u64, u64) + Sync)) {
        let sources: Vec<&Source> = self.sessions.iter().flat_map(|session| &session.copies).collect();
        let cached =
            parallel::map(&sources, |source| cache.peek(source).filter(|summary| source.is_read(&summary.cursor)));
        let stale: Vec<&Source> =
            sources.iter().zip(&cached).filter(|(_, hit)| hit.is_none()).map(|(source, _)| *source).collect();
        let (total, done) = (stale.iter().map(|source| source.stamp.bytes).sum(), AtomicU64::new(0));
        let mut fresh = parallel::map(&stale, |source| {
            let summary = cache.entry(source).map(|(summary, _)| summary);
            progress(done.fetch_add(source.stamp.bytes, Ordering::Relaxed) + source.stamp.bytes, total);
            summary
        })
        .into_iter();
        let mut summaries = cached.into_iter().filter_map(|hit| hit.map(Ok).or_else(|| fresh.next()));
        for session in &mut self.sessions {
            let mut copies = Vec::new();
            for (source, summary) in std::mem::take(&mut session.copies).into_iter().zip(&mut summaries) {
                match summary {
                    Ok(summary) => copies.push((source, summary)),
                    Err(error) => self.skipped.push(error),
                }
            }
            describe(session, copies, cache);
        }
        self.sessions.retain(|session| !session.copies.is_empty() || !session.clients.is_empty());
        for agent in Agent::ALL {
            let mut own: Vec<&mut Session> =
                self.sessions.iter_mut().filter(|session| session.agent == agent).collect();
            if !own.is_empty() {
                agent.driver().annotate(machine, &mut own);
            }
        }
        self.sessions.sort_by_key(|session| std::cmp::Reverse(session.last_active));
    }
}

fn blank(agent: Agent, id: &str) -> Session {
    Session {
        id: id.to_owned(),
        agent,
        copies: Vec::new(),
        clients: Vec::new(),
        status: Status::Unknown,
        title: None,
        former_titles: Vec::new(),
        opening: None,
        cwd: None,
        directories: Vec::new(),
        last_active: None,
        diverged: false,
        unknown_shape: false,
    }
}

fn status(session: &Session) -> Status {
    let from_transcript = |client: &Client| match session.transcript().map(Activity::briefly) {
        Some(Ok(activity)) if activity.predates(client.started_at) => Status::Idle,
        Some(Ok(activity)) if activity.open_calls.iter().any(|call| call.asks) => Status::Waiting,
        Some(Ok(activity)) if activity.in_turn => Status::Busy,
        Some(Ok(_)) | None => Status::Idle,
        Some(Err(_)) => Status::Unknown,
    };
    let of_client = |client: &Client| match client.liveness {
        Liveness::Alive => client.status.unwrap_or_else(|| from_transcript(client)),
        Liveness::CannotTell | Liveness::Dead => Status::Unknown,
    };
    session.clients.iter().map(of_client).min().unwrap_or(session.status)
}

fn describe(session: &mut Session, mut copies: Vec<(Source, Summary)>, cache: &Cache) {
    let is_usable = |source: &Source, summary: &Summary| {
        source.agent.driver().directory(source, &summary.facts.cwds).is_some_and(|cwd| cwd.is_dir())
    };
    // The fuller copy wins, and of two equal ones that whose directory exists. Where they diverge, the one that was used last does.
    copies.sort_by_key(|(source, summary)| {
        std::cmp::Reverse((
            summary.turns,
            summary.cursor.last_active,
            is_usable(source, summary),
            source.stamp.modified_ns,
        ))
    });
    if copies.len() > 1 {
        let marks = |source| {
            cache
                .prose(source)
                .map_or(Vec::new(), |prose| prose.turns(|_| true).iter().map(|t| t.fingerprint()).collect())
        };
        let fullest: HashSet<u64> = marks(&copies[0].0).into_iter().collect();
        session.diverged =
            copies[1..].iter().any(|(source, _)| marks(source).iter().any(|mark| !fullest.contains(mark)));
        if session.diverged {
            copies.sort_by_key(|(_, summary)| std::cmp::Reverse(summary.cursor.last_active));
        }
    }

    // Other copies' titles count as older, unless one is new to the current copy and was written after it.
    let mut titles: Vec<(String, bool)> = Vec::new();
    if let Some(((current, summary), others)) = copies.split_first() {
        titles.clone_from(&summary.facts.titles);
        for (source, other) in others {
            // A copy that has the current title, and another after it, went back to that one.
            let later =
                other.facts.titles.iter().any(|(title, _)| Some(title) == crate::titles::best(&titles).as_ref());
            let unknown: Vec<_> =
                other.facts.titles.iter().filter(|title| later || !titles.contains(title)).cloned().collect();
            let at = if source.stamp.modified_ns > current.stamp.modified_ns { titles.len() } else { 0 };
            titles.splice(at..at, unknown);
        }
        session.opening.clone_from(&summary.opening);
        session.cwd = session.agent.driver().directory(current, &summary.facts.cwds);
        session.directories = summary.facts.cwds.iter().map(PathBuf::from).collect();
        session.last_active = summary.cursor.last_active;
        session.unknown_shape = summary.cursor.is_unknown_shape();
        if !session.agent.traits().confirms && summary.turns > 0 {
            session.last_active = session.last_active.or(u64::try_from(current.stamp.modified_ns / 1_000_000).ok());
        }
    }
    for client in &session.clients {
        titles.splice(0..0, client.title.clone());
        session.cwd = session.cwd.take().or(client.cwd.clone());
        session.last_active = session.last_active.or(client.started_at);
    }
    session.copies = copies.into_iter().map(|(source, _)| source).collect();
    session.set_titles(titles);
}

impl Session {
    pub(crate) fn set_titles(&mut self, titles: Vec<(String, bool)>) {
        self.title = crate::titles::best(&titles);
        self.former_titles.clear();
        for (title, _) in titles {
            if self.title.as_ref() != Some(&title) && !self.former_titles.contains(&title) {
                self.former_titles.push(title);
            }
        }
    }
}
