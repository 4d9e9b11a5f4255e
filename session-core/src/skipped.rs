//! Counts the parts of a transcript that were left out because they are damaged or of an unknown kind.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The most unknown record kinds that are kept by name.
const MAX_KINDS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// The lines that are not JSON, or are too long.
    pub damaged: u64,
    /// The records, and parts of records, of a kind that the parser does not know.
    pub unknown: u64,
    /// The names of the first few unknown kinds.
    pub kinds: BTreeSet<String>,
}

impl Skipped {
    pub fn total(&self) -> u64 {
        self.damaged + self.unknown
    }

    pub(crate) fn note_unknown(&mut self, kind: &str) {
        self.unknown += 1;
        if self.kinds.len() < MAX_KINDS {
            self.kinds.insert(if kind.is_empty() { "untyped".to_owned() } else { kind.chars().take(60).collect() });
        }
    }

    pub(crate) fn add(&mut self, other: Skipped) {
        self.damaged += other.damaged;
        self.unknown += other.unknown;
        self.kinds.extend(other.kinds.into_iter().take(MAX_KINDS - self.kinds.len().min(MAX_KINDS)));
    }
}
