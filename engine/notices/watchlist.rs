//! Which sessions a watch covers, and which of those sessions' turn ends are news.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Group};
use mailbox_core::time::{Millis, now};
use session_core::Status;

use crate::activity::rest::{self, RestProbe, Rested};
use crate::activity::status_watcher::{Observation, StatusWatcher};
use crate::activity::work::has_worked;
use crate::addressing::{forwarding, recipients};
use crate::context::Context;
use crate::failure::Result;
use crate::repositories::repository::Repository;
use crate::turn_end::{TurnEndKind, TurnEndMark};
use crate::watch_file::{self, Marks, Subject, WatchedName, Watchlist};

/// How many of a session's ids from before `/clear` are checked when the session turns up under a new id.
pub const MAX_CLEARS_A_LOOK: usize = 8;

impl Subject {
    pub fn named(context: &Context, mailbox: &Mailbox, query: &str) -> Result<Subject> {
        if Group::typed(query) == Some(Group::Repo) {
            return Ok(Subject::Repository(recipients::this_repository()?.common));
        }
        let target = rest::target(context, mailbox, query)?;
        let host = target.id.located().0;
        if host.is_none() && !rest::reports_status(context, mailbox, &target.id)? {
            return Err(rest::has_no_status(&target));
        }
        Ok(match target.name {
            Some(name) => Subject::Name(WatchedName::new(name, host.as_ref())?),
            None => Subject::Session(target.id),
        })
    }

    pub fn is_far(&self) -> bool {
        match self {
            Subject::Name(watched) => watched.stored().is_link(),
            Subject::Session(id) => id.is_link(),
            Subject::Repository(_) => false,
        }
    }

    /// The sessions that this watched name, session or repository stands for now. `known` has the sessions that were
    /// watched before, which may have stopped since.
    fn members(&self, context: &Context, mailbox: &Mailbox, known: &Marks) -> Result<Vec<Endpoint>> {
        let id = match self {
            // Keep a far name unresolved, because the far host resolves the name at each check.
            Subject::Name(watched) if self.is_far() => Some(watched.stored().clone()),
            Subject::Name(watched) => mailbox.holder_of(&watched.name)?,
            Subject::Session(id) => Some(id.clone()),
            Subject::Repository(common) => {
                return Ok(in_repository(context, mailbox, &Repository { common: common.clone() }, known));
            }
        };
        id.iter().map(|id| forwarding::destination(context, mailbox, id)).collect()
    }
}

fn in_repository(context: &Context, mailbox: &Mailbox, repository: &Repository, known: &Marks) -> Vec<Endpoint> {
    let mut roster = context.finder.starting_with("");
    roster.sessions.retain(|session| {
        let mark = session.id.parse().ok().and_then(|id| known.get(&id));
        session.status.is_running()
            || mark.is_some_and(|mark| mark.is_none_or(|mark| mark.kind != TurnEndKind::Stopped))
    });
    context.finder.describe(&mut roster, &context.cache());
    roster.sessions.retain(|session| session.cwd.as_ref().is_some_and(|cwd| repository.contains(cwd)));
    // Follow `/clear`: the conversation has not stopped, and continues under another id.
    let present = |id: Endpoint| forwarding::destination(context, mailbox, &id).unwrap_or(id);
    roster.sessions.iter().filter_map(|session| session.id.parse().ok()).map(present).collect()
}

impl Watchlist {
    /// A watch on one session, which is treated as busy at `since`, so that any turn end is news.
    pub fn until_turn_end(session: &Endpoint, since: Millis) -> Watchlist {
        let subjects = vec![Subject::Session(session.clone())];
        Watchlist { subjects, marks: Marks::from([(session.clone(), None)]), since }
    }

    /// Adds `subjects`. The current turn ends of the subjects' sessions are marked as known, so they are not news.
    pub fn add(&mut self, context: &Context, mailbox: &Mailbox, subjects: Vec<Subject>) -> Result<()> {
        let mut ids = BTreeSet::new();
        for subject in subjects {
            ids.extend(subject.members(context, mailbox, &Marks::new())?);
            if !self.subjects.contains(&subject) {
                self.subjects.push(subject);
            }
        }
        let mailbox = mailbox.for_visits_to(ids.len())?;
        for id in ids {
            let mut probe = RestProbe::new(context, &id);
            let rested = match &mut probe.far {
                Some(far) => far.look_now().map(|()| far.rested()),
                None => probe.look(&mailbox),
            };
            match rested? {
                // The turn end is unknown, as from inside a sandbox. The watcher records it at its first check instead.
                Some(Rested { turn_end: None, .. }) => {}
                rested => {
                    self.marks.entry(id).or_insert(rested.and_then(|rested| Some(rested.turn_end?.mark)));
                }
            }
        }
        self.since = now();
        Ok(())
    }

