//! Storing a message in a session's mailbox. Appending the inbox line is the commit.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::attachment::{AttachedFile, spool_attachments};
use crate::bodies::created_ns;
use crate::copies::ADDRESSED;
use crate::dir::{APPEND, CREATE_NEW, Dir, READ, UPDATE};
use crate::envelope::MAX_CARRIED_BYTES;
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::keys::{Reservation, check_retry};
use crate::lines::LineEntry;
use crate::{
    Envelope, Error, FarRoute, Kind, Message, RecordEvent, Result, SendId, SessionMailbox, derived_token, time,
};

pub const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_WAITING_MESSAGES: u64 = 10_000;
const MAX_WAITING_BYTES: u64 = 1 << 30;

/// The file that senders lock, which also holds the [`Tally`]. A watcher does not need this lock to deliver.
pub(crate) const TALLY: &str = "tally";
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Draft<'a> {
    pub envelope: Envelope,
    pub body: &'a [u8],
    pub files: &'a [AttachedFile],
    /// A second send with the same key to the same recipient sends nothing.
    pub key: Option<&'a str>,
    /// The rate limit from this sender to this recipient: at most this many messages within this period.
    pub allowance: Option<(usize, Duration)>,
}

impl<'a> Draft<'a> {
    pub fn new(envelope: Envelope, body: &'a [u8]) -> Draft<'a> {
        Draft { envelope, body, files: &[], key: None, allowance: None }
    }
}

pub struct Sent {
    pub message: Message,
    /// Whether `message` is an earlier message with the same key, so that nothing was sent now.
    pub repeated: bool,
}

/// An upper bound on a session's waiting mail, so that a send can check the limits without reading the backlog.
///
/// Senders only ever add to the tally. The mail is recounted when the tally reaches a limit, or when something that
/// does not update the tally, such as a script, has written the inbox.
#[derive(Clone, Copy)]
struct Tally {
    messages: u64,
    bytes: u64,
    inbox_bytes: u64,
    seq: u64,
    hops: u64,
    hops_at: u64,
}

impl Tally {
    const UNKNOWN: Tally = Tally { messages: u64::MAX, bytes: 0, inbox_bytes: 0, seq: 0, hops: 0, hops_at: 0 };

    fn read(file: &File) -> Tally {
        let mut words = [[0; 8]; 6];
        if file.read_exact_at(words.as_flattened_mut(), 0).is_err() {
            return Tally::UNKNOWN;
        }
        let [messages, bytes, inbox_bytes, seq, hops, hops_at] = words.map(u64::from_le_bytes);
        Tally { messages, bytes, inbox_bytes, seq, hops, hops_at }
    }

    fn write(self, file: &File) -> std::io::Result<()> {
        file.write_all_at(
            [self.messages, self.bytes, self.inbox_bytes, self.seq, self.hops, self.hops_at]
                .map(u64::to_le_bytes)
                .as_flattened(),
            0,
        )
    }

    /// The limit that one more message of `size` bytes would exceed, if any.
    fn exceeded(self, size: u64) -> Option<&'static str> {
        if self.messages >= MAX_WAITING_MESSAGES {
            Some("10,000 messages")
        } else {
            (self.bytes.saturating_add(size) > MAX_WAITING_BYTES).then_some("1 GiB of mail")
        }
    }
}

/// Stores mail in one session's mailbox, and enforces the limits on waiting mail.
pub struct Intake<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn intake(&self) -> Intake<'_> {
        Intake { own: self }
    }
}

