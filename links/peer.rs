//! This machine's state for one far host, whatever the carrier: routing that host's records, and pinging that host.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::requests::{DOWN_AFTER, Request, Response, quoted};
use engine::hosts::roster;
use engine::hosts::settings::Level;
use engine::hosts::status::LinkNote;
use log::debug;
use mailbox_core::internal::{Adoption, CallId, Host, LinkFolder, Nonce, Signal};
use mailbox_core::{Mailbox, MessageId};

use crate::answering::{AnswerPool, IncomingCall};
use crate::inbound::Inbound;
use crate::open_calls::{OpenCalls, down};
use crate::outbound::{Outbound, SendBudget};
use crate::records::{PIECE_BYTES, Packet, Record};

/// How long to wait for the far host's reply before sending a ping to find out whether a record was lost.
const FIRST_PING_PAUSE: Duration = Duration::from_millis(250);
const MAX_PING_PAUSE: Duration = Duration::from_secs(300);
/// The pause between pings while a command waits on a call. The call fails unless the far host is heard within
/// [`DOWN_AFTER`].
const CALL_PING_PAUSE: Duration = Duration::from_millis(500);
/// The pause between pings while the far host refuses mail because this machine's level there is too low. Each pong
/// tells whether the level has risen.
const BARRED_PING_PAUSE: Duration = Duration::from_secs(30);
const MAX_OPEN_PINGS: usize = 64;
const ROOM_PAUSE: Duration = Duration::from_millis(2);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub struct Levels {
    /// What the far host may do on this machine.
    pub allow: Level,
    /// What this machine's sandboxed sessions may do on the far host.
    pub sandboxed: Level,
}

pub struct Peer {
    host: Host,
    mailbox: Mailbox,
    folder: LinkFolder,
    level: Level,
    outbound: Outbound,
    inbound: Inbound,
    calls: OpenCalls,
    /// The call by which the link's process itself has asked for the far host's roster. The roster is saved for use
    /// while the link is down.
    roster_call: Option<CallId>,
    roster_asked_at: Option<Instant>,
    round: u64,
    pings: VecDeque<(Nonce, u64)>,
    ping_pause: Duration,
    /// Since when this machine has waited for the far host's reply without sending a ping.
    waiting_since: Option<Instant>,
    heard_at: Option<Instant>,
    used_at: Instant,
    pruned_at: Option<Instant>,
    /// Whether some outgoing message may have become due for an offer, a query or a recall.
    has_work: bool,
    standing: LinkNote,
    /// Whether `standing`, the link's status, has been written to disk since it last changed.
    is_noted: bool,
    /// The packets that wait to be sent to the far host.
    pub out: Vec<Packet>,
}

impl Peer {
    pub fn load(
        context: &Context,
        mailbox: &Mailbox,
        host: &Host,
        Levels { allow: level, sandboxed }: Levels,
    ) -> Result<Peer> {
        let mut outbound = Outbound::new(mailbox, host, sandboxed);
        outbound.collect(Adoption::Always)?;
        let noted = LinkNote::read(mailbox, host);
        Ok(Peer {
            host: host.clone(),
            mailbox: mailbox.clone(),
            folder: mailbox.link_folder(host)?,
            level,
            outbound,
            inbound: Inbound::load(context, mailbox, host)?,
            calls: OpenCalls::default(),
            roster_call: None,
            roster_asked_at: None,
            round: 0,
            pings: VecDeque::new(),
            ping_pause: FIRST_PING_PAUSE,
            waiting_since: None,
            heard_at: None,
            used_at: Instant::now(),
            pruned_at: None,
            has_work: true,
            standing: if noted.is_up {
                LinkNote { has_barred: noted.has_barred, ..LinkNote::default() }
            } else {
                noted
            },
            is_noted: true,
            out: Vec::new(),
        })
    }

    pub fn is_in_place(&self) -> bool {
        self.outbound.is_in_place()
    }

    pub fn has_mail(&mut self) -> bool {
        self.outbound.has_mail()
    }

    /// For how long this peer has had nothing to do.
    pub fn idle_for(&mut self) -> Duration {
        if self.outbound.has_mail() || self.inbound.has_open_mail() { Duration::ZERO } else { self.used_at.elapsed() }
    }

    pub fn heard_at(&self) -> Option<Instant> {
        self.heard_at
    }

    pub fn is_up(&self) -> bool {
        self.standing.is_up
    }

    /// How long ago this process last asked for the far host's roster.
    pub fn roster_age(&self) -> Option<Duration> {
        self.roster_asked_at.map(|at| at.elapsed())
    }

    pub fn set_levels(&mut self, Levels { allow: level, sandboxed }: Levels) {
        self.has_work |= self.outbound.clearance.sandboxed != sandboxed;
        self.outbound.set_sandboxed(sandboxed);
        if std::mem::replace(&mut self.level, level) != level {
            self.inbound.has_barred = false;
            self.ping();
        }
    }

