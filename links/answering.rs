//! Answering far hosts' calls, as far as each host's level allows. Worker threads do this, so the link's loop never
//! waits.

use std::collections::HashSet;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use engine::activity::rest::{self, RestProbe};
use engine::addressing::address::{self, Purpose};
use engine::addressing::target::Target;
use engine::addressing::{far_sessions, forwarding, overview, reach, recipients};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::requests::{Found, Request, Response, Rest, RosterRow};
use engine::hosts::settings::Level;
use engine::next_step::NextStep;
use engine::notices::watchlist::{MAX_CLEARS_A_LOOK, is_echo};
use engine::reachability::Reach;
use engine::receipts::recipient::Recipient;
use engine::turn_end::{TurnEnd, TurnEndKind, TurnEndMark};
use mailbox_core::internal::{CallId, Endpoint, FormerIds, Group, Host, Presence, heartbeat_deadline};
use mailbox_core::text::one_line;
use mailbox_core::time::since;
use mailbox_core::{Mailbox, MessageId};
use serde::Serialize;
use session_core::{Roster, Session};

use crate::intake::{self, MAX_REPLIES};
use crate::reading;
use crate::wire::Event;

/// Calls beyond this many in a queue are dropped, and the calling host sends them again.
const MAX_QUEUED: usize = 256;
const QUICK_THREADS: usize = 3;
/// How many characters of a session's last words a calling host at the level `send` is given.
const NOTICE_WORDS_CHARS: usize = 300;

pub struct IncomingCall {
    pub host: Host,
    pub level: Level,
    pub call: CallId,
    pub request: Request,
}

/// The threads that answer calls. There are two queues, so that a slow transcript read never delays a send.
pub struct AnswerPool {
    quick: SyncSender<IncomingCall>,
    slow: SyncSender<IncomingCall>,
    /// The calls that are queued or being answered. A far host repeats an unanswered call, and the repeat is ignored.
    under_way: Arc<Mutex<HashSet<CallId>>>,
}

impl AnswerPool {
    pub fn start(context: &Context, mailbox: &Mailbox, events: &SyncSender<Event>) -> AnswerPool {
        let under_way = Arc::new(Mutex::new(HashSet::new()));
        let pool = |threads: usize| {
            let (queue, queued) = sync_channel::<IncomingCall>(MAX_QUEUED);
            let queued = Arc::new(Mutex::new(queued));
            for _ in 0..threads {
                let (context, mailbox, events) = (context.clone(), mailbox.clone(), events.clone());
                let (queued, under_way) = (Arc::clone(&queued), Arc::clone(&under_way));
                let next = move || queued.lock().ok()?.recv().ok();
                std::thread::spawn(move || {
                    while let Some(IncomingCall { host, level, call, request }) = next() {
                        let answer =
                            CallingHost { context: &context, mailbox: &mailbox, host: &host, level }.answer(request);
                        let _ = events.send(Event::Answered { host, call: call.clone(), answer });
                        under_way.lock().unwrap_or_else(PoisonError::into_inner).remove(&call);
                    }
                });
            }
            queue
        };
        AnswerPool { quick: pool(QUICK_THREADS), slow: pool(1), under_way }
    }

    pub fn ask(&self, incoming: IncomingCall) {
        let is_slow = incoming.request.is_slow();
        let (mut under_way, call) =
            (self.under_way.lock().unwrap_or_else(PoisonError::into_inner), incoming.call.clone());
        if !under_way.contains(&call) && (if is_slow { &self.slow } else { &self.quick }).try_send(incoming).is_ok() {
            under_way.insert(call);
        }
    }
}

struct CallingHost<'a> {
    context: &'a Context,
    mailbox: &'a Mailbox,
    host: &'a Host,
    level: Level,
}

