//! The files that a transcript shows being changed by the agent's own editing tools.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::event::{Detail, Event, Millis};
use crate::id::hash;
use crate::transcript::{Cursor, Source};

/// A call that is interrupted never gets an outcome, so those that wait are forgotten once there are this many.
const MAX_PROPOSED: usize = 1000;
/// Beyond this many edits, a record that is written again may count twice.
const MAX_SEEN: usize = 100_000;

/// One change to one file, which its tool reported as made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// As the model spelled it, so it may be relative or start with `~`.
    pub path: PathBuf,
    /// The directory that the transcript had last named.
    pub cwd: Option<PathBuf>,
    pub time: Option<Millis>,
    /// The same in every copy of the edit's record, as in a fork. It is absent if the record has no id or no time.
    pub fingerprint: Option<u64>,
}

/// Reads one transcript's edits, a piece at a time.
#[derive(Debug, Default)]
pub struct EditReader {
    cursor: Cursor,
    cwd: Option<PathBuf>,
    /// The files of each call that has no outcome yet.
    proposed: HashMap<String, Vec<String>>,
    /// After a compaction, a client can write old records again.
    seen: HashSet<u64>,
}

/// What one reading found.
#[derive(Debug, Default)]
pub struct NewEdits {
    /// Whether the transcript was rewritten, so that these take the place of all earlier ones.
    pub replace_earlier: bool,
    pub edits: Vec<Edit>,
}

impl EditReader {
    /// Reads what `source` has gained. After an error, the next reading starts over.
    pub fn read(&mut self, source: &Source) -> Result<NewEdits> {
        if source.is_read(&self.cursor) {
            return Ok(NewEdits::default());
        }
        let replace_earlier = !source.continues(&self.cursor);
        if replace_earlier {
            *self = EditReader::default();
        }
        let (mut cursor, mut edits) = (std::mem::take(&mut self.cursor), Vec::new());
        source.read(&mut cursor, Detail::Edits, &mut |event| self.add(event, &mut edits))?;
        self.cursor = cursor;
        Ok(NewEdits { replace_earlier, edits })
    }

    fn add(&mut self, event: Event, edits: &mut Vec<Edit>) {
        match event {
            Event::Cwd(cwd) => self.cwd = Some(cwd.into()),
            Event::EditProposed { call, paths } => {
                if self.proposed.len() >= MAX_PROPOSED {
                    self.proposed.clear();
                }
                self.proposed.insert(call, paths);
            }
            Event::Outcome { call, succeeded, time } => {
                let mut paths = self.proposed.remove(&call).filter(|_| succeeded).unwrap_or_default();
                if self.seen.len() >= MAX_SEEN {
                    self.seen.clear();
                }
                paths.sort();
                paths.dedup();
                for path in paths {
                    let fingerprint = time.filter(|_| !call.is_empty()).map(|at| hash(format!("{call} {at} {path}")));
                    if fingerprint.is_none_or(|fingerprint| self.seen.insert(fingerprint)) {
                        edits.push(Edit { path: path.into(), cwd: self.cwd.clone(), time, fingerprint });
                    }
                }
            }
            _ => {}
        }
    }
}

impl Edit {
    /// The file's absolute path. `directory` is the session's, for a transcript that names none.
    pub fn absolute(&self, directory: Option<&Path>, home: &Path) -> Option<PathBuf> {
        if let Ok(inside) = self.path.strip_prefix("~") {
            return Some(home.join(inside));
        }
        let base = self.cwd.as_deref().or(directory).unwrap_or(Path::new(""));
        Some(base.join(&self.path)).filter(|path| path.is_absolute())
    }
}
