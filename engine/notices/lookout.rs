//! Watching sessions over time, and finding each new halt of theirs once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use mailbox_core::time::{Millis, now};
use mailbox_core::{Mailbox, SessionId};
use serde::{Deserialize, Serialize};
use session_core::Status;

use crate::addressing::{forwarding, recipients};
use crate::context::Context;
use crate::failure::Result;
use crate::notices::halt::{Halt, HaltKind, Mark};
use crate::notices::rest::{self, RestProbe};
use crate::notices::watches;
use crate::repository::Repository;
use crate::sending::loop_guard::has_worked;

/// However busy the sessions are, news is not kept back for more looks than this.
const MAX_LOOKS_HELD: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Whoever holds this name at the time.
    Name(SessionId),
    Session(SessionId),
    /// The running sessions of the repository with this git directory.
    Repository(PathBuf),
}

impl Subject {
    pub fn named(context: &Context, mailbox: &Mailbox, query: &str) -> Result<Subject> {
        if query.eq_ignore_ascii_case("@repo") {
            return Ok(Subject::Repository(recipients::this_repository()?.common));
        }
        let target = rest::target(context, mailbox, query)?;
        if let Some((host, _)) = target.id.far() {
            let name = target.name.map(|name| host.stand_in(&name)).transpose()?;
            return Ok(name.map_or(Subject::Session(target.id), Subject::Name));
        }
        let session = context.finder.session(None, mailbox.destination(&target.id)?.as_str());
        if session.is_none_or(|session| session.status == Status::Unknown && session.clients.is_empty()) {
            return Err(rest::has_no_status(&target));
        }
        Ok(target.name.map_or(Subject::Session(target.id), Subject::Name))
    }

    /// The sessions that it stands for now. `known` are those that were watched before, and may have stopped since.
    fn members(&self, context: &Context, mailbox: &Mailbox, known: &Marks) -> Result<Vec<SessionId>> {
        let id = match self {
            // Its host looks the name up at each look.
            Subject::Name(name) if name.is_link() => Some(name.clone()),
            Subject::Name(name) => mailbox.holder_of(name)?,
            Subject::Session(id) => Some(id.clone()),
            Subject::Repository(common) => {
                return Ok(in_repository(context, mailbox, &Repository { common: common.clone() }, known));
            }
        };
        id.iter().map(|id| forwarding::destination(context, mailbox, id)).collect()
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Subject::Name(name) => f.write_str(&name.spell_name(&name.located().1)),
            Subject::Session(id) => f.write_str(&id.short()),
            Subject::Repository(_) => f.write_str("@repo"),
        }
    }
}

fn in_repository(context: &Context, mailbox: &Mailbox, repository: &Repository, known: &Marks) -> Vec<SessionId> {
    let mut roster = context.finder.starting_with("");
    roster.sessions.retain(|session| {
        let mark = session.id.parse().ok().and_then(|id| known.get(&id));
        session.status.is_running() || mark.is_some_and(|mark| mark.is_none_or(|mark| mark.kind != HaltKind::Stopped))
    });
    context.finder.describe(&mut roster, &context.cache());
    roster.sessions.retain(|session| session.cwd.as_ref().is_some_and(|cwd| repository.contains(cwd)));
    // After `/clear`, a conversation has not stopped: it goes on under another id.
    let present = |id: SessionId| forwarding::destination(context, mailbox, &id).unwrap_or(id);
    roster.sessions.iter().filter_map(|session| session.id.parse().ok()).map(present).collect()
}

/// For each watched session, the last halt that was told or was there from the start. A busy one has none.
pub type Marks = BTreeMap<SessionId, Option<Mark>>;

/// What is watched, and how far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watchlist {
    pub subjects: Vec<Subject>,
    pub marks: Marks,
    /// When a subject was last added. A session that turns up later is news only if it has halted since.
    pub since: Millis,
}

impl Watchlist {
    /// Adds `subject`, whose sessions' present halts are no news.
    pub fn add(&mut self, context: &Context, mailbox: &Mailbox, subject: Subject) -> Result<()> {
        for id in subject.members(context, mailbox, &Marks::new())? {
            let mut probe = RestProbe::new(context, &id);
            let rested = match &mut probe.far {
                Some(far) => far.look_now().map(|()| far.rested()),
                None => probe.look(mailbox),
            };
            let halt = rested?.and_then(|rested| rested.halt);
            self.marks.entry(id).or_insert(halt.map(|halt| halt.mark));
        }
        if !self.subjects.contains(&subject) {
            self.subjects.push(subject);
        }
        self.since = now();
        Ok(())
    }
}

