//! The mail to one host: offering it until that host has it, and recording what the host reports.
//!
//! No timer decides that an offer was lost. A ping follows the offers, and once its pong is back, whatever went out
//! before it and has had no word is offered again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use engine::failure::Result;
use engine::hosts::settings::Level;
use engine::powers::hosts::Clearance;
use log::debug;
use mailbox_core::internal::{Adoption, Drain, Host, Message, ReaderId, RecordEvent, SessionMailbox};
use mailbox_core::{Mailbox, MessageId, State};

use crate::offering::{Prepared, maybe_shown, prepare};
use crate::records::{Offer, PIECE_BYTES, Packet, Record};

/// How many offers and queries may be out with no word. A hub keeps more than this for each sender.
const MAX_UNANSWERED: usize = 2000;
/// How much of a long message may be on its way, which is what other senders' mail can be kept behind.
const WINDOW_BYTES: usize = 8 * PIECE_BYTES;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_OFFER_PAUSE: Duration = Duration::from_secs(30);
const FIRST_QUERY_PAUSE: Duration = Duration::from_secs(4);
const MAX_QUERY_PAUSE: Duration = Duration::from_secs(300);

/// Where the offers over one message stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Due,
    /// A record about it went out before the ping of this round.
    Out(u64),
    Resting(Instant),
    /// The host lacks its sender's earlier message.
    Behind,
    /// Its level is too low.
    Barred,
    /// It is a sandbox's, and this machine does not let it leave.
    Withheld,
}

#[derive(Clone, Copy, Debug)]
struct OfferState {
    stage: Stage,
    tries: u32,
}

/// A long message on its way. There is one at a time.
struct Transfer {
    id: MessageId,
    content: Vec<u8>,
    sent: usize,
    got: usize,
    /// The round in which the latest piece went out.
    round: u64,
}

/// One sender's earlier mail, as far as it bears on its next message.
#[derive(Default)]
struct SenderQueue {
    /// Its latest message that the host lacks.
    previous: Option<MessageId>,
    is_blocked: bool,
    has_barred: bool,
}

/// What the carrier can do just now.
pub struct SendBudget<'a> {
    pub out: &'a mut Vec<Packet>,
    pub room: usize,
    pub round: u64,
    /// Whether the host answers. If not, the carrier keeps records for it.
    pub is_up: bool,
}

impl SendBudget<'_> {
    fn send(&mut self, record: Record, bytes: &[u8]) {
        self.room = self.room.saturating_sub(bytes.len() + 500);
        self.out.push(Packet { record, bytes: bytes.to_vec() });
    }
}

pub struct Outbound {
    drain: Drain,
    offers: HashMap<MessageId, OfferState>,
    transfer: Option<Transfer>,
    pub clearance: Clearance,
}

impl Outbound {
    pub fn new(mailbox: &Mailbox, host: &Host, sandboxed: Level) -> Outbound {
        let drain = Drain::new(mailbox.for_session(&host.outbox()), ReaderId::random());
        Outbound { drain, offers: HashMap::new(), transfer: None, clearance: Clearance::new(mailbox, host, sandboxed) }
    }

    pub fn set_sandboxed(&mut self, level: Level) {
        if std::mem::replace(&mut self.clearance.sandboxed, level) != level {
            self.offers.retain(|_, offer_state| offer_state.stage != Stage::Withheld);
        }
    }

    pub fn collect(&mut self, adoption: Adoption) -> Result<()> {
        self.drain.collect(adoption)?;
        Ok(())
    }

    /// The heartbeat's work: deadlines, lines that are done with, and mail whose signal was lost.
    pub fn tidy(&mut self) -> Result<()> {
        let (outbox, messages) = self.drain.messages();
        for message in messages {
            outbox.records().expire(message);
            if message.status.is_final() {
                self.offers.remove(message.id());
            } else if let Some(offer_state) = self.offers.get_mut(message.id())
                && offer_state.stage == Stage::Barred
                && message.is_overdue()
            {
                offer_state.stage = Stage::Due;
            }
        }
        self.drain.release()?;
        self.collect(Adoption::IfDisturbed)
    }

    pub fn is_in_place(&self) -> bool {
        self.drain.session_mailbox().in_place()
    }

    pub fn has_mail(&mut self) -> bool {
        self.drain.messages().1.iter().any(|message| !message.status.is_final() && !message.is_held_here())
    }