impl Intake<'_> {
    /// Stores a message durably. On any error but [`Error::NotDurable`], nothing was sent.
    pub fn send(&self, draft: Draft<'_>) -> Result<Sent> {
        let (body, files, re) = (draft.body, draft.files, draft.envelope.re.clone());
        let sent = match self.own.session.far() {
            Some((host, to)) => self.own.mailbox.send_far(&host, to, draft),
            None => self.store(draft),
        }?;
        if sent.repeated {
            check_retry(&sent.message, body, &Vec::from_iter(files.iter().map(AttachedFile::describe)), re.as_ref())?;
        }
        Ok(sent)
    }

    pub(crate) fn store(&self, Draft { mut envelope, body, files, key, allowance }: Draft<'_>) -> Result<Sent> {
        self.own.reserve_spelling()?;
        let name = format!("{}.md", envelope.id);
        envelope.attachments = files.iter().map(AttachedFile::describe).collect();
        let stored = self.own.in_spool(|spool| spool_body(spool, &name, body)).and_then(|spooled_ns| {
            envelope.spooled_ns = spooled_ns;
            self.own.in_spool(|spool| {
                spool_attachments(spool, &envelope, files.iter().map(|file| Some(&file.bytes[..])))?;
                let lock = lock_tally(spool)?;
                let reservation = key.map(|key| self.own.keys().reserve(spool, key, &envelope)).transpose()?;
                if let Some(Reservation::Earlier(earlier)) = reservation {
                    return Ok(Stored::Earlier(earlier));
                }
                if let Some((sender, allowance)) = envelope.from.id.as_ref().zip(allowance) {
                    // An allowance is for one recipient, but an outbox serves many,
                    // so count each far recipient separately.
                    let of_far = |far: &FarRoute| derived_token(&format!("{sender} {}", far.to));
                    self.count_against_allowance(
                        spool,
                        &envelope.far.as_ref().map_or_else(|| sender.to_string(), of_far),
                        allowance,
                    )?;
                }
                self.commit(&lock, &mut envelope, body).map(Stored::In)
            })
        });
        if !matches!(stored, Ok(Stored::In(_))) {
            for name in envelope.attached_names().map(|(_, name)| name).chain([name]) {
                let _ = self.own.in_spool(|spool| spool.remove(&name));
            }
        }
        let inbox = match stored? {
            Stored::In(inbox) => inbox,
            Stored::Earlier(earlier) => {
                // The earlier message's sender may have died before syncing, so sync now.
                self.own.mailbox.for_session(&earlier.envelope.to).intake().sync_lines()?;
                return Ok(Sent { message: *earlier, repeated: true });
            }
        };
        // The locks are free by now, so the watcher can deliver and other senders can append while this sender syncs.
        let mut message = Message::unrecorded(envelope, self.own.clock());
        if let Some(host) = self.own.session.outbox_of() {
            self.own.mailbox.ring_link(&host);
        }
        match self.sync_inbox(&inbox) {
            Ok(()) => Ok(Sent { message, repeated: false }),
            Err(error) if matches!(self.own.records().append(&mut message, RecordEvent::Cancelled), Ok(true)) => {
                if let Some(key) = key {
                    let _ = self.own.keys().free(key, message.envelope.name.as_ref());
                }
                Err(error)
            }
            Err(error) => Err(Error::NotDurable { id: message.envelope.id, source: Box::new(error) }),
        }
    }

    /// Makes later mail to this session sort behind all the mail that was sent to `old`, even if the clock steps back.
    pub(crate) fn continue_sequence_of(&self, old: &SessionMailbox) -> Result<()> {
        let Some(theirs) = old.intake().tally() else { return Ok(()) };
        self.own.in_spool(|spool| {
            let lock = lock_tally(spool)?;
            let tally = Tally::read(&lock);
            Tally { seq: tally.seq.max(theirs.seq), ..tally }.write(&lock).map_err(|source| spool.error(TALLY, source))
        })
    }

    fn tally(&self) -> Option<Tally> {
        Some(Tally::read(&self.own.spool().ok()??.open(TALLY, READ).ok()?))
    }

    /// Counts one send against a sender's rate limit, or fails if the limit is reached. The `.rate` file holds the
    /// times of the sender's recent sends. The caller holds the senders' lock.
    fn count_against_allowance(&self, spool: &Dir, sender: &str, (count, period): (usize, Duration)) -> Result<()> {
        let name = format!("{sender}.rate");
        let mut file = spool.open(&name, UPDATE)?;
        if spool.is_shared(&name, &file)? {
            file = spool.unshare(&name, &file)?;
        }
        let mut bytes = Vec::with_capacity(1024);
        let read = file.rewind().and_then(|()| (&file).take(1 << 20).read_to_end(&mut bytes));
        read.map_err(|source| spool.error(&name, source))?;
        let times: Vec<u64> = bytes.as_chunks().0.iter().map(|&time| u64::from_le_bytes(time)).collect();
        let is_recent = |&sent: &u64| sent <= self.own.clock().now() && self.own.clock().since(sent) < period;
        if times.iter().filter(|sent| is_recent(sent)).count() >= count {
            let oldest = times.iter().copied().filter(is_recent).min().unwrap_or(0);
            return Err(Error::TooOften { retry_in: period.saturating_sub(self.own.clock().since(oldest)) });
        }
        let free = times.iter().position(|sent| !is_recent(sent)).unwrap_or(times.len());
        file.write_all_at(&self.own.clock().now().to_le_bytes(), free as u64 * 8)
            .map_err(|source| spool.error(&name, source))
    }

    /// The loop-detection count ([`Envelope::hops`]) of the latest mail to this session, and that mail's time.
    pub fn latest_hops(&self) -> Option<(u32, time::Millis)> {
        let tally = self.tally()?;
        Some((u32::try_from(tally.hops).ok()?, tally.hops_at)).filter(|&(hops, _)| hops > 0)
    }

    /// When this session was last sent mail that can start a turn. ccmail's own pings and notices do not count.
    pub fn last_woken_at(&self) -> Option<time::Millis> {
        Some(self.tally()?.hops_at).filter(|&at| at > 0)
    }

    /// Appends the message's inbox line, which commits the message. The caller holds the senders' lock.
    fn commit(&self, lock: &File, envelope: &mut Envelope, body: &[u8]) -> Result<OpenInbox> {
        let name = self.own.name("inbox");
        let failed = |source| self.own.root().error(&name, source);
        let mut tally = Tally::read(lock);
        let length = self.own.root().stat(&name).map_or(0, |stat| stat.st_size as u64);
        // The limits do not apply to a message that is moving. The message was already accepted once, and refusing it
        // now would leave it in neither session.
        let is_new = envelope.moves == 0;
        if is_new && (tally.exceeded(envelope.weight()).is_some() || ![0, tally.inbox_bytes].contains(&length)) {
            let (messages, bytes) = self.count_waiting()?;
            tally.messages = messages;
            tally.bytes = bytes;
        }
        if is_new && let Some(limit) = tally.exceeded(envelope.weight()) {
            return Err(Error::Full { session: self.own.session.to_session_id(), limit });
        }
        if envelope.seq == 0 {
            envelope.seq = tally.seq.saturating_add(1).max(self.own.clock().now_micros());
        }
        tally.seq = tally.seq.max(envelope.seq);

        if envelope.kind == Kind::Mail && !envelope.quiet {
            tally.hops = envelope.hops.into();
            tally.hops_at = envelope.sent_at;
        }

        let inbox = self.open_inbox(&name)?;
        let start = inbox.file.metadata().map_err(failed)?.len();
        let mut last = [b'\n'];
        if start > 0 {
            inbox.file.read_exact_at(&mut last, start - 1).map_err(failed)?;
        }
        // End a torn last line with `!`, which is not base64,
        // so that the torn line cannot pass for a shorter whole line.
        let line = if last == [b'\n'] { envelope.line(body) } else { format!("!\n{}", envelope.line(body)) };
        let (messages, bytes) = (tally.messages.saturating_add(1), tally.bytes.saturating_add(envelope.weight()));
        Tally { messages, bytes, inbox_bytes: start + line.len() as u64, ..tally }.write(lock).map_err(failed)?;
        if let Err(error) = self.own.root().write(&name, &inbox.file, line.as_bytes()) {
            take_back(&inbox.file, start, line.as_bytes());
            return Err(error);
        }
        let _ = inbox.file.unlock();
        Ok(inbox)
    }

    /// Fails with [`Error::Full`], as a send would, if the session has reached a limit on waiting mail.
    pub fn check_room(&self) -> Result<()> {
        let Some(mut tally) = self.tally().filter(|tally| tally.exceeded(1).is_some()) else { return Ok(()) };
        let (messages, bytes) = self.count_waiting()?;
        tally.messages = messages;
        tally.bytes = bytes;
        tally.exceeded(1).map_or(Ok(()), |limit| Err(Error::Full { session: self.own.session.to_session_id(), limit }))
    }

    /// How many messages are not final, and their total size in bytes.
    fn count_waiting(&self) -> Result<(u64, u64)> {
        let (mut counted, mut messages, mut bytes) = (HashSet::new(), 0, 0_u64);
        self.own.inbox().scan(&mut |entry, _| {
            if let LineEntry::Mail { envelope, .. } = entry
                && counted.insert(envelope.id.clone())
            {
                let message = self.own.records().load(*envelope)?;
                if !message.status.is_final() {
                    messages += 1;
                    bytes = bytes.saturating_add(message.envelope.weight());
                }
            }
            Ok(())
        })?;
        Ok((messages, bytes))
    }

    /// Opens the inbox and takes a shared lock. If a watcher claims the file, the lock keeps the watcher from deleting
    /// the file before the append is done.
    fn open_inbox(&self, name: &str) -> Result<OpenInbox> {
        for _ in 0..1000 {
            let created = self.own.root().stat(name).is_none();
            let Some(file) = self.own.root().open_unshared(name, APPEND)? else {
                self.own.inbox().claim()?;
                continue;
            };
            if file.try_lock_shared().is_ok() && self.own.root().holds(name, &file) {
                return Ok(OpenInbox { file, created });
            }
        }
        Err(Error::Busy { path: self.own.inbox().path() })
    }

    fn sync_inbox(&self, inbox: &OpenInbox) -> Result<()> {
        self.own.root().sync_file(&self.own.name("inbox"), &inbox.file)?;
        if inbox.created { self.own.root().sync() } else { Ok(()) }
    }

    pub(crate) fn sync_lines(&self) -> Result<()> {
        let inflight = self.own.inbox().inflight_names()?.into_iter().map(|file| file.name);
        for name in std::iter::once(self.own.name("inbox")).chain(inflight) {
            if let Some(file) = optional(self.own.root().open(&name, READ))? {
                self.own.root().sync_file(&name, &file)?;
            }
        }
        self.own.root().sync()
    }

    /// Stores a message that is moving from another session, with the message's record so far.
    /// Doing so twice is harmless.
    pub(crate) fn take_in(&self, mut envelope: Envelope, from: &SessionMailbox, record: &[u8]) -> Result<()> {
        let (body, files) = (&from.bodies().read(&envelope, None)?.bytes, from.bodies().attached_bytes(&envelope)?);
        let inbox = self.own.in_spool(|spool| {
            spool_attachments(spool, &envelope, files.iter().map(Option::as_deref))?;
            let lock = lock_tally(spool)?;
            spool.replace_with(&format!("{}.md", envelope.id), body, sync_data)?;
            let is_earlier_stay =
                |here: Message| here.status.moved_to.is_some() && here.envelope.moves < envelope.moves;
            if self.own.records().read(&envelope.id)?.is_none_or(is_earlier_stay) {
                spool.replace(&format!("{}.log", envelope.id), record)?;
            }
            spool.sync()?;
            self.commit(&lock, &mut envelope, body)
        })?;
        self.sync_inbox(&inbox)
    }

    /// Makes the next send recount the waiting mail. Called when a script has added mail without updating the tally.
    pub(crate) fn forget_tally(&self) -> Result<()> {
        self.own.in_spool(|spool| match spool.open_unshared(TALLY, UPDATE)? {
            Some(file) => write_unknown(spool, &file),
            // The tally has a second hard link. The next sender replaces the file with a copy, and recounts anyway.
            None => Ok(()),
        })
    }

    /// Notes that this session is one of the recipients of the send `shared`.
    ///
    /// The note is written before any of the send's messages, and stays if this session's message is withdrawn. So the
    /// session is never mistaken for a non-recipient, who is allowed to read the other recipients' messages.
    pub fn note_addressed(&self, shared: &SendId) -> Result<()> {
        self.own.in_spool(|spool| spool.open(&format!("{shared}.{ADDRESSED}"), UPDATE)).map(drop)
    }

    pub fn is_addressed(&self, shared: &SendId) -> Result<bool> {
        Ok(self.own.spool()?.is_some_and(|spool| spool.stat(&format!("{shared}.{ADDRESSED}")).is_some()))
    }
}