    /// The sessions that the list's subjects stand for now, other than `own`.
    pub fn members(&self, context: &Context, mailbox: &Mailbox, own: Option<&Endpoint>) -> Result<BTreeSet<Endpoint>> {
        let mut members = BTreeSet::new();
        for subject in &self.subjects {
            members.extend(subject.members(context, mailbox, &self.marks)?.into_iter().filter(|id| Some(id) != own));
        }
        Ok(members)
    }
}

/// How often a watch fires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Repetition {
    #[default]
    EachTime,
    /// At the first turn end, even a turn end from before the watch began.
    Once,
}

/// Finds the new turn ends of a watchlist's sessions, and reports each turn end once.
#[derive(Default)]
pub struct NewsFinder {
    repetition: Repetition,
    members: BTreeSet<Endpoint>,
    /// The ids that are no longer members, and the members' ids from before `/clear`. These may have had a turn end
    /// since the last check.
    former: BTreeSet<Endpoint>,
    /// The sessions that have been seen busy since their last turn end.
    was_busy: HashSet<Endpoint>,
    /// News that is held for one more check, so that turn ends that come close together share one notice.
    held: BTreeMap<Endpoint, Rested>,
}

impl NewsFinder {
    pub fn new(repetition: Repetition) -> NewsFinder {
        NewsFinder { repetition, ..NewsFinder::default() }
    }

    pub fn holds_news(&self) -> bool {
        !self.held.is_empty()
    }

    /// The sessions that `status_watcher` has to check before [`NewsFinder::take_news`] is called.
    pub fn sessions(
        &mut self,
        status_watcher: &mut StatusWatcher,
        mailbox: &Mailbox,
        list: &Watchlist,
        own: Option<&Endpoint>,
    ) -> Result<BTreeSet<Endpoint>> {
        self.members = list.members(status_watcher.context(), mailbox, own)?;
        // `marks` has the last known turn end of each watched session. Drop the held news of any other session.
        self.held.retain(|id, _| list.marks.contains_key(id));
        self.former = list.marks.keys().filter(|id| !self.members.contains(id) && Some(*id) != own).cloned().collect();
        for id in self.members.iter().filter(|id| !list.marks.contains_key(id) && !id.is_link()) {
            let earlier = mailbox.for_session(id).forwards().predecessors()?;
            self.former
                .extend(earlier.into_iter().take_while(|id| !list.marks.contains_key(id)).take(MAX_CLEARS_A_LOOK));
        }
        if self.repetition == Repetition::EachTime {
            for (id, mark) in &list.marks {
                if let Some(far) = &mut status_watcher.observation(id).probe.far {
                    far.told = *mark;
                }
            }
        }
        Ok(&self.members | &self.former)
    }

    /// Returns the news that is due, under each session's current id, and marks that news as reported in `list`.
    pub fn take_news(
        &mut self,
        status_watcher: &mut StatusWatcher,
        mailbox: &Mailbox,
        list: &mut Watchlist,
    ) -> Vec<Rested> {
        let is_due = !self.held.is_empty() || self.repetition == Repetition::Once;
        for id in &(&self.members | &self.former) {
            self.judge(mailbox, list, id, status_watcher.observation(id));
        }
        let mut news = if is_due { Vec::from_iter(std::mem::take(&mut self.held)) } else { Vec::new() };
        news.sort_by_key(|(id, rested)| {
            (self.members.contains(id), rested.turn_end.as_ref().map(|turn_end| turn_end.mark.since))
        });
        for (id, rested) in &mut news {
            list.marks.insert(id.clone(), rested.turn_end.as_ref().map(|turn_end| turn_end.mark));
            rested.id = mailbox.destination(&rested.id).unwrap_or_else(|_| rested.id.clone());
        }
        // Keep the marks of ids from before `/clear` until every member has a mark, so that their turn ends are not
        // reported again.
        let has_all = self.members.iter().all(|id| list.marks.contains_key(id) || id.is_link());
        let is_needed = |id: &Endpoint| !has_all && mailbox.forward_of(id).is_ok_and(|next| next.is_some());
        let is_spent =
            |id: &Endpoint, _: &mut _| !self.members.contains(id) && !self.held.contains_key(id) && !is_needed(id);
        // Move `since` past each dropped mark, so that a reported turn end is not news again if the session comes back.
        let told_until = list.marks.extract_if(.., is_spent).filter_map(|(_, mark)| Some(mark?.since + 1)).max();
        list.since = list.since.max(told_until.unwrap_or(0));
        self.was_busy.retain(|id| list.marks.contains_key(id));
        news.into_iter().map(|(_, rested)| rested).collect()
    }

