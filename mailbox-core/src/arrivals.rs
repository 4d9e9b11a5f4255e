//! What this mailbox remembers of the mail that one host has offered it, so that a second offer is harmless.
//!
//! A message's own files will not do, since they can be pruned before its sender has heard of its end.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use crate::dir::{APPEND, Dir, READ};
use crate::envelope::json;
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::{Draft, Endpoint, Host, Mailbox, Message, MessageId, Report, Result};

/// How long a message's end is sure to be remembered. Files are kept for twice that.
pub const REMEMBERED_FOR: Duration = Duration::from_secs(7 * 86_400);
pub(crate) const LINKS: &str = "links";
const STORED: &[u8] = b"stored";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It was about to be stored for this session, and may have been.
    Begun(Endpoint),
    Stored(Endpoint),
    Ended(Report),
}

/// One host's folder in the mailbox.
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

    /// Keeps out any other process that would serve the same links, even one that has lost its lease unawares.
    pub fn lock_links(&self, lease: &Endpoint, timeout: Duration) -> Result<File> {
        self.root.make_child(LINKS)?.lock(&format!("{lease}.lock"), timeout)
    }

    /// The process that dials holds this while it has a line to the hub.
    pub fn lock_hub(&self, timeout: Duration) -> Result<File> {
        self.root.make_child(LINKS)?.lock("hub.lock", timeout)
    }

    /// Whether mail from `host` is here whose end it has yet to be told.
    pub fn has_open_arrivals(&self, host: &Host) -> bool {
        self.host_dir(host).and_then(|dir| dir.list_ending(".open")).is_ok_and(|names| !names.is_empty())
    }

    /// Whether `message` came from another host, and only its own record can tell that host how it ended.
    pub(crate) fn is_open_arrival(&self, message: &Message) -> bool {
        let dir = message.envelope.from.host.as_ref().and_then(|host| self.host_dir(host).ok());
        dir.is_some_and(|dir| dir.stat(&format!("{}.open", message.id())).is_some())
    }

    /// A note that the link's process has left about `host`.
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
        if let Some(report) =
            lines.iter().find_map(|line| serde_json::from_slice(line).ok().filter(|_| line[0] == b'{'))
        {
            return Ok(Some(Arrival::Ended(report)));
        }
        let recipient = |line: &&[u8]| std::str::from_utf8(line.strip_prefix(b"to ")?).ok()?.parse().ok();
        // Each try names its recipient, and the latest counts. A line that has no end was torn.
        let to = lines[..lines.len() - 1].iter().rev().find_map(recipient);
        Ok(to.map(if lines.contains(&STORED) { Arrival::Stored } else { Arrival::Begun }))
    }

    fn append(&self, id: &MessageId, line: &[u8]) -> Result<()> {
        let name = format!("{id}.open");
        let file = match self.dir.open_unshared(&name, APPEND)? {
            Some(file) => file,
            None => self.dir.unshare(&name, &self.dir.open(&name, READ)?)?,
        };
        // A torn line is closed with a character that no id has.
        self.dir.write(&name, &file, &[b"!\n", line, b"\n"].concat())
    }

    /// Stores an offered message durably. The caller has found no earlier copy of it.
    pub fn store(&self, draft: Draft<'_>) -> Result<Message> {
        let (id, recipient) = (draft.envelope.id.clone(), self.mailbox.for_session(&draft.envelope.to));
        let is_first_try = self.arrival(&id)?.is_none();
        self.append(&id, format!("to {}", recipient.session()).as_bytes())?;
        if let Some(shared) = draft.envelope.shared_id() {
            recipient.intake().note_addressed(shared)?;
        }
        // A crash may have left a body that has no line.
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
        // Without these it is found again all the same, and a reader looks the name up.
        let _ = self.append(&id, STORED);
        let _ = self.mailbox.follow_name(&mut message);
        Ok(message)
    }

    /// Makes sure of a message whose storing a crash may have cut short before its sync.
    pub fn confirm(&self, message: &Message) -> Result<()> {
        self.mailbox.for_session(&message.envelope.to).intake().sync_lines()?;
        self.append(message.id(), format!("to {}\nstored", message.envelope.to).as_bytes())
    }

    /// Remembers how a stored message has ended.
    pub fn end(&self, id: &MessageId, report: &Report) -> Result<()> {
        self.append(id, &json(report))?;
        self.dir.rename(&format!("{id}.open"), &format!("{id}.ended"))
    }

    /// Settles durably that a message which is not here will never be taken.
    pub fn reject_for_good(&self, id: &MessageId, report: &Report) -> Result<()> {
        self.dir.replace_with(&format!("{id}.ended"), &json(report), sync_data)?;
        self.dir.remove(&format!("{id}.open"))?;
        self.dir.sync()
    }

    /// The messages whose end has not been recorded.
    pub fn open_arrivals(&self) -> Result<Vec<MessageId>> {
        Ok(self.dir.list_ending(".open")?.iter().filter_map(|name| name.split_once('.')?.0.parse().ok()).collect())
    }

    /// How many replies to `question` have been let in.
    pub fn replies_to(&self, question: &MessageId) -> usize {
        self.dir.stat(&format!("{question}.replies")).map_or(0, |stat| stat.st_size as usize)
    }

    pub fn count_reply(&self, question: &MessageId) -> Result<()> {
        self.dir.replace(&format!("{question}.replies"), &vec![b'.'; self.replies_to(question) + 1]).map(drop)
    }

    /// Deletes what can no longer matter. A count of replies lasts as long as its question.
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
