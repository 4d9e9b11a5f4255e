//! `Endpoint`: the address that mail is sent to or comes from.
//!
//! On disk and on a link, every kind of endpoint is written in the form of a session's id:
//!
//! | Endpoint | Written as |
//! |---|---|
//! | A session or a script | `8597cf76-df78-4a0e-9c1b-5d2f0e6a7b34`, `ci-bot` |
//! | The person | `human` |
//! | A session on the host `devbox` | `link---devbox---ci-bot` |
//! | The outbox for `devbox` | `link---devbox` |
//! | The process that dials the links | `link---` |

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::id::PERSON;
use crate::{Error, Host, Name, Result, SessionId};

/// The prefix of every endpoint that belongs to a link.
pub const LINK_PREFIX: &str = "link---";
/// Separates the host from the session in a far session's spelling.
/// No host's token holds three dashes, so the spelling splits in only one way.
const AFTER_HOST: &str = "---";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(from = "SessionId")]
pub enum Endpoint {
    /// An agent's session or a script on this machine.
    Session(SessionId),
    /// The person at this machine.
    Person,
    Far(Box<FarSession>),
    Outbox(Box<Outbox>),
    /// The process that dials this machine's links. The process holds a lease, and gets no mail.
    Dialler,
}

/// A session, a script or the person on another host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FarSession {
    pub host: Host,
    /// The same endpoint as `host` spells it in its own mailbox, such as `ci-bot` for `link---devbox---ci-bot`.
    pub there: Endpoint,
    spelling: SessionId,
}

/// The part of the mailbox that keeps all mail to one host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Outbox {
    pub host: Host,
    spelling: SessionId,
}

/// An address that stands for several sessions: `@all` or `@repo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Group {
    /// Every session that is running or listening.
    All,
    /// The members of `All` that work in the sender's repository.
    Repo,
}

impl Group {
    /// Parses a group as a user types it: with the `@`, in upper or lower case.
    pub fn typed(text: &str) -> Option<Group> {
        Group::named(text.strip_prefix('@')?)
    }

