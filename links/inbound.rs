//! The mail from one far host: storing each message once and in order, and reporting each change of state back.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use engine::addressing::forwarding;
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::settings::Level;
use engine::notices::bell;
use engine::powers::hosts;
use engine::receipts::recipient::Recipient;
use log::debug;
use mailbox_core::internal::{
    Arrival, Draft, Endpoint, Envelope, Fact, Host, Index, LinkFolder, Message, Presence, Proofs, Recall, RecordEvent,
    ReplyKind, Report,
};
use mailbox_core::{Mailbox, MessageId, State};

use crate::intake;
use crate::records::{Offer, Packet, Record};

/// One far host's quota: how much of its mail may wait on this machine, and how much it may have stored in an hour.
const MAX_WAITING_MESSAGES: usize = 10_000;
const MAX_WAITING_BYTES: u64 = 1 << 30;
const MAX_HOURLY_MESSAGES: u64 = 50_000;
const MAX_HOURLY_BYTES: u64 = 2 << 30;
const HOUR: Duration = Duration::from_secs(3600);
/// A partly received long message is dropped when no further piece has come for this long.
const ASSEMBLY_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_LOOK: Duration = Duration::from_millis(4);
const MAX_LOOK_PAUSE: Duration = Duration::from_secs(1);

/// A message that is stored on this machine, and whose final state the far host has not been told yet.
struct Open {
    message: Message,
    told: Report,
    pause: Duration,
}

struct Assembly {
    offer: Offer,
    held: Duration,
    content: Vec<u8>,
    length: usize,
    grew_at: Instant,
}

pub struct Inbound {
    context: Context,
    mailbox: Mailbox,
    host: Host,
    folder: LinkFolder,
    open: HashMap<MessageId, Open>,
    open_bytes: u64,
    looks: BTreeSet<(Instant, MessageId)>,
    assembly: Option<Assembly>,
    /// When the quota's hour began, and how many messages and bytes have been counted since.
    spent: (Instant, u64, u64),
    /// Whether this machine has refused an offer as beyond the far host's level, since that level last changed.
    pub has_barred: bool,
}

impl Inbound {
    pub fn load(context: &Context, mailbox: &Mailbox, host: &Host) -> Result<Inbound> {
        let mut inbound = Inbound {
            context: context.clone(),
            mailbox: mailbox.clone(),
            host: host.clone(),
            folder: mailbox.link_folder(host)?,
            open: HashMap::new(),
            open_bytes: 0,
            looks: BTreeSet::new(),
            assembly: None,
            spent: (Instant::now(), 0, 0),
            has_barred: false,
        };
        let mut indexes: HashMap<Endpoint, Index> = HashMap::new();
        for id in inbound.folder.open_arrivals()? {
            // Follow only the messages that were stored and can be found. The others are dealt with when the far host
            // next mentions them.
            if let Ok(Some(Arrival::Stored(to))) = inbound.folder.arrival(&id)
                && let Ok(Some(message)) =
                    mailbox.for_session(&to).inbox().find_indexed(indexes.entry(to).or_default(), &id)
            {
                inbound.follow(message, Report { revision: u32::MAX, ..Report::default() });
            }
        }
        Ok(inbound)
    }

    pub fn prune(&mut self) -> Result<()> {
        Ok(self.folder.prune(&self.host.outbox())?)
    }

    pub fn has_open_mail(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.looks.first().map(|(at, _)| *at)
    }

    fn follow(&mut self, message: Message, told: Report) {
        self.open_bytes += message.envelope.weight();
        self.looks.insert((Instant::now() + FIRST_LOOK, message.id().clone()));
        self.open.insert(message.id().clone(), Open { message, told, pause: FIRST_LOOK });
    }

    /// Records the receipts that no watcher has recorded yet, and makes every open message due for a check now.
    pub fn hurry(&mut self) {
        for Open { message, .. } in self.open.values_mut() {
            if self.mailbox.for_session(&message.envelope.to).records().refresh(message).is_ok()
                && message.status.may_have_gone_out()
            {
                record_receipts(&self.context, &self.mailbox, message);
            }
        }
        let now = Instant::now();
        self.looks = self.open.keys().map(|id| (now, id.clone())).collect();
    }

