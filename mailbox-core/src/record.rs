//! A message's record, the file `ID.log`: appending events, and reading the events back as a state.

use std::io::{Read, Seek};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::dir::{APPEND, Dir, MAX_NOTE_BYTES, READ};
use crate::envelope::json;
use crate::evidence::{Receipt, Sighting};
use crate::scan::Place;
use crate::state::MAX_ATTEMPTS;
use crate::time::Millis;
use crate::{
    Clock, Envelope, Error, Kind, Manner, MessageId, MessageStatus, Push, ReaderId, RecordEvent, Result,
    SessionMailbox, State, text,
};

/// How long to wait for another process that is replacing a hard-linked record with a copy.
const UNSHARE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Message {
    pub envelope: Envelope,
    pub status: MessageStatus,
    pub(crate) clock: Clock,
    pub(crate) storage: Storage,
    /// Where the message's inbox line was, if a scan found the line. The file may have been renamed since.
    pub(crate) place: Option<Place>,
}

/// What is on disk for a message, apart from the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// A script's line in an inbox that could not be claimed. The message's id will change once the inbox is claimed.
    Provisional,
    /// Only the inbox line. The sender writes no record, to keep a send fast.
    Line,
    /// A record that holds the envelope.
    Record,
}

impl Message {
    pub(crate) fn unrecorded(envelope: Envelope, clock: &Clock) -> Message {
        Message {
            envelope,
            clock: clock.clone(),
            status: MessageStatus::default(),
            storage: Storage::Line,
            place: None,
        }
    }

    pub fn id(&self) -> &MessageId {
        &self.envelope.id
    }

    /// The id that all the messages of one conversation share, which is the id of the first message.
    pub fn thread(&self) -> &MessageId {
        self.envelope.thread.as_ref().unwrap_or(self.id())
    }

    /// Whether the message is queued and not quiet, and so is reason enough to start a turn.
    pub fn wakes(&self) -> bool {
        self.status.is_queued() && !self.envelope.quiet
    }

    pub fn is_overdue(&self) -> bool {
        self.is_overdue_at(self.clock.now())
    }

    pub(crate) fn is_overdue_at(&self, now: Millis) -> bool {
        self.envelope.expires_at.is_some_and(|deadline| deadline <= now)
    }

    pub(crate) fn predates_boot(&self) -> bool {
        self.clock.has_booted_since(self.envelope.sent_at)
    }

    fn absorb(&mut self, record: Folded) {
        self.status = record.status;
        match record.envelope {
            // The message left this session and came back, and the inbox line that was read is from the earlier stay.
            Some(later) if later.moves > self.envelope.moves => {
                self.envelope = Envelope { id: self.envelope.id.clone(), to: self.envelope.to.clone(), ..later };
                self.storage = Storage::Record;
            }
            Some(_) => self.storage = Storage::Record,
            None if self.storage == Storage::Record => self.storage = Storage::Line,
            None => {}
        }
    }
}

/// One line of a record.
#[derive(Serialize, Deserialize)]
struct Stamped {
    at: Millis,
    #[serde(flatten)]
    event: RecordEvent,
}

#[derive(Default)]
struct Folded {
    envelope: Option<Envelope>,
    status: MessageStatus,
}

impl Folded {
    fn of(record: &[u8]) -> Folded {
        let mut folded = Folded::default();
        folded.add(record);
        folded
    }

    /// Applies more lines of a record, and says whether the last line's event counted.
    fn add(&mut self, lines: &[u8]) -> bool {
        let mut counted = false;
        for line in lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            counted = match serde_json::from_slice(line) {
                Ok(Stamped { event: RecordEvent::Sent { envelope }, .. }) => {
                    self.envelope.get_or_insert(*envelope);
                    false
                }
                Ok(Stamped { at, event }) => self.status.apply(&event, at),
                Err(_) => false,
            };
        }
        counted
    }
}

/// The records of one session's messages.
pub struct Records<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn records(&self) -> Records<'_> {
        Records { own: self }
    }
}

