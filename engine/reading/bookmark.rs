//! What one reader has read of one session.
//!
//! Turns are remembered by content, not by position, so a transcript can be rewritten or moved in between.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use mailbox_core::SessionId;
use session_core::{Turn, is_absent, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};

/// The fingerprint of each turn that was read, with how many identical turns were.
#[derive(Default)]
pub struct Bookmark {
    read: HashMap<u64, usize>,
}

impl Bookmark {
    /// Each calling session is a reader, and so is the user at any plain shell.
    pub fn path(context: &Context, session: &str) -> PathBuf {
        let reader = match context.caller() {
            Ok(caller) => caller.map_or_else(|| "shell".to_owned(), |caller| caller.id),
            // A caller that cannot be named is still the same one each time that it has the same candidates.
            Err(_) => format!(
                "unknown-{}",
                session_core::hash(context.candidates().iter().map(SessionId::as_str).collect::<String>())
            ),
        };
        context.machine().state_dir().join("read").join(reader).join(session)
    }

    /// The caller's bookmark in `session`, or else in the id that its conversation had before.
    pub fn of(context: &Context, session: &str) -> Result<Bookmark> {
        let earlier = || context.mailbox().ok()??.for_session(&session.parse().ok()?).predecessors().ok();
        let own = Bookmark::path(context, session);
        let inherited =
            || earlier()?.iter().map(|old| Bookmark::path(context, old.as_str())).find(|path| path.exists());
        Bookmark::load(&(!own.exists()).then(inherited).flatten().unwrap_or(own))
    }

    fn load(path: &Path) -> Result<Bookmark> {
        let bytes = std::fs::read(path)
            .or_else(|error| if is_absent(&error) { Ok(Vec::new()) } else { Err(error) })
            .map_err(Failure::at(path))?;
        let mut bookmark = Bookmark::default();
        bytes.as_chunks().0.iter().for_each(|&mark| *bookmark.read.entry(u64::from_le_bytes(mark)).or_default() += 1);
        Ok(bookmark)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let marks: Vec<[u8; 8]> =
            self.read.iter().flat_map(|(mark, &count)| std::iter::repeat_n(mark.to_le_bytes(), count)).collect();
        write_private(path, &[marks.as_flattened()]).map_err(Failure::at(path))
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
    }
}
