//! Ids. Each is validated when it is made, so any of them is safe in a path or a command line.

use std::borrow::Cow;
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

id_type!(
    /// A mailbox address: an agent session's id, or any name that a program picks.
    ///
    /// It is 1 to 128 of `A-Z a-z 0-9 _ -`, and starts with a letter or a digit.
    SessionId,
    "session id (1 to 128 of A-Z a-z 0-9 _ -, starting with a letter or digit)",
    |id| id.len() <= 128
        && id.first().is_some_and(u8::is_ascii_alphanumeric)
        && id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
);

id_type!(
    /// A message's id: 6 to 32 lower-case letters and digits.
    MessageId,
    "message id (the letters and digits after \"end of message\")",
    |id| (6..=32).contains(&id.len()) && id.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
);

id_type!(
    /// What this machine calls another that it is linked to.
    #[doc(hidden)]
    Host,
    "host name (at most 40 of a-z 0-9, with single . - _ between them)",
    |name| name.len() <= 40
        && name
            .split(|byte| b".-_".contains(byte))
            .all(|word| !word.is_empty() && word.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()))
);

/// Starts each id that belongs to a link, and ends the host in it. No host holds three dashes, so it splits one way.
const LINK: &str = "link---";
const AFTER_HOST: &str = "---";

#[doc(hidden)]
impl Host {
    /// Its spelling where a dot cannot stand: in an id, a file's stem or a NATS subject.
    pub fn token(&self) -> String {
        self.0.replace('.', "--")
    }

    pub fn from_token(token: &str) -> Option<Host> {
        token.replace("--", ".").parse().ok()
    }

    /// The part of the mailbox that keeps all mail to this host.
    pub fn outbox(&self) -> SessionId {
        SessionId(format!("{LINK}{}", self.token()))
    }

    /// The id that stands here for one of that host's sessions.
    pub fn stand_in(&self, session: &SessionId) -> Result<SessionId, Error> {
        format!("{}{AFTER_HOST}{session}", self.outbox()).parse()
    }
}

#[doc(hidden)]
impl SessionId {
    /// The address whose lease the process holds that dials this machine's links.
    pub fn dialler() -> SessionId {
        SessionId(LINK.to_owned())
    }

    /// Whether it belongs to a link, and so is no session of this machine.
    pub fn is_link(&self) -> bool {
        self.0.starts_with(LINK)
    }

    /// The host whose outbox this is.
    pub fn outbox_of(&self) -> Option<Host> {
        Host::from_token(self.0.strip_prefix(LINK)?)
    }

    /// The host and the session that this stands in for.
    pub fn far(&self) -> Option<(Host, SessionId)> {
        let (host, session) = self.0.strip_prefix(LINK)?.split_once(AFTER_HOST)?;
        Host::from_token(host).zip(session.parse().ok())
    }

    /// Its host, if that is not this machine, and its id there.
    pub fn located(&self) -> (Option<Host>, SessionId) {
        self.far().map_or_else(|| (None, self.clone()), |(host, session)| (Some(host), session))
    }

    /// How `name`, which this session holds, is written here.
    pub fn spell_name(&self, name: &SessionId) -> String {
        self.far().map_or_else(|| format!("@{name}"), |(host, _)| format!("@{name}@{host}"))
    }

    /// The address of the person at this machine.
    pub fn human() -> SessionId {
        SessionId("human".to_owned())
    }

    pub fn is_human(&self) -> bool {
        self.0 == "human"
    }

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
    pub fn short(&self) -> Cow<'_, str> {
        if let Some((host, session)) = self.far() {
            return format!("{}@{host}", session.short()).into();
        }
        Cow::Borrowed(match self.0.as_bytes().get(14) {
            _ if !self.is_uuid() => &self.0,
            Some(b'7') => &self.0[..18],
            _ => &self.0[..8],
        })
    }
}

#[doc(hidden)]
impl MessageId {
    /// Sixty random bits, which keeps ids unique across machines with no coordination.
    pub fn random() -> Self {
        Self::from_bits(getrandom::u64().unwrap_or_else(|_| {
            xxhash_rust::xxh64::xxh64(&std::process::id().to_le_bytes(), crate::time::now_micros())
        }))
    }

    /// The same id for the same `seed`, in every process and release.
    pub fn derived(seed: &str) -> Self {
        Self::from_bits(xxhash_rust::xxh64::xxh64(seed.as_bytes(), 0))
    }

    fn from_bits(bits: u64) -> Self {
        const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        Self((0..12).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect())
    }
}
