//! Finds the files that a transcript shows being changed by the agent's own editing tools.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::event::{Detail, Event, Millis};
use crate::id::hash;
use crate::transcript::{Cursor, Source};

/// The most edit calls that can await an outcome. An interrupted call never gets one, so at this limit all the waiting
/// calls are forgotten.
const MAX_PROPOSED: usize = 1000;
/// The most edits that are remembered. Beyond this many, an edit whose record is written again may count twice.
const MAX_SEEN: usize = 100_000;

/// One change to one file, which the editing tool reported as successful.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// The file's path as the model spelled it, so the path may be relative or start with `~`.
    pub path: PathBuf,
    /// The last working directory that the transcript named before the edit.
    pub cwd: Option<PathBuf>,
    pub time: Option<Millis>,
    /// A hash that is the same in every copy of the edit's record, such as a fork's copy. `None` if the record has no
    /// id or no time.
    pub fingerprint: Option<u64>,
}

/// Reads one transcript's edits, a piece at a time.
#[derive(Debug, Default)]
pub struct EditReader {
    cursor: Cursor,
    cwd: Option<PathBuf>,
    /// The files that each unfinished call would change, by call id.
    proposed: HashMap<String, Vec<String>>,
    /// The fingerprints of the edits so far. After a compaction, a client can write old records again.
    seen: HashSet<u64>,
}

/// The edits that one call of [`EditReader::read`] found.
#[derive(Debug, Default)]
pub struct NewEdits {
    /// Whether the transcript was rewritten, so that `edits` replaces all the edits that were returned before.
    pub replace_earlier: bool,
    pub edits: Vec<Edit>,
}

impl EditReader {
    /// Reads the edits that are new in `source`. After an error, the next call starts from the beginning.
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
                let proposed = self.proposed.remove(&call).unwrap_or_default();
                let mut paths = if succeeded { proposed } else { Vec::new() };
                if self.seen.len() >= MAX_SEEN {
                    self.seen.clear();
                }
                paths.sort();
                paths.dedup();
                for path in paths {
                    let fingerprint =
                        if call.is_empty() { None } else { time.map(|at| hash(format!("{call} {at} {path}"))) };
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
    /// The edited file's absolute path. `directory` is the session's directory, used if the transcript names none.
    pub fn absolute(&self, directory: Option<&Path>, home: &Path) -> Option<PathBuf> {
        if let Ok(inside) = self.path.strip_prefix("~") {
            return Some(home.join(inside));
        }
        let base = self.cwd.as_deref().or(directory).unwrap_or(Path::new(""));
        Some(base.join(&self.path)).filter(|path| path.is_absolute())
    }
}