    /// Holds the session's turn end for the next notice if the turn end is news. Otherwise, marks the turn end as
    /// known.
    fn judge(
        &mut self,
        mailbox: &Mailbox,
        list: &mut Watchlist,
        id: &Endpoint,
        Observation { probe, rested }: &Observation,
    ) {
        let is_former = self.former.contains(id);
        // A dialog that has been answered since is not news, and a session that was only cleared has not stopped.
        let is_outdated = |kind| match kind {
            TurnEndKind::Blocked => probe.status() == Status::Busy,
            TurnEndKind::Stopped => is_former,
            TurnEndKind::Done | TurnEndKind::Failed => false,
        };
        if self
            .held
            .get(id)
            .and_then(|held| held.turn_end.as_ref())
            .is_some_and(|turn_end| is_outdated(turn_end.mark.kind))
        {
            self.held.remove(id);
        }
        let Some((rested, turn_end)) = rested.as_ref().and_then(|rested| Some((rested, rested.turn_end.as_ref()?)))
        else {
            if probe.status() == Status::Busy {
                list.marks.entry(id.clone()).or_insert(None);
                self.was_busy.insert(id.clone());
            }
            return;
        };
        let was_busy = self.was_busy.remove(id);
        let is_since_start = || {
            // A turn end from before the client started is not news, because the session has only been resumed.
            let started_at = probe.session().and_then(|session| session.clients.first()?.started_at);
            let is_of_earlier_run =
                turn_end.mark.kind != TurnEndKind::Blocked && Some(turn_end.mark.since) < started_at;
            turn_end.mark.since >= list.since
                && !is_of_earlier_run
                && (turn_end.is_of_turn() || turn_end.mark.kind != TurnEndKind::Done)
        };
        let is_news = match (list.marks.get(id), self.repetition) {
            (_, Repetition::Once) => !is_former || is_since_start(),
            (None, _) => is_since_start(),
            (Some(None), _) => true,
            // A former member, such as a name's previous holder, has stopped. The stop is news only if the session's
            // last turn has not been reported.
            (Some(Some(told)), _) if is_former && turn_end.mark.kind == TurnEndKind::Stopped => {
                told.since != turn_end.mark.since
            }
            (Some(Some(told)), _) => {
                is_news(*told, turn_end.mark, was_busy) && !is_echo(mailbox, id, probe, *told, turn_end.mark)
            }
        };
        if is_news || self.held.contains_key(id) {
            list.marks.entry(id.clone()).or_insert(None);
            self.held.insert(id.clone(), rested.clone());
        } else {
            list.marks.insert(id.clone(), Some(turn_end.mark));
        }
    }
}

fn is_news(told: TurnEndMark, now: TurnEndMark, was_busy: bool) -> bool {
    match now.kind {
        // Going from stopped to done with the same time means that the session was only resumed, which is not news.
        TurnEndKind::Done if told.kind == TurnEndKind::Stopped => now.since != told.since,
        TurnEndKind::Failed => now.since != told.since,
        TurnEndKind::Blocked => now != told || was_busy,
        // Ignore `was_busy`, because a compaction or a shell command makes a session busy without being a turn.
        TurnEndKind::Done | TurnEndKind::Stopped => now != told,
    }
}

/// Whether the session's last turn did nothing but read a notice from the session's own watches. Such a turn is not
/// news, or two sessions that watch each other would wake each other for ever.
pub fn is_echo(mailbox: &Mailbox, id: &Endpoint, probe: &RestProbe, told: TurnEndMark, now: TurnEndMark) -> bool {
    if let Some(far) = &probe.far {
        return far.is_echo();
    }
    let theirs = mailbox.for_session(id);
    let has_worked = || probe.session()?.transcript().and_then(|source| has_worked(source, told.since));
    matches!(now.kind, TurnEndKind::Done | TurnEndKind::Failed)
        && now.kind == told.kind
        && watch_file::told_at(&theirs).is_some_and(|at| at > told.since)
        && theirs.intake().last_woken_at().is_none_or(|at| at <= told.since)
        && has_worked() != Some(true)
}
