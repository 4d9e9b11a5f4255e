//! Reads a transcript file: from the start, from where the last read ended, or from near the end.
//!
//! Clients truncate and rewrite the tails of these files, so they are read, never mapped, and a cursor is checked
//! before it is trusted.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::{Agent, AgentPart};
use crate::backlog::Backlog;
use crate::compressed::Frames;
use crate::error::{ReadError, Result};
use crate::event::{Detail, Event, Millis};
use crate::id::hash;
use crate::json::{Object, Raw};
use crate::machine::open_regular;
use crate::sink::Sink;
use crate::skipped::Skipped;
use crate::tool_words::AwaitedCall;

/// A transcript line that is longer than this is skipped as damaged.
const MAX_LINE_BYTES: u64 = 64 << 20;
const FIRST_WINDOW_BYTES: u64 = 32 << 10;

/// The file metadata that changes whenever a transcript changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub bytes: u64,
    pub modified_ns: i64,
    /// The inode's change time. Unlike the modification time, the change time cannot be set back after a rewrite.
    pub changed_ns: i64,
}

impl Stamp {
    pub fn of(meta: &Metadata) -> Stamp {
        let nanos = |seconds: i64, nanos| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        let (modified_ns, changed_ns) =
            (nanos(meta.mtime(), meta.mtime_nsec()), nanos(meta.ctime(), meta.ctime_nsec()));
        Stamp { device: meta.dev(), inode: meta.ino(), bytes: meta.len(), modified_ns, changed_ns }
    }
}

/// How one agent's transcripts become events.
///
/// Receipts rest on two rules: emit `Reply` only once the model has answered, and emit only the part of a tool's output
/// that the model was shown.
pub trait TranscriptFormat: AgentPart {
    /// Parses one record of a transcript that is a file of JSON lines.
    fn parse(&self, _record: &Object<'_>, _sink: &mut Sink<'_>) {}

    /// Parses the records that start between `cursor` and `end`. Override this only if the transcript is not JSON
    /// lines.
    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        source.records(cursor, end, &mut |record| self.parse(record, sink))
    }

    /// The session's directory, given the directories that the transcript's records name.
    fn directory(&self, _source: &Source, recorded: &[String]) -> Option<PathBuf> {
        recorded.last().map(PathBuf::from)
    }

    /// The other files that hold earlier parts of the conversation. A read from the start includes those files.
    fn earlier_files(&self, _source: &Source) -> Vec<Source> {
        Vec::new()
    }

    /// A second file, beside the transcript at `path`, from which [`TranscriptFormat::read`] also takes events.
    fn side_file(&self, _path: &Path) -> Option<PathBuf> {
        None
    }

    /// When the transcript was created. A fork copies its parent's records, so only this time tells which came first.
    fn created_at(&self, source: &Source) -> Option<Millis> {
        let age = source.path.metadata().ok()?.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
        age.as_millis().try_into().ok()
    }

    /// The transcripts of a session's subagents, each with the description that it was started with.
    fn subagents(&self, _session: &Source) -> Vec<(Source, String)> {
        Vec::new()
    }

    /// As [`TranscriptFormat::subagents`], for the subagents that can be found only by reading whole files, such as
    /// those whose records are in the session's own file.
    fn inline_subagents(&self, _session: &Source) -> Vec<(Source, String)> {
        Vec::new()
    }
}

/// One copy of a session's transcript.
#[derive(Clone, Debug)]
pub struct Source {
    pub agent: Agent,
    pub format: &'static dyn TranscriptFormat,
    pub id: String,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Whether this is a subagent's transcript. If so, the records that are marked as a subagent's
    /// (a "side chain") are the conversation.
    pub subagent: bool,
}

/// How far a transcript has been read, the parser's state at that point, and what had to be skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    offset: u64,
    /// A hash of the file's first bytes and of the bytes just before `offset`, which detects a rewrite.
    seal: u64,
    carry: u64,
    #[serde(default, skip_serializing_if = "Backlog::is_empty")]
    backlog: Backlog,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    awaited: Vec<AwaitedCall>,
    pub(crate) stamp: Stamp,
    pub last_active: Option<Millis>,
    pub skipped: Skipped,
    records: u64,
    recognised: bool,
}

impl Cursor {
    pub(crate) fn at(offset: u64) -> Cursor {
        Cursor { offset, ..Cursor::default() }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the transcript had content, but no record in a shape that its agent is known to write.
    pub fn is_unknown_shape(&self) -> bool {
        self.records + self.skipped.damaged > 0 && !self.recognised
    }
}

impl Source {
    /// A transcript whose file has not been examined yet, and so has an empty stamp.
    pub fn new(format: &'static dyn TranscriptFormat, id: &str, path: PathBuf) -> Source {
        Source { agent: format.agent(), format, id: id.to_owned(), path, stamp: Stamp::default(), subagent: false }
    }

