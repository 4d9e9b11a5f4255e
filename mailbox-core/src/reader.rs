//! `MailReader`, through which every reader gets a message's text. No other public function returns a body.
//!
//! [`MailReader::wrap`] formats a message as a [`Sealed`], which reveals only its size. [`MailReader::claim`] applies
//! the inbound policy and records the push, and only then returns a [`Parcel`] with the text. The parcel's [`Ticket`]
//! records whether the consumer read the text.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use crate::admission::{AdmissionStep, rule};
use crate::bodies::Body;
use crate::frame::{self, Frame, Trim};
use crate::state::MAX_ATTEMPTS;
use crate::time::Millis;
use crate::{
    Admission, Envelope, Error, Fact, Form, Gate, Kind, Manner, Message, MessageId, MessageStatus, Proofs, Push,
    ReaderId, ReaderRole, RecordEvent, Result, Sender, SessionMailbox, State, text,
};

/// After this many pushes of one message, a push that does not deliver the message is not recorded,
/// so that the record stays small.
const MAX_RECORDED_SHOWINGS: u32 = 100;
/// Bounds the loop in `admit`, which records one change to a message (a hold, release, refusal or expiry) and then
/// checks the message again. A message that is still changing after this many rounds is left for the next drain.
const MAX_ADMISSION_STEPS: usize = 8;
/// How long a reader waits for a name that is changing hands.
/// After the timeout, mail to the name is left for the reader's next pass.
const MOVE_TIMEOUT: Duration = Duration::from_millis(500);
const READING_TIMEOUT: Duration = Duration::from_secs(3);

/// The program or model that a reader passes mail to, as the record of each push describes it.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub by: ReaderId,
    /// Whether a transcript can confirm what the consumer is given.
    pub receipts: bool,
    /// The agent process that the reader serves.
    pub client: Option<String>,
    /// The channel's name as the lease gives it, if the reader is a watcher.
    pub channel: Option<String>,
    /// Whether the mail goes out as a command's output. The model sees such output only once the client collects it.
    pub collects: bool,
    /// Whether the consumer acts with no permission prompt,
    /// and so is shown only proven mail and the answers to its own questions.
    pub needs_proof: bool,
}

impl Consumer {
    /// The consumer of one command's output, with no transcript to confirm what was shown.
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
    /// One Monitor event: the whole message if it fits, and otherwise a preview.
    Event(Trim),
    /// A frame with all of the text.
    Whole,
    /// The whole message if it fits a page, and otherwise a preview.
    Page,
    /// One part of the message, counted from 1. Each part fits a page.
    Part(usize),
    /// All of the text, with no frame.
    Bare,
    /// No text. A link uses this layout, and takes the body from [`Parcel::bytes`].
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

/// A message that is formatted and not yet claimed. Only the size of the text can be read.
pub struct Sealed {
    parcel: Parcel,
    layout: Layout,
    form: Form,
    now: Millis,
    /// The part's number and the count of parts, if the layout is one part of a message that has several.
    part: Option<(usize, usize)>,
}

/// A claimed message, which the reader may now be shown.
pub struct Parcel {
    pub envelope: Envelope,
    /// What to show, as the [`Layout`] asked.
    pub text: String,
    pub path: PathBuf,
    /// Whether the reader may have been shown the message before. A frame in `text` already has a line that says so.
    pub repeat: bool,
    pub ticket: Ticket,
    body: Body,
}

/// Records whether the consumer read a claimed message. If the ticket is dropped unused, the message counts as possibly
/// shown, and comes again, labelled as a repeat.
#[derive(Debug, Default)]
pub struct Ticket {
    on_taken: Option<RecordEvent>,
    on_unsent: Option<RecordEvent>,
    /// Whether a transcript can confirm the push.
    receipts: bool,
}

impl MailReader {
    pub fn new(session_mailbox: SessionMailbox, gate: Gate, role: ReaderRole, consumer: Consumer) -> MailReader {
        MailReader { session_mailbox, gate, role, consumer, proofs: OnceLock::new() }
    }