    /// Checks the open messages that are due for a check, and reports each change of state to the far host.
    pub fn look(&mut self, out: &mut Vec<Packet>) {
        let started = Instant::now();
        self.assembly.take_if(|assembly| assembly.grew_at.elapsed() > ASSEMBLY_TIMEOUT);
        // With a long backlog, each message is checked less often.
        let most = MAX_LOOK_PAUSE.max(Duration::from_millis(self.open.len() as u64));
        while self.next_look().is_some_and(|at| at <= started)
            && let Some((_, id)) = self.looks.pop_first()
        {
            let before = self.open.get(&id).map(|open| open.told.clone());
            let news = self.update(&id).ok().flatten().filter(|report| Some(report) != before.as_ref());
            if let Some(open) = self.open.get_mut(&id) {
                open.pause = if news.is_some() { FIRST_LOOK } else { (open.pause * 3 / 2).min(most) };
                self.looks.insert((started + open.pause, id.clone()));
            }
            if let Some(report) = news {
                out.push(Record::Report { id, report }.into());
            }
        }
    }

    /// Reads the current state of open message `id`. If the state is final, records the end and stops following the
    /// message.
    fn update(&mut self, id: &MessageId) -> Result<Option<Report>> {
        let Some(Open { message, told, pause }) = self.open.get_mut(id) else { return Ok(None) };
        self.mailbox.for_session(&message.envelope.to).records().refresh(message)?;
        self.mailbox.catch_up(message)?;
        let recipient = self.mailbox.for_session(&message.envelope.to);
        // A live watcher records receipts. With no watcher, read the recipient's transcript here, since the transcript
        // may show a receipt that nothing has recorded.
        if *pause >= MAX_LOOK_PAUSE
            && message.status.may_have_gone_out()
            && !matches!(recipient.lease_file().presence()?, Presence::Live(_))
        {
            record_receipts(&self.context, &self.mailbox, message);
        }
        recipient.records().expire(message);
        let report = Report::of(message);
        if report.is_final {
            self.folder.end(id, &report)?;
            self.open_bytes -= message.envelope.weight();
            self.open.remove(id);
        } else {
            *told = report.clone();
        }
        Ok(Some(report))
    }

    /// The state of message `id`, which was offered for `to`. `None` if this machine does not have the message, and can
    /// still take the message.
    fn known(&mut self, id: &MessageId, to: &Endpoint, search: Search) -> Result<Option<Report>> {
        if self.open.contains_key(id) {
            return self.update(id);
        }
        let (arrival, is_from_host) =
            (self.folder.arrival(id)?, |message: &Message| message.envelope.from.host.as_ref() == Some(&self.host));
        let places = match &arrival {
            Some(Arrival::Ended(report)) => return Ok(Some(report.clone())),
            Some(Arrival::Begun(with) | Arrival::Stored(with)) => vec![with.clone()],
            // With no note that the message arrived, look in the recipient's inbox anyway. Power loss can erase the
            // note and spare the message.
            None => vec![to.clone(), self.mailbox.destination(to)?],
        };
        let is_worth_a_look = |place: &&Endpoint| {
            arrival.is_some()
                || search == Search::Thorough
                || self.mailbox.for_session(place).bodies().path(id).exists()
        };
        let found = places.iter().filter(is_worth_a_look).map(|place| self.mailbox.follow(place, id));
        match found.collect::<mailbox_core::Result<Vec<_>>>()?.into_iter().flatten().next() {
            Some(message) if is_from_host(&message) => {
                self.folder.confirm(&message)?;
                self.note_answer(&message, Answers::IfRecipient);
                self.follow(message, Report::default());
                self.update(id)
            }
            // Another host, or this far host before a rename, sent this id. Report the message as unknown, so that its
            // state does not leak.
            Some(_) => Ok(Some(Report::unknown_end())),
            None if matches!(arrival, Some(Arrival::Stored(_))) => {
                self.folder.end(id, &Report::unknown_end())?;
                Ok(Some(Report::unknown_end()))
            }
            None => Ok(None),
        }
    }

    /// Counts one more file of `bytes` against the far host's hourly quota.
    fn count_against_quota(&mut self, bytes: u64) -> Result<()> {
        if self.spent.0.elapsed() > HOUR {
            self.spent = (Instant::now(), 0, 0);
        }
        let (_, messages, total) = &mut self.spent;
        if *messages >= MAX_HOURLY_MESSAGES || *total + bytes > MAX_HOURLY_BYTES {
            return Err(Failure::no("this host has sent its 50,000 messages or 2 GiB for the hour"));
        }
        *messages += 1;
        *total += bytes;
        Ok(())
    }

    /// Records that this machine will never take message `id`, and returns the report for the far host.
    fn reject_for_good(&mut self, id: &MessageId, state: State, maybe_shown: bool) -> Result<Record> {
        self.count_against_quota(0)?;
        let is_in_doubt = maybe_shown || self.folder.arrival(id)?.is_some();
        let report = if is_in_doubt { Report::unknown_end() } else { Report::never_taken(state) };
        self.assembly.take_if(|assembly| assembly.offer.id == *id);
        self.folder.reject_for_good(id, &report)?;
        Ok(Record::Report { id: id.clone(), report })
    }

