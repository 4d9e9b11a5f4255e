//! One session's part of the mailbox: its spool, its messages' records, and what is waiting for it.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io::{Read, Seek};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::dir::{APPEND, Dir, READ};
use crate::envelope::json;
use crate::error::optional;
use crate::lines::{Entry, InflightName, Lines, sort_for_delivery};
use crate::time::{self, Millis};
use crate::{Envelope, Error, Event, MAX_BODY_BYTES, Mailbox, MessageId, Result, SessionId, Status};

#[derive(Clone, Debug)]
pub struct Message {
    pub envelope: Envelope,
    pub status: Status,
    /// Whether its record holds the envelope yet. The sender writes no record, to keep a send short.
    recorded: bool,
}

impl Message {
    pub(crate) fn unrecorded(envelope: Envelope) -> Message {
        Message { envelope, status: Status::default(), recorded: false }
    }

    pub fn id(&self) -> &MessageId {
        &self.envelope.id
    }

    pub fn is_overdue(&self) -> bool {
        self.envelope.expires_at.is_some_and(|deadline| deadline <= time::now())
    }

    /// Whether pushing it now may show it a second time.
    ///
    /// Records are not synced, so a power loss can erase a push. Mail from before the last boot is always in doubt.
    pub fn may_repeat(&self) -> bool {
        self.status.text_exposures > 0 || self.envelope.sent_at < time::booted_at()
    }
}

/// One line of a record.
#[derive(Serialize, Deserialize)]
struct Stamped {
    at: Millis,
    #[serde(flatten)]
    event: Event,
}

#[derive(Debug)]
pub struct Slot {
    pub(crate) mailbox: Mailbox,
    pub(crate) session: SessionId,
    spool: OnceCell<Dir>,
}

impl Slot {
    pub(crate) fn new(mailbox: Mailbox, session: SessionId) -> Slot {
        Slot { mailbox, session, spool: OnceCell::new() }
    }

