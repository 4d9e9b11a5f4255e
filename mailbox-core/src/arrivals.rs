//! Remembers which messages each linked host has offered, so that a message that is offered twice is stored once.
//!
//! A message's own files are not enough, because they can be pruned before the sending host has
//! learned the message's final state.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use crate::dir::{APPEND, Dir, READ};
use crate::envelope::json;
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::{Draft, Endpoint, Host, Mailbox, Message, MessageId, Report, Result};

/// How long an arrived message's final state is guaranteed to be remembered. The files are kept for twice as long.
pub const REMEMBERED_FOR: Duration = Duration::from_secs(7 * 86_400);
pub(crate) const LINKS: &str = "links";
const STORED: &[u8] = b"stored";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Storing the message for this session began, and may or may not have finished.
    Begun(Endpoint),
    Stored(Endpoint),
    Ended(Report),
}

/// The folder `links/HOST.host`, which holds what the mailbox remembers about one linked host.
#[derive(Clone, Debug)]
pub struct LinkFolder {
    mailbox: Mailbox,
    dir: Arc<Dir>,
}

#[doc(hidden)]
impl Mailbox {
    pub fn link_folder(&self, host: &Host) -> Result<LinkFolder> {
        let dir = self.root.make_child(LINKS)?.make_child(&format!("{}.host", host.token()))?;
        Ok(LinkFolder { mailbox: self.clone(), dir: Arc::new(dir) })
    }

    /// Locks out any other process that would serve the same links,
    /// even a process that has not noticed losing its lease.
    pub fn lock_links(&self, lease: &Endpoint, timeout: Duration) -> Result<File> {
        self.root.make_child(LINKS)?.lock(&format!("{lease}.lock"), timeout)
    }

    /// Takes the lock that a station holds while connected to the hub. Getting the lock shows that none is connected.
    pub fn lock_hub(&self, timeout: Duration) -> Result<File> {
        self.root.make_child(LINKS)?.lock("hub.lock", timeout)
    }

    /// Whether any message from `host` has no final state noted yet for reporting to `host`.
    pub fn has_open_arrivals(&self, host: &Host) -> bool {
        self.host_dir(host).and_then(|dir| dir.list_ending(".open")).is_ok_and(|names| !names.is_empty())
    }

    /// Whether `message` came from another host, and its final state is not yet noted in an `.ended` file. The
    /// message's own record is then the only source of the final state that the sending host has to be told.
    pub(crate) fn is_open_arrival(&self, message: &Message) -> bool {
        let dir = message.envelope.from.host.as_ref().and_then(|host| self.host_dir(host).ok());
        dir.is_some_and(|dir| dir.stat(&format!("{}.open", message.id())).is_some())
    }

    /// Reads the note `name`, which the link's process wrote about `host`.
    pub fn link_note(&self, host: &Host, name: &str) -> Option<Vec<u8>> {
        self.host_dir(host).ok()?.read(name).ok()?
    }

    fn host_dir(&self, host: &Host) -> Result<Dir> {
        self.root.child(LINKS)?.child(&format!("{}.host", host.token()))
    }
}

impl LinkFolder {
    pub fn write_note(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.dir.replace(name, bytes).map(drop)
    }

    pub fn arrival(&self, id: &MessageId) -> Result<Option<Arrival>> {
        let bytes = match self.dir.read(&format!("{id}.ended"))? {
            Some(bytes) => bytes,
            None => self.dir.read(&format!("{id}.open"))?.unwrap_or_default(),
        };
        let lines: Vec<&[u8]> = bytes.split(|&byte| byte == b'\n').collect();
        let mut objects = lines.iter().filter(|line| line.first() == Some(&b'{'));
        if let Some(report) = objects.find_map(|line| serde_json::from_slice(line).ok()) {
            return Ok(Some(Arrival::Ended(report)));
        }
        let recipient = |line: &&[u8]| std::str::from_utf8(line.strip_prefix(b"to ")?).ok()?.parse().ok();
        // Each attempt to store the message names a recipient, and the latest attempt counts. A last line with no
        // newline was torn, and is ignored.
        let to = lines[..lines.len() - 1].iter().rev().find_map(recipient);
        Ok(to.map(if lines.contains(&STORED) { Arrival::Stored } else { Arrival::Begun }))
    }