impl Records<'_> {
    pub(crate) fn bytes(&self, id: &MessageId) -> Result<Vec<u8>> {
        let Some(spool) = self.own.spool()? else { return Ok(Vec::new()) };
        Ok(spool.read(&format!("{id}.log"))?.unwrap_or_default())
    }

    /// The message in `envelope`, in its current state.
    pub(crate) fn load(&self, envelope: Envelope) -> Result<Message> {
        let mut message = Message::unrecorded(envelope, self.own.clock());
        message.absorb(Folded::of(&self.bytes(message.id())?));
        Ok(message)
    }

    /// Reads a message from its record. `None` if there is no record, as for a message that has only an inbox line.
    /// Every message that was ever pushed has a record.
    pub fn read(&self, id: &MessageId) -> Result<Option<Message>> {
        let Folded { envelope, status } = Folded::of(&self.bytes(id)?);
        Ok(envelope.map(|envelope| Message {
            envelope: Envelope { id: id.clone(), to: self.own.session.clone(), ..envelope },
            status,
            clock: self.own.clock().clone(),
            storage: Storage::Record,
            place: None,
        }))
    }

    /// Re-reads a message's state.
    pub fn refresh(&self, message: &mut Message) -> Result<()> {
        let record = Folded::of(&self.bytes(message.id())?);
        if record.envelope.is_some() {
            message.absorb(record);
        } else if message.status.is_final() {
            // The record has been pruned. Keep the final state that is already known.
        } else if self.is_pruned(message)? {
            message.status.pruned = true;
        } else {
            message.absorb(record);
        }
        Ok(())
    }

    /// Whether a message has no record because the message was pruned, and not because nothing was recorded yet.
    fn is_pruned(&self, message: &Message) -> Result<bool> {
        Ok(message.storage != Storage::Provisional
            && !self.own.bodies().has(message.id())?
            && self.own.bodies().restore_from_line(message.id(), message.place.as_ref())?.is_none())
    }

    /// Appends `event` to a message's record and updates `message`. Returns false if the event came too late to count.
    pub fn append(&self, message: &mut Message, event: RecordEvent) -> Result<bool> {
        Ok(self.append_after(message, event)?.is_some())
    }

    /// As [`Self::append`], but returns the status just before the event. `None` if the event did not count.
    pub(crate) fn append_after(&self, message: &mut Message, event: RecordEvent) -> Result<Option<MessageStatus>> {
        if message.storage == Storage::Provisional {
            return Err(Error::Unclaimed { path: self.own.inbox().path() });
        }
        let (name, at) = (format!("{}.log", message.id()), self.own.clock().now());
        // Start with a newline, so that an earlier torn append cannot corrupt this line.
        let mut lines = vec![b'\n'];
        if message.storage == Storage::Line {
            lines.extend(sent_line(&message.envelope, at));
            lines.push(b'\n');
        }
        lines.extend(json(&Stamped { at, event }));
        let (bytes, end) = self.own.in_spool(|spool| append(spool, &name, &lines))?;
        let (earlier, rest) = bytes.split_at(end.saturating_sub(lines.len()).min(bytes.len()));
        let (own, later) = rest.split_at(lines.len().min(rest.len()));

        let mut record = Folded::of(earlier);
        // If the message was pruned, this append has just created a new record.
        // Remove the new record, which would make a delivered message look new.
        if record.envelope.is_none() && self.is_pruned(message)? {
            self.own.in_spool(|spool| spool.remove(&name))?;
            message.status.pruned |= !message.status.is_final();
            return Ok(None);
        }
        let before = record.status.clone();
        let counted = record.add(own);
        record.add(later);
        message.absorb(record);
        Ok(counted.then_some(before))
    }

    /// Records an event that a transcript shows. The event has happened even if the record cannot be written, as in a
    /// read-only sandbox, so `message` is updated either way.
    pub fn observe(&self, message: &mut Message, event: RecordEvent) {
        if self.append(message, event.clone()).is_err() {
            message.status.apply(&event, self.own.clock().now());
        }
    }

    /// As [`Self::append`], but syncs the record.
    /// Use this for a state that is about to be promised to someone, and so has to survive power loss.
    pub fn append_durably(&self, message: &mut Message, event: RecordEvent) -> Result<bool> {
        if !self.append(message, event)? {
            return Ok(false);
        }
        let name = format!("{}.log", message.id());
        self.own.in_spool(|spool| spool.sync_file(&name, &spool.open(&name, READ)?).and_then(|()| spool.sync()))?;
        Ok(true)
    }

    /// Ends a message whose deadline has passed.
    /// A message that may have been shown does not expire, and is only no longer pushed.
    ///
    /// If the expiry cannot be recorded, `message` is left unchanged, since the clock may yet step back.
    pub fn expire(&self, message: &mut Message) {
        if !message.is_overdue() || message.status.is_final() {
            return;
        }
        if message.status.is_withdrawable() && !message.may_have_left() {
            let _ = self.append(message, RecordEvent::Expired);
        } else if message.envelope.kind == Kind::Ping {
            let _ = self.append(message, RecordEvent::Dropped);
        }
    }

    /// Records a push for a message that may have been offered to another host, in case power loss erased the original
    /// event. The message can then no longer be withdrawn locally.
    pub fn note_departure(&self, message: &mut Message) -> Result<()> {
        if message.may_have_left() && message.status.is_withdrawable() {
            self.append(message, RecordEvent::Pushed(Push::new(Manner::Glimpse)))?;
        }
        Ok(())
    }

    /// Queues a message again if a watcher other than `own` only counted the message in a digest (a summary of a
    /// backlog), on a channel that gives no receipts. Nothing shows that the recipient went on to read the message.
    pub fn requeue_unread_digest(&self, message: &mut Message, own: Option<&ReaderId>) -> Result<()> {
        let MessageStatus { state, push, taken_pushes, .. } = &message.status;
        // On a channel with no receipts, only a digest leaves a message `handed` but not final.
        let is_open = *state == State::Handed && !message.status.is_final() && *taken_pushes < MAX_ATTEMPTS;
        if is_open && push.as_ref().is_some_and(|push| !push.receipts && Some(&push.by) != own) {
            self.append(message, RecordEvent::Requeued)?;
        }
        Ok(())
    }

    /// What `sightings` prove about a message.
    pub fn receipt(&self, message: &Message, sightings: &[Sighting]) -> Result<Option<Receipt>> {
        let body = self.own.bodies().read(&message.envelope, message.place.as_ref())?;
        Ok(crate::evidence::receipt(&message.envelope, &text::decode(&body.bytes), sightings))
    }
}