impl CallingHost<'_> {
    fn answer(&self, request: Request) -> Vec<u8> {
        match request {
            Request::Roster { all } if all && self.level >= Level::Read => {
                self.respond(self.rows(self.context.roster()))
            }
            Request::Roster { .. } => self.respond(self.reachable()),
            Request::Find { query, re } => self.respond(self.find(&query, re.as_ref())),
            Request::Rest { query, told } => {
                self.respond(self.require(Level::Send).and_then(|()| self.rest(&query, told)))
            }
            Request::Read(read) => {
                self.respond(self.require(Level::Read).and_then(|()| reading::answer(self.context, &read)))
            }
            Request::Farewell => self.respond(Ok(())),
            Request::Unknown => {
                self.respond::<()>(Err(Failure::no("its ccmail does not know that request").hint("upgrade ccmail")))
            }
        }
    }

    fn respond<T: Serialize>(&self, outcome: Result<T>) -> Vec<u8> {
        outcome.map_or_else(|failure| Response::refusal(self.context, failure), Response::Answer).encode()
    }

    fn require(&self, level: Level) -> Result<()> {
        if self.level >= level {
            return Ok(());
        }
        Err(Failure::no(format!("{} has the level {}, and this needs {level}", self.host, self.level))
            .hint(format!("ccmail link allow {} {level}", self.host)))
    }

    fn rows(&self, roster: Roster) -> Result<Vec<RosterRow>> {
        let rows = overview::rows(self.context, Some(self.mailbox), roster, Instant::now())?;
        let for_host = |row: overview::Row| RosterRow {
            status: row.status(),
            idle_ms: row.last_active().map(|at| since(at).as_millis() as u64),
            agent: row.agent(),
            title: row.title().cloned(),
            id: row.id,
            names: row.names,
            reach: row.reach,
            waiting: row.waiting,
        };
        Ok(rows.into_iter().filter(overview::Row::is_worth_listing).map(for_host).collect())
    }

    fn reachable(&self) -> Result<Vec<RosterRow>> {
        let (mut roster, known) = (self.context.finder.starting_with(""), self.mailbox.sessions()?);
        let is_armed = |id: Endpoint| {
            known.contains(&id)
                && !matches!(
                    self.mailbox.for_session(&id).lease_file().presence(),
                    Ok(Presence::Absent | Presence::Dead)
                )
        };
        roster.sessions.retain(|session| session.status.is_running() || session.id.parse().is_ok_and(is_armed));
        self.context.finder.describe(&mut roster, &self.context.cache());
        Ok(self.rows(roster)?.into_iter().filter(|row| row.reach != Reach::None).collect())
    }

    /// Whether the calling host may see any text of session `id`, such as the title. Below the level `read`, the
    /// calling host may do so only for sessions that mail can reach.
    fn may_know(&self, id: &Endpoint) -> bool {
        let reach = || reach::reach(self.context, &self.mailbox.for_session(id), Instant::now());
        self.level >= Level::Read || reach().is_ok_and(|(reach, _)| reach != Reach::None)
    }

    fn resolve(&self, query: &str, purpose: Purpose<'_>) -> Result<Target> {
        let is_visible = |session: &Session| session.id.parse().is_ok_and(|id| self.may_know(&id));
        let found = address::resolve_among(self.context, query, purpose, &is_visible);
        // Below `read`, drop the error's hints, because a hint shows the first prompt of a session that has no title.
        found.map_err(|failure| {
            if self.level >= Level::Read {
                failure
            } else {
                failure.without_hints().next("list the sessions with", NextStep::ListRecipients)
            }
        })
    }

    fn find(&self, query: &str, re: Option<&MessageId>) -> Result<Vec<Found>> {
        let is_asker = |id: &Endpoint| matches!(intake::question(self.mailbox, self.host, re, id), Ok(Some(_)));
        let targets = match query.parse().ok().filter(is_asker) {
            Some(asker) => vec![Target::of(asker)],
            // Match only reachable sessions. A wider search would reveal sessions that the calling host may not list.
            None if self.level < Level::Send => far_sessions::in_roster(&self.reachable()?, query)?,
            None if Group::typed(query) == Some(Group::All) => recipients::members(self.context, Group::All, None)?,
            None => vec![self.resolve(query, Purpose::Send { sender: None })?],
        };
        targets.into_iter().map(|target| self.describe(target, re)).collect()
    }

    /// What would happen to a message from the calling host to the target: where it would go, and what would hold it
    /// up.
    fn describe(&self, Target { id: asked, name, title, .. }: Target, re: Option<&MessageId>) -> Result<Found> {
        let CallingHost { context, mailbox, host, level } = *self;
        let id = forwarding::destination(context, mailbox, &asked)?;
        let recipient = mailbox.for_session(&id);
        let former_ids =
            FormerIds { all: recipient.forwards().predecessors()?, addressed: (asked != id).then_some(asked) };
        let (reach, presence) = reach::reach(context, &recipient, heartbeat_deadline())?;
        let question = intake::question(mailbox, host, re, &id)?;
        let is_awaited = question.as_ref().is_some_and(|question| mailbox.is_awaited(question));
        let obstacle = match &presence {
            _ if !intake::is_allowed(&mailbox.link_folder(host)?, level, &id, question.as_ref()) => Some(format!(
                "it is held, because {host} may only reply there, {MAX_REPLIES} times to each message. To let it in, run there: ccmail link allow {host} send"
            )),
            Presence::Live(watcher) | Presence::Lingering(watcher) if !is_awaited => {
                let obstacle = Recipient::new(context, &id, None).obstacle_to(watcher);
                obstacle.map(|obstacle| obstacle.for_sender(&id))
            }
            _ => None,
        };
        let is_full =
            nix::sys::statvfs::statvfs(mailbox.path()).is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_free() == 0);
        let refusal = recipient.intake().check_room().err().map(|error| error.to_string());
        let refusal = refusal.or_else(|| is_full.then(|| "its disk is full. There, free some space".to_owned()));
        let title = if title.is_some() && self.may_know(&id) { title } else { None };
        Ok(Found { id, name, title, reach, presence, obstacle, refusal, is_awaited, former_ids })
    }

    /// The turn end to report for session `id`. A session that has had no turn since `/clear` keeps the turn end of its
    /// earlier id, because the calling host sees only the current id.
    fn last_turn_end(&self, id: &Endpoint, turn_end: TurnEnd) -> Result<TurnEnd> {
        if turn_end.mark.kind != TurnEndKind::Done || turn_end.is_of_turn() {
            return Ok(turn_end);
        }
        let earlier_ids = self.mailbox.for_session(id).forwards().predecessors()?;
        let turn_end_under = |id: &Endpoint| RestProbe::new(self.context, id).look(self.mailbox).ok()??.turn_end;
        Ok(earlier_ids.iter().take(MAX_CLEARS_A_LOOK).find_map(turn_end_under).unwrap_or(turn_end))
    }

    fn rest(&self, query: &str, told: Option<TurnEndMark>) -> Result<Rest> {
        let target =
            rest::address_of_script(self.mailbox, query).map_or_else(|| self.resolve(query, Purpose::Change), Ok)?;
        let id = forwarding::destination(self.context, self.mailbox, &target.id)?;
        let mut probe = RestProbe::new(self.context, &id);
        let rested = probe.look(self.mailbox)?;
        let turn_end = rested.as_ref().and_then(|rested| rested.turn_end.clone());
        let mut turn_end = turn_end.map(|turn_end| self.last_turn_end(&id, turn_end)).transpose()?;
        if let Some(turn_end) = &mut turn_end
            && self.level < Level::Read
        {
            let is_known = self.may_know(&id);
            let start_of = |words: &str| if is_known { one_line(words, NOTICE_WORDS_CHARS) } else { String::new() };
            turn_end.error = turn_end.error.as_deref().map(start_of);
            turn_end.detail = start_of(&turn_end.detail);
        }
        let is_echo =
            told.zip(turn_end.as_ref()).is_some_and(|(told, now)| is_echo(self.mailbox, &id, &probe, told, now.mark));
        let unshown = rested.as_ref().map_or(0, |rested| rested.unshown);
        Ok(Rest { id, status: probe.status(), has_rested: rested.is_some(), unshown, turn_end, is_echo })
    }
}
