//! Ids. Each is validated when it is made, so any of them is safe in a path or a command line.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $what:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(text: String) -> Result<Self, Error> {
                let valid: fn(&[u8]) -> bool = $valid;
                if valid(text.as_bytes()) {
                    Ok(Self(text))
                } else {
                    Err(Error::BadId { what: $what, text: text.chars().take(140).collect() })
                }
            }
        }

        impl FromStr for $name {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self, Error> {
                Self::try_from(text.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id_type!(
    /// A mailbox address: an agent session's id, or any name that a script picks.
    SessionId,
    "session id (1 to 128 of A-Z a-z 0-9 _ -, starting with a letter or digit)",
    |id| id.len() <= 128
        && id.first().is_some_and(u8::is_ascii_alphanumeric)
        && id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
);

id_type!(
    /// A message's id. Digests and watchers are named the same way.
    MessageId,
    "message id (the letters and digits after \"end of message\")",
    |id| (6..=32).contains(&id.len()) && id.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
);

impl SessionId {
    pub fn is_uuid(&self) -> bool {
        let dash = |at| matches!(at, 8 | 13 | 18 | 23);
        self.0.len() == 36
            && self
                .0
                .bytes()
                .enumerate()
                .all(|(at, byte)| if dash(at) { byte == b'-' } else { byte.is_ascii_hexdigit() })
    }

    /// The prefix that is printed. A time-ordered UUID keeps its whole timestamp and 12 random bits.
    pub fn short(&self) -> &str {
        match self.0.as_bytes().get(14) {
            _ if !self.is_uuid() => &self.0,
            Some(b'7') => &self.0[..18],
            _ => &self.0[..8],
        }
    }
}

impl MessageId {
    /// Sixty random bits, which keeps ids unique across machines with no coordination.
    pub fn random() -> Self {
        Self::from_bits(getrandom::u64().unwrap_or_else(|_| {
            xxhash_rust::xxh64::xxh64(&std::process::id().to_le_bytes(), crate::time::now_micros())
        }))
    }

    /// The same id for the same `seed`, in every process and release.
    pub(crate) fn derived(seed: &str) -> Self {
        Self::from_bits(xxhash_rust::xxh64::xxh64(seed.as_bytes(), 0))
    }

    fn from_bits(bits: u64) -> Self {
        const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        Self((0..12).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect())
    }
}