#[derive(Default)]
pub struct Lookout {
    probes: HashMap<SessionId, RestProbe>,
    /// Who has been seen at work since its last halt.
    was_busy: HashSet<SessionId>,
    /// News that waits for a look in which nothing more happens, so that what comes together is told together.
    held: BTreeMap<SessionId, Halt>,
    looks_held: u32,
}

impl Lookout {
    /// Looks at every watched session but `own`. Returns the news that is due, and has then marked it in `list`.
    pub fn look(
        &mut self,
        context: &Context,
        mailbox: &Mailbox,
        list: &mut Watchlist,
        own: Option<&SessionId>,
    ) -> Result<BTreeMap<SessionId, Halt>> {
        let mut members = BTreeSet::new();
        for subject in &list.subjects {
            members.extend(subject.members(context, mailbox, &list.marks)?.into_iter().filter(|id| Some(id) != own));
        }
        self.probes.retain(|id, _| members.contains(id));
        self.held.retain(|id, _| members.contains(id));
        list.marks.retain(|id, _| members.contains(id));
        let before = self.held.clone();
        for id in members {
            self.look_at(context, mailbox, list, id);
        }
        self.looks_held = if self.held.is_empty() { 0 } else { self.looks_held + 1 };
        if self.held != before && self.looks_held <= MAX_LOOKS_HELD {
            return Ok(BTreeMap::new());
        }
        self.looks_held = 0;
        for (id, halt) in &self.held {
            list.marks.insert(id.clone(), Some(halt.mark));
        }
        let present =
            |id: SessionId| self.probes.get(&id).and_then(|probe| probe.far.as_ref()?.present_id()).unwrap_or(id);
        Ok(std::mem::take(&mut self.held).into_iter().map(|(id, halt)| (present(id), halt)).collect())
    }

    fn look_at(&mut self, context: &Context, mailbox: &Mailbox, list: &mut Watchlist, id: SessionId) {
        let probe = self.probes.entry(id.clone()).or_insert_with(|| RestProbe::new(context, &id));
        if let Some(far) = &mut probe.far {
            far.told = list.marks.get(&id).copied().flatten();
        }
        // One session's damaged files must not hide the others' news.
        let halt = probe.look(mailbox).ok().flatten().and_then(|rested| rested.halt);
        let Some(halt) = halt else {
            if probe.status() == Status::Busy {
                // A question that has been answered since is no news.
                self.held.retain(|held, halt| *held != id || halt.mark.kind != HaltKind::Blocked);
                list.marks.entry(id.clone()).or_insert(None);
                self.was_busy.insert(id);
            }
            return;
        };
        let was_busy = self.was_busy.remove(&id);
        let has_spoken = !halt.detail.is_empty();
        let is_news = match list.marks.get(&id) {
            None => {
                // A session that has only been resumed has done nothing.
                let started_at = probe.session().and_then(|session| session.clients.first()?.started_at);
                let is_of_earlier_run = halt.mark.kind != HaltKind::Blocked && Some(halt.mark.since) < started_at;
                halt.mark.since >= list.since && !is_of_earlier_run && (has_spoken || halt.mark.kind != HaltKind::Done)
            }
            Some(None) => true,
            Some(Some(told)) => is_news(*told, halt.mark, was_busy) && !is_echo(mailbox, &id, probe, *told, halt.mark),
        };
        if is_news || self.held.contains_key(&id) {
            self.held.insert(id, halt);
        } else {
            list.marks.insert(id, Some(halt.mark));
        }
    }
}

fn is_news(told: Mark, now: Mark, was_busy: bool) -> bool {
    match now.kind {
        // A session that has only been resumed has done nothing.
        HaltKind::Done if told.kind == HaltKind::Stopped => now.since != told.since,
        HaltKind::Failed => now.since != told.since,
        HaltKind::Done | HaltKind::Blocked => now != told || was_busy,
        HaltKind::Stopped => now != told,
    }
}

/// Whether the session has only read a notice of its own. Two that watch each other would otherwise never stop.
pub(crate) fn is_echo(mailbox: &Mailbox, id: &SessionId, probe: &RestProbe, told: Mark, now: Mark) -> bool {
    if let Some(far) = &probe.far {
        return far.is_echo();
    }
    let theirs = mailbox.for_session(id);
    let has_worked = || probe.session()?.transcript().and_then(|source| has_worked(source, told.since));
    matches!(now.kind, HaltKind::Done | HaltKind::Failed)
        && now.kind == told.kind
        && watches::told_at(&theirs).is_some_and(|at| at > told.since)
        && theirs.last_woken_at().is_none_or(|at| at <= told.since)
        && has_worked() != Some(true)
}
