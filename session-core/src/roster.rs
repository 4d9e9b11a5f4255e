//! The list of this machine's sessions, put together from transcripts and running clients.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::agent::Agent;
use crate::cache::{Cache, PackedSummaries, Summary};
use crate::client::{Client, Liveness, Status};
use crate::discovery::{Found, TornEntry, Wanted};
use crate::error::ReadError;
use crate::machine::Machine;
use crate::owners;
use crate::reader::Reader;
use crate::report::Report;
use crate::session::{Session, best_title};
use crate::status::{self, Evidence, Lease};
use crate::transcript::Source;

#[derive(Debug, Default)]
pub struct Roster {
    pub sessions: Vec<Session>,
    /// The files and folders that could not be read, and so may hide a session.
    pub skipped: Vec<ReadError>,
    pub torn_entries: Vec<TornEntry>,
}

impl Roster {
    /// Finds the wanted sessions of the agents in `readers`, without the fields that `describe` fills in. `agents` is
    /// every known agent.
    pub(crate) fn find(
        machine: &Machine,
        agents: &[Agent],
        readers: &[&dyn Reader],
        wanted: Wanted<'_>,
        lease: &dyn Fn(&str) -> Lease,
    ) -> Roster {
        let mut found = Found { agents: agents.to_vec(), ..Found::default() };
        let is_wanted = |owner: &Client| {
            let is_read = readers.iter().any(|reader| reader.agent() == owner.agent);
            is_read && wanted.accepts(&owner.session)
        };
        found.clients.extend(owners::clients(machine, agents, wanted.prefix).into_iter().filter(is_wanted));
        for reader in readers.iter().filter(|reader| machine.root.is_none() || reader.agent().facts().reads_root) {
            reader.discover(machine, wanted, &mut found);
        }

        // Page faults on new memory take a third of the time to list sessions, so allocate no more than each needs.
        found.sources.sort_by_cached_key(|(source, _)| source.id.clone());
        let mut sessions: Vec<Session> = Vec::with_capacity(found.sources.len());
        for (source, without_client) in found.sources {
            if sessions.last().is_none_or(|last| last.id != source.id) {
                sessions.push(Session { copies: Vec::with_capacity(1), ..Session::blank(source.agent, &source.id) });
            }
            let Some(session) = sessions.last_mut() else { continue };
            if without_client == Status::Stopped {
                session.status = Status::Stopped;
            }
            let is_hard_link =
                |copy: &Source| (copy.stamp.device, copy.stamp.inode) == (source.stamp.device, source.stamp.inode);
            if session.agent == source.agent && !session.copies.iter().any(is_hard_link) {
                session.copies.push(source);
            }
        }
        let mut evidence = Evidence::new(agents, lease);
        for client in found.clients {
            let is_dead = client.liveness == Liveness::Dead;
            match sessions.binary_search_by(|session| session.id.cmp(&client.session)) {
                Ok(_) if is_dead => evidence.add_ended(client),
                Ok(at) => sessions[at].clients.push(client),
                Err(at) if !is_dead && machine.root.is_none() => {
                    let blank = Session::blank(client.agent, &client.session);
                    sessions.insert(at, Session { clients: vec![client], ..blank });
                }
                Err(_) => {}
            }
        }
        for session in &mut sessions {
            // Guess which copy is current, until the copies are read: a small file is a stub, and of two real copies
            // the newer is in use.
            session.copies.sort_by_key(|copy| std::cmp::Reverse((copy.stamp.bytes > 4096, copy.stamp.modified_ns)));
            if session.clients.iter().any(|client| client.status.is_none()) {
                session.reports = Report::read_all(machine, &session.id);
            }
            status::settle(session, &evidence);
        }
        Roster { sessions, skipped: found.skipped, torn_entries: found.torn_entries }
    }

    /// Fills in each session's title, directory and times, and picks the current copy of its transcript.
    pub(crate) fn describe(
        &mut self,
        machine: &Machine,
        readers: &[&dyn Reader],
        cache: &Cache,
        packed: PackedSummaries,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) {
        let sources: Vec<&Source> = self.sessions.iter().flat_map(|session| &session.copies).collect();
        let mut summaries = cache.summaries(&sources, packed, progress);
        for session in &mut self.sessions {
            let mut copies = Vec::with_capacity(session.copies.len());
            for (source, summary) in session.copies.drain(..).zip(&mut summaries) {
                match summary {
                    Ok(summary) => copies.push((source, summary)),
                    Err(error) => self.skipped.push(error),
                }
            }
            describe(session, copies, cache);
        }
        self.sessions.retain(|session| !session.copies.is_empty() || !session.clients.is_empty());
        for reader in readers {
            let mut own: Vec<&mut Session> =
                self.sessions.iter_mut().filter(|session| session.agent == reader.agent()).collect();
            if !own.is_empty() {
                reader.annotate(machine, &mut own);
            }
        }
        self.sessions.sort_by_cached_key(|session| std::cmp::Reverse(session.last_active));
    }
}

fn directory(source: &Source, Summary { facts, .. }: &Summary) -> Option<PathBuf> {
    facts.current_worktree().map(PathBuf::from).or_else(|| source.format.directory(source, &facts.cwds))
}

fn describe(session: &mut Session, mut copies: Vec<(Source, Summary)>, cache: &Cache) {
    let is_usable = |source: &Source, summary: &Summary| directory(source, summary).is_some_and(|cwd| cwd.is_dir());
    // The copy with more turns is current. Between equal copies, prefer the one whose directory exists. If the copies
    // have diverged, the one that was used last is current.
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

    // Titles from another copy count as older than the current copy's, unless that other copy was written later.
    let mut titles: Vec<(String, bool)> = Vec::new();
    if let Some(((current, summary), others)) = copies.split_first() {
        titles.clone_from(&summary.facts.titles);
        for (source, other) in others {
            // If the other copy has the current title too, add all its titles, even those already in `titles`: one that
            // follows the current title there means that the session was renamed back to it.
            let later = other.facts.titles.iter().any(|(title, _)| Some(title) == best_title(&titles).as_ref());
            let unknown: Vec<_> =
                other.facts.titles.iter().filter(|title| later || !titles.contains(title)).cloned().collect();
            let at = if source.stamp.modified_ns > current.stamp.modified_ns { titles.len() } else { 0 };
            titles.splice(at..at, unknown);
        }
        session.opening.clone_from(&summary.opening);
        session.cwd = directory(current, summary);
        session.recorded_branch.clone_from(&summary.facts.branch);
        session.last_said = summary.last_said;
        session.directories = summary.facts.cwds.iter().map(PathBuf::from).collect();
        session.last_active = summary.cursor.last_active;
        session.team.clone_from(&summary.facts.team);
        session.continues_in.clone_from(&summary.facts.continues_in);
        // A busy session has no error, though its transcript may still end in one: a turn that a notice started appears
        // in the transcript only once the model has replied.
        session.error = if session.status == Status::Busy { None } else { summary.facts.error.clone() };
        session.skipped = summary.cursor.skipped.total();
        session.unknown_shape = summary.cursor.is_unknown_shape();
        if !session.agent.facts().confirms && summary.turns > 0 {
            session.last_active = session.last_active.max(u64::try_from(current.stamp.modified_ns / 1_000_000).ok());
        }
    }
    for client in &session.clients {
        titles.splice(0..0, client.title.clone());
        session.cwd = session.cwd.take().or(client.cwd.clone());
        session.last_active = session.last_active.or(client.started_at);
    }
    session.copies.extend(copies.into_iter().map(|(source, _)| source));
    session.set_titles(titles);
}
