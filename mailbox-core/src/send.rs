//! Putting a message in. The append of its inbox line is the commit.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::dir::{APPEND, CREATE_NEW, Dir, READ, UPDATE};
use crate::envelope::MAX_CARRIED_BYTES;
use crate::error::optional;
use crate::{Envelope, Error, Event, Kind, Message, MessageId, Result, SessionId, Slot, time};

pub const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_WAITING_MESSAGES: u64 = 10_000;
const MAX_WAITING_BYTES: u64 = 1 << 30;

/// The senders' lock, which also holds the [`Tally`]. No watcher takes it to deliver.
pub(crate) const TALLY: &str = "tally";
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Draft<'a> {
    pub envelope: Envelope,
    pub body: &'a [u8],
    /// A second send with the same key to the same recipient sends nothing.
    pub key: Option<&'a str>,
    /// How many messages this sender may send this recipient in how long.
    pub allowance: Option<(usize, Duration)>,
}

pub struct Sent {
    pub message: Message,
    /// Whether `message` is an earlier one with the same key.
    pub repeated: bool,
}

/// An upper bound on what is waiting, so that a send checks the limits without reading the backlog.
///
/// Senders only ever add to it. It is recounted when it reaches a limit, or when someone else has written the inbox.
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

    /// The limit that one more message of `size` bytes would pass.
    fn exceeded(self, size: u64) -> Option<&'static str> {
        if self.messages >= MAX_WAITING_MESSAGES {
            Some("10,000 messages")
        } else {
            (self.bytes.saturating_add(size) > MAX_WAITING_BYTES).then_some("1 GiB of mail")
        }
    }
}

impl Slot {
    /// Stores a message durably. On any error but [`Error::NotDurable`], nothing was sent.
    pub fn send(&self, Draft { mut envelope, body, key, allowance }: Draft<'_>) -> Result<Sent> {
        let spool = self.make_spool()?;
        let name = format!("{}.md", envelope.id);
        let committed = self.spool_body(spool, &name, body).and_then(|()| {
            let lock = spool.lock(TALLY, LOCK_PATIENCE)?;
            if let Some(earlier) = key.map(|key| self.reserve_key(spool, key, &envelope.id)).transpose()?.flatten() {
                return Ok(Err(earlier));
            }
            if let Some((sender, allowance)) = envelope.from.id.as_ref().zip(allowance) {
                self.spend(spool, sender, allowance)?;
            }
            self.commit(&lock, &mut envelope, body).map(Ok)
        });
        if !matches!(committed, Ok(Ok(_))) {
            let _ = spool.remove(&name);
        }
        let inbox = match committed? {
            Ok(inbox) => inbox,
            Err(earlier) => {
                // The first sender may have died before its sync.
                self.sync_lines()?;
                return Ok(Sent { message: earlier, repeated: true });
            }
        };
        // The locks are free by now: the watcher delivers, and other senders append, while this one waits for the disk.
        let mut message = Message::unrecorded(envelope);
        match self.sync_inbox(&inbox) {
            Ok(()) => Ok(Sent { message, repeated: false }),
            Err(error) if matches!(self.record(&mut message, Event::Cancelled), Ok(true)) => {
                let _ = key.map(|key| spool.remove(&key_name(key)));
                Err(error)
            }
            Err(error) => Err(Error::NotDurable { id: message.envelope.id, source: Box::new(error) }),
        }
    }

    fn spool_body(&self, spool: &Dir, name: &str, body: &[u8]) -> Result<()> {
        let file = spool.open(name, CREATE_NEW)?;
        spool.write(name, &file, body)?;
        if body.len() > MAX_CARRIED_BYTES {
            spool.sync_file(name, &file)?;
            spool.sync()?;
        }
        Ok(())
    }