    pub fn named(word: &str) -> Option<Group> {
        [Group::All, Group::Repo].into_iter().find(|group| word.eq_ignore_ascii_case(group.as_str()))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Group::All => "all",
            Group::Repo => "repo",
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[doc(hidden)]
impl Host {
    pub fn outbox(&self) -> Endpoint {
        SessionId::trusted(format!("{LINK_PREFIX}{}", self.token())).into()
    }

    /// The local endpoint for the session `there` on this host: `ci-bot` on `devbox` is `link---devbox---ci-bot`. Fails
    /// if the result is too long for an id.
    pub fn stand_in(&self, there: &Endpoint) -> Result<Endpoint> {
        format!("{}{AFTER_HOST}{there}", self.outbox()).parse()
    }
}

impl Endpoint {
    /// The endpoint as it is stored.
    pub fn as_str(&self) -> &str {
        match self {
            Endpoint::Session(id) => id.as_str(),
            Endpoint::Person => PERSON,
            Endpoint::Far(far) => far.spelling.as_str(),
            Endpoint::Outbox(outbox) => outbox.spelling.as_str(),
            Endpoint::Dialler => LINK_PREFIX,
        }
    }

    /// The stored spelling as a `SessionId`, which is the type that the documented API uses for every endpoint.
    pub(crate) fn to_session_id(&self) -> SessionId {
        SessionId::trusted(self.as_str().to_owned())
    }

    pub fn is_person(&self) -> bool {
        *self == Endpoint::Person
    }

    /// Whether the endpoint belongs to a link, instead of being a session, a script or the person on this machine.
    pub fn is_link(&self) -> bool {
        match self {
            Endpoint::Session(_) | Endpoint::Person => false,
            Endpoint::Far(_) | Endpoint::Outbox(_) | Endpoint::Dialler => true,
        }
    }

    pub fn is_uuid(&self) -> bool {
        matches!(self, Endpoint::Session(id) if id.is_uuid())
    }

    /// The host that an outbox keeps mail for. `None` for any other kind of endpoint.
    pub fn outbox_of(&self) -> Option<Host> {
        if let Endpoint::Outbox(outbox) = self { Some(outbox.host.clone()) } else { None }
    }

    /// The host of a far session, and the session's endpoint on that host. `None` for any other kind of endpoint.
    pub fn far(&self) -> Option<(Host, Endpoint)> {
        if let Endpoint::Far(far) = self { Some((far.host.clone(), far.there.clone())) } else { None }
    }

    /// A far session's host and its endpoint on that host. For any other endpoint, `None` and the endpoint unchanged.
    pub fn located(&self) -> (Option<Host>, Endpoint) {
        self.far().map_or_else(|| (None, self.clone()), |(host, there)| (Some(host), there))
    }

    /// How `name`, which this endpoint holds, is typed on this machine: `@api`, or `@api@devbox`.
    pub fn spell_name(&self, name: &Name) -> String {
        self.far().map_or_else(|| format!("@{name}"), |(host, _)| format!("@{name}@{host}"))
    }

    /// The form that is printed: `8597cf76`, or `8597cf76@devbox`.
    pub fn short(&self) -> Cow<'_, str> {
        match self {
            Endpoint::Session(id) => id.short().into(),
            Endpoint::Far(far) => format!("{}@{}", far.there.short(), far.host).into(),
            Endpoint::Person | Endpoint::Outbox(_) | Endpoint::Dialler => self.as_str().into(),
        }
    }
}

impl From<SessionId> for Endpoint {
    fn from(spelling: SessionId) -> Endpoint {
        let Some(rest) = spelling.as_str().strip_prefix(LINK_PREFIX) else {
            return if spelling.as_str() == PERSON { Endpoint::Person } else { Endpoint::Session(spelling) };
        };
        if rest.is_empty() {
            Endpoint::Dialler
        } else if let Some(host) = Host::from_token(rest) {
            Endpoint::Outbox(Box::new(Outbox { host, spelling }))
        } else if let Some((host, there)) = rest.split_once(AFTER_HOST)
            && let (Some(host), Ok(there)) = (Host::from_token(host), there.parse())
        {
            Endpoint::Far(Box::new(FarSession { host, there, spelling }))
        } else {
            Endpoint::Session(spelling)
        }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Endpoint> {
        text.parse::<SessionId>().map(Endpoint::from)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Endpoints sort by their stored spelling, whatever their kind.
impl Ord for Endpoint {
    fn cmp(&self, other: &Endpoint) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Endpoint {
    fn partial_cmp(&self, other: &Endpoint) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_one_kind_of_endpoint_and_is_kept() {
        let host: Host = "dev.box".parse().unwrap();
        let script = |text: &str| Endpoint::Session(text.parse().unwrap());
        for (spelling, expected, short) in [
            ("ci-bot", script("ci-bot"), "ci-bot"),
            ("human", Endpoint::Person, "human"),
            ("Human", script("Human"), "Human"),
            ("link---", Endpoint::Dialler, "link---"),
            ("link---dev--box", host.outbox(), "link---dev--box"),
            ("link---dev--box---human", host.stand_in(&Endpoint::Person).unwrap(), "human@dev.box"),
            ("link---dev--box---a---b", host.stand_in(&script("a---b")).unwrap(), "a---b@dev.box"),
            ("link---NoHost", script("link---NoHost"), "link---NoHost"),
        ] {
            let parsed: Endpoint = serde_json::from_value(spelling.into()).unwrap();
            assert_eq!((&parsed, &*parsed.short()), (&expected, short));
            assert_eq!(serde_json::to_value(&parsed).unwrap(), spelling);
        }
        assert_eq!(host.outbox().outbox_of(), Some(host.clone()));
        assert!(host.stand_in(&script(&"x".repeat(128))).is_err());
    }
}
