//! The mailbox as a whole: opening it, and finding sessions and messages in it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::dir::Dir;
use crate::error::optional;
use crate::filesystem::sync_all;
use crate::routes::MAX_FORWARDS;
use crate::survey::Survey;
use crate::{Clock, Endpoint, Error, Message, MessageId, Result, Seams, SessionMailbox, random_token};

/// One user's mailbox: a folder that any number of processes share. Cloning is cheap, and any thread may use a clone.
#[derive(Clone, Debug)]
pub struct Mailbox {
    pub(crate) root: Arc<Dir>,
    pub(crate) survey: Option<Arc<Survey>>,
}

impl Mailbox {
    /// Opens the mailbox that ccmail's commands use: `$CCREAD_MAILBOX`, or else `~/.claude/mailbox`.
    pub fn open_default() -> Result<Mailbox> {
        Mailbox::open(Mailbox::path_under(&std::env::home_dir().unwrap_or_else(|| PathBuf::from("/nonexistent"))))
    }

    /// Opens the mailbox at `path`, creating it if need be. A mailbox that another user owns or can write is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Mailbox> {
        let given = path.as_ref();
        let path = &std::path::absolute(given).map_err(|source| Error::Io { path: given.to_owned(), source })?;
        if let Some(mailbox) = Mailbox::open_existing(path)? {
            return Ok(mailbox);
        }
        let failed = |source| Error::Io { path: path.to_owned(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        if let Some(parent) = path.parent() {
            std::fs::File::open(parent).and_then(|parent| sync_all(&parent)).map_err(failed)?;
        }
        let mailbox = Mailbox { root: Arc::new(Dir::root(path, Seams::default())?), survey: None };
        mailbox.mark_as_requiring_proofs();
        Ok(mailbox)
    }

    /// The mailbox's folder.
    pub fn path(&self) -> &Path {
        self.root.path()
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Opens the mailbox at `path`. Returns `None` if the folder does not exist.
    pub fn open_existing(path: &Path) -> Result<Option<Mailbox>> {
        Ok(optional(Dir::root(path, Seams::default()))?.map(|root| Mailbox { root: Arc::new(root), survey: None }))
    }

    /// Opens the same mailbox again, with the clock and the fault hook in `seams`.
    pub fn with_seams(&self, seams: Seams) -> Result<Mailbox> {
        Ok(Mailbox { root: Arc::new(Dir::root(self.path(), seams)?), survey: None })
    }

    pub fn clock(&self) -> &Clock {
        self.root.clock()
    }

    /// The mailbox's path for the user whose home folder is `home`. `$CCREAD_MAILBOX` overrides the default.
    pub fn path_under(home: &Path) -> PathBuf {
        let chosen = std::env::var_os("CCREAD_MAILBOX").and_then(|path| std::path::absolute(path).ok());
        chosen.unwrap_or_else(|| home.join(".claude/mailbox"))
    }

    /// The same mailbox with a cached listing of the top folder, which makes visiting many sessions fast. The listing
    /// is checked before use, so results are as current as without the cache.
    pub fn surveyed(&self) -> Result<Mailbox> {
        Ok(Mailbox { root: Arc::clone(&self.root), survey: Some(Arc::new(Survey::take(&self.root)?)) })
    }

    /// The same mailbox, with a cached listing (see `surveyed`) if visiting `count` sessions makes
    /// the cache worthwhile.
    pub fn for_visits_to(&self, count: usize) -> Result<Mailbox> {
        if count > 4 { self.surveyed() } else { Ok(self.clone()) }
    }

    /// When a file in the mailbox's top folder was last created, renamed or deleted.
    pub fn last_change(&self) -> Option<crate::time::Millis> {
        self.root.modified(".")
    }

    /// Checks that the mailbox can be written.
    pub fn probe(&self) -> Result<()> {
        let name = format!(".tmp.{}", random_token());
        self.root.replace(&name, b"probe").and_then(|_| self.root.remove(&name))
    }

    /// One session's part of the mailbox. Nothing is created until something is written.
    pub fn for_session(&self, session: &Endpoint) -> SessionMailbox {
        SessionMailbox::new(self.clone(), session.clone())
    }

    /// Every session that has a lease, mail or history here.
    pub fn sessions(&self) -> Result<BTreeSet<Endpoint>> {
        let mut sessions = self.spooled()?;
        sessions.extend(self.root.list("")?.iter().filter_map(|name| name.split_once('.')?.0.parse().ok()));
        Ok(sessions)
    }

    /// The sessions that have a lease file, held or not.
    pub fn sessions_with_leases(&self) -> Result<BTreeSet<Endpoint>> {
        let names = self.root.list_ending(".armed")?;
        Ok(names.iter().filter_map(|name| name.split_once('.')?.0.parse().ok()).collect())
    }

    /// The sessions that have an inflight file or a non-empty inbox. Only these sessions can have mail waiting.
    pub fn sessions_with_lines(&self) -> Result<BTreeSet<Endpoint>> {
        let filled = |name: &String| {
            let (session, ending) = name.split_once('.')?;
            let has_lines = ending.starts_with("inflight.") || (ending == "inbox" && self.root.stat(name)?.st_size > 0);
            if has_lines { session.parse().ok() } else { None }
        };
        Ok(self.root.list("")?.iter().filter_map(filled).collect())
    }

    fn spooled(&self) -> Result<BTreeSet<Endpoint>> {
        let Some(msgs) = optional(self.root.child("msgs"))? else { return Ok(BTreeSet::new()) };
        Ok(msgs.list("")?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Finds a message by its id alone.
    pub fn find(&self, id: &MessageId) -> Result<Option<Message>> {
        for session in self.spooled()? {
            // Another session's damaged folder must not hide this message.
            if self.for_session(&session).bodies().has(id).unwrap_or(false)
                && let Some(message) = self.follow(&session, id)?
            {
                return Ok(Some(message));
            }
        }
        // After a power loss, only the inbox line may be left.
        let mailbox = self.surveyed()?;
        Ok(self.sessions()?.iter().find_map(|session| mailbox.follow(session, id).ok().flatten()))
    }

    /// Finds many messages by their ids alone, in one pass over the mailbox.
    pub fn find_all(&self, ids: &HashSet<MessageId>) -> Result<HashMap<MessageId, Message>> {
        let mut found = HashMap::new();
        self.visit_all(ids, |message| {
            // A message that has moved has a record in each session that it passed through.
            // Prefer the last session's record.
            if message.status.moved_to.is_none() || !found.contains_key(message.id()) {
                found.insert(message.id().clone(), message);
            }
        })?;
        Ok(found)
    }

    /// As [`Mailbox::follow`], but searches every session if the trail from `session` is missing or has been pruned.
    pub fn follow_or_find(&self, session: &Endpoint, id: &MessageId) -> Result<Option<Message>> {
        match self.follow(session, id)? {
            Some(message) if !message.status.pruned => Ok(Some(message)),
            _ => self.find(id),
        }
    }

    /// Visits the messages that have one of `ids`, in one pass over the mailbox.
    fn visit_all(&self, ids: &HashSet<MessageId>, mut visit: impl FnMut(Message)) -> Result<()> {
        let mailbox = self.surveyed()?;
        for session in self.sessions()? {
            // Another session's damaged folder must not hide these messages.
            let _ = mailbox.for_session(&session).inbox().visit_history(|id| ids.contains(id), &mut visit);
        }
        Ok(())
    }

    /// Updates a `message` that has moved to its state in the session that has it now.
    /// Finishes any move that is under way or was interrupted.
    pub fn catch_up(&self, message: &mut Message) -> Result<()> {
        for _ in 0..MAX_FORWARDS {
            if message.status.moved_to.is_none() || message.status.pruned {
                break;
            }
            self.for_session(&message.envelope.to).moves().finish_move(message)?;
            match self.follow(&message.envelope.to, message.id())? {
                Some(moved) if moved.status != message.status => *message = moved,
                Some(_) => break,
                None => message.status.pruned = true,
            }
        }
        Ok(())
    }

    /// Finds a message that was sent to `session`, wherever it has moved since.
    pub fn follow(&self, session: &Endpoint, id: &MessageId) -> Result<Option<Message>> {
        let Some(mut message) = self.for_session(session).inbox().find(id)? else { return Ok(None) };
        for _ in 0..MAX_FORWARDS {
            let Some(next) = &message.status.moved_to else { break };
            match self.for_session(next).inbox().find(id)? {
                // The target's record has fewer moves, so dates from an earlier stay in that session.
                // This move is unfinished.
                Some(earlier) if earlier.envelope.moves < message.envelope.moves => break,
                Some(moved) => message = moved,
                None => {
                    message.status.pruned = message.status.copied;
                    break;
                }
            }
        }
        Ok(Some(message))
    }
}
