//! A type for each kind of id and name. Values are validated on creation, so they are safe in a path or a command line.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use crate::Error;

/// The id and the name that are reserved for the person at this machine.
pub(crate) const PERSON: &str = "human";

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $what:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The id as it is written.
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

/// Defines a type of id that is drawn at random, and has the same form as a message's id.
macro_rules! token_type {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        id_type!($(#[$doc])* $name, $what, is_token);

        #[doc(hidden)]
        impl $name {
            pub fn random() -> Self {
                Self(random_token())
            }
        }
    };
}

fn is_word(text: &[u8]) -> bool {
    text.len() <= 128
        && text.first().is_some_and(u8::is_ascii_alphanumeric)
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
}

fn is_token(text: &[u8]) -> bool {
    (6..=32).contains(&text.len()) && text.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

id_type!(
    /// A mailbox address: an agent session's id, or any name that a program picks.
    ///
    /// An id is 1 to 128 of `A-Z a-z 0-9 _ -`, and starts with a letter or a digit.
    SessionId,
    "session id (1 to 128 of A-Z a-z 0-9 _ -, starting with a letter or digit)",
    is_word
);

id_type!(
    /// A name that one session holds at a time, such as `api`. People type the name with an `@`.
    #[doc(hidden)]
    Name,
    "name (1 to 128 of a-z 0-9 _ -, starting with a letter or digit)",
    is_word
);

token_type!(
    /// A message's id: 6 to 32 lower-case letters and digits.
    MessageId,
    "message id (the letters and digits after \"end of message\")"
);

token_type!(
    /// The id that all the messages of one send to several recipients share.
    #[doc(hidden)]
    SendId,
    "send id"
);

token_type!(
    /// Identifies one run of a watcher, or of a command that shows mail.
    /// The run's lease, pushes and inflight files carry this id.
    #[doc(hidden)]
    ReaderId,
    "reader id"
);

token_type!(
    /// Identifies one call from a command to another host.
    #[doc(hidden)]
    CallId,
    "call id"
);

token_type!(
    /// Pairs a link's ping with the pong that answers it.
    #[doc(hidden)]
    Nonce,
    "nonce"
);

token_type!(
    /// Tells apart two machines that have the same host name.
    #[doc(hidden)]
    MachineId,
    "machine id"
);

id_type!(
    /// This machine's name for a linked machine.
    #[doc(hidden)]
    Host,
    "host name (at most 40 of a-z 0-9, with single . - _ between them)",
    |name| name.len() <= 40
        && name
            .split(|byte| b".-_".contains(byte))
            .all(|word| !word.is_empty() && word.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()))
);

#[doc(hidden)]
impl Host {
    /// The host's name with `--` for each dot, for places that allow no dot: an id, a file's stem or a NATS subject.
    pub fn token(&self) -> String {
        self.0.replace('.', "--")
    }

    pub fn from_token(token: &str) -> Option<Host> {
        token.replace("--", ".").parse().ok()
    }
}

#[doc(hidden)]
impl Name {
    /// Parses a name as a user types it: with or without the `@`, in upper or lower case.
    pub fn typed(text: &str) -> Result<Name, Error> {
        text.strip_prefix('@').unwrap_or(text).to_ascii_lowercase().parse()
    }

    /// The reserved name of the person at this machine.
    pub fn person() -> Name {
        Name(PERSON.to_owned())
    }

    pub fn is_person(&self) -> bool {
        self.0 == PERSON
    }
}

#[doc(hidden)]
impl SessionId {
    pub fn is_uuid(&self) -> bool {
        let is_expected = |(at, byte): (usize, u8)| match at {
            8 | 13 | 18 | 23 => byte == b'-',
            _ => byte.is_ascii_hexdigit(),
        };
        self.0.len() == 36 && self.0.bytes().enumerate().all(is_expected)
    }

    /// The id as it is printed. A UUID is cut to 8 characters, or to 18 if it is time-ordered (version 7), which keeps
    /// the whole timestamp and 12 random bits. Any other id is printed whole.
    pub fn short(&self) -> &str {
        match self.0.as_bytes().get(14) {
            _ if !self.is_uuid() => &self.0,
            Some(b'7') => &self.0[..18],
            _ => &self.0[..8],
        }
    }

    /// Makes an id without validation. The caller guarantees that `text` is a valid id.
    pub(crate) fn trusted(text: String) -> SessionId {
        SessionId(text)
    }
}

impl MessageId {
    pub(crate) fn derived(seed: &str) -> MessageId {
        MessageId(derived_token(seed))
    }
}

#[doc(hidden)]
impl SendId {
    pub fn derived(seed: &str) -> SendId {
        SendId(derived_token(seed))
    }
}

impl ReaderId {
    /// Stands for a reader on another host, whose id this machine never learns.
    pub(crate) fn unknown() -> ReaderId {
        ReaderId(derived_token(""))
    }
}

/// A token of 60 random bits, which is enough to be unique across machines with no coordination.
pub fn random_token() -> String {
    let from_process = |_| xxh64(&std::process::id().to_le_bytes(), crate::Clock::default().now_micros());
    token_of(getrandom::u64().unwrap_or_else(from_process))
}

/// The same token for the same `seed`, in every process and release.
pub fn derived_token(seed: &str) -> String {
    token_of(xxh64(seed.as_bytes(), 0))
}

fn token_of(bits: u64) -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    (0..12).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect()
}
