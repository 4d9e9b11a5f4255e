//! A message's envelope, and how an envelope is encoded as one base64 line of an inbox.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use crate::time::Millis;
use crate::{Attachment, BadBody, Endpoint, FarRoute, Group, Host, MessageId, Name, SendId, text};

/// Starts every envelope. No plain text starts with a record separator, so even a torn envelope is recognised.
const MAGIC: &str = "\x1eccmail/1 ";

/// A body up to this size is carried in the inbox line too, so that syncing the inbox alone makes the message durable.
pub(crate) const MAX_CARRIED_BYTES: usize = 8 * 1024;

/// Who a message says it is from. Any process of the same OS user can claim to be any sender.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    /// The reply address.
    pub id: Option<Endpoint>,
    pub label: String,
    pub agent: Option<String>,
    /// The `@names` that the sender held at the time of sending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<Name>,
    /// The host that the message came from, if the message came over a link. The receiving side fills in this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
}

impl Sender {
    /// Whether the sender claims to be the person at this machine.
    pub fn is_person(&self) -> bool {
        self.id.as_ref().is_some_and(Endpoint::is_person)
    }

    /// The sender of a script's plain line.
    pub fn unidentified() -> Sender {
        Sender { label: "an unidentified sender".to_owned(), ..Sender::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Mail,
    /// Tests a channel. A ping is never pushed twice.
    Ping,
    /// Written by ccmail itself. A notice never causes another notice.
    Notice,
}

/// What the sender's command is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Seen,
    Answer,
}

/// One send to a whole group. Each recipient gets a separate message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Broadcast {
    /// The id that all the messages of the broadcast share.
    pub id: SendId,
    pub group: Group,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub id: MessageId,
    pub to: Endpoint,
    pub from: Sender,
    pub sent_at: Millis,
    /// The sequence number, which gives the order of delivery.
    /// The number rises with each send to this recipient, even when the clock steps back.
    pub seq: u64,
    pub size: u64,
    /// XXH64 of the body.
    pub hash: u64,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub re: Option<MessageId>,
    /// The first message of the conversation that this message continues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<MessageId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Awaited>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    /// The `@name` that the message was addressed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The session that the message was meant for, if the message was forwarded or moved from that session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub formerly_to: Option<Endpoint>,
    /// The message's position in a chain of messages that caused nothing but more messages. Used to detect loops.
    #[serde(default)]
    pub hops: u32,
    /// Whether `hops` is high enough to warn the recipient of a possible loop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub looping: bool,
    /// How many times the message has moved to another session.
    /// Of two records of one message, the record with more moves is the later.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub moves: u32,
    /// When the body's file was created, in nanoseconds since the Unix epoch. If the file now has a different creation
    /// time, the mailbox was restored from a copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spooled_ns: Option<u64>,
    /// Whether the message must not start a turn, and so waits for a turn that runs anyway.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quiet: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broadcast: Option<Broadcast>,
    /// The id that all the messages of one send to several recipients share. A broadcast uses `broadcast` instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<SendId>,
    /// The recipient on the other host, if `to` is a host's outbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub far: Option<FarRoute>,
    /// How long the message had been on its way from another host when it reached this machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub travelled_ms: Option<u64>,
    /// Whether the message may have come over the link before and been shown, although no trace of that is left here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub maybe_shown: bool,
    /// Whether the sender was unable to write a proof for the message, as in a sandbox. False proves nothing, since a
    /// sandbox can write any envelope.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confined: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Envelope {
    pub fn new(to: Endpoint, from: Sender, body: &[u8], sent_at: Millis) -> Envelope {
        Envelope {
            id: MessageId::random(),
            to,
            from,
            sent_at,
            seq: 0,
            size: body.len() as u64,
            hash: xxh64(body, 0),
            kind: Kind::Mail,
            re: None,
            thread: None,
            awaited: None,
            expires_at: None,
            name: None,
            formerly_to: None,
            hops: 0,
            looping: false,
            moves: 0,
            spooled_ns: None,
            quiet: false,
            attachments: Vec::new(),
            broadcast: None,
            copy_of: None,
            far: None,
            travelled_ms: None,
            maybe_shown: false,
            confined: false,
        }
    }

    /// The total size of the message's body and attachments, in bytes.
    pub fn weight(&self) -> u64 {
        self.attachments.iter().fold(self.size, |bytes, attachment| bytes.saturating_add(attachment.size))
    }

    pub fn describes(&self, body: &[u8]) -> bool {
        self.size == body.len() as u64 && self.hash == xxh64(body, 0)
    }

    /// The inbox line, with its newline.
    pub(crate) fn line(&self, body: &[u8]) -> String {
        let mut payload = json(self);
        payload.push(b'\n');
        if body.len() <= MAX_CARRIED_BYTES {
            payload.extend_from_slice(body);
        }
        let head = format!("{MAGIC}{:016x} ", xxh64(&payload, 0));
        STANDARD.encode([head.as_bytes(), &payload].concat()) + "\n"
    }
}

/// Serialises one of this crate's own types as JSON, which cannot fail for those types.
pub(crate) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// What one inbox line holds.
pub(crate) enum Line {
    /// A message from ccmail. The body is empty if it was too large for the line, and so is only in the spool.
    Enveloped(Box<Envelope>, Vec<u8>),
    /// Text that a script appended.
    Plain(Vec<u8>),
    Damaged(&'static str),
}

impl Line {
    pub fn decode(line: &[u8]) -> Line {
        let Ok(bytes) = STANDARD.decode(line.trim_ascii()) else { return Line::Damaged("it is not whole base64") };
        if bytes.first() != MAGIC.as_bytes().first() {
            return match text::check(&bytes) {
                Err(BadBody::TooLarge) => Line::Damaged("its text is over 16 MiB"),
                Ok(()) if !text::is_noise(&bytes) => Line::Plain(bytes),
                _ => Line::Damaged("it does not hold text"),
            };
        }
        match bytes.strip_prefix(MAGIC.as_bytes()).map(Line::open) {
            Some(Some(line)) => line,
            Some(None) => Line::Damaged("it fails its checksum"),
            None => Line::Damaged("it is cut short, or from a newer ccmail"),
        }
    }

    fn open(sealed: &[u8]) -> Option<Line> {
        let (sum, payload) = sealed.split_at_checked(17)?;
        if sum != format!("{:016x} ", xxh64(payload, 0)).as_bytes() {
            return None;
        }
        let (head, body) = payload.split_at(payload.iter().position(|&byte| byte == b'\n')?);
        Some(Line::Enveloped(serde_json::from_slice(head).ok()?, body[1..].to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_prefix_of_a_line_reads_as_mail() {
        let envelope = Envelope::new("bob".parse().unwrap(), Sender::default(), b"hello there", 0);
        let line = envelope.line(b"hello there");
        assert!(
            matches!(Line::decode(line.as_bytes()), Line::Enveloped(e, body) if *e == envelope && body == b"hello there")
        );
        for cut in 1..line.len() - 1 {
            assert!(matches!(Line::decode(&line.as_bytes()[..cut]), Line::Damaged(_)), "cut at {cut}");
        }
    }
}
