//! The one way from the mailbox to a reader. No other public function gives out a body.
//!
//! A [`MailReader`] wraps a message in a [`Sealed`], which tells only its size. Claiming that applies the policy and
//! writes the record, and only then gives a [`Parcel`] with the text. Its [`Ticket`] records whether it was read.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use crate::admission::{Ruling, rule};
use crate::bodies::Body;
use crate::frame::{self, Frame, Trim};
use crate::state::MAX_ATTEMPTS;
use crate::time::Millis;
use crate::{
    Admission, Envelope, Error, Fact, Form, Gate, Kind, Manner, Message, MessageId, MessageStatus, Proofs, Push,
    ReaderId, ReaderRole, RecordEvent, Result, Sender, SessionMailbox, State, text,
};

/// From here on, a showing that changes nothing else is not recorded, so that a record stays small.
const MAX_RECORDED_SHOWINGS: u32 = 100;
/// The most events that one admission can need, with room for races.
const MAX_RULINGS: usize = 8;
/// How long a reader waits for a name that is changing hands. After that, its mail waits for the next look.
const MOVE_TIMEOUT: Duration = Duration::from_millis(500);
const READING_TIMEOUT: Duration = Duration::from_secs(3);

/// What a reader's records say about it.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub by: ReaderId,
    /// Whether a transcript can confirm what it is given.
    pub receipts: bool,
    /// The agent process that it serves.
    pub client: Option<String>,
    /// What its lease calls its channel, if it is a watcher's.
    pub channel: Option<String>,
    /// Whether it is given a command's output, which a client shows only when it collects it.
    pub collects: bool,
    /// Whether it acts with no prompt, and so is shown only proven mail and the answers to its own questions.
    pub needs_proof: bool,
}

impl Consumer {
    /// The reader of one command's output, which no transcript confirms.
    pub fn of_command() -> Consumer {
        Consumer {
            by: ReaderId::random(),
            receipts: false,
            client: None,
            channel: None,
            collects: true,
            needs_proof: false,
        }
    }
}

/// How a message is to be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One Monitor event: whole if it fits, else a preview.
    Event(Trim),
    /// A frame with all of the text.
    Whole,
    /// Whole if it fits a page, else a preview.
    Page,
    /// One page of it, counted from 1.
    Part(usize),
    /// All of the text, with no frame.
    Bare,
    /// No text, for a link, which takes the bytes.
    Bytes,
    /// At most this many characters, on one line.
    Excerpt(usize),
}

/// One reader's access to one session's mail.
pub struct MailReader {
    session_mailbox: SessionMailbox,
    gate: Gate,
    role: ReaderRole,
    consumer: Consumer,
    proofs: OnceLock<Proofs>,
}

/// A message that is laid out and not yet claimed.
pub struct Sealed {
    parcel: Parcel,
    layout: Layout,
    form: Form,
    now: Millis,
    /// Which part it is, and of how many, if there are several.
    part: Option<(usize, usize)>,
}

/// A message that its reader may now be shown.
pub struct Parcel {
    pub envelope: Envelope,
    /// What to show, as the [`Layout`] asked.
    pub text: String,
    pub path: PathBuf,
    /// Whether the reader may have had it before. A frame says so itself.
    pub repeat: bool,
    pub ticket: Ticket,
    body: Body,
}

/// Says what became of a claim. If it is dropped, the message counts as possibly shown, and comes again, labelled.
#[derive(Debug, Default)]
pub struct Ticket {
    on_taken: Option<RecordEvent>,
    on_unsent: Option<RecordEvent>,
    /// Whether a transcript can confirm it.
    receipts: bool,
}

impl MailReader {
    pub fn new(session_mailbox: SessionMailbox, gate: Gate, role: ReaderRole, consumer: Consumer) -> MailReader {
        MailReader { session_mailbox, gate, role, consumer, proofs: OnceLock::new() }
    }

    pub fn session_mailbox(&self) -> &SessionMailbox {
        &self.session_mailbox
    }

    /// Records what the policy, the clock and the message's name have decided, and says whether it may be shown.
    pub fn admit(&self, message: &mut Message) -> Result<Admission> {
        self.admit_with(message, None)
    }

