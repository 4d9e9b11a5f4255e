//! Bookmarks for `ccread --new`: which turns of a session one reader has already read.
//!
//! Turns are remembered by content, not by position, so a transcript can be rewritten or moved in between.

use std::collections::HashMap;
use std::path::PathBuf;

use mailbox_core::Mailbox;
use mailbox_core::internal::Endpoint;
use session_core::{StateEntry, Turn, is_absent, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};

/// The fingerprint of each turn that was read, with how many turns with that fingerprint were read.
#[derive(Default)]
pub struct Bookmark {
    read: HashMap<u64, usize>,
}

/// Where the caller's bookmark for one session is stored: in the state folder, or in the mailbox if a sandbox blocks
/// the state folder.
pub struct BookmarkPlace {
    context: Context,
    /// The reader's name. Each calling session is one reader, and all the user's plain shells together are another.
    reader: String,
    /// The calling session, if it is known.
    caller: Option<Endpoint>,
    session: String,
}

impl BookmarkPlace {
    pub fn of(context: &Context, session: &str) -> BookmarkPlace {
        let caller = context.caller().map(|caller| caller.and_then(|caller| caller.id.parse::<Endpoint>().ok()));
        let reader = match &caller {
            Ok(Some(id)) => id.to_string(),
            Ok(None) => "shell".to_owned(),
            // The caller could be any of several sessions. Callers with the same set of possible sessions share a
            // bookmark.
            Err(_) => format!(
                "unknown-{}",
                session_core::hash(context.candidates().iter().map(Endpoint::as_str).collect::<String>())
            ),
        };
        BookmarkPlace { context: context.clone(), reader, caller: caller.ok().flatten(), session: session.to_owned() }
    }

    fn path(&self, session: &str) -> PathBuf {
        self.context.machine().state_path(StateEntry::Bookmarks).join(&self.reader).join(session)
    }

    /// Loads the bookmark for the session, or else the bookmark for an id that the conversation had before `/clear`.
    pub fn load(&self) -> Result<Bookmark> {
        let mailbox = self.context.mailbox().ok().flatten();
        let earlier = || mailbox.as_ref()?.for_session(&self.session.parse().ok()?).forwards().predecessors().ok();
        let mut bookmark = self.load_in(mailbox.as_ref(), &self.session)?;
        for old in earlier().unwrap_or_default() {
            if bookmark.read.is_empty() {
                bookmark = self.load_in(mailbox.as_ref(), old.as_str())?;
            }
        }
        Ok(bookmark)
    }

    /// Merges the bookmarks in the state folder and in the mailbox, because a session can run one command in its
    /// sandbox and the next outside.
    fn load_in(&self, mailbox: Option<&Mailbox>, session: &str) -> Result<Bookmark> {
        let path = self.path(session);
        let outside = match std::fs::read(&path) {
            Err(error) if is_absent(&error) => Vec::new(),
            other => other.map_err(Failure::at(&path))?,
        };
        // `gc` goes by the file's age, and a reader that finds nothing new saves nothing.
        let _ = std::fs::File::open(&path).and_then(|file| file.set_modified(std::time::SystemTime::now()));
        let inside = || mailbox?.for_session(self.caller.as_ref()?).notes().bookmark(&session.parse().ok()?).ok()?;
        let mut bookmark = Bookmark::decode(&outside);
        for (mark, count) in Bookmark::decode(&inside().unwrap_or_default()).read {
            let known = bookmark.read.entry(mark).or_default();
            *known = count.max(*known);
        }
        Ok(bookmark)
    }

    pub fn save(&self, bookmark: &Bookmark) -> Result<()> {
        let (path, marks) = (self.path(&self.session), bookmark.encode());
        match (write_private(&path, &[&marks]), &self.caller) {
            (Err(_), Some(caller)) => Ok(self
                .context
                .create_mailbox()?
                .for_session(caller)
                .notes()
                .set_bookmark(&self.session.parse()?, &marks)?),
            (saved, _) => saved.map_err(Failure::at(&path)),
        }
    }
}

impl Bookmark {
    fn decode(bytes: &[u8]) -> Bookmark {
        let mut bookmark = Bookmark::default();
        for &mark in bytes.as_chunks().0 {
            *bookmark.read.entry(u64::from_le_bytes(mark)).or_default() += 1;
        }
        bookmark
    }

    fn encode(&self) -> Vec<u8> {
        self.read.iter().flat_map(|(mark, &count)| mark.to_le_bytes().repeat(count)).collect()
    }

    pub fn unread<'a>(&self, turns: &'a [Turn]) -> Vec<&'a Turn> {
        let mut met: HashMap<u64, usize> = HashMap::new();
        let is_new = |turn: &&Turn| {
            let (mark, count) = (turn.fingerprint(), met.entry(turn.fingerprint()).or_default());
            *count += 1;
            *count > self.read.get(&mark).copied().unwrap_or(0)
        };
        turns.iter().filter(is_new).collect()
    }

    pub fn mark(&mut self, turn: &Turn) {
        *self.read.entry(turn.fingerprint()).or_default() += 1;
        self.read.remove(&mark_of_parts(turn));
    }

    /// How many parts of `turn` were read, for a turn that is too long for one page.
    pub fn parts_read(&self, turn: &Turn) -> usize {
        self.read.get(&mark_of_parts(turn)).copied().unwrap_or(0)
    }

    pub fn mark_parts(&mut self, turn: &Turn, count: usize) {
        self.read.insert(mark_of_parts(turn), count);
    }
}

fn mark_of_parts(turn: &Turn) -> u64 {
    !turn.fingerprint()
}
