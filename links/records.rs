//! What a link carries. Each record stands alone, and applying one twice is harmless.

use std::io::{self, BufRead, Read};

use engine::failure::Failure;
use engine::hosts::requests::Request;
use engine::hosts::settings::{HubHosts, Level};
use mailbox_core::MessageId;
use mailbox_core::internal::{
    Attachment, Awaited, Broadcast, CallId, Endpoint, FarRoute, Host, MachineId, Nonce, Recall, Report, SendId, Sender,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

pub const VERSION: u32 = 1;
/// Whatever is longer crosses in pieces of this size.
pub const PIECE_BYTES: usize = 64 << 10;
const MAGIC: &str = "ccmail-link/";
/// It starts each record, and is in no banner.
const MARK: u8 = 0x1e;
const MAX_RECORD_BYTES: usize = 256 << 10;
const MAX_HEADER_BYTES: u64 = 80;
/// How much may stand before a record, as a login banner does.
const MAX_NOISE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    /// The dialler's first record. `machine` tells two hosts of one name apart.
    Introduce {
        name: Host,
        machine: MachineId,
        aim: Aim,
    },
    /// The far side's answer to that.
    Ready {
        /// What it calls the dialler.
        called: Host,
        machine: MachineId,
    },
    /// A hub's carrier is ready. It says so again whenever the hosts change.
    Joined(HubHosts),
    Rejected {
        why: String,
        fix: String,
    },
    /// Tells a hub's carrier how to connect. The invite is in the bytes.
    Join {
        machine: MachineId,
        aim: Aim,
    },
    /// To or from a hub's carrier. The bytes are a whole record, which the hub has held for `held_ms`.
    Carried {
        host: Host,
        held_ms: u64,
    },

    /// `level` is what its sender allows its receiver.
    Ping {
        nonce: Nonce,
        level: Level,
    },
    Pong {
        nonce: Nonce,
        level: Level,
    },
    /// The bytes are the first piece of the body and the attachments.
    Offer(Box<Offer>),
    Piece {
        id: MessageId,
        offset: usize,
    },
    /// How much of a long message has come.
    Got {
        id: MessageId,
        bytes: usize,
    },
    Report {
        id: MessageId,
        report: Report,
    },
    /// Its level is too low. `called` is its name there.
    Barred {
        id: MessageId,
        called: Host,
    },
    /// It cannot be taken yet: for this reason, or else because an earlier one has not come.
    Deferred {
        id: MessageId,
        why: Option<String>,
    },
    /// Asks for a report.
    Query {
        id: MessageId,
        to: Endpoint,
    },
    Lost {
        id: MessageId,
    },
    Recall {
        id: MessageId,
        to: Endpoint,
        recall: Recall,
        maybe_shown: bool,
    },
    Call {
        call: CallId,
        request: Request,
        /// The level to answer at, if that is lower than the host's: the caller is a sandbox there.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Level>,
    },
    /// The bytes are a piece of the answer, which has `total`.
    Answer {
        call: CallId,
        offset: usize,
        total: usize,
    },
    /// A record from a later release.
    #[serde(other)]
    Unknown,
}

/// What a connection is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// To try it, before a link is saved.
    Trial,
    Mail,
}

/// A message's envelope, with durations in place of times, since no two clocks are compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub id: MessageId,
    pub route: FarRoute,
    pub from: Sender,
    /// Its sender's previous message, which has to be taken first.
    pub after: Option<MessageId>,
    /// Whether it overtakes mail of its sender that was barred, which it may only while that is still so.
    pub overtakes: bool,
    pub size: usize,
    pub attachments: Vec<Attachment>,
    /// XXH64 of the body and the attachments together.
    pub hash: u64,
    pub age_ms: u64,
    pub ttl_ms: Option<u64>,
    pub re: Option<MessageId>,
    pub thread: Option<MessageId>,
    pub awaited: Option<Awaited>,
    pub hops: u32,
    pub looping: bool,
    pub quiet: bool,
    pub broadcast: Option<Broadcast>,
    pub copy_of: Option<SendId>,
    /// Whether it is from a sandbox that may only reply, and so does not have the level of its host.
    #[serde(default)]
    pub confined: bool,
    /// Whether the receiver may have shown it, and forgotten that.
    pub maybe_shown: bool,
}

/// A record with its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub record: Record,
    pub bytes: Vec<u8>,
}

impl From<Record> for Packet {
    fn from(record: Record) -> Packet {
        Packet { record, bytes: Vec::new() }
    }
}

impl Record {
    pub fn rejection(failure: &Failure) -> Record {
        Record::Rejected { why: failure.message.clone(), fix: failure.first_text_hint().unwrap_or_default() }
    }
}