    /// The transcript's stamp, given its file's `meta`. A change to the side file also changes the stamp.
    pub(crate) fn stamp_from(&self, meta: &Metadata) -> Stamp {
        let mut stamp = Stamp::of(meta);
        if let Some(side_file) = self.side_file() {
            stamp.changed_ns = stamp.changed_ns.max(side_file.stamp.changed_ns);
        }
        stamp
    }

    /// The transcript's side file (see [`TranscriptFormat::side_file`]), if one exists now.
    pub fn side_file(&self) -> Option<Source> {
        let path = self.format.side_file(&self.path)?;
        Some(Source { stamp: Stamp::of(&path.metadata().ok()?), path, ..self.clone() })
    }

    pub fn subagents(&self) -> Vec<(Source, String)> {
        [self.format.subagents(self), self.format.inline_subagents(self)].concat()
    }

    pub(crate) fn error(&self, source: io::Error) -> ReadError {
        ReadError { path: self.path.clone(), source }
    }

    fn is_compressed(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "zst")
    }

    /// Whether reading can start in the middle of the file.
    pub(crate) fn is_seekable(&self) -> bool {
        !self.is_compressed() && self.agent.facts().appends
    }

    /// Whether the transcript is unchanged since `cursor` last read it.
    pub fn is_read(&self, cursor: &Cursor) -> bool {
        cursor.stamp == self.stamp
    }

    /// Whether the part that `cursor` has read is unchanged, so that reading can continue from `cursor`.
    pub fn continues(&self, cursor: &Cursor) -> bool {
        let grew = self.stamp.bytes > cursor.stamp.bytes && self.stamp.inode == cursor.stamp.inode;
        let only_side_file_grew =
            || Stamp { changed_ns: self.stamp.changed_ns, ..cursor.stamp } == self.stamp && self.side_file().is_some();
        let sealed =
            || open_regular(&self.path).and_then(|file| seal(&file, cursor.offset)).is_ok_and(|now| now == cursor.seal);
        self.is_read(cursor) || ((grew || only_side_file_grew()) && self.is_seekable() && sealed())
    }

    /// Reads from `cursor` to the end of the transcript, and moves `cursor` to the end.
    pub fn read(&self, cursor: &mut Cursor, detail: Detail, emit: &mut dyn FnMut(Event)) -> Result<()> {
        self.read_until(cursor, u64::MAX, Sink::new(self, detail, emit))
    }

    pub(crate) fn read_until(&self, cursor: &mut Cursor, end: u64, mut sink: Sink<'_>) -> Result<()> {
        let Cursor { carry, last_active, recognised, .. } = *cursor;
        sink.awaited.clone_from(&cursor.awaited);
        sink.carry = carry;
        sink.last_active = last_active;
        sink.recognised = recognised;
        sink.backlog.clone_from(&cursor.backlog);
        self.format.read(self, cursor, end, &mut sink).map_err(|source| self.error(source))?;
        cursor.carry = sink.carry;
        cursor.last_active = sink.last_active;
        cursor.recognised = sink.recognised;
        cursor.backlog = sink.backlog;
        cursor.awaited = sink.awaited;
        cursor.skipped.add(sink.skipped);
        cursor.stamp = self.stamp;
        Ok(())
    }

