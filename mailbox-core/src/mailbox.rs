//! The mailbox as a whole: opening it, and finding sessions and messages in it.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::rc::Rc;

use crate::dir::Dir;
use crate::error::optional;
use crate::routes::MAX_FORWARDS;
use crate::{Error, Message, MessageId, Result, SessionId, Slot};

#[derive(Clone, Debug)]
pub struct Mailbox {
    pub(crate) root: Rc<Dir>,
}

impl Mailbox {
    /// Opens the mailbox at `path`, creating it if need be.
    pub fn create(path: &Path) -> Result<Mailbox> {
        if let Some(mailbox) = Mailbox::open(path)? {
            return Ok(mailbox);
        }
        let failed = |source| Error::Io { path: path.to_owned(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        if let Some(parent) = path.parent() {
            std::fs::File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed)?;
        }
        Ok(Mailbox { root: Rc::new(Dir::root(path)?) })
    }

    /// Opens the mailbox at `path`, if there is one.
    pub fn open(path: &Path) -> Result<Option<Mailbox>> {
        Ok(optional(Dir::root(path))?.map(|root| Mailbox { root: Rc::new(root) }))
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// Checks that the mailbox can be written.
    pub fn probe(&self) -> Result<()> {
        let name = format!(".tmp.{}", MessageId::random());
        self.root.replace(&name, b"probe").and_then(|_| self.root.remove(&name))
    }

    /// One session's part of the mailbox. Nothing is created until something is written.
    pub fn slot(&self, session: &SessionId) -> Slot {
        Slot::new(self.clone(), session.clone())
    }

    /// Every session that has a lease, mail or history here.
    pub fn sessions(&self) -> Result<BTreeSet<SessionId>> {
        let mut sessions = self.spooled()?;
        sessions.extend(self.root.list("")?.iter().filter_map(|name| name.split_once('.')?.0.parse().ok()));
        Ok(sessions)
    }

    /// The sessions that have any unreleased line. Only these can have mail waiting.
    pub fn sessions_with_lines(&self) -> Result<BTreeSet<SessionId>> {
        let filled = |name: &String| {
            let (session, ending) = name.split_once('.')?;
            let has_lines = ending.starts_with("inflight.") || (ending == "inbox" && self.root.stat(name)?.st_size > 0);
            session.parse().ok().filter(|_| has_lines)
        };
        Ok(self.root.list("")?.iter().filter_map(filled).collect())
    }

    fn spooled(&self) -> Result<BTreeSet<SessionId>> {
        let Some(msgs) = optional(self.root.child("msgs"))? else { return Ok(BTreeSet::new()) };
        Ok(msgs.list("")?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Finds a message by its id alone.
    pub fn find(&self, id: &MessageId) -> Result<Option<Message>> {
        for session in self.spooled()? {
            // Another session's damaged folder must not hide this message.
            if self.slot(&session).has_spooled(id).unwrap_or(false)
                && let Some(message) = self.follow(&session, id)?
            {
                return Ok(Some(message));
            }
        }
        // After a power loss, only the inbox line may be left.
        Ok(self.sessions()?.iter().find_map(|session| self.follow(session, id).ok().flatten()))
    }

    /// Finds a message that was sent to `session`, wherever it has moved since.
    pub fn follow(&self, session: &SessionId, id: &MessageId) -> Result<Option<Message>> {
        let Some(mut message) = self.slot(session).find(id)? else { return Ok(None) };
        for _ in 0..MAX_FORWARDS {
            let Some(next) = &message.status.moved_to else { break };
            match self.slot(next).find(id)? {
                Some(moved) => message = moved,
                None => break,
            }
        }
        Ok(Some(message))
    }
}
