//! A cache of each transcript's titles and prose, so that a list or a search reads 2% of the bytes.
//!
//! An entry is one file, replaced whole: a line of JSON, then the turns. If an entry is in doubt, the transcript is
//! read again, and a cache that cannot be written only costs time. Two pack files save opening most entries: one has
//! every entry's first line, and the other every entry's sieve.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::conversation::{Conversation, Facts, Peers, ToolCalls};
use crate::error::Result;
use crate::event::{Millis, Role};
use crate::fingerprint::{Extent, Fingerprint};
use crate::id::hash;
use crate::machine::{Machine, open_regular, write_private};
use crate::pack::{Label, Pack, Record, is_worth_writing};
use crate::parallel;
use crate::prose::Prose;
use crate::sieve::Needs;
use crate::transcript::{Cursor, Source, Stamp};

/// The version of the cache's format. Raise it when a parser's output or the layout of an entry changes.
const FORMAT: u32 = 9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    format: u32,
    path: String,
    pub cursor: Cursor,
    pub facts: Facts,
    pub turns: usize,
    /// The start of the first prompt.
    pub opening: Option<String>,
    /// The time of the latest turn.
    pub last_said: Option<Millis>,
    prose_hash: u64,
    fingerprint: Fingerprint,
    /// Whether the transcript has grown since the whole file was last compared with `fingerprint`.
    is_unchecked: bool,
}

pub(crate) type PackedSummaries = Vec<(Label, Summary)>;

/// Lets one search skip transcripts. A sieve is a cached summary of a transcript's text, and can prove that the
/// transcript has no match. Sieves that are made during the search are saved when this value is dropped.
pub struct Sifting {
    cache: Cache,
    /// Whether each transcript that has a sieve may hold a match.
    verdicts: HashMap<Label, bool>,
    /// The sieves made during this search. `None` if too few sieves are missing for making them to be worthwhile.
    new_sieves: Option<Mutex<Vec<Record>>>,
}

impl Sifting {
    /// Turns on making sieves during the search, if enough of `sources` lack a sieve.
    pub fn prepare_for<'a>(&mut self, sources: impl Iterator<Item = &'a Source>) {
        let has_sieve: Vec<bool> = sources.map(|source| self.verdicts.contains_key(&label(source))).collect();
        let is_worth_it = is_worth_writing(has_sieve.iter().filter(|has| !**has).count(), has_sieve.len());
        self.new_sieves = is_worth_it.then(Mutex::default);
    }

    pub fn rules_out(&self, source: &Source) -> bool {
        self.verdicts.get(&label(source)) == Some(&false)
    }

    pub fn prose(&self, source: &Source) -> Result<Prose> {
        let (prose, label) = (self.cache.prose(source)?, label(source));
        if let Some(new_sieves) = &self.new_sieves
            && !self.verdicts.contains_key(&label)
        {
            let sieve = prose.sieve();
            if let Ok(mut new_sieves) = new_sieves.lock() {
                new_sieves.push((label, sieve));
            }
        }
        Ok(prose)
    }
}

impl Drop for Sifting {
    fn drop(&mut self) {
        if let Some(Ok(new_sieves)) = self.new_sieves.take().map(Mutex::into_inner) {
            self.cache.sieves().add(&new_sieves);
        }
    }
}

fn key(source: &Source) -> u64 {
    hash([source.path.as_os_str().as_encoded_bytes(), source.id.as_bytes()].concat())
}

fn label(source: &Source) -> Label {
    let Stamp { device, inode, bytes, modified_ns, changed_ns } = source.stamp;
    let words = [FORMAT.into(), device, inode, bytes, modified_ns as u64, changed_ns as u64];
    Label { key: key(source), version: hash(words.map(u64::to_le_bytes).as_flattened()) }
}

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    peers: Peers,
}

impl Cache {
    pub fn new(machine: &Machine, peers: Peers) -> Cache {
        Cache { folder: machine.cache_dir().join("transcripts"), peers }
    }

    fn path_of(&self, source: &Source) -> PathBuf {
        self.folder.join(format!("{:016x}", key(source)))
    }

    fn heads(&self) -> Pack {
        Pack(self.folder.with_file_name("heads"))
    }

