//! Titles and prose, kept per transcript so that a list or a search reads 2% of the bytes.
//!
//! An entry is one file, replaced whole: a line of JSON, then the turns. Any doubt about it means reading the
//! transcript again, and a cache that cannot be written only costs time.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::conversation::Facts;
use crate::machine::open_regular;
use crate::{Agent, Conversation, Cursor, Machine, Peers, Result, Role, Source, Turn, hash, write_private};

/// Raise this when a parser's output or the layout changes.
const FORMAT: u32 = 1;
const ROLES: [Role; 5] = [Role::Human, Role::Assistant, Role::Peer, Role::Tool, Role::Notice];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    format: u32,
    path: String,
    pub cursor: Cursor,
    pub facts: Facts,
    pub turns: usize,
    /// The start of the first prompt.
    pub opening: Option<String>,
    prose_hash: u64,
}

/// A transcript's turns, undecoded.
pub struct Prose(Vec<u8>);

impl Prose {
    fn encode(turns: &[Turn]) -> Prose {
        let mut bytes = Vec::with_capacity(turns.iter().map(|turn| turn.text.len() + 32).sum());
        for turn in turns {
            let flags = turn.role as u64 * 2 + u64::from(turn.abandoned);
            let words = [flags, turn.time.unwrap_or(0), turn.anchor.unwrap_or(0), turn.text.len() as u64];
            bytes.extend(words.map(u64::to_le_bytes).as_flattened());
            bytes.extend(turn.text.as_bytes());
        }
        Prose(bytes)
    }

    /// The turns whose UTF-8 text `wanted` accepts. The others are never copied.
    pub fn turns(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<Turn> {
        let (mut rest, mut turns) = (self.0.as_slice(), Vec::new());
        while let Some((head, tail)) = rest.split_first_chunk::<32>() {
            let [flags, time, anchor, length] = std::array::from_fn(|at| u64::from_le_bytes(head.as_chunks().0[at]));
            let (Some((text, tail)), Some(&role)) =
                (tail.split_at_checked(length as usize), ROLES.get(flags as usize / 2))
            else {
                break;
            };
            rest = tail;
            if wanted(text) {
                let (time, anchor) = ((time != 0).then_some(time), (anchor != 0).then_some(anchor));
                turns.push(Turn {
                    role,
                    text: String::from_utf8_lossy(text).into_owned(),
                    time,
                    abandoned: flags % 2 == 1,
                    anchor,
                });
            }
        }
        turns
    }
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

    fn key(source: &Source) -> String {
        format!("{:016x}", hash([source.path.as_os_str().as_encoded_bytes(), source.id.as_bytes()].concat()))
    }

    /// The entry's first line, however out of date it is.
    pub(crate) fn peek(&self, source: &Source) -> Option<Summary> {
        open(&self.folder.join(Cache::key(source))).map(|(summary, _)| summary)
    }

    fn load(&self, source: &Source) -> Option<(Summary, Prose)> {
        let (summary, mut reader) = open(&self.folder.join(Cache::key(source)))?;
        let mut prose = Vec::new();
        reader.read_to_end(&mut prose).ok()?;
        (hash(&prose) == summary.prose_hash).then_some((summary, Prose(prose)))
    }

    /// The entry for `source` as it is now, reading only what the transcript has gained.
    pub(crate) fn entry(&self, source: &Source) -> Result<(Summary, Prose)> {
        let mut conversation = match self.load(source) {
            Some((summary, prose)) if source.is_read(&summary.cursor) => return Ok((summary, prose)),
            Some((summary, prose)) => {
                Conversation::resume(self.peers, prose.turns(|_| true), summary.cursor, summary.facts)
            }
            None => Conversation::new(self.peers, false),
        };
        conversation.update(source)?;
        let Conversation { turns, cursor, facts, .. } = conversation;
        let prose = Prose::encode(&turns);
        let opening =
            turns.iter().find(|turn| turn.role == Role::Human).map(|turn| turn.text.chars().take(100).collect());
        let path = source.path.to_string_lossy().into_owned();
        let summary =
            Summary { format: FORMAT, path, cursor, facts, turns: turns.len(), opening, prose_hash: hash(&prose.0) };
        if let Ok(head) = serde_json::to_vec(&summary) {
            let _ = write_private(&self.folder.join(Cache::key(source)), &[&head, b"\n", &prose.0]);
        }
        Ok((summary, prose))
    }

    pub fn prose(&self, source: &Source) -> Result<Prose> {
        self.entry(source).map(|(_, prose)| prose)
    }

    /// Drops the entries whose transcripts are gone. `current` is all that was just found.
    pub(crate) fn sweep(&self, current: &[Source]) {
        let keys: HashSet<String> = current.iter().map(Cache::key).collect();
        // A database outlives the sessions that are deleted from it.
        let databases: HashSet<&Path> =
            current.iter().filter(|s| s.agent == Agent::Opencode).map(|s| s.path.as_path()).collect();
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
                !keys.contains(&name) && open(&entry.path()).is_none_or(lost)
            };
            if gone {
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