    /// Calls `parse` on each record that starts between `cursor` and `end`.
    pub fn records(&self, cursor: &mut Cursor, end: u64, parse: &mut dyn FnMut(&Object<'_>)) -> io::Result<()> {
        let mut file = open_regular(&self.path)?;
        if self.is_compressed() {
            return lines(BufReader::new(Frames::new(BufReader::new(file))), cursor, end, parse);
        }
        // A cursor that was set to an offset, and did not get there by reading, may point into the middle of a line.
        let placed = cursor.offset > 0 && cursor.seal == 0;
        cursor.offset -= u64::from(placed);
        file.seek(SeekFrom::Start(cursor.offset))?;
        let capacity = self.stamp.bytes.saturating_sub(cursor.offset).clamp(4096, 128 << 10);
        let mut reader = BufReader::with_capacity(capacity as usize, &file);
        if placed {
            cursor.offset += reader.skip_until(b'\n')? as u64;
        }
        lines(reader, cursor, end, parse)?;
        cursor.seal = seal(&file, cursor.offset).unwrap_or(1);
        Ok(())
    }

    /// Cursors that start ever further back from the end of the file. The last cursor is at the start of the file.
    pub fn windows(&self) -> impl Iterator<Item = Cursor> {
        let bytes = if self.is_seekable() { self.stamp.bytes } else { 0 };
        let sizes = std::iter::successors(Some(FIRST_WINDOW_BYTES), |size| size.checked_mul(4));
        sizes.take_while(move |&size| size < bytes).map(move |size| bytes - size).chain([0]).map(Cursor::at)
    }

    /// A cursor from which everything written after `time` will be read.
    pub fn cursor_before(&self, time: Millis) -> Result<Cursor> {
        for window in self.windows().filter(|window| window.offset > 0) {
            let (mut probe, mut earlier) = (window.clone(), false);
            // Trust only a reply's time: other records are stamped when they are queued, not when they are written.
            let mut note = |event| earlier |= matches!(event, Event::Reply(Some(at)) if at < time);
            let sink = Sink::new(self, Detail::Prose { marker: "\0" }, &mut note);
            self.read_until(&mut probe, window.offset + 8 * FIRST_WINDOW_BYTES, sink)?;
            if earlier {
                return Ok(window);
            }
        }
        Ok(Cursor::default())
    }

    /// Whether the conversation's raw files contain any of `needles`. True for a file that cannot be searched as text.
    pub fn may_contain(&self, needles: &[String]) -> Result<bool> {
        for file in self.format.earlier_files(self).iter().chain([self]) {
            if file.file_may_contain(needles)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn file_may_contain(&self, needles: &[String]) -> Result<bool> {
        if self.is_compressed() || self.agent.facts().shares_file {
            return Ok(true);
        }
        let mut found = false;
        let mut search = |chunk: &[u8]| {
            found = needles.iter().any(|needle| memchr::memmem::find(chunk, needle.as_bytes()).is_some());
            found
        };
        self.chunks(0, u64::MAX, &mut search).map_err(|source| self.error(source))?;
        Ok(found)
    }

    /// Calls `visit` on the bytes from `start` to `end`, in chunks that overlap by 4 KiB, until `visit` returns true.
    pub(crate) fn chunks(&self, mut start: u64, end: u64, visit: &mut dyn FnMut(&[u8]) -> bool) -> io::Result<()> {
        let (file, mut chunk) = (open_regular(&self.path)?, [0; FIRST_WINDOW_BYTES as usize]);
        loop {
            let length = file.read_at(&mut chunk, start)?;
            if visit(&chunk[..length]) || length < chunk.len() || start + length as u64 >= end {
                return Ok(());
            }
            start += length as u64 - 4096;
        }
    }
}

fn seal(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; 8192];
    let length = offset.min(4096) as usize;
    file.read_exact_at(&mut bytes[..length], 0)?;
    file.read_exact_at(&mut bytes[length..2 * length], offset - length as u64)?;
    Ok(hash(&bytes[..2 * length]) | 1)
}

fn lines(
    mut reader: impl BufRead,
    cursor: &mut Cursor,
    end: u64,
    parse: &mut dyn FnMut(&Object<'_>),
) -> io::Result<()> {
    let mut long = Vec::new();
    while cursor.offset < end {
        let buffer = reader.fill_buf()?;
        if let Some(length) = memchr::memchr(b'\n', buffer) {
            cursor.skipped.damaged += u64::from(!line(&buffer[..length], &mut cursor.records, parse));
            cursor.offset += length as u64 + 1;
            reader.consume(length + 1);
            continue;
        }
        long.clear();
        let mut length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut long)? as u64;
        if length == MAX_LINE_BYTES && !long.ends_with(b"\n") {
            length += reader.skip_until(b'\n')? as u64;
            cursor.skipped.damaged += 1;
        } else if long.ends_with(b"\n") || is_whole(&long) {
            cursor.skipped.damaged += u64::from(!line(&long, &mut cursor.records, parse));
        } else {
            // The client is still writing the last line. That is damage only if the file does not start with a record.
            cursor.skipped.damaged += u64::from(cursor.offset == 0 && !long.is_empty() && !long.starts_with(b"{"));
            break;
        }
        cursor.offset += length;
    }
    Ok(())
}

/// Whether a last line with no newline holds whole records.
fn is_whole(line: &[u8]) -> bool {
    let text = String::from_utf8_lossy(line);
    let mut values =
        serde_json::Deserializer::from_str(text.trim_matches(['\0', '\u{feff}'])).into_iter::<Raw>().peekable();
    values.peek().is_some() && values.all(|value| value.is_ok())
}

/// Parses the records on one line. Returns false if any part of the line was damaged.
fn line(bytes: &[u8], records: &mut u64, parse: &mut dyn FnMut(&Object<'_>)) -> bool {
    let text = std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    let mut take = |record: Object<'_>| {
        *records += 1;
        parse(&record);
    };
    if let Ok(record) = serde_json::from_str(&text) {
        take(record);
        return true;
    }
    // A crash leaves NUL padding, two records on one line, or half a record with a whole one behind it.
    let mut intact = true;
    for piece in text.split('\0').map(|piece| piece.trim_start_matches('\u{feff}')).filter(|piece| !piece.is_empty()) {
        let mut stream = serde_json::Deserializer::from_str(piece).into_iter::<Object>();
        while let Some(next) = stream.next() {
            let Ok(record) = next else {
                intact = false;
                let rest = &piece[stream.byte_offset()..];
                let mut starts = rest.match_indices("{\"").map(|(at, _)| at).filter(|&at| at > 0).take(200);
                if let Some(record) = starts.find_map(|at| serde_json::from_str(&rest[at..]).ok()) {
                    take(record);
                }
                break;
            };
            take(record);
        }
    }
    intact
}