    /// Starts afresh on a new connection, since the previous connection may have lost any record.
    pub fn connect(&mut self) {
        self.outbound.start_over();
        self.calls.retry_unanswered(u64::MAX);
        self.out.clear();
        self.has_work = true;
        self.ping_pause = FIRST_PING_PAUSE;
        self.roster_asked_at = None;
        self.ping();
    }

    pub fn disconnect(&mut self, failure: &Failure) {
        let calls = self.calls.end_all();
        self.fail(&calls, failure);
    }

    fn fail(&mut self, calls: &[CallId], failure: &Failure) {
        debug!("{} is down: {}", self.host, failure.message);
        self.is_noted &= !self.standing.go_down();
        self.note();
        for call in calls {
            self.answer(call, &down(failure));
        }
    }

    /// Asks the far host for its roster. The answer also shows that the connection is alive.
    pub fn ask_for_roster(&mut self) {
        if self.roster_call.is_none() {
            self.roster_asked_at = Some(Instant::now());
            self.calls.add(self.roster_call.insert(CallId::random()).clone(), Request::Roster { all: false }, None);
        }
    }

    fn answer(&mut self, call: &CallId, answer: &[u8]) {
        // If the answer cannot be written, the waiting command times out by itself.
        if self.roster_call.take_if(|own| own == call).is_some() {
            roster::remember_answer(&self.mailbox, &self.host, answer);
        } else if let Err(error) = self.mailbox.switchboard().and_then(|board| board.answer(&self.host, call, answer)) {
            debug!("cannot answer call {call}: {error}");
        }
    }

    pub fn take_signal(&mut self, signal: Signal) -> Result<()> {
        self.used_at = Instant::now();
        match signal {
            Signal::Mail => self.outbound.collect(Adoption::IfDisturbed)?,
            Signal::Changed(id) => self.outbound.reread(&id)?,
            Signal::Call(id, request) => {
                match self.outbound.clearance.of_call(&id, &request) {
                    Ok((request, limit)) => {
                        if request == Request::Farewell {
                            self.inbound.hurry();
                        }
                        self.calls.add(id, request, limit);
                    }
                    Err(refusal) => self.answer(&id, &Response::<()>::Withheld(refusal).encode()),
                }
                return Ok(());
            }
        }
        self.has_work = true;
        Ok(())
    }

    /// Handles one record from the far host. `held` is how long a hub kept the record before passing the record on.
    pub fn receive(
        &mut self,
        Packet { record, bytes }: Packet,
        held: Duration,
        answer_pool: &AnswerPool,
    ) -> Result<()> {
        let is_fresh = held < DOWN_AFTER;
        self.used_at = Instant::now();
        if is_fresh {
            self.heard_at = Some(Instant::now());
            self.is_noted &= !self.standing.come_up();
        }
        let deferral = |id: &MessageId| {
            let id = id.clone();
            |failure: Failure| Record::Deferred { id, why: Some(failure.message) }
        };
        let reply = match record {
            Record::Ping { nonce, level } => {
                self.hear_level(level);
                // The far host may have just come back, so go back to the shortest pause between pings.
                self.ping_pause = FIRST_PING_PAUSE;
                Some(Record::Pong { nonce, level: self.level })
            }
            Record::Pong { nonce, level } => {
                self.hear_level(level);
                self.hear_pong(&nonce);
                None
            }
            Record::Offer(offer) => {
                let defer = deferral(&offer.id);
                Some(self.inbound.offer(*offer, bytes, held, self.level).unwrap_or_else(defer))
            }
            Record::Piece { id, offset } => self
                .inbound
                .piece(id.clone(), offset, &bytes, self.level)
                .unwrap_or_else(|why| Some(deferral(&id)(why))),
            Record::Query { id, to } => Some(self.inbound.query(id.clone(), &to).unwrap_or_else(deferral(&id))),
            Record::Recall { id, to, recall, maybe_shown } => {
                Some(self.inbound.recall(id.clone(), &to, recall, maybe_shown).unwrap_or_else(deferral(&id)))
            }
            Record::Got { ref id, .. }
            | Record::Report { ref id, .. }
            | Record::Barred { ref id, .. }
            | Record::Deferred { ref id, .. }
            | Record::Lost { ref id } => {
                self.hear_of_mail(id, &record)?;
                None
            }
            Record::Call { call, request, limit } if is_fresh => {
                let level = limit.map_or(self.level, |limit| limit.min(self.level));
                answer_pool.ask(IncomingCall { host: self.host.clone(), level, call, request });
                None
            }
            Record::Answer { call, offset, total } => {
                if let Some(answer) = self.calls.piece(&call, offset, total, &bytes) {
                    self.answer(&call, &answer);
                }
                None
            }
            _ => None,
        };
        if let Some(reply) = reply {
            self.out.push(Packet::from(reply));
        }
        Ok(())
    }

