//! Reading inbox and inflight files, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use crate::envelope::Line;
use crate::{Clock, Endpoint, Envelope, MAX_BODY_BYTES, Message, MessageId, ReaderId, Sender, SessionMailbox};

/// The length of the largest body in base64, plus a margin so that a body over the limit can be detected.
const MAX_LINE_BYTES: u64 = MAX_BODY_BYTES as u64 / 3 * 4 + 64;

/// The claim number (`InflightName::n`) that is used for the inbox itself, which nobody has claimed yet.
pub(crate) const UNCLAIMED: u64 = 0;

/// The name of an inflight file: `<session>.inflight.<watcher>.<n>`.
///
/// `n` is the time of the claim in microseconds, and does not change when another watcher takes the file over. So `n`
/// orders the files, and is used to derive an id for each line that a script appended with no envelope.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InflightName {
    pub n: u64,
    pub name: String,
}

impl InflightName {
    pub fn new(session: &Endpoint, watcher: &ReaderId, n: u64) -> InflightName {
        InflightName { n, name: format!("{session}.inflight.{watcher}.{n}") }
    }

    /// The number for a new claim: the current time, or one more than the `latest` claim's number if that is higher.
    pub fn number_after(latest: Option<&InflightName>, clock: &Clock) -> u64 {
        latest.map_or(0, |file| file.n.saturating_add(1)).max(clock.now_micros())
    }

    pub fn parse(name: String) -> InflightName {
        InflightName { n: name.rsplit('.').next().and_then(|n| n.parse().ok()).unwrap_or(0), name }
    }
}

pub(crate) enum LineEntry {
    /// A message, with its body if the line carries it.
    Mail {
        envelope: Box<Envelope>,
        body: Vec<u8>,
        plain: bool,
    },
    Damaged {
        id: MessageId,
        reason: &'static str,
        bytes: Vec<u8>,
    },
}

/// Whether a file can still grow. A last line with no newline may be unfinished while the file can grow,
/// and is torn once the file cannot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writers {
    MayGoOn,
    Finished,
}

pub(crate) struct Lines<'a> {
    reader: BufReader<&'a File>,
    session_mailbox: &'a SessionMailbox,
    n: u64,
    /// Where the next unread line starts.
    pub offset: u64,
    writers: Writers,
}

impl<'a> Lines<'a> {
    pub fn new(
        mut file: &'a File,
        session_mailbox: &'a SessionMailbox,
        n: u64,
        offset: u64,
        writers: Writers,
    ) -> io::Result<Self> {
        file.seek(SeekFrom::Start(offset))?;
        Ok(Lines { reader: BufReader::new(file), session_mailbox, n, offset, writers })
    }

    pub fn next(&mut self) -> io::Result<Option<LineEntry>> {
        loop {
            let mut bytes = Vec::new();
            let mut length = self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64;
            let line = match bytes.last() {
                None => return Ok(None),
                Some(b'\n') => Line::decode(&bytes),
                Some(_) if length == MAX_LINE_BYTES => {
                    length += self.reader.skip_until(b'\n')? as u64;
                    Line::Damaged("its text is over 16 MiB")
                }
                Some(_) if self.writers == Writers::Finished => Line::Damaged("it has no line end"),
                Some(_) => return Ok(None),
            };
            let start = self.offset;
            self.offset += length;
            if !bytes.trim_ascii().is_empty() {
                return Ok(Some(self.entry(line, start, bytes)));
            }
        }
    }

    fn entry(&self, line: Line, start: u64, bytes: Vec<u8>) -> LineEntry {
        let id = || {
            let hash = xxhash_rust::xxh64::xxh64(&bytes, 0);
            MessageId::derived(&format!("{} {} {start} {hash}", self.session_mailbox.session, self.n))
        };
        match line {
            Line::Enveloped(mut envelope, body) => {
                // The recipient is the session whose file holds the line.
                // An envelope is untrusted, so must not choose a path.
                envelope.to = self.session_mailbox.session.clone();
                LineEntry::Mail { envelope, body, plain: false }
            }
            Line::Plain(body) => {
                let (clock, to) = (self.session_mailbox.clock(), self.session_mailbox.session.clone());
                let modified = self.reader.get_ref().metadata().and_then(|meta| meta.modified());
                let sent_at = modified.map_or_else(|_| clock.now(), |stamp| clock.at_stamp(stamp));
                let envelope = Envelope { id: id(), ..Envelope::new(to, Sender::unidentified(), &body, sent_at) };
                LineEntry::Mail { envelope: Box::new(envelope), body, plain: true }
            }
            Line::Damaged(reason) => LineEntry::Damaged { id: id(), reason, bytes },
        }
    }
}

/// Sorts messages, given in file order, by sequence number.
/// A script's plain line has no number, and is sorted behind the lines that precede it.
pub(crate) fn sort_for_delivery(messages: &mut [Message]) {
    let mut highest = 0;
    for Message { envelope, .. } in messages.iter_mut() {
        if envelope.seq == 0 {
            envelope.seq = highest;
        }
        highest = highest.max(envelope.seq);
    }
    messages.sort_by_key(|message| message.envelope.seq);
}
