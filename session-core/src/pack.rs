//! A pack: one file with a small record for each transcript. Without packs, a list or a search spends most of its time
//! opening a cache entry for each transcript.
//!
//! A pack only repeats what the cache's entries say. So a record that is missing, stale or damaged costs only time.

use std::collections::HashSet;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use xxhash_rust::xxh64::xxh64;

use crate::machine::{open_regular, write_private};

const MAX_RECORD_BYTES: u64 = 1 << 20;
/// Up to this many cache entries are cheap enough to open one by one.
const FEW: usize = 16;

/// Which transcript a record is for (`key`), and which state of that transcript (`version`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub key: u64,
    pub version: u64,
}

pub(crate) type Record = (Label, Vec<u8>);

pub(crate) struct Pack(pub PathBuf);

/// Whether a pack that lacks `missing` of the `wanted` records is worth rewriting. A few are always missing, because a
/// running session's transcript keeps changing.
pub(crate) fn is_worth_writing(missing: usize, wanted: usize) -> bool {
    missing > FEW.max(wanted / 20)
}

fn checksum(Label { key, version }: Label, content: &[u8]) -> u64 {
    xxh64(content, key ^ version)
}

fn head(label: Label, content: &[u8]) -> [[u8; 8]; 4] {
    [label.key, label.version, content.len() as u64, checksum(label, content)].map(u64::to_le_bytes)
}

impl Pack {
    /// Visits each record in the pack, and stops at the first damaged record.
    pub fn scan(&self, mut visit: impl FnMut(Label, &[u8])) {
        let Ok(file) = open_regular(&self.0) else { return };
        let (mut reader, mut head, mut content) = (BufReader::with_capacity(32 << 10, file), [[0; 8]; 4], Vec::new());
        while reader.read_exact(head.as_flattened_mut()).is_ok() {
            let [key, version, length, sum] = head.map(u64::from_le_bytes);
            let label = Label { key, version };
            content.resize(length.min(MAX_RECORD_BYTES) as usize, 0);
            if reader.read_exact(&mut content).is_err() || checksum(label, &content) != sum {
                return;
            }
            visit(label, &content);
        }
    }

    /// Adds `records` to the pack. Each replaces any earlier record for the same transcript.
    pub fn add(&self, records: &[Record]) {
        let (replaced, mut kept) = (HashSet::<u64>::from_iter(records.iter().map(|(label, _)| label.key)), Vec::new());
        self.scan(|label, content| {
            if !replaced.contains(&label.key) {
                kept.extend(head(label, content).as_flattened());
                kept.extend(content);
            }
        });
        // Borrow the new records instead of copying them: after a first search, they are most of the memory in use.
        let fitting = records.iter().filter(|(_, content)| content.len() as u64 <= MAX_RECORD_BYTES);
        let added: Vec<_> = fitting.map(|(label, content)| (head(*label, content), content)).collect();
        let parts = added.iter().flat_map(|(head, content)| [head.as_flattened(), content]);
        let _ = write_private(&self.0, &Vec::from_iter([&kept[..]].into_iter().chain(parts)));
    }

    pub fn delete(&self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