/// Appends `lines` to a record. Returns the whole record, and the offset at which the appended lines end.
fn append(spool: &Dir, name: &str, lines: &[u8]) -> Result<(Vec<u8>, usize)> {
    for _ in 0..10 {
        let Some(mut file) = spool.open_unshared(name, APPEND)? else {
            let locked = spool.lock(name, UNSHARE_TIMEOUT)?;
            if spool.is_shared(name, &locked)? {
                spool.unshare(name, &locked)?;
            }
            continue;
        };
        spool.write(name, &file, lines)?;
        let mut bytes = Vec::with_capacity(2048);
        let read_back = file.stream_position().and_then(|end| {
            file.rewind()?;
            (&file).take(MAX_NOTE_BYTES).read_to_end(&mut bytes).map(|_| end as usize)
        });
        let end = read_back.map_err(|source| spool.error(name, source))?;
        // If the file was hard-linked or replaced meanwhile,
        // the file that keeps the name may lack `lines`, so try again.
        if spool.holds_alone(name, &file) {
            return Ok((bytes, end));
        }
    }
    Err(Error::Busy { path: spool.path().join(name) })
}

fn sent_line(envelope: &Envelope, at: Millis) -> Vec<u8> {
    json(&Stamped { at, event: RecordEvent::Sent { envelope: Box::new(envelope.clone()) } })
}

/// The record for a moved message's new session: the new envelope, then the events that counted before the move.
pub(crate) fn moved_record(record: &[u8], envelope: &Envelope, at: Millis) -> Vec<u8> {
    let (mut moved, mut folded) = (sent_line(envelope, at), Folded::default());
    for line in record.split(|&byte| byte == b'\n') {
        let counted = folded.add(line);
        if folded.status.moved_to.is_some() {
            break;
        }
        if counted {
            moved.extend([b"\n", line].concat());
        }
    }
    moved
}