    /// `body` is what is about to be shown. The spool may have been changed since that was read.
    fn admit_with(&self, message: &mut Message, body: Option<&Body>) -> Result<Admission> {
        let mailbox = &self.session_mailbox.mailbox;
        if self.role != ReaderRole::Unrestricted && mailbox.new_holder(message)?.is_some() {
            let Some(_steady) = self.role.decides().then(|| mailbox.steady_names(MOVE_TIMEOUT)).flatten() else {
                return Ok(Admission::Elsewhere);
            };
            self.session_mailbox.moves().pass_to_holder(message)?;
        }
        let gate = self.gate_for(message, body);
        for _ in 0..MAX_RULINGS {
            match rule(message, self.session_mailbox.clock().now(), gate, self.role) {
                Ruling::Settled(admission) => return Ok(admission),
                Ruling::Record(event @ RecordEvent::Refused { .. }) => {
                    _ = self.session_mailbox.records().append_durably(message, event)?
                }
                Ruling::Record(event) => _ = self.session_mailbox.records().append(message, event)?,
            }
        }
        Ok(Admission::Elsewhere)
    }

    fn proofs(&self) -> &Proofs {
        self.proofs.get_or_init(|| Proofs::of(&self.session_mailbox.mailbox))
    }

    fn is_proven(&self, envelope: &Envelope, body: &Body) -> bool {
        self.proofs().has(&Fact::mail(envelope, &[&body.bytes]))
    }

    fn gate_for(&self, message: &Message, body: Option<&Body>) -> Gate {
        if !self.consumer.needs_proof || matches!(self.gate, Gate::Hold | Gate::Refuse) {
            return self.gate;
        }
        let envelope = &message.envelope;
        let is_proven = || match body {
            Some(body) => self.is_proven(envelope, body),
            // A text that is lost is never shown, and is reported as lost.
            None => self
                .session_mailbox
                .bodies()
                .read(envelope, message.place.as_ref())
                .map_or(true, |body| self.is_proven(envelope, &body)),
        };
        let is_answer = |re| self.session_mailbox.questions().is_own_answer(re, envelope, self.proofs());
        if (!envelope.confined && is_proven()) || envelope.re.as_ref().is_some_and(is_answer) {
            self.gate
        } else {
            Gate::ProvenOnly
        }
    }

    /// Whether `message` has the proof that mail from this machine's person comes with.
    pub fn is_from_person(&self, message: &Message) -> bool {
        let body = self.session_mailbox.bodies().read(&message.envelope, message.place.as_ref());
        body.is_ok_and(|body| self.is_persons(&message.envelope, &body))
    }

    fn is_persons(&self, envelope: &Envelope, body: &Body) -> bool {
        envelope.from.is_person() && (self.is_proven(envelope, body) || !self.proofs().have_begun())
    }

