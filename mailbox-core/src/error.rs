//! What can go wrong in the mailbox. Errors carry the path; the binaries add the hint.

use std::io;
use std::path::PathBuf;

use crate::{MessageId, SessionId};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} {reason}", path.display())]
    Untrusted { path: PathBuf, reason: &'static str },
    #[error("{text:?} is not a valid {what}")]
    BadId { what: &'static str, text: String },
    #[error("{session} already has {limit} waiting")]
    Full { session: SessionId, limit: &'static str },
    #[error("too many messages to one recipient")]
    TooOften { retry_in: std::time::Duration },
    #[error("another sender has held {} for too long", path.display())]
    Busy { path: PathBuf },
    #[error("the text of message {id} is missing from the spool, or was changed there")]
    BodyLost { id: MessageId },
    /// The line was appended, could not be synced, and a watcher took it before it could be withdrawn.
    #[error("message {id} went out, but could not be synced to disk: {source}")]
    NotDurable { id: MessageId, source: Box<Error> },
}

impl Error {
    /// The operating system's reason, where there is one.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Error::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }
}

/// Turns "not found" into `None`: in a folder that others change, "already gone" is an answer.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.io_kind() == Some(io::ErrorKind::NotFound) => Ok(None),
        other => other.map(Some),
    }
}