    /// Returns the message already sent under `key`, or else binds the key to `id`.
    ///
    /// The key is stored before the commit, and counts only if its message exists. So a sender that dies between the
    /// two has not used it up.
    fn reserve_key(&self, spool: &Dir, key: &str, id: &MessageId) -> Result<Option<Message>> {
        if let Some(earlier) = self.sent_under(key)? {
            return Ok(Some(earlier));
        }
        spool.replace_with(&key_name(key), id.as_str().as_bytes(), File::sync_data)?;
        spool.sync().map(|()| None)
    }

    /// The message that was sent to this session under `key`.
    pub fn sent_under(&self, key: &str) -> Result<Option<Message>> {
        match self.spool()?.map(|spool| spool.read_id(&key_name(key))).transpose()?.flatten() {
            // An inherited key's message may be another session's.
            Some(id) => self
                .mailbox
                .follow(&self.session, &id)?
                .map_or_else(|| self.mailbox.find(&id), |message| Ok(Some(message))),
            None => Ok(None),
        }
    }

    /// Takes over the keys of `old`'s messages that `wanted` accepts, so that a retry to the same address still sends nothing.
    pub fn inherit_keys(&self, old: &Slot, wanted: impl Fn(&Message) -> bool) -> Result<()> {
        let Some(theirs) = old.spool()? else { return Ok(()) };
        for name in theirs.list("")?.iter().filter(|name| name.ends_with(".key")) {
            if let Some(message) =
                theirs.read_id(name)?.map(|id| self.mailbox.find(&id)).transpose()?.flatten().filter(&wanted)
            {
                self.make_spool()?.replace(name, message.id().as_str().as_bytes())?;
            }
        }
        Ok(())
    }

    /// Counts one send against a sender's allowance, under the senders' lock. The file holds the times of its sends.
    fn spend(&self, spool: &Dir, sender: &SessionId, (count, period): (usize, Duration)) -> Result<()> {
        let name = format!("{sender}.rate");
        let file = spool.open(&name, UPDATE)?;
        let mut bytes = Vec::with_capacity(1024);
        (&file).take(1 << 20).read_to_end(&mut bytes).map_err(|source| spool.error(&name, source))?;
        let times: Vec<u64> = bytes.as_chunks().0.iter().map(|&time| u64::from_le_bytes(time)).collect();
        let is_recent = |&sent: &u64| sent <= time::now() && time::since(sent) < period;
        if times.iter().filter(|sent| is_recent(sent)).count() >= count {
            let oldest = times.iter().copied().filter(is_recent).min().unwrap_or(0);
            return Err(Error::TooOften { retry_in: period.saturating_sub(time::since(oldest)) });
        }
        let free = times.iter().position(|sent| !is_recent(sent)).unwrap_or(times.len());
        file.write_all_at(&time::now().to_le_bytes(), free as u64 * 8).map_err(|source| spool.error(&name, source))
    }

    /// The hop count and time of the latest mail to this session.
    pub fn latest_hops(&self) -> Option<(u32, time::Millis)> {
        let tally = Tally::read(&self.spool().ok()??.open(TALLY, READ).ok()?);
        Some((u32::try_from(tally.hops).ok()?, tally.hops_at)).filter(|&(hops, _)| hops > 0)
    }