    /// Admits a backlog, given in the order of delivery. Returns what may be shown, and how much is withheld.
    ///
    /// An answer that a command waits for is left to that command. Mail that must wait keeps its sender's later mail
    /// behind it.
    pub fn admit_all<'m>(&self, backlog: &'m mut [Message]) -> Result<(Vec<&'m mut Message>, usize)> {
        let (mut granted, mut withheld) = (Vec::new(), 0);
        let (mut behind_policy, mut left_waiting) = (HashSet::new(), HashSet::new());
        for message in backlog.iter_mut().filter(|message| !message.status.is_final()) {
            let Envelope { from, re, .. } = &message.envelope;
            let sender = from.id.as_ref().map_or_else(|| format!("@{}", from.label), ToString::to_string);
            if left_waiting.contains(&sender)
                || re.as_ref().is_some_and(|re| self.session_mailbox.questions().is_answer_claimed(re))
            {
                left_waiting.insert(sender);
                continue;
            }
            match self.admit(message)? {
                Admission::Granted if !behind_policy.contains(&sender) => granted.push(message),
                Admission::Granted | Admission::Withheld => {
                    withheld += 1;
                    // Mail with no proof may only claim its sender, so it keeps nothing behind it.
                    let is_held = message.status.state == State::Held;
                    if is_held && self.gate_for(message, None) != Gate::ProvenOnly {
                        behind_policy.insert(sender);
                    }
                }
                Admission::Elsewhere if message.status.is_queued() => _ = left_waiting.insert(sender),
                Admission::Withdrawn | Admission::Elsewhere => {}
            }
        }
        Ok((granted, withheld))
    }

    /// Makes the recipient's commands take turns, so that they do not repeat each other. It gives up on a stuck one.
    pub fn take_turn(&self) -> Option<File> {
        self.role.manner()?;
        self.session_mailbox.spool().ok()??.lock("reading", READING_TIMEOUT).ok()
    }

    pub fn wrap(&self, message: &Message, layout: Layout) -> Result<Sealed> {
        let body = self.session_mailbox.bodies().read(&message.envelope, message.place.as_ref())?;
        let (mut envelope, path) = (message.envelope.clone(), self.session_mailbox.bodies().path(message.id()));
        // The link's process judges mail to another host, whose proof covers its attachments too.
        if envelope.from.is_person() && envelope.far.is_none() && !self.is_persons(&envelope, &body) {
            envelope.from = Sender::unidentified();
        }
        let parcel = Parcel { envelope, text: String::new(), path, repeat: false, ticket: Ticket::default(), body };
        let mut sealed =
            Sealed { parcel, layout, now: self.session_mailbox.clock().now(), form: Form::Whole, part: None };
        // Only the layout tells which part it is, and only the part whether it is a repeat.
        let is_whole_repeat = !matches!(layout, Layout::Part(_)) && self.is_repeat(&sealed, &message.status);
        sealed.lay_out(is_whole_repeat)?;
        Ok(sealed)
    }

    /// Claims a message against other readers and against `cancel`.
    pub fn claim(&self, message: &mut Message, mut sealed: Sealed) -> Result<Claimed> {
        for _ in 0..MAX_RULINGS {
            match self.admit_with(message, Some(&sealed.parcel.body))? {
                Admission::Granted => {}
                refusal => return Ok(Claimed::No(refusal)),
            }
            let part = sealed.part.map(|(number, _)| number);
            let before = match self.push(message, sealed.form.clone(), part) {
                None => message.status.clone(),
                Some(push) => {
                    let Some(before) =
                        self.session_mailbox.records().append_after(message, RecordEvent::Pushed(push.clone()))?
                    else {
                        continue;
                    };
                    let is_last = sealed.part.map_or(sealed.form == Form::Whole, |(number, count)| number == count);
                    let remainder = if is_last { Remainder::Nothing } else { Remainder::ToBeFetched };
                    sealed.parcel.ticket = Ticket::new(push, remainder);
                    before
                }
            };
            let repeat = self.is_repeat(&sealed, &before);
            if repeat != sealed.parcel.repeat {
                sealed.lay_out(repeat)?;
            }
            return Ok(Claimed::Yes(Box::new(sealed.parcel)));
        }
        Ok(Claimed::No(Admission::Elsewhere))
    }

    /// Wraps and claims a message in one step.
    pub fn take(&self, message: &mut Message, layout: Layout) -> Result<Claimed> {
        match self.admit(message)? {
            Admission::Granted => self.claim(message, self.wrap(message, layout)?),
            refusal => Ok(Claimed::No(refusal)),
        }
    }

    /// The bytes of each attachment of a claimed message. `None` stands for one that is damaged.
    pub fn attachments(&self, parcel: &Parcel) -> Result<Vec<Option<Vec<u8>>>> {
        self.session_mailbox.bodies().attached_bytes(&parcel.envelope)
    }

    /// The bytes of a claimed message's attachment, counted from 1. `None` if there is none such, or it is damaged.
    pub fn attachment(&self, parcel: &Parcel, number: usize) -> Result<Option<Vec<u8>>> {
        let all = self.attachments(parcel)?;
        Ok(number.checked_sub(1).and_then(|at| all.into_iter().nth(at)?))
    }

    /// Claims a backlog for one event that only counts it. `command` is what prints it. Each message gets a ticket.
    pub fn claim_digest(
        &self,
        backlog: &mut [&mut Message],
        command: &str,
    ) -> Result<(String, Vec<(MessageId, Ticket)>)> {
        let (id, mut covered, mut tickets, mut repeat) = (MessageId::random(), Vec::new(), Vec::new(), false);
        for message in backlog.iter_mut().filter(|message| message.envelope.kind != Kind::Ping) {
            if self.admit(message)? == Admission::Granted
                && let Some(push) = self.push(message, Form::Digest(id.clone()), None)
                && let Some(before) =
                    self.session_mailbox.records().append_after(message, RecordEvent::Pushed(push.clone()))?
            {
                repeat |= before.exposures > 0 || message.predates_boot();
                tickets.push((message.id().clone(), Ticket::new(push, Remainder::Nothing)));
                covered.push(&message.envelope);
            }
        }
        let text = if covered.is_empty() { String::new() } else { frame::digest(&id, &covered, repeat, command) };
        Ok((text, tickets))
    }

    /// The claim to record, unless showing `message` can change nothing that is known about it.
    fn push(&self, message: &Message, form: Form, part: Option<usize>) -> Option<Push> {
        let (manner, status) = (self.role.manner()?, &message.status);
        let Consumer { by, receipts, client, channel, collects, .. } = self.consumer.clone();
        let delivers = manner != Manner::Glimpse && (status.state == State::Queued || !receipts);
        if status.is_final() || (status.exposures >= MAX_RECORDED_SHOWINGS && !delivers) {
            return None;
        }
        let receipts = receipts && message.envelope.kind != Kind::Ping;
        Some(Push {
            by,
            form,
            receipts,
            client,
            channel: channel.filter(|_| receipts),
            collected: collects,
            manner,
            part,
        })
    }

    fn is_repeat(&self, sealed: &Sealed, before: &MessageStatus) -> bool {
        let Parcel { envelope, body, .. } = &sealed.parcel;
        let had_it = match self.role {
            ReaderRole::Unrestricted => return false,
            // The rest of a preview, or a further part, is what the reader was told to ask for.
            ReaderRole::Show | ReaderRole::MaybeRecipient => {
                before.whole_exposures > 0
                    || sealed.part.is_some_and(|(number, _)| before.parts_exposed.contains(&number))
                    || (sealed.part.is_none() && !before.parts_exposed.is_empty())
            }
            _ => before.text_exposures > 0,
        };
        let record_may_lack_it = before.exposures >= MAX_RECORDED_SHOWINGS
            || body.is_copy
            || self.session_mailbox.clock().has_booted_since(envelope.sent_at);
        had_it || record_may_lack_it || envelope.maybe_shown || before.is_final()
    }
}