    /// Whether anything has gone out that the host has yet to answer.
    pub fn awaits_reply(&self) -> bool {
        self.transfer.is_some() || self.offers.values().any(|one| matches!(one.stage, Stage::Out(_) | Stage::Behind))
    }

    /// Starts afresh with every message, as after a new connection.
    pub fn start_over(&mut self) {
        self.offers.clear();
        self.transfer = None;
    }

    /// Takes in the pong to the ping of `round`.
    pub fn retry_unanswered(&mut self, round: u64) {
        for offer_state in self.offers.values_mut() {
            if offer_state.stage == Stage::Behind || matches!(offer_state.stage, Stage::Out(at) if at <= round) {
                offer_state.stage = Stage::Due;
            }
        }
        self.transfer.take_if(|transfer| transfer.round <= round && transfer.got < transfer.sent);
    }

    fn message(&mut self, id: &MessageId) -> Option<(&SessionMailbox, &mut Message)> {
        let (outbox, messages) = self.drain.messages();
        Some((outbox, messages.iter_mut().find(|message| message.id() == id && !message.status.is_final())?))
    }

    fn rest(&mut self, id: &MessageId, first: Duration, most: Duration) {
        let offer_state = self.offers.entry(id.clone()).or_insert(OfferState { stage: Stage::Due, tries: 0 });
        let pause = first.saturating_mul(1 << offer_state.tries.min(16)).min(most);
        *offer_state =
            OfferState { stage: Stage::Resting(Instant::now() + pause), tries: offer_state.tries.saturating_add(1) };
    }

    /// Takes in a change that a command has made to a record.
    pub fn reread(&mut self, id: &MessageId) -> Result<()> {
        self.offers.remove(id);
        self.transfer.take_if(|transfer| transfer.id == *id);
        self.message(id).map_or(Ok(()), |(outbox, message)| Ok(outbox.records().refresh(message)?))
    }

    /// Takes in what the host says of a message. A word about one that it was never offered is ignored.
    pub fn hear(&mut self, id: &MessageId, record: &Record) -> Result<()> {
        let Some((outbox, message)) = self.message(id).filter(|(_, message)| message.status.may_have_gone_out()) else {
            return Ok(());
        };
        let is_stored = message.status.far.stored.is_some();
        match record {
            Record::Got { bytes, .. } => {
                if let Some(transfer) = self.transfer.as_mut().filter(|transfer| transfer.id == *id) {
                    transfer.got = transfer.got.max(*bytes).min(transfer.sent);
                }
                return Ok(());
            }
            Record::Report { report, .. } => {
                if message.status.far.is_news(report) {
                    outbox.records().append(message, RecordEvent::Reported(report.clone()))?;
                }

                if message.status.is_final() {
                    self.offers.remove(id);
                } else {
                    self.rest(id, FIRST_QUERY_PAUSE, MAX_QUERY_PAUSE);
                }
            }
            Record::Lost { .. } if is_stored => {
                outbox.records().append(message, RecordEvent::Lost)?;
                self.offers.remove(id);
            }
            Record::Barred { called, .. } if !is_stored => {
                if message.status.state != State::Held {
                    outbox.records().append(message, RecordEvent::Barred { called: called.clone() })?;
                }
                self.offers.insert(id.clone(), OfferState { stage: Stage::Barred, tries: 0 });
                self.release_followers();
            }
            Record::Deferred { why: Some(_), .. } => self.rest(id, FIRST_PAUSE, MAX_OFFER_PAUSE),
            Record::Deferred { .. } if !is_stored => {
                self.offers.insert(id.clone(), OfferState { stage: Stage::Behind, tries: 0 });
            }
            _ => return Ok(()),
        }
        self.transfer.take_if(|transfer| transfer.id == *id);
        Ok(())
    }

    pub fn has_barred_mail(&self) -> bool {
        self.offers.values().any(|offer_state| offer_state.stage == Stage::Barred)
    }

    /// Takes in that the host now lets this one send.
    pub fn release_barred(&mut self) {
        self.offers.retain(|_, offer_state| offer_state.stage != Stage::Barred);
    }

    fn release_followers(&mut self) {
        self.offers.retain(|_, offer_state| offer_state.stage != Stage::Behind);
    }

