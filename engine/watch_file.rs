//! The format of the file in which a session's watches are stored. `notices/` acts on the watches.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use mailbox_core::internal::{Endpoint, Host, Name, SessionMailbox, WatchFile};
use mailbox_core::time::Millis;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::turn_end::TurnEndMark;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Name(WatchedName),
    Session(Endpoint),
    /// The running sessions of the repository with this git directory.
    Repository(PathBuf),
}

/// A name on this machine or on another host. A watch follows whoever holds the name at the time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Endpoint", into = "Endpoint")]
pub struct WatchedName {
    pub name: Name,
    stored: Endpoint,
}

impl WatchedName {
    pub fn new(name: Name, host: Option<&Host>) -> Result<WatchedName> {
        let here: Endpoint = name.as_str().parse()?;
        Ok(WatchedName { name, stored: host.map_or(Ok(here.clone()), |host| host.stand_in(&here))? })
    }

    /// The name as an `Endpoint`, as if it were a session's id. Another host resolves this form anew on each request.
    pub fn stored(&self) -> &Endpoint {
        &self.stored
    }
}

impl TryFrom<Endpoint> for WatchedName {
    type Error = mailbox_core::Error;

    fn try_from(stored: Endpoint) -> mailbox_core::Result<WatchedName> {
        Ok(WatchedName { name: stored.located().1.as_str().parse()?, stored })
    }
}

impl From<WatchedName> for Endpoint {
    fn from(watched: WatchedName) -> Endpoint {
        watched.stored
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Subject::Name(name) => f.write_str(&name.stored().spell_name(&name.name)),
            Subject::Session(id) => f.write_str(&id.short()),
            Subject::Repository(_) => f.write_str("@repo"),
        }
    }
}

/// For each watched session, the last turn end that was reported, or that was current when the watch began. The value
/// is `None` for a busy session.
pub type Marks = BTreeMap<Endpoint, Option<TurnEndMark>>;

/// The subjects that are watched, and the last known turn end of each session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watchlist {
    pub subjects: Vec<Subject>,
    pub marks: Marks,
    /// When a subject was last added. A session that is found later is reported only for a turn end after this time.
    pub since: Millis,
}

pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub list: Watchlist,
    /// The idempotency key and the text of a notice that `marks` already counts as reported, but that may not have been
    /// sent yet. The key prevents a second copy.
    pub unsent: Option<(String, String)>,
    #[serde(default)]
    pub told_at: Millis,
}

impl Stored {
    pub fn read(file: &WatchFile) -> Result<Stored> {
        let damaged = |error| {
            Failure::no(format!("the file of this session's watches is damaged: {error}"))
                .next("start afresh with", NextStep::StopWatching)
        };
        file.read()?.map_or(Ok(Stored::default()), |bytes| serde_json::from_slice(&bytes).map_err(damaged))
    }

    pub fn write(&self, file: &WatchFile) -> Result<()> {
        let is_empty = self.list.subjects.is_empty() && self.unsent.is_none();
        let bytes = serde_json::to_vec(self).map_err(Failure::no)?;
        Ok(file.write((!is_empty).then_some(&bytes))?)
    }
}

/// When the session was last sent a notice by its own watches.
pub fn told_at(session_mailbox: &SessionMailbox) -> Option<Millis> {
    serde_json::from_slice(&session_mailbox.notes().watches().ok()??).ok().map(|stored: Stored| stored.told_at)
}

/// The string that identifies a watch on `subject` in a proof.
pub(crate) fn proven_as(subject: &Subject) -> String {
    serde_json::to_string(subject).unwrap_or_default()
}

pub(crate) fn subjects(own: &SessionMailbox) -> Vec<String> {
    let stored = own.notes().watches().ok().flatten().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
    stored.map_or(Vec::new(), |stored| stored.list.subjects.iter().map(proven_as).collect())
}

/// Moves the watches of `old`, the session's id from before `/clear`, to `own`.
pub(crate) fn inherit(own: &SessionMailbox, old: &SessionMailbox) -> Result<()> {
    if old.notes().watches()?.is_none() {
        return Ok(());
    }
    let (from, to) = (old.notes().lock_watches(LOCK_TIMEOUT)?, own.notes().lock_watches(LOCK_TIMEOUT)?);
    let (earlier, mut stored) = (Stored::read(&from).unwrap_or_default(), Stored::read(&to)?);
    let new: Vec<Subject> =
        earlier.list.subjects.into_iter().filter(|one| !stored.list.subjects.contains(one)).collect();
    stored.list.subjects.extend(new);
    stored.list.marks.extend(earlier.list.marks);
    stored.list.since = stored.list.since.max(earlier.list.since);
    stored.told_at = stored.told_at.max(earlier.told_at);
    stored.unsent = stored.unsent.or(earlier.unsent);
    stored.write(&to)?;
    Ok(from.write(None)?)
}