    pub fn session_mailbox(&self) -> &SessionMailbox {
        &self.session_mailbox
    }

    /// Says whether the reader may be shown `message`. First records any hold, release, refusal or expiry that is due,
    /// and moves the message if its name has a new holder.
    pub fn admit(&self, message: &mut Message) -> Result<Admission> {
        self.admit_with(message, None)
    }

    /// As [`Self::admit`], but checks the proof against `body`, the bytes that are about to be shown. The file in the
    /// spool may have been changed since `body` was read.
    fn admit_with(&self, message: &mut Message, body: Option<&Body>) -> Result<Admission> {
        let mailbox = &self.session_mailbox.mailbox;
        if self.role != ReaderRole::Unrestricted && mailbox.new_holder(message)?.is_some() {
            if !self.role.decides() {
                return Ok(Admission::Elsewhere);
            }
            let Some(_steady) = mailbox.steady_names(MOVE_TIMEOUT) else { return Ok(Admission::Elsewhere) };
            self.session_mailbox.moves().pass_to_holder(message)?;
        }
        let gate = self.gate_for(message, body);
        for _ in 0..MAX_ADMISSION_STEPS {
            match rule(message, self.session_mailbox.clock().now(), gate, self.role) {
                AdmissionStep::Settled(admission) => return Ok(admission),
                AdmissionStep::Record(event @ RecordEvent::Refused { .. }) => {
                    _ = self.session_mailbox.records().append_durably(message, event)?
                }
                AdmissionStep::Record(event) => _ = self.session_mailbox.records().append(message, event)?,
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
            // A body that cannot be read is never shown.
            // Let the message pass, so that it is reported as lost and not as held.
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

    /// Whether `message` is from the person at this machine, and has the proof for that claim.
    pub fn is_from_person(&self, message: &Message) -> bool {
        let body = self.session_mailbox.bodies().read(&message.envelope, message.place.as_ref());
        body.is_ok_and(|body| self.is_persons(&message.envelope, &body))
    }

    fn is_persons(&self, envelope: &Envelope, body: &Body) -> bool {
        envelope.from.is_person() && (self.is_proven(envelope, body) || !self.proofs().have_begun())
    }

    /// Admits a backlog, given in the order of delivery.
    /// Returns the messages that may be shown, and how many are withheld.
    ///
    /// An answer that a command is waiting for is left for that command to print. If a message has to wait, later
    /// messages from the same sender wait too, so that they stay in order.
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
                    // A message with no proof may have a forged sender,
                    // so must not hold up the real sender's later mail.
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

    /// Takes the lock that makes the recipient's commands read in turn, so that two commands do not print the same
    /// mail. Gives up after `READING_TIMEOUT`, in case the other command is stuck.
    pub fn take_turn(&self) -> Option<File> {
        self.role.manner()?;
        self.session_mailbox.spool().ok()??.lock("reading", READING_TIMEOUT).ok()
    }

    pub fn wrap(&self, message: &Message, layout: Layout) -> Result<Sealed> {
        let body = self.session_mailbox.bodies().read(&message.envelope, message.place.as_ref())?;
        let (mut envelope, path) = (message.envelope.clone(), self.session_mailbox.bodies().path(message.id()));
        // Show a sender who claims to be the person as unidentified, unless there is a proof. Mail to another host is
        // checked by the link's process instead, because the proof of such mail covers the attachments too.
        if envelope.from.is_person() && envelope.far.is_none() && !self.is_persons(&envelope, &body) {
            envelope.from = Sender::unidentified();
        }
        let parcel = Parcel { envelope, text: String::new(), path, repeat: false, ticket: Ticket::default(), body };
        let mut sealed =
            Sealed { parcel, layout, now: self.session_mailbox.clock().now(), form: Form::Whole, part: None };
        // Whether one part of a long message is a repeat depends on `sealed.part`, which `lay_out` has yet to set. So
        // that case is left to `claim`.
        let is_whole_repeat = !matches!(layout, Layout::Part(_)) && self.is_repeat(&sealed, &message.status);
        sealed.lay_out(is_whole_repeat)?;
        Ok(sealed)
    }

    /// Records the push of a wrapped message, and returns the text.
    /// The claim fails if another reader or `cancel` won the race.
    pub fn claim(&self, message: &mut Message, mut sealed: Sealed) -> Result<Claimed> {
        for _ in 0..MAX_ADMISSION_STEPS {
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

    /// The bytes of each attachment of a claimed message. `None` stands for a damaged attachment.
    pub fn attachments(&self, parcel: &Parcel) -> Result<Vec<Option<Vec<u8>>>> {
        self.session_mailbox.bodies().attached_bytes(&parcel.envelope)
    }

    /// The bytes of a claimed message's attachment, counted from 1.
    /// `None` if the attachment does not exist or is damaged.
    pub fn attachment(&self, parcel: &Parcel, number: usize) -> Result<Option<Vec<u8>>> {
        let all = self.attachments(parcel)?;
        Ok(number.checked_sub(1).and_then(|at| all.into_iter().nth(at)?))
    }

    /// Claims a backlog for a digest: one event that counts the messages and shows none of their text. `command` is the
    /// command that the model should run to read the mail. Returns the digest, and a ticket for each claimed message.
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

    /// The push to record for showing `message`. `None` if the role records nothing, or the push would add nothing to
    /// what is known about the message.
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
            channel: if receipts { channel } else { None },
            collected: collects,
            manner,
            part,
        })
    }

    fn is_repeat(&self, sealed: &Sealed, before: &MessageStatus) -> bool {
        let Parcel { envelope, body, .. } = &sealed.parcel;
        let had_it = match self.role {
            ReaderRole::Unrestricted => return false,
            // Showing the rest of a preview, or a further part, is not a repeat: the reader was told to ask for it.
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

    /// The text's length in UTF-16 units, which is how Monitor counts.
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
        self.parcel.text = shown;
        self.parcel.repeat = repeat;
        self.form = form;
        Ok(())
    }
}

impl Parcel {
    /// The body as it was sent, byte for byte.
    pub fn bytes(&self) -> &[u8] {
        &self.body.bytes
    }
}

/// Whether some of a message is still to be fetched after a push. If no receipt can come, a fetch makes the message
/// final only when nothing remains.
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

    /// Whether [`Self::taken`] would record anything, so that the caller needs to find out if the text was read.
    pub fn awaits_reading(&self) -> bool {
        self.on_taken.is_some()
    }

    /// Whether the message stays open until a transcript shows that the model saw the message.
    pub fn awaits_receipt(&self) -> bool {
        self.receipts
    }

    /// Records that the consumer has read all of the text.
    pub fn taken(self, session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
        self.on_taken.map_or(Ok(()), |event| session_mailbox.records().append(message, event).map(drop))
    }

    /// Handles a push whose text was all written, when the system cannot tell whether the consumer read the text.
    ///
    /// If a transcript will confirm the push, the push is recorded as taken. Otherwise "taken" would be final and could
    /// lose the message, so the message stays queued. After `MAX_ATTEMPTS` pushes, the message becomes `unconfirmed`.
    pub fn in_doubt(self, session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
        if self.receipts {
            return self.taken(session_mailbox, message);
        }
        if self.awaits_reading() && message.status.is_queued() && message.status.exposures >= MAX_ATTEMPTS {
            session_mailbox.records().append(message, RecordEvent::Unconfirmed)?;
        }
        Ok(())
    }

    /// Takes back the claim, because not one byte of the text was written.
    pub fn unsent(self, session_mailbox: &SessionMailbox, message: &mut Message) -> Result<()> {
        self.on_unsent.map_or(Ok(()), |event| session_mailbox.records().append(message, event).map(drop))
    }
}