    fn hear_of_mail(&mut self, id: &MessageId, record: &Record) -> Result<()> {
        let refusal = match record {
            Record::Deferred { why: Some(why), .. } => Some((id.clone(), quoted(why))),
            Record::Report { .. } => self.standing.refusal.clone().filter(|(refused, _)| refused != id),
            _ => self.standing.refusal.clone(),
        };
        self.is_noted &= refusal == self.standing.refusal;
        self.standing.refusal = refusal;
        self.has_work = true;
        self.outbound.hear(id, record)
    }

    fn hear_level(&mut self, level: Level) {
        if level >= Level::Send {
            self.outbound.release_barred();
            self.has_work = true;
        }
    }

    fn hear_pong(&mut self, nonce: &Nonce) {
        let Some(at) = self.pings.iter().position(|(sent, _)| sent == nonce) else { return };
        let round = self.pings[at].1;
        self.pings.drain(..=at);
        self.outbound.retry_unanswered(round);
        self.calls.retry_unanswered(round);
        self.has_work = true;
        self.ping_pause = FIRST_PING_PAUSE;
    }

    fn ping(&mut self) {
        let nonce = Nonce::random();
        if self.pings.len() == MAX_OPEN_PINGS {
            self.pings.pop_front();
        }
        self.pings.push_back((nonce.clone(), self.round));
        self.out.push(Record::Ping { nonce, level: self.level }.into());
        self.round += 1;
        self.waiting_since = None;
    }

    /// Sends the answer to one of the far host's calls.
    pub fn send_answer(&mut self, call: &CallId, answer: &[u8]) {
        for (at, piece) in answer.chunks(PIECE_BYTES).enumerate() {
            let record = Record::Answer { call: call.clone(), offset: at * PIECE_BYTES, total: answer.len() };
            self.out.push(Packet { record, bytes: piece.to_vec() });
        }
    }

    /// Runs at each heartbeat: tidies the outbox, and once an hour prunes the notes of the far host's old arrivals.
    pub fn tidy(&mut self) -> Result<()> {
        self.has_work = true;
        self.outbound.tidy()?;
        if self.pruned_at.is_none_or(|at| at.elapsed() > PRUNE_EVERY) {
            self.pruned_at = Some(Instant::now());
            self.inbound.prune()?;
        }
        Ok(())
    }

    /// Does the work that is due, and returns when more work will be due. `room` is how many bytes the connection can
    /// take, or `None` if no connection is ready.
    pub fn work(&mut self, room: Option<usize>) -> Result<Option<Instant>> {
        let expired = self.calls.expire(self.heard_at);
        if !expired.is_empty() {
            self.fail(&expired, &self.silence(room));
        }
        let has_barred = self.level < Level::Send && (self.inbound.has_barred || self.standing.has_barred);
        self.is_noted &= std::mem::replace(&mut self.standing.has_barred, has_barred) == has_barred;
        self.note();
        let Some(room) = room else { return Ok(self.calls.due_at(self.heard_at)) };

        self.inbound.look(&mut self.out);
        self.calls.send(self.round, &mut self.out);
        if std::mem::take(&mut self.has_work) {
            let mut budget = SendBudget { out: &mut self.out, room, round: self.round, is_up: self.standing.is_up };
            self.has_work = self.outbound.send_due(&mut budget)?;
        }
        let ping_at = self.ping_if_due();
        let room_at = self.has_work.then(|| Instant::now() + ROOM_PAUSE);
        Ok([self.calls.due_at(self.heard_at), self.inbound.next_look(), ping_at, room_at].into_iter().flatten().min())
    }

    fn silence(&self, room: Option<usize>) -> Failure {
        let why = if room.is_some() { "it does not answer" } else { "the connection is still being made" };
        Failure::no(why).hint("check that it is awake, and that a session or ccmail link run keeps its link running")
    }

    /// Pings the far host if a reply is overdue, and returns when the next ping is due.
    fn ping_if_due(&mut self) -> Option<Instant> {
        let pause = if !self.calls.is_empty() {
            self.ping_pause.min(CALL_PING_PAUSE)
        } else if self.outbound.awaits_reply() {
            self.ping_pause
        } else if self.outbound.has_barred_mail() {
            self.ping_pause.max(BARRED_PING_PAUSE)
        } else {
            self.waiting_since = None;
            return None;
        };
        if self.waiting_since.is_some_and(|since| since.elapsed() >= pause) {
            self.ping();
            self.ping_pause = (pause * 2).min(MAX_PING_PAUSE);
        }
        Some(*self.waiting_since.get_or_insert_with(Instant::now) + pause)
    }

    fn note(&mut self) {
        // The note only reports the link's status, so a failed write is not retried.
        if !std::mem::replace(&mut self.is_noted, true) {
            let _ = self.standing.write(&self.folder);
        }
    }
}