    pub fn session(&self) -> &SessionId {
        &self.session
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(crate) fn root(&self) -> &Dir {
        &self.mailbox.root
    }

    /// The name of this session's file with the given ending, in the mailbox's top folder.
    pub(crate) fn name(&self, ending: &str) -> String {
        format!("{}.{ending}", self.session)
    }

    pub fn inbox_path(&self) -> PathBuf {
        self.root().path().join(self.name("inbox"))
    }

    pub fn lease_path(&self) -> PathBuf {
        self.root().path().join(self.name("armed"))
    }

    pub fn body_path(&self, id: &MessageId) -> PathBuf {
        self.root().path().join(format!("msgs/{}/{id}.md", self.session))
    }

    /// The session's spool folder, if it exists.
    pub(crate) fn spool(&self) -> Result<Option<&Dir>> {
        if self.spool.get().is_none()
            && let Some(dir) = optional(self.root().child("msgs").and_then(|msgs| msgs.child(self.session.as_str())))?
        {
            return Ok(Some(self.spool.get_or_init(|| dir)));
        }
        Ok(self.spool.get())
    }

    pub(crate) fn make_spool(&self) -> Result<&Dir> {
        if let Some(dir) = self.spool.get() {
            return Ok(dir);
        }
        let dir = self.root().make_child("msgs")?.make_child(self.session.as_str())?;
        Ok(self.spool.get_or_init(|| dir))
    }

    /// Whether the folders that this slot has open are still the mailbox's.
    pub fn in_place(&self) -> bool {
        self.root().in_place() && self.spool.get().is_none_or(Dir::in_place)
    }

    /// Whether this session ever armed or was sent mail, as far as the mailbox remembers.
    pub fn is_known(&self) -> bool {
        ["armed", "inbox", "forward"].iter().any(|ending| self.root().stat(&self.name(ending)).is_some())
            || !matches!(self.spool(), Ok(None))
    }

    pub(crate) fn has_spooled(&self, id: &MessageId) -> Result<bool> {
        Ok(self.spool()?.is_some_and(|spool| spool.stat(&format!("{id}.md")).is_some()))
    }

    /// A message's exact bytes.
    pub fn body(&self, envelope: &Envelope) -> Result<Vec<u8>> {
        if let Some(body) = self.spooled_body(envelope)? {
            return Ok(body);
        }
        // A small body is synced only in its line. Put it back, so that the path in its frame is true.
        let mut carried = None;
        self.scan(|entry| match entry {
            Entry::Mail { envelope: found, body, .. } if found.id == envelope.id => carried = Some(body),
            _ => {}
        })?;
        let body = carried
            .filter(|body| envelope.describes(body))
            .ok_or_else(|| Error::BodyLost { id: envelope.id.clone() })?;
        let _ = self.restore(&envelope.id, &body);
        Ok(body)
    }

    fn spooled_body(&self, envelope: &Envelope) -> Result<Option<Vec<u8>>> {
        let Some(spool) = self.spool()? else { return Ok(None) };
        let body = spool.read_up_to(&format!("{}.md", envelope.id), MAX_BODY_BYTES as u64)?;
        Ok(body.filter(|body| envelope.describes(body)))
    }

    pub(crate) fn restore(&self, id: &MessageId, body: &[u8]) -> Result<()> {
        self.make_spool()?.replace(&format!("{id}.md"), body).map(drop)
    }

    pub(crate) fn record_bytes(&self, id: &MessageId) -> Result<Vec<u8>> {
        let Some(spool) = self.spool()? else { return Ok(Vec::new()) };
        Ok(spool.read(&format!("{id}.log"))?.unwrap_or_default())
    }

    /// The message in `envelope`, in its current state.
    pub(crate) fn load(&self, envelope: Envelope) -> Result<Message> {
        let (recorded, status) = fold(&self.record_bytes(&envelope.id)?, None);
        Ok(Message { envelope, status, recorded: recorded.is_some() })
    }

    /// Re-reads a message's state.
    pub fn refresh(&self, message: &mut Message) -> Result<()> {
        let (recorded, status) = fold(&self.record_bytes(message.id())?, None);
        // A record that has been pruned does not take a final state back.
        if recorded.is_some() || !message.status.is_final() {
            (message.status, message.recorded) = (status, recorded.is_some());
        }
        Ok(())
    }

    /// Appends `event` to a message's record and updates `message`. False means that it came too late to count.
    pub fn record(&self, message: &mut Message, event: Event) -> Result<bool> {
        let (spool, name, at) = (self.make_spool()?, format!("{}.log", message.id()), time::now());
        // Each append starts a new line, so that a torn one cannot spoil it.
        let mut lines = vec![b'\n'];
        if !message.recorded {
            lines.extend(json(&Stamped { at, event: Event::Sent { envelope: Box::new(message.envelope.clone()) } }));
            lines.push(b'\n');
        }
        lines.extend(json(&Stamped { at, event }));
        let mut file = spool.open(&name, APPEND)?;
        spool.write(&name, &file, &lines)?;
        let mut bytes = Vec::with_capacity(2048);
        let end = file.stream_position().and_then(|end| {
            file.rewind()?;
            (&file).take(1 << 20).read_to_end(&mut bytes).map(|_| end as usize)
        });
        let mut counted = (end.map_err(|source| spool.error(&name, source))?, false);
        (message.status, message.recorded) = (fold(&bytes, Some(&mut counted)).1, true);
        Ok(counted.1)
    }

    /// Records something that is true whether or not it can be written, as inside a read-only sandbox.
    pub fn observe(&self, message: &mut Message, event: Event) {
        if self.record(message, event.clone()).is_err() {
            message.status.apply(&event, time::now());
        }
    }

    /// Makes a message's record survive power loss, for a state that is about to be promised to someone.
    pub fn sync_record(&self, id: &MessageId) -> Result<()> {
        let (spool, name) = (self.make_spool()?, format!("{id}.log"));
        spool.sync_file(&name, &spool.open(&name, READ)?)?;
        spool.sync()
    }

    pub fn find(&self, id: &MessageId) -> Result<Option<Message>> {
        if let Some(message) = self.recorded(id)? {
            return Ok(Some(message));
        }
        match self.envelopes()?.into_iter().find(|envelope| envelope.id == *id) {
            Some(envelope) => self.load(envelope).map(Some),
            // It may have been delivered and released since the first look.
            None => self.recorded(id),
        }
    }

    /// A message that has a record, which is every one that was ever pushed.
    pub fn recorded(&self, id: &MessageId) -> Result<Option<Message>> {
        let (envelope, status) = fold(&self.record_bytes(id)?, None);
        Ok(envelope.map(|envelope| Message {
            envelope: Envelope { id: id.clone(), to: self.session.clone(), ..envelope },
            status,
            recorded: true,
        }))
    }

    /// The messages whose state is not final, in the order of delivery.
    pub fn pending(&self) -> Result<Vec<Message>> {
        let mut messages = self.unreleased()?;
        messages.retain(|message| !message.status.is_final());
        Ok(messages)
    }

    /// The messages that still have an inbox line, in the order of delivery.
    pub(crate) fn unreleased(&self) -> Result<Vec<Message>> {
        let mut messages = self.envelopes()?.into_iter().map(|e| self.load(e)).collect::<Result<Vec<_>>>()?;
        sort_for_delivery(&mut messages);
        Ok(messages)
    }

    /// Every message that the mailbox remembers for this session, except those that `skip` names.
    pub fn history(&self, skip: impl Fn(&MessageId) -> bool) -> Result<Vec<Message>> {
        let mut messages = self.unreleased()?;
        messages.retain(|message| !skip(message.id()));
        let waiting: HashSet<MessageId> = messages.iter().map(|message| message.id().clone()).collect();
        for name in self.spool()?.map(|spool| spool.list("")).transpose()?.unwrap_or_default() {
            match name.strip_suffix(".log").and_then(|id| id.parse().ok()) {
                Some(id) if !waiting.contains(&id) && !skip(&id) => messages.extend(self.recorded(&id)?),
                _ => {}
            }
        }
        Ok(messages)
    }

    /// The files that hold damaged inbox lines.
    pub fn set_aside(&self) -> Result<Vec<PathBuf>> {
        let Some(spool) = self.spool()? else { return Ok(Vec::new()) };
        Ok(spool
            .list("")?
            .iter()
            .filter(|name| name.ends_with(".damaged"))
            .map(|name| spool.path().join(name))
            .collect())
    }

    /// When a message was last added or first touched. It lets a poller skip a quiet session.
    pub fn last_change(&self) -> Option<Millis> {
        self.spool().ok().flatten().and_then(|spool| spool.modified("."))
    }

    fn envelopes(&self) -> Result<Vec<Envelope>> {
        let (mut envelopes, mut ids) = (Vec::new(), HashSet::new());
        self.scan(|entry| match entry {
            Entry::Mail { envelope, .. } if ids.insert(envelope.id.clone()) => envelopes.push(*envelope),
            _ => {}
        })?;
        Ok(envelopes)
    }

    pub(crate) fn inflight_names(&self) -> Result<Vec<InflightName>> {
        let mut names: Vec<_> =
            self.root().list(&self.name("inflight."))?.into_iter().map(InflightName::parse).collect();
        names.sort();
        Ok(names)
    }

    /// Visits every unreleased line, oldest file first. A line may be visited twice, but none is missed: the inbox is
    /// opened before the inflight files are listed, and the listing is repeated if a file was renamed meanwhile.
    fn scan(&self, mut visit: impl FnMut(Entry)) -> Result<()> {
        let inbox = optional(self.root().open(&self.name("inbox"), READ))?;
        let mut read = |file, name: &str, n| {
            let failed = |source| self.root().error(name, source);
            let mut lines = Lines::new(&file, &self.session, n, 0, false).map_err(failed)?;
            while let Some(entry) = lines.next().map_err(failed)? {
                visit(entry);
            }
            Ok::<(), Error>(())
        };
        let mut done = HashSet::new();
        for _ in 0..5 {
            let mut vanished = false;
            for InflightName { n, name } in self.inflight_names()? {
                if done.insert(name.clone()) {
                    match optional(self.root().open(&name, READ)) {
                        Ok(Some(file)) => read(file, &name, n)?,
                        Ok(None) => vanished = true,
                        // Whatever it is, it was never an inbox.
                        Err(Error::Untrusted { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            if !vanished {
                break;
            }
        }
        // A plain line's id depends on its file's claim, so a claimed inbox must not be read as the inbox too.
        match inbox.filter(|inbox| !done.iter().any(|name| self.root().holds(name, inbox))) {
            Some(inbox) => read(inbox, &self.name("inbox"), 0),
            None => Ok(()),
        }
    }
}

/// A record as it continues after a move: under the new envelope, and without the move itself.
pub(crate) fn moved_record(record: &[u8], envelope: &Envelope) -> Vec<u8> {
    let mut moved = json(&Stamped { at: time::now(), event: Event::Sent { envelope: Box::new(envelope.clone()) } });
    for line in record.split(|&byte| byte == b'\n') {
        match serde_json::from_slice(line) {
            Ok(Stamped { event: Event::Moved { .. }, .. }) => break,
            Ok(Stamped { event: Event::Sent { .. }, .. }) | Err(_) => {}
            Ok(_) => moved.extend([b"\n", line].concat()),
        }
    }
    moved
}

/// Folds a record. `watch` is the offset at which one event ends, and receives whether that event counted.
fn fold(record: &[u8], mut watch: Option<&mut (usize, bool)>) -> (Option<Envelope>, Status) {
    let (mut envelope, mut status, mut start) = (None, Status::default(), 0);
    for line in record.split(|&byte| byte == b'\n') {
        let end = start + line.len();
        start = end + 1;
        match serde_json::from_slice(line) {
            Ok(Stamped { event: Event::Sent { envelope: sent }, .. }) => envelope = envelope.or(Some(*sent)),
            Ok(Stamped { at, event }) => {
                let counted = status.apply(&event, at);
                if let Some(watch) = watch.as_mut().filter(|watch| watch.0 == end) {
                    watch.1 = counted;
                }
            }
            Err(_) => {}
        }
    }
    (envelope, status)
}
