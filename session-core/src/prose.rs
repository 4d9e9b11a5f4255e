//! The binary format in which the cache keeps a transcript's turns.

use crate::conversation::Turn;
use crate::event::Role;
use crate::sieve;

const ROLES: [Role; 6] = [Role::Human, Role::Assistant, Role::Peer, Role::Tool, Role::Notice, Role::Sent];

/// A transcript's turns, still encoded. Each turn is four 64-bit words (flags, time, anchor and text length), then its
/// text, and then its recipients in JSON if it has any.
pub struct Prose(pub(crate) Vec<u8>);

struct EncodedTurn<'a> {
    /// The low byte is twice the role, plus 1 if the turn is abandoned. The higher bytes are the length of
    /// `recipients`.
    flags: u64,
    time: u64,
    anchor: u64,
    text: &'a [u8],
    recipients: &'a [u8],
}

impl EncodedTurn<'_> {
    fn decode(self) -> Option<Turn> {
        Some(Turn {
            role: *ROLES.get(usize::from(self.flags as u8 / 2))?,
            text: String::from_utf8_lossy(self.text).into_owned(),
            time: (self.time != 0).then_some(self.time),
            abandoned: self.flags % 2 == 1,
            recipients: if self.recipients.is_empty() { None } else { serde_json::from_slice(self.recipients).ok() },
            anchor: (self.anchor != 0).then_some(self.anchor),
        })
    }
}

impl Prose {
    pub(crate) fn encode(turns: &[Turn]) -> Prose {
        let mut bytes = Vec::with_capacity(turns.iter().map(|turn| turn.text.len() + 32).sum());
        for turn in turns {
            let recipients = turn.recipients.as_ref().and_then(|all| serde_json::to_vec(all).ok()).unwrap_or_default();
            let flags = (recipients.len() as u64) << 8 | (turn.role as u64 * 2 + u64::from(turn.abandoned));
            let words = [flags, turn.time.unwrap_or(0), turn.anchor.unwrap_or(0), turn.text.len() as u64];
            bytes.extend(words.map(u64::to_le_bytes).as_flattened());
            bytes.extend(turn.text.as_bytes());
            bytes.extend(recipients);
        }
        Prose(bytes)
    }

    fn encoded_turns(&self) -> impl Iterator<Item = EncodedTurn<'_>> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (head, tail) = rest.split_first_chunk::<32>()?;
            let [flags, time, anchor, length] = std::array::from_fn(|at| u64::from_le_bytes(head.as_chunks().0[at]));
            let (text, tail) = tail.split_at_checked(length as usize)?;
            let (recipients, tail) = tail.split_at_checked((flags >> 8) as usize)?;
            rest = tail;
            Some(EncodedTurn { flags, time, anchor, text, recipients })
        })
    }

    /// Decodes the turns whose UTF-8 text `wanted` accepts. The other turns are never copied.
    pub fn turns(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<Turn> {
        self.encoded_turns().filter(|turn| wanted(turn.text)).map_while(EncodedTurn::decode).collect()
    }

    pub(crate) fn sieve(&self) -> Vec<u8> {
        sieve::of(self.encoded_turns().filter_map(|turn| std::str::from_utf8(turn.text).ok()), self.0.len())
    }
}