    fn append(&self, id: &MessageId, line: &[u8]) -> Result<()> {
        let name = format!("{id}.open");
        let file = match self.dir.open_unshared(&name, APPEND)? {
            Some(file) => file,
            None => self.dir.unshare(&name, &self.dir.open(&name, READ)?)?,
        };
        // `!` ends any torn line before this one. No id contains `!`, so a torn id cannot pass for a shorter id.
        self.dir.write(&name, &file, &[b"!\n", line, b"\n"].concat())
    }

    /// Stores an offered message durably. The caller has already checked that the mailbox has no copy of the message.
    pub fn store(&self, draft: Draft<'_>) -> Result<Message> {
        let (id, recipient) = (draft.envelope.id.clone(), self.mailbox.for_session(&draft.envelope.to));
        let is_first_try = self.arrival(&id)?.is_none();
        self.append(&id, format!("to {}", recipient.session()).as_bytes())?;
        if let Some(shared) = draft.envelope.shared_id() {
            recipient.intake().note_addressed(shared)?;
        }
        // A crash during an earlier attempt may have left a body with no inbox line.
        if recipient.bodies().has(&id)? {
            recipient.in_spool(|spool| spool.remove(&format!("{id}.md")))?;
        }
        let mut message = match recipient.intake().send(draft) {
            Ok(sent) => sent.message,
            Err(error) => {
                if is_first_try && recipient.inbox().find(&id)?.is_none() {
                    self.dir.remove(&format!("{id}.open"))?;
                }
                return Err(error);
            }
        };
        // Noting the message as stored and following its name may both fail harmlessly: a second offer still finds the
        // stored message, and a reader looks the name up again.
        let _ = self.append(&id, STORED);
        let _ = self.mailbox.follow_name(&mut message);
        Ok(message)
    }

    /// Syncs a message's inbox line, and notes the message as stored.
    /// A crash may have interrupted `store` before the sync.
    pub fn confirm(&self, message: &Message) -> Result<()> {
        self.mailbox.for_session(&message.envelope.to).intake().sync_lines()?;
        self.append(message.id(), format!("to {}\nstored", message.envelope.to).as_bytes())
    }

    /// Remembers the final state of a stored message.
    pub fn end(&self, id: &MessageId, report: &Report) -> Result<()> {
        self.append(id, &json(report))?;
        self.dir.rename(&format!("{id}.open"), &format!("{id}.ended"))
    }

    /// Records durably that the message `id`, which is not stored here, will never be accepted.
    pub fn reject_for_good(&self, id: &MessageId, report: &Report) -> Result<()> {
        self.dir.replace_with(&format!("{id}.ended"), &json(report), sync_data)?;
        self.dir.remove(&format!("{id}.open"))?;
        self.dir.sync()
    }

    /// The ids of the arrived messages whose final state has not been noted yet.
    pub fn open_arrivals(&self) -> Result<Vec<MessageId>> {
        Ok(self.dir.list_ending(".open")?.iter().filter_map(|name| name.split_once('.')?.0.parse().ok()).collect())
    }

    /// How many replies to `question` have been accepted from the host.
    pub fn replies_to(&self, question: &MessageId) -> usize {
        self.dir.stat(&format!("{question}.replies")).map_or(0, |stat| stat.st_size as usize)
    }

    pub fn count_reply(&self, question: &MessageId) -> Result<()> {
        self.dir.replace(&format!("{question}.replies"), &vec![b'.'; self.replies_to(question) + 1]).map(drop)
    }

    /// Deletes old notes of final states (`.ended`) and old counts of replies (`.replies`). A count is kept for as long
    /// as the outbox has the question.
    pub fn prune(&self, outbox: &Endpoint) -> Result<()> {
        let outbox = self.mailbox.for_session(outbox);
        for name in self.dir.list_where(|name| name.ends_with(".ended") || name.ends_with(".replies"))? {
            let is_old = self.dir.modified(&name).is_some_and(|at| self.dir.clock().since(at) > 2 * REMEMBERED_FOR);
            let question = name.strip_suffix(".replies").and_then(|id| id.parse().ok());
            if is_old && !question.map(|id| outbox.bodies().has(&id)).transpose()?.unwrap_or(false) {
                optional(self.dir.remove(&name))?;
            }
        }
        Ok(())
    }
}
