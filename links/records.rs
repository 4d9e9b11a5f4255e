//! The records that a link carries, and their encoding. Each record stands alone, and applying a record twice is
//! harmless.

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
/// A longer message or answer is sent in pieces of this size.
pub const PIECE_BYTES: usize = 64 << 10;
const MAGIC: &str = "ccmail-link/";
/// The byte that starts each record. No login banner contains this byte.
const MARK: u8 = 0x1e;
const MAX_RECORD_BYTES: usize = 256 << 10;
const MAX_HEADER_BYTES: u64 = 80;
/// How much other text, such as a login banner, may come before a record.
const MAX_NOISE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    /// The dialling host's first record. `machine` tells apart two hosts that have the same name.
    Introduce {
        name: Host,
        machine: MachineId,
        aim: Aim,
    },
    /// The serving host's answer to `Introduce`, if the dialling host is admitted.
    Ready {
        /// The serving host's name for the dialling host.
        called: Host,
        machine: MachineId,
    },
    /// The carrier (`ccmail-nats`, which relays records to and from a hub) is ready. The carrier sends this record
    /// again whenever the hub's list of hosts changes.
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
    /// Wraps a record to or from `host`, for a hub's carrier. The packet's bytes are the whole inner record, which the
    /// hub has held for `held_ms`.
    Carried {
        host: Host,
        held_ms: u64,
    },

    /// Asks for a `Pong`. `level` is what the host that sends the ping allows the host that receives the ping.
    Ping {
        nonce: Nonce,
        level: Level,
    },
    Pong {
        nonce: Nonce,
        level: Level,
    },
    /// Offers a message. The packet's bytes are the first piece of the message's body and attachments.
    Offer(Box<Offer>),
    Piece {
        id: MessageId,
        offset: usize,
    },
    /// How many bytes of a long message the receiving host has so far.
    Got {
        id: MessageId,
        bytes: usize,
    },
    Report {
        id: MessageId,
        report: Report,
    },
    /// The receiving host did not take the message, because the offering host's level is too low. `called` is the
    /// receiving host's name for the offering host.
    Barred {
        id: MessageId,
        called: Host,
    },
    /// The receiving host cannot take the message yet. `why` is the reason, or `None` if an earlier message from the
    /// same sender has not arrived.
    Deferred {
        id: MessageId,
        why: Option<String>,
    },
    /// Asks the receiving host for a `Report` on a message.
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
        /// Set if the caller is a sandboxed session. The answering host then applies the lower of this level and the
        /// calling host's level.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Level>,
    },
    /// The packet's bytes are one piece of the answer to a call. The whole answer has `total` bytes.
    Answer {
        call: CallId,
        offset: usize,
        total: usize,
    },
    /// A record that this release cannot parse, such as one from a later release.
    #[serde(other)]
    Unknown,
}

/// What a connection is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// To test the connection before the link is saved.
    Trial,
    Mail,
}

/// A message's envelope, with durations in place of times, since no two clocks are compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub id: MessageId,
    pub route: FarRoute,
    pub from: Sender,
    /// The same sender's previous message, which the receiving host has to take first.
    pub after: Option<MessageId>,
    /// Whether the message goes ahead of earlier mail from the same sender that was answered with `Barred`. This is
    /// allowed only while the offering host's level is still too low for that mail.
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
    /// Whether the sender is a sandboxed session that may only reply, and so does not get the offering host's level.
    #[serde(default)]
    pub confined: bool,
    /// Whether the receiving host may already have shown the message, and no longer remembers doing so.
    pub maybe_shown: bool,
}

/// A record, with the raw bytes that follow the record's JSON.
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

    /// The next record, or `None` at the end of the input. After an error, no more can be read from the input.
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

/// Skips to the next record, and returns the part of the record's header that follows [`MAGIC`].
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