    /// Sends what is due. Returns whether more is, which waits only for room.
    pub fn send_due(&mut self, budget: &mut SendBudget<'_>) -> Result<bool> {
        let (outbox, messages) = self.drain.messages();
        let mut unanswered = self.offers.values().filter(|one| matches!(one.stage, Stage::Out(_))).count();
        let mut queues: HashMap<String, SenderQueue> = HashMap::new();
        let started = Instant::now();
        for message in messages.iter_mut().filter(|message| !message.status.is_final()) {
            let (id, Some(route)) = (message.id().clone(), message.envelope.far.clone()) else { continue };
            let stage = self.offers.get(&id).map_or(Stage::Due, |offer_state| offer_state.stage);
            if stage == Stage::Withheld {
                continue;
            }
            let is_due = stage == Stage::Due || matches!(stage, Stage::Resting(until) if until <= started);
            if is_due && (budget.room == 0 || unanswered >= MAX_UNANSWERED) {
                return Ok(budget.room == 0);
            }
            let from = &message.envelope.from;
            let sender = from.id.as_ref().map_or_else(|| format!("@{}", from.label), ToString::to_string);
            let SenderQueue { previous, is_blocked, has_barred } = queues.entry(sender).or_default();
            let is_transferred = self.transfer.as_ref().is_some_and(|transfer| transfer.id == id);
            let is_long = message.envelope.weight() > PIECE_BYTES as u64;
            let far = &message.status.far;
            let mut is_out = true;
            match (far.recall, far.stored) {
                _ if !is_due || is_transferred => is_out = false,
                (Some(recall), _) => budget.send(
                    Record::Recall { id: id.clone(), to: route.to, recall, maybe_shown: maybe_shown(message) },
                    &[],
                ),
                (None, Some(_)) => {
                    outbox.records().refresh(message)?;
                    budget.send(Record::Query { id: id.clone(), to: route.to }, &[]);
                }
                (None, None) if *is_blocked || (is_long && self.transfer.is_some()) => {
                    (*is_blocked, is_out) = (true, false)
                }
                (None, None) => {
                    let (offer, content) = match prepare(outbox, message, &self.clearance)? {
                        Prepared::Ready(offer, content) => (*offer, content),
                        Prepared::Withheld => {
                            self.offers.insert(id, OfferState { stage: Stage::Withheld, tries: 0 });
                            continue;
                        }
                        Prepared::Ended => continue,
                    };
                    let offer = Offer { after: previous.clone(), overtakes: *has_barred, ..offer };
                    debug!("offering {id}, after {previous:?}");
                    let sent = content.len().min(PIECE_BYTES);
                    budget.send(Record::Offer(Box::new(offer)), &content[..sent]);
                    if sent < content.len() {
                        self.transfer = Some(Transfer { id: id.clone(), content, sent, got: 0, round: budget.round });
                        is_out = false;
                    }
                }
            }
            if is_out {
                let tries = self.offers.get(&id).map_or(0, |offer_state| offer_state.tries);
                self.offers.insert(id.clone(), OfferState { stage: Stage::Out(budget.round), tries });
                unanswered += 1;
            }
            // Barred mail is stored nowhere, so it would keep its sender's answers back for good.
            *has_barred |= stage == Stage::Barred;
            if message.status.far.stored.is_none() && stage != Stage::Barred {
                let is_stuck = stage == Stage::Behind || (!is_due && matches!(stage, Stage::Resting(_)));
                *is_blocked |= is_stuck || self.transfer.as_ref().is_some_and(|transfer| transfer.id == id);
                *previous = Some(id);
            }
        }
        Ok(self.send_pieces(budget))
    }

    /// Returns whether there is more to do as soon as there is room.
    fn send_pieces(&mut self, budget: &mut SendBudget<'_>) -> bool {
        let Some(transfer) = &mut self.transfer else { return false };
        while transfer.sent < transfer.content.len() {
            if budget.room == 0 || (budget.is_up && transfer.sent - transfer.got >= WINDOW_BYTES) {
                return budget.room == 0;
            }
            let end = transfer.content.len().min(transfer.sent + PIECE_BYTES);
            let piece = Record::Piece { id: transfer.id.clone(), offset: transfer.sent };
            budget.send(piece, &transfer.content[transfer.sent..end]);
            (transfer.sent, transfer.round) = (end, budget.round);
        }
        self.offers.insert(transfer.id.clone(), OfferState { stage: Stage::Out(budget.round), tries: 0 });
        self.transfer = None;
        true
    }
}
