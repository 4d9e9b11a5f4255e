//! One file with a small record for each transcript, since opening a file for each is most of a list or a search.
//!
//! A pack only repeats what the cache's entries say. So a record that is missing, stale or damaged costs only time.

use std::collections::HashSet;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use xxhash_rust::xxh64::xxh64;

use crate::machine::{open_regular, write_private};

const MAX_RECORD_BYTES: u64 = 1 << 20;
/// So few entries can be opened one by one.
const FEW: usize = 16;

/// Which transcript a record is for, and in which state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub key: u64,
    pub version: u64,
}

pub(crate) type Record = (Label, Vec<u8>);

pub(crate) struct Pack(pub PathBuf);

/// Whether a pack that lacks `missing` of `wanted` records should be written again. Running sessions always lack one.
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
    /// Visits each record, up to the first that is damaged.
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

    /// Adds `records`, each in place of any earlier one for its transcript.
    pub fn add(&self, records: &[Record]) {
        let (replaced, mut kept) = (HashSet::<u64>::from_iter(records.iter().map(|(label, _)| label.key)), Vec::new());
        self.scan(|label, content| {
            if !replaced.contains(&label.key) {
                kept.extend(head(label, content).as_flattened());
                kept.extend(content);
            }
        });
        // The new records are not copied, since after a first search they are most of its memory.
        let fitting = records.iter().filter(|(_, content)| content.len() as u64 <= MAX_RECORD_BYTES);
        let added: Vec<_> = fitting.map(|(label, content)| (head(*label, content), content)).collect();
        let parts = added.iter().flat_map(|(head, content)| [head.as_flattened(), content]);
        let _ = write_private(&self.0, &Vec::from_iter([&kept[..]].into_iter().chain(parts)));
    }

    pub fn delete(&self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