    pub fn query(&mut self, id: MessageId, to: &Endpoint) -> Result<Record> {
        Ok(match self.known(&id, to, Search::Quick)? {
            Some(report) => Record::Report { id, report },
            None => Record::Lost { id },
        })
    }

    pub fn recall(&mut self, id: MessageId, to: &Endpoint, recall: Recall, maybe_shown: bool) -> Result<Record> {
        let Some(report) = self.known(&id, to, Search::Thorough)? else {
            return self.reject_for_good(&id, State::Cancelled, maybe_shown);
        };
        if let Some(Open { message, .. }) = self.open.get_mut(&id) {
            record_receipts(&self.context, &self.mailbox, message);
            match recall {
                Recall::IfUnshown => self.mailbox.withdraw(message)?,
                Recall::OrAbandon => self.mailbox.abandon(message)?,
            }
        }
        Ok(Record::Report { report: self.update(&id)?.unwrap_or(report), id })
    }

    pub fn offer(&mut self, offer: Offer, first: Vec<u8>, held: Duration, level: Level) -> Result<Record> {
        let id = offer.id.clone();
        if let Some(answer) = self.refusal_of(&offer, held, level)? {
            return Ok(answer);
        }
        let length = intake::length_of(&offer).unwrap_or(0);
        if first.len() >= length {
            return self.take(&offer, &first, held, level);
        }
        let bytes = first.len();
        self.assembly = Some(Assembly { offer, held, content: first, length, grew_at: Instant::now() });
        Ok(Record::Got { id, bytes })
    }

    pub fn piece(&mut self, id: MessageId, offset: usize, piece: &[u8], level: Level) -> Result<Option<Record>> {
        let is_next = |assembly: &&mut Assembly| assembly.offer.id == id && assembly.content.len() == offset;
        let Some(assembly) = self.assembly.as_mut().filter(is_next) else { return Ok(None) };
        assembly.content.extend(piece);
        assembly.held += std::mem::replace(&mut assembly.grew_at, Instant::now()).elapsed();
        let bytes = assembly.content.len();
        let Some(Assembly { offer, held, content, .. }) = self.assembly.take_if(|assembly| bytes >= assembly.length)
        else {
            return Ok(Some(Record::Got { id, bytes }));
        };
        self.refusal_of(&offer, held, level)?.map_or_else(|| self.take(&offer, &content, held, level), Ok).map(Some)
    }

    /// The reply to an offer that this machine will not store now, or `None` if the offer can be stored.
    fn refusal_of(&mut self, offer: &Offer, held: Duration, level: Level) -> Result<Option<Record>> {
        let (id, to) = (offer.id.clone(), &offer.route.to);
        // Refuse an id that this machine has used for mail to the far host. `--re` and `status` would otherwise match
        // two messages.
        let is_ours = self.mailbox.for_session(&self.host.outbox()).bodies().path(&id).exists();
        let length = match intake::length_of(offer) {
            Some(length) if !is_ours => length,
            _ => return Ok(Some(Record::Report { id, report: Report::never_taken(State::Refused) })),
        };
        let is_overdue = offer.ttl_ms.is_some_and(|ttl| Duration::from_millis(ttl) <= held);
        if let Some(report) = self.known(&id, to, if is_overdue { Search::Thorough } else { Search::Quick })? {
            return Ok(Some(Record::Report { id, report }));
        }
        let is_behind = offer.after.as_ref().map_or(Ok(false), |earlier| self.is_missing(earlier))?;
        // An overdue message expires only after the same sender's previous message has arrived. Of messages A, B and C,
        // each waits only for the one before it, so if B expired before A arrived, C would overtake A.
        if is_overdue && is_behind {
            return Ok(Some(Record::Deferred { id, why: None }));
        }
        if is_overdue {
            return self.reject_for_good(&id, State::Expired, offer.maybe_shown).map(Some);
        }
        let question = intake::question(&self.mailbox, &self.host, offer.re.as_ref(), to)?;
        if !intake::is_allowed(&self.folder, level, &self.mailbox.destination(to)?, question.as_ref()) {
            self.has_barred = true;
            return Ok(Some(Record::Barred { id, called: self.host.clone() }));
        }
        if (offer.overtakes && level >= Level::Send) || is_behind {
            return Ok(Some(Record::Deferred { id, why: None }));
        }
        if self.open.len() >= MAX_WAITING_MESSAGES || self.open_bytes + length as u64 > MAX_WAITING_BYTES {
            return Err(Failure::no("10,000 messages or 1 GiB from this host are waiting already"));
        }
        Ok(None)
    }