/// How a claim ended.
pub enum Claimed {
    Yes(Box<Parcel>),
    No(Admission),
}

impl Sealed {
    pub fn bytes(&self) -> usize {
        self.parcel.text.len()
    }

    /// Its length as Monitor counts.
    pub fn units(&self) -> usize {
        text::units(&self.parcel.text)
    }

    fn lay_out(&mut self, repeat: bool) -> Result<()> {
        let Parcel { envelope, path, body, .. } = &self.parcel;
        let text = if self.layout == Layout::Bytes { String::new() } else { text::decode(&body.bytes) };
        let frame = Frame { envelope, text: &text, path, repeat, now: self.now };
        let (shown, form) = match self.layout {
            Layout::Event(trim) => frame.event(trim),
            Layout::Page if frame::parts(&text).len() > 1 => (frame.preview(), Form::Preview),
            Layout::Whole | Layout::Page => (frame.whole(), Form::Whole),
            Layout::Part(number) => {
                let parts = frame::parts(&text);
                let missing = || Error::NoSuchPart { id: envelope.id.clone(), parts: parts.len() };
                self.part = (parts.len() > 1).then_some((number, parts.len()));
                let form = if self.part.is_some() { Form::Preview } else { Form::Whole };
                (frame.part(&parts, number).ok_or_else(missing)?, form)
            }
            Layout::Bare | Layout::Bytes => (text, Form::Whole),
            Layout::Excerpt(limit) => {
                let line = text::one_line(&text, limit);
                let form = if line.ends_with('…') { Form::Preview } else { Form::Whole };
                (line, form)
            }
        };
        (self.parcel.text, self.parcel.repeat, self.form) = (shown, repeat, form);
        Ok(())
    }
}

impl Parcel {
    /// The body as it was sent, byte for byte.
    pub fn bytes(&self) -> &[u8] {
        &self.body.bytes
    }
}

/// What a showing leaves of a message. Where no receipt can come, a fetch is final only if that is nothing.
#[derive(PartialEq, Eq)]
enum Remainder {
    Nothing,
    ToBeFetched,
}

impl Ticket {
    fn new(push: Push, remainder: Remainder) -> Ticket {
        let (by, receipts) = (push.by.clone(), push.receipts);
        let on_unsent = (push.manner != Manner::Glimpse).then(|| RecordEvent::Unpushed { by: by.clone() });
        let on_taken = match push.manner {
            Manner::Watcher => Some(RecordEvent::Handed { by }),
            Manner::Fetch => (remainder == Remainder::Nothing || push.receipts).then_some(RecordEvent::Fetched(push)),
            Manner::Glimpse => None,
        };
        Ticket { on_taken, on_unsent, receipts }
    }

    /// Whether it matters to the mailbox that the text is read.
    pub fn awaits_reading(&self) -> bool {
        self.on_taken.is_some()
    }

    /// Whether it stays owed until a transcript shows it.
    pub fn awaits_receipt(&self) -> bool {
        self.receipts
    }

    /// The consumer has read all of it.
    pub fn taken(self, session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
        self.on_taken.map_or(Ok(()), |event| session_mailbox.records().append(message, event).map(drop))
    }

    /// All of it went out, and the system will not say whether the consumer read it.
    ///
    /// Where a transcript has the last word, that is as good as taken. Elsewhere taken would be final, so the message
    /// stays queued, until it has gone out as often as any message may.
    pub fn in_doubt(self, session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
        if self.receipts {
            return self.taken(session_mailbox, message);
        }
        if self.awaits_reading() && message.status.is_queued() && message.status.exposures >= MAX_ATTEMPTS {
            session_mailbox.records().append(message, RecordEvent::Unconfirmed)?;
        }
        Ok(())
    }

    /// Not one byte of it went out.
    pub fn unsent(self, session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
        self.on_unsent.map_or(Ok(()), |event| session_mailbox.records().append(message, event).map(drop))
    }
}
