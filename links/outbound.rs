//! The mail to one far host: offering each message until the far host has stored it, and recording the far host's
//! reports.
//!
//! No timer decides that an offer was lost. A ping follows the offers. When the pong comes back, every offer that went
//! out before the ping and has had no reply is sent again.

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

/// How many offers and queries may be waiting for the far host's reply. A hub stores more records than this for each
/// sending host, so the hub drops none.
const MAX_UNANSWERED: usize = 2000;
/// How many bytes of a long message may be in transit. This bounds how much other senders' mail has to queue behind.
const WINDOW_BYTES: usize = 8 * PIECE_BYTES;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_OFFER_PAUSE: Duration = Duration::from_secs(30);
const FIRST_QUERY_PAUSE: Duration = Duration::from_secs(4);
const MAX_QUERY_PAUSE: Duration = Duration::from_secs(300);

/// How far the offering of one message has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Due,
    /// An offer, query or recall for the message went out before the ping of the given round, and has had no reply.
    Out(u64),
    Resting(Instant),
    /// The far host does not yet have an earlier message from the same sender.
    Behind,
    /// The far host did not take the message, because this machine's level on the far host is too low.
    Barred,
    /// The message is from a sandboxed session, and this machine does not let the message leave.
    Withheld,
}

#[derive(Clone, Copy, Debug)]
struct OfferState {
    stage: Stage,
    tries: u32,
}

/// A long message that is being sent in pieces. Only one such message is sent to a far host at a time.
struct Transfer {
    id: MessageId,
    content: Vec<u8>,
    sent: usize,
    got: usize,
    /// The number of the ping that follows the latest piece.
    round: u64,
}

/// What one sender's earlier messages mean for the offer of that sender's next message.
#[derive(Default)]
struct SenderQueue {
    /// The sender's latest message that the far host has not stored yet.
    previous: Option<MessageId>,
    is_blocked: bool,
    has_barred: bool,
}

/// What the connection to the far host can take just now.
pub struct SendBudget<'a> {
    pub out: &'a mut Vec<Packet>,
    pub room: usize,
    pub round: u64,
    /// Whether the far host is answering. If not, the carrier (a hub) stores the records until the far host is back.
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

    /// Runs at each heartbeat: expires overdue mail, deletes finished outbox files, and picks up new mail whose sender
    /// failed to wake this process.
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

    /// Whether any record has gone out that the far host has yet to answer.
    pub fn awaits_reply(&self) -> bool {
        self.transfer.is_some() || self.offers.values().any(|one| matches!(one.stage, Stage::Out(_) | Stage::Behind))
    }

    /// Starts afresh with every message, as after a new connection.
    pub fn start_over(&mut self) {
        self.offers.clear();
        self.transfer = None;
    }

    /// Handles the pong to the ping of `round`: each message that went out before that ping and has had no reply
    /// becomes due again.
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

    /// Reads a message's record again, after a command such as `cancel` has changed the record.
    pub fn reread(&mut self, id: &MessageId) -> Result<()> {
        self.offers.remove(id);
        self.transfer.take_if(|transfer| transfer.id == *id);
        self.message(id).map_or(Ok(()), |(outbox, message)| Ok(outbox.records().refresh(message)?))
    }

    /// Handles the far host's reply about message `id`. A reply about a message that was never offered is ignored.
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

    /// Makes barred mail due again, because the far host now lets this machine send.
    pub fn release_barred(&mut self) {
        self.offers.retain(|_, offer_state| offer_state.stage != Stage::Barred);
    }

    fn release_followers(&mut self) {
        self.offers.retain(|_, offer_state| offer_state.stage != Stage::Behind);
    }

    /// Sends the records that are due. Returns whether more are due, and wait only for room on the connection.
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
                    *is_blocked = true;
                    is_out = false;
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
            // The far host does not store a message that it has barred for too low a level, so later mail must not name
            // that message as its predecessor. The sender's replies, which the far host does allow, would otherwise
            // wait for ever.
            *has_barred |= stage == Stage::Barred;
            if message.status.far.stored.is_none() && stage != Stage::Barred {
                let is_stuck = stage == Stage::Behind || (!is_due && matches!(stage, Stage::Resting(_)));
                *is_blocked |= is_stuck || self.transfer.as_ref().is_some_and(|transfer| transfer.id == id);
                *previous = Some(id);
            }
        }
        Ok(self.send_pieces(budget))
    }

    /// Sends the next pieces of the long message. Returns whether there is more to send as soon as the connection has
    /// room.
    fn send_pieces(&mut self, budget: &mut SendBudget<'_>) -> bool {
        let Some(transfer) = &mut self.transfer else { return false };
        while transfer.sent < transfer.content.len() {
            if budget.room == 0 || (budget.is_up && transfer.sent - transfer.got >= WINDOW_BYTES) {
                return budget.room == 0;
            }
            let end = transfer.content.len().min(transfer.sent + PIECE_BYTES);
            let piece = Record::Piece { id: transfer.id.clone(), offset: transfer.sent };
            budget.send(piece, &transfer.content[transfer.sent..end]);
            transfer.sent = end;
            transfer.round = budget.round;
        }
        self.offers.insert(transfer.id.clone(), OfferState { stage: Stage::Out(budget.round), tries: 0 });
        self.transfer = None;
        true
    }
}