    /// Whether message `earlier`, or a message that the same sender sent before `earlier`, may still arrive.
    fn is_missing(&self, earlier: &MessageId) -> Result<bool> {
        if self.open.contains_key(earlier) {
            return Ok(false);
        }
        Ok(match self.folder.arrival(earlier)? {
            None | Some(Arrival::Begun(_)) => true,
            Some(Arrival::Stored(_)) => false,
            // Revision 0 means that `earlier` ended without being stored. If it expired, the message before it had
            // arrived. If it ended otherwise, as by a recall, the message before it may still be missing.
            Some(Arrival::Ended(report)) => report.revision == 0 && report.state != State::Expired,
        })
    }

    fn take(&mut self, offer: &Offer, content: &[u8], held: Duration, level: Level) -> Result<Record> {
        let (id, asked) = (offer.id.clone(), &offer.route.to);
        let Some((body, files)) = intake::unpack(offer, content) else {
            return self.reject_for_good(&id, State::Refused, offer.maybe_shown);
        };
        self.count_against_quota(content.len() as u64)?;
        self.context.finder.forget_lookups();
        let name = if level >= Level::Send { offer.route.name.as_ref() } else { None };
        let holder = name.map(|name| self.mailbox.holder_of(name)).transpose()?.flatten();
        let to = forwarding::destination(&self.context, &self.mailbox, holder.as_ref().unwrap_or(asked))?;
        let mut envelope = intake::envelope(&self.mailbox, &self.host, level, offer.clone(), to, body, held);
        // An earlier attempt may have stored the message, which may have been shown and pruned since.
        envelope.maybe_shown |= self.folder.arrival(&id)?.is_some();
        self.prove(offer, level, &mut envelope, body)?;
        let message = self.folder.store(Draft { files: &files, ..Draft::new(envelope, body) })?;
        debug!("took {id} from {} for {}", self.host, message.envelope.to);
        if let Some(re) = &offer.re
            && level < Level::Send
            && !message.envelope.to.is_person()
        {
            self.folder.count_reply(re)?;
        }
        self.note_answer(&message, if offer.route.answers { Answers::Yes } else { Answers::IfRecipient });
        if message.envelope.to.is_person() {
            bell::ring_now(&self.context, &self.mailbox, Duration::ZERO);
        }
        let report = Report::of(&message);
        self.follow(message, report.clone());
        Ok(Record::Report { id, report })
    }

    /// Writes the proof that the offer came from the far host. If the far host has the level `send` and the sender may
    /// use it, also writes the proof that lets the message reach a session that acts with no prompt.
    fn prove(&self, offer: &Offer, level: Level, envelope: &mut Envelope, body: &[u8]) -> Result<()> {
        let (proofs, presence) =
            (Proofs::of(&self.mailbox), self.mailbox.for_session(&envelope.to).lease_file().presence()?);
        if let Some(sender) = &offer.from.id {
            proofs.write(&hosts::arrival(&self.host, &offer.id, sender))?;
        }
        if presence.calls_for_proof(envelope) {
            let is_free = level >= Level::Send && !offer.confined;
            envelope.confined = !(is_free && proofs.write_for(&presence, &Fact::mail(envelope, &[body]))?);
        }
        Ok(())
    }

    /// Marks the question that `reply` answers as replied to. If the marking fails, the asker still finds the answer in
    /// the asker's inbox.
    fn note_answer(&self, reply: &Message, answers: Answers) {
        let envelope = &reply.envelope;
        if let Ok(Some(mut question)) = intake::question(&self.mailbox, &self.host, envelope.re.as_ref(), &envelope.to)
            && match self.mailbox.judge_reply(&envelope.from, &envelope.to, &question) {
                ReplyKind::Answer => true,
                ReplyKind::FromRecipientsHost => answers == Answers::Yes,
                ReplyKind::Unsigned | ReplyKind::Remark | ReplyKind::ToThirdParty => false,
            }
        {
            let replied = RecordEvent::Replied { by: reply.id().clone() };
            let _ = self.mailbox.for_session(&self.host.outbox()).records().append(&mut question, replied);
        }
    }
}

/// Records the receipts that the recipient's transcript shows for `message`. An unreadable transcript leaves the
/// message's state unchanged.
fn record_receipts(context: &Context, mailbox: &Mailbox, message: &mut Message) {
    let recipient = mailbox.for_session(&message.envelope.to);
    let _ =
        Recipient::new(context, recipient.session(), None).record_receipts(&recipient, std::slice::from_mut(message));
}

/// Whether to search the inbox lines, which is slow, for a message that has no note of arrival and no spooled body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    Quick,
    /// Search the inbox lines too. Needed before telling the far host that the message was never shown.
    Thorough,
}

/// Whether a reply counts as the answer to its question.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answers {
    Yes,
    IfRecipient,
}