    /// Appends the line, under the senders' lock.
    fn commit(&self, lock: &File, envelope: &mut Envelope, body: &[u8]) -> Result<Inbox> {
        let name = self.name("inbox");
        let failed = |source| self.root().error(&name, source);
        let mut tally = Tally::read(lock);
        let length = self.root().stat(&name).map_or(0, |stat| stat.st_size as u64);
        if tally.exceeded(envelope.size).is_some() || ![0, tally.inbox_bytes].contains(&length) {
            let pending = self.pending()?;
            tally.messages = pending.len() as u64;
            tally.bytes = pending.iter().fold(0, |sum, message| sum.saturating_add(message.envelope.size));
        }
        if let Some(limit) = tally.exceeded(envelope.size) {
            return Err(Error::Full { session: self.session.clone(), limit });
        }
        if envelope.seq == 0 {
            tally.seq = tally.seq.saturating_add(1).max(time::now_micros());
            envelope.seq = tally.seq;
        }

        if envelope.kind == Kind::Mail {
            (tally.hops, tally.hops_at) = (envelope.hops.into(), envelope.sent_at);
        }

        let inbox = self.open_inbox(&name)?;
        let start = inbox.file.metadata().map_err(failed)?.len();
        let mut last = [b'\n'];
        if start > 0 {
            inbox.file.read_exact_at(&mut last, start - 1).map_err(failed)?;
        }
        // A torn line is closed with a character outside base64, so that it cannot pass for a shorter whole one.
        let line = if last == [b'\n'] { envelope.line(body) } else { format!("!\n{}", envelope.line(body)) };
        let (messages, bytes) = (tally.messages + 1, tally.bytes + envelope.size);
        Tally { messages, bytes, inbox_bytes: start + line.len() as u64, ..tally }.write(lock).map_err(failed)?;
        if let Err(error) = self.root().write(&name, &inbox.file, line.as_bytes()) {
            take_back(&inbox.file, start, line.as_bytes());
            return Err(error);
        }
        let _ = inbox.file.unlock();
        Ok(inbox)
    }

    /// Opens the inbox with a shared lock on it, which keeps a watcher that claims the file from releasing it.
    fn open_inbox(&self, name: &str) -> Result<Inbox> {
        for _ in 0..1000 {
            let created = self.root().stat(name).is_none();
            let file = self.root().open(name, APPEND)?;
            if file.try_lock_shared().is_ok() && self.root().holds(name, &file) {
                return Ok(Inbox { file, created });
            }
        }
        Err(Error::Busy { path: self.inbox_path() })
    }

    fn sync_inbox(&self, inbox: &Inbox) -> Result<()> {
        self.root().sync_file(&self.name("inbox"), &inbox.file)?;
        if inbox.created { self.root().sync() } else { Ok(()) }
    }

    fn sync_lines(&self) -> Result<()> {
        let inflight = self.inflight_names()?.into_iter().map(|file| file.name);
        for name in std::iter::once(self.name("inbox")).chain(inflight) {
            if let Some(file) = optional(self.root().open(&name, READ))? {
                self.root().sync_file(&name, &file)?;
            }
        }
        self.root().sync()
    }

    /// Takes in a message from another session's mailbox, with its record so far. Doing so twice is harmless.
    pub(crate) fn take_in(&self, mut envelope: Envelope, body: &[u8], record: &[u8]) -> Result<()> {
        let spool = self.make_spool()?;
        let lock = spool.lock(TALLY, LOCK_PATIENCE)?;
        spool.replace_with(&format!("{}.md", envelope.id), body, File::sync_data)?;
        // A record that ends in a move is from an earlier stay here.
        if self.recorded(&envelope.id)?.is_none_or(|earlier| earlier.status.moved_to.is_some()) {
            spool.replace(&format!("{}.log", envelope.id), record)?;
        }
        spool.sync()?;
        self.sync_inbox(&self.commit(&lock, &mut envelope, body)?)
    }

    /// Makes the next send recount, after mail arrived that no sender tallied.
    pub(crate) fn forget_tally(&self) -> Result<()> {
        let spool = self.make_spool()?;
        let file = spool.open(TALLY, UPDATE)?;
        file.write_all_at(&Tally::UNKNOWN.messages.to_le_bytes(), 0).map_err(|source| spool.error(TALLY, source))
    }
}

struct Inbox {
    file: File,
    created: bool,
}

fn key_name(key: &str) -> String {
    format!("{}.key", MessageId::derived(key))
}

/// Cuts off what a failed write left, unless a script has appended behind it.
fn take_back(inbox: &File, start: u64, line: &[u8]) {
    let written = inbox.metadata().map_or(0, |meta| meta.len().saturating_sub(start)) as usize;
    let mut tail = vec![0; written.min(line.len())];
    if written < line.len() && inbox.read_exact_at(&mut tail, start).is_ok() && line.starts_with(&tail) {
        let _ = inbox.set_len(start);
    }
}
