//! A hash of a transcript that can be extended as the file grows. The hash detects even an edit that keeps the length.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use crate::machine::open_regular;
use crate::transcript::Source;

/// Only whole blocks are hashed. An edit after the last whole block is caught by another hash, `Cursor::seal`.
const BLOCK_BYTES: u64 = 4096;
const BLOCKS_A_READ: u64 = 64;
/// How many blocks count as the transcript's start. The first prompt, which a list shows, is within them.
const START_BLOCKS: u64 = 64;

/// How much of a transcript to check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Start,
    Whole,
}

/// Sums of the hashes of a transcript's blocks. Unlike a running hash, a sum can be stored and added to later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    blocks: u64,
    start: u64,
    whole: u64,
}

impl Fingerprint {
    /// Adds the blocks that are new in `source`. If the blocks cannot be read now, a later call adds them.
    pub fn extend(&mut self, source: &Source) {
        // A transcript that is not seekable needs no fingerprint: it is parsed afresh each time that it changes.
        if source.is_seekable()
            && let Ok(longer) = self.with(source, self.blocks..source.stamp.bytes / BLOCK_BYTES)
        {
            *self = longer;
        }
    }

    pub fn matches(&self, source: &Source, extent: Extent) -> bool {
        match extent {
            Extent::Start => Fingerprint::default()
                .with(source, 0..self.blocks.min(START_BLOCKS))
                .is_ok_and(|now| now.start == self.start),
            Extent::Whole => Fingerprint::default().with(source, 0..self.blocks).is_ok_and(|now| now == *self),
        }
    }

    fn with(mut self, source: &Source, blocks: Range<u64>) -> io::Result<Fingerprint> {
        let (file, mut bytes) = (open_regular(&source.path)?, Vec::new());
        for first in blocks.clone().step_by(BLOCKS_A_READ as usize) {
            bytes.resize(((blocks.end - first).min(BLOCKS_A_READ) * BLOCK_BYTES) as usize, 0);
            file.read_exact_at(&mut bytes, first * BLOCK_BYTES)?;
            for block in bytes.chunks(BLOCK_BYTES as usize) {
                self.whole = self.whole.wrapping_add(xxh64(block, self.blocks));
                self.blocks += 1;
                if self.blocks <= START_BLOCKS {
                    self.start = self.whole;
                }
            }
        }
        Ok(self)
    }
}