impl Packet {
    pub fn encode(&self) -> Vec<u8> {
        let content = [&serde_json::to_vec(&self.record).unwrap_or_default()[..], b"\n", &self.bytes].concat();
        let header = format!("{MAGIC}{VERSION} {} {:016x}\n", content.len(), xxh64(&content, 0));
        [&[MARK], header.as_bytes(), &content].concat()
    }

    /// The next record, or `None` at the end of the input. An error leaves the input of no use.
    pub fn read(input: &mut impl BufRead) -> io::Result<Option<Packet>> {
        let Some(header) = next_header(input)? else { return Ok(None) };
        let fields: Vec<&str> = header.split(' ').collect();
        if fields[0] != VERSION.to_string() {
            let theirs = fields[0].parse::<u32>().map_err(|_| invalid("it sent a damaged record"))?;
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!("it speaks version {theirs} of the link, and this ccmail version {VERSION}"),
            ));
        }
        let [_, length, checksum] = fields[..] else { return Err(invalid("it sent a damaged record")) };
        let length = length.parse().ok().filter(|&length| length <= MAX_RECORD_BYTES);
        let mut content = vec![0; length.ok_or_else(|| invalid("it sent a record of over 256 KiB"))?];
        input.read_exact(&mut content)?;
        if format!("{:016x}", xxh64(&content, 0)) != checksum {
            return Err(invalid("it sent a damaged record"));
        }
        let end = content.iter().position(|&byte| byte == b'\n').unwrap_or(content.len());
        // One record that cannot be understood must not stop the others.
        let record = serde_json::from_slice(&content[..end]).unwrap_or(Record::Unknown);
        Ok(Some(Packet { record, bytes: content.split_off(content.len().min(end + 1)) }))
    }
}

/// Skips to the next record, and returns its header from the version on.
fn next_header(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut noise = Vec::new();
    while noise.len() < MAX_NOISE_BYTES {
        let room = (MAX_NOISE_BYTES - noise.len()) as u64;
        if input.take(room).read_until(MARK, &mut noise)? == 0 {
            return Ok(None);
        }
        let mut line = Vec::new();
        input.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line)?;
        match line.strip_prefix(MAGIC.as_bytes()).and_then(|header| header.strip_suffix(b"\n")) {
            Some(header) => return Ok(Some(String::from_utf8_lossy(header).into_owned())),
            None => noise.extend(line),
        }
    }
    Err(invalid("it sent 64 KiB that hold no record"))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn piece(bytes: Vec<u8>) -> Packet {
        Packet { record: Record::Piece { id: "abcdef".parse().unwrap(), offset: 7 }, bytes }
    }

    fn all_of(mut input: &[u8]) -> Vec<Packet> {
        std::iter::from_fn(|| Packet::read(&mut input).ok()?).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_record_comes_back_from_behind_a_banner(banner in "[ -~\n]{0,200}", bytes: Vec<u8>) {
            let packet = piece(bytes);
            let input = [banner.as_bytes(), &packet.encode(), &packet.encode()].concat();
            prop_assert_eq!(all_of(&input), vec![packet; 2]);
        }

        #[test]
        fn damage_never_gives_another_record(bytes: Vec<u8>, edits: Vec<(prop::sample::Index, Option<u8>)>) {
            let packet = piece(bytes);
            let mut input = packet.encode().repeat(3);
            for (place, byte) in edits.into_iter().take(4) {
                let at = place.index(input.len());
                input.splice(at..=at, byte);
            }
            prop_assert!(all_of(&input).iter().all(|found| *found == packet));
        }

        #[test]
        fn a_sound_frame_around_anything_is_one_record(
            kind in "offer|piece|report|call|answer|ready|recall|[a-z]{3}",
            rest in r#"(,"(id|route|report|request|offset|hosts|to)":(null|-1|1e99|"\.\./x"|"abcdef"|\[\[\[\]\]\]|\{\})){0,5}[}\n ]{0,2}"#,
        ) {
            let content = format!(r#"{{"record":"{kind}"{rest}"#);
            let input = format!("\x1e{MAGIC}1 {} {:016x}\n{content}", content.len(), xxh64(content.as_bytes(), 0));
            prop_assert_eq!(all_of(input.as_bytes()).len(), 1);
        }
    }

    #[test]
    fn endless_input_and_another_version_are_errors() {
        let error = |start: &'static [u8], filler: u8| {
            Packet::read(&mut io::BufReader::new(start.chain(io::repeat(filler))))
                .expect_err("it is no record")
                .to_string()
        };
        assert!(error(b"", b'x').contains("no record") && error(b"", MARK).contains("no record"));
        assert!(error(b"\x1eccmail-link/1 99999999999 0\n", 0).contains("over 256 KiB"));
        assert!(error(b"\x1eccmail-link/2 any shape at all\n", 0).contains("version 2"));
    }
}