/// Writes a new body to the spool, and returns the file's creation time.
fn spool_body(spool: &Dir, name: &str, body: &[u8]) -> Result<Option<u64>> {
    let file = spool.open(name, CREATE_NEW)?;
    spool.write(name, &file, body)?;
    if body.len() > MAX_CARRIED_BYTES {
        spool.sync_file(name, &file)?;
        spool.sync()?;
    }
    Ok(created_ns(&file))
}

/// Takes the senders' lock. A tally file that has a second hard link must not be written, and so is replaced first.
fn lock_tally(spool: &Dir) -> Result<File> {
    let lock = spool.lock(TALLY, LOCK_TIMEOUT)?;
    if !spool.is_shared(TALLY, &lock)? {
        return Ok(lock);
    }
    let copy = spool.unshare(TALLY, &lock)?;
    write_unknown(spool, &copy).map(|()| copy)
}

fn write_unknown(spool: &Dir, tally: &File) -> Result<()> {
    tally.write_all_at(&Tally::UNKNOWN.messages.to_le_bytes(), 0).map_err(|source| spool.error(TALLY, source))
}

/// The outcome of a send, before the inbox is synced.
enum Stored {
    In(OpenInbox),
    /// An earlier message has the same key.
    Earlier(Box<Message>),
}

struct OpenInbox {
    file: File,
    created: bool,
}

/// Truncates the partial line that a failed write left in the inbox, unless a script has appended more since.
fn take_back(inbox: &File, start: u64, line: &[u8]) {
    let written = inbox.metadata().map_or(0, |meta| meta.len().saturating_sub(start)) as usize;
    let mut tail = vec![0; written.min(line.len())];
    if written < line.len() && inbox.read_exact_at(&mut tail, start).is_ok() && line.starts_with(&tail) {
        let _ = inbox.set_len(start);
    }
}