    fn sieves(&self) -> Pack {
        Pack(self.folder.with_file_name("sieves"))
    }

    /// Every summary in the one file that gathers all the entries' first lines, including those that are out of date.
    pub(crate) fn packed_summaries(&self) -> PackedSummaries {
        let mut packed = Vec::new();
        self.heads().scan(|label, head| {
            if let Ok(summary) = serde_json::from_slice(head) {
                packed.push((label, summary));
            }
        });
        packed
    }

    /// The up-to-date summary of each of `sources`. `progress` gets the bytes read so far, and the total to read.
    pub(crate) fn summaries(
        &self,
        sources: &[&Source],
        packed: PackedSummaries,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> impl Iterator<Item = Result<Summary>> + use<> {
        let mut summaries: Vec<Option<Result<Summary>>> = sources.iter().map(|_| None).collect();
        if !packed.is_empty() {
            let places: HashMap<Label, usize> = sources.iter().map(|source| label(source)).zip(0..).collect();
            for (label, summary) in packed {
                if let Some(&at) = places.get(&label) {
                    summaries[at] = Some(Ok(summary));
                }
            }
        }
        let lacking =
            |summaries: &[Option<_>]| Vec::from_iter((0..sources.len()).filter(|&at| summaries[at].is_none()));
        let unpacked = lacking(&summaries);
        let peek = |&at: &usize| self.peek(sources[at]).filter(|summary| sources[at].is_read(&summary.cursor));
        for (&at, summary) in unpacked.iter().zip(parallel::map(&unpacked, peek)) {
            summaries[at] = summary.map(Ok);
        }

        let stale = lacking(&summaries);
        let (total, done) = (stale.iter().map(|&at| sources[at].stamp.bytes).sum(), AtomicU64::new(0));
        let catch_up = |&at: &usize| {
            let (summary, bytes) = (self.entry(sources[at]).map(|(summary, _)| summary), sources[at].stamp.bytes);
            progress(done.fetch_add(bytes, Ordering::Relaxed) + bytes, total);
            summary
        };
        for (&at, summary) in stale.iter().zip(parallel::map(&stale, catch_up)) {
            summaries[at] = Some(summary);
        }

        let packable = |&at: &usize| Some((sources[at], summaries[at].as_ref()?.as_ref().ok()?));
        if is_worth_writing(unpacked.iter().filter_map(packable).count(), sources.len()) {
            let record = |(source, summary)| Some((label(source), serde_json::to_vec::<Summary>(summary).ok()?));
            self.heads().add(&Vec::from_iter(unpacked.iter().filter_map(packable).filter_map(record)));
        }
        summaries.into_iter().flatten()
    }

    /// Starts a search for text that meets `needs`.
    pub fn sift(&self, needs: &Needs) -> Sifting {
        let mut verdicts = HashMap::new();
        self.sieves().scan(|label, sieve| _ = verdicts.insert(label, needs.may_be_met_by(sieve)));
        Sifting { cache: self.clone(), verdicts, new_sieves: None }
    }

    /// The summary in the cache entry for `source`, even if the entry is out of date.
    pub(crate) fn peek(&self, source: &Source) -> Option<Summary> {
        open(&self.path_of(source)).map(|(summary, _)| summary)
    }

    fn load(&self, source: &Source) -> Option<(Summary, Prose)> {
        let (summary, mut reader) = open(&self.path_of(source))?;
        let mut prose = Vec::new();
        reader.read_to_end(&mut prose).ok()?;
        (hash(&prose) == summary.prose_hash).then_some((summary, Prose(prose)))
    }

    /// The up-to-date entry for `source`. Only the transcript's start is checked for edits, which is enough for a list.
    pub(crate) fn entry(&self, source: &Source) -> Result<(Summary, Prose)> {
        self.checked_entry(source, Extent::Start)
    }

    /// Brings the entry for `source` up to date by parsing only the transcript's new bytes. If `extent` of the old
    /// bytes no longer matches the fingerprint, the whole transcript is parsed again.
    fn checked_entry(&self, source: &Source, extent: Extent) -> Result<(Summary, Prose)> {
        let (mut conversation, mut fingerprint) =
            (Conversation::new(self.peers, ToolCalls::Omitted), Fingerprint::default());
        let mut is_unchecked = false;
        if let Some((summary, prose)) = self.load(source) {
            if source.is_read(&summary.cursor) && !(summary.is_unchecked && extent == Extent::Whole) {
                return Ok((summary, prose));
            }
            if source.continues(&summary.cursor) && summary.fingerprint.matches(source, extent) {
                fingerprint = summary.fingerprint;
                is_unchecked = extent == Extent::Start;
                conversation = Conversation::resume(self.peers, prose.turns(|_| true), summary.cursor, summary.facts);
            }
        }
        // Fingerprint before parsing, so that an edit which races with the parse shows as a mismatch later.
        fingerprint.extend(source);
        conversation.update(source)?;
        let Conversation { turns, cursor, facts, .. } = conversation;
        let prose = Prose::encode(&turns);
        let opening =
            turns.iter().find(|turn| turn.role == Role::Human).map(|turn| turn.text.chars().take(100).collect());
        let path = source.path.to_string_lossy().into_owned();
        let summary = Summary {
            format: FORMAT,
            path,
            cursor,
            facts,
            turns: turns.len(),
            opening,
            last_said: turns.iter().filter_map(|turn| turn.time).max(),
            prose_hash: hash(&prose.0),
            fingerprint,
            is_unchecked,
        };
        if let Ok(head) = serde_json::to_vec(&summary) {
            let _ = write_private(&self.path_of(source), &[&head, b"\n", &prose.0]);
        }
        Ok((summary, prose))
    }

    /// The turns that the transcript holds now. The whole file is checked for edits.
    pub fn prose(&self, source: &Source) -> Result<Prose> {
        self.checked_entry(source, Extent::Whole).map(|(_, prose)| prose)
    }

    /// Drops all cached text that the transcripts no longer hold. `current` is every transcript that was just found.
    pub fn purge(&self, current: &[&Source]) {
        self.sweep(current);
        let is_suspect = |source: &Source| {
            let is_current = |summary: Summary| !summary.is_unchecked && source.is_read(&summary.cursor);
            self.path_of(source).exists() && !self.peek(source).is_some_and(is_current)
        };
        let suspects: Vec<&Source> = current.iter().copied().filter(|source| is_suspect(source)).collect();
        parallel::map(&suspects, |source| drop(self.prose(source)));
        // The two files that gather all summaries and all sieves can still hold a rebuilt entry's old title and words.
        self.heads().delete();
        self.sieves().delete();
    }

    /// Drops the entries whose transcripts are gone. `current` is every transcript that was just found.
    pub(crate) fn sweep(&self, current: &[&Source]) {
        let keys: HashSet<u64> = current.iter().map(|source| key(source)).collect();
        // A database file remains when a session is deleted from it, so the file's existence proves nothing.
        let databases: HashSet<&Path> =
            current.iter().filter(|s| s.agent.facts().shares_file).map(|s| s.path.as_path()).collect();
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let gone = if name.starts_with('.') {
                entry
                    .metadata()
                    .and_then(|meta| meta.modified())
                    .is_ok_and(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 3600))
            } else {
                let lost = |(summary, _): (Summary, _)| {
                    !Path::new(&summary.path).exists() || databases.contains(Path::new(&summary.path))
                };
                !u64::from_str_radix(&name, 16).is_ok_and(|key| keys.contains(&key))
                    && open(&entry.path()).is_none_or(lost)
            };
            if gone {
                // The two files that gather all summaries and all sieves hold this entry's title and words too.
                self.heads().delete();
                self.sieves().delete();
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

fn open(path: &Path) -> Option<(Summary, BufReader<std::fs::File>)> {
    let (mut reader, mut head) = (BufReader::with_capacity(1024, open_regular(path).ok()?), Vec::with_capacity(1024));
    reader.by_ref().take(1 << 20).read_until(b'\n', &mut head).ok()?;
    serde_json::from_slice::<Summary>(&head)
        .ok()
        .filter(|summary| summary.format == FORMAT)
        .map(|summary| (summary, reader))
}
