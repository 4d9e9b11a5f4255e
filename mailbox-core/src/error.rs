//! What can go wrong in the mailbox. Errors carry the path; the binaries add the hint.

use std::io;
use std::path::PathBuf;

use crate::{MessageId, SessionId, State};

/// The result of a call to the mailbox.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. A send that fails has sent nothing, unless the error is [`Error::NotDurable`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Error {
    /// The file or folder at `path` could not be used.
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// The file or folder at `path` may have been planted or tampered with, and was not used.
    #[error("{} {reason}", path.display())]
    Untrusted { path: PathBuf, reason: Distrust },
    /// `text` is not a valid id of the kind that `what` describes.
    #[error("{text:?} is not a valid {what}")]
    BadId { what: &'static str, text: String },
    /// The body cannot be sent.
    #[error(transparent)]
    BadBody(#[from] BadBody),
    /// `session` has reached the limit on waiting mail.
    #[error("{session} already has {limit} waiting")]
    Full { session: SessionId, limit: &'static str },
    /// The key belongs to message `id`, which has another body or other attachments, or replies to another message.
    #[error("this key was used for a different message, {id}, so this one was not sent")]
    KeyOfOther { id: MessageId },
    /// The key belongs to message `id`, which was cancelled or refused.
    #[error("this key was used for {id}, which is {state}, so nothing was sent")]
    KeyOfWithdrawn { id: MessageId, state: State },
    /// The mailbox knows no address `session`.
    #[error("no session has the whole id {session}")]
    NoSuchSession { session: SessionId },
    /// The file system ignores case, so `session` would share its mail with `known`.
    #[error("{session} differs from {known} only by case, which this file system ignores")]
    CaseClash { session: SessionId, known: SessionId },
    /// The mailbox at `path`, or a receiver's part of it, was deleted or replaced since it was opened.
    #[error("{} was deleted or replaced: open it again", path.display())]
    Gone { path: PathBuf },
    /// No session holds `@name`.
    #[error("no session has the name @{name}")]
    NoSuchName { name: SessionId },
    /// Message `id` never existed, or has been pruned.
    #[error("there is no message {id}")]
    NoSuchMessage { id: MessageId },
    /// The mail of `session` belongs to an agent's watcher, or another reader has taken over from this receiver.
    #[error("the mail of {session} is another watcher's")]
    Taken { session: SessionId },
    /// Another process, which may have been stopped, holds the lock on `path`.
    #[error("another process has held {} for too long", path.display())]
    Busy { path: PathBuf },
    /// The text of message `id` is missing from the disk, or was changed on the disk.
    #[error("the text of message {id} is missing from the spool, or was changed there")]
    BodyLost { id: MessageId },
    /// Message `id` went out, and may not survive power loss. Do not send the message again.
    #[error("message {id} went out, but could not be synced to disk: {source}")]
    NotDurable { id: MessageId, source: Box<Error> },
    #[doc(hidden)]
    #[error("too many messages to one recipient")]
    TooOften { retry_in: std::time::Duration },
    #[doc(hidden)]
    #[error("{} cannot be claimed, so a script's message in it has no lasting id", path.display())]
    Unclaimed { path: PathBuf },
    #[doc(hidden)]
    #[error("message {id} has {parts} part{}", if *parts == 1 { "" } else { "s" })]
    NoSuchPart { id: MessageId, parts: usize },
}

/// Why a file or folder of the mailbox is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Distrust {
    /// The file or folder belongs to another user.
    #[error("belongs to another user")]
    OtherOwner,
    /// Other users can write the file or folder.
    #[error("can be written by other users")]
    WritableByOthers,
    /// The path is a symlink, which could lead out of the mailbox.
    #[error("is a symlink")]
    Symlink,
    /// The path should be a regular file, but is a FIFO, a device or a folder.
    #[error("is not a regular file")]
    NotAFile,
}

/// Why some bytes cannot be a message's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadBody {
    /// The body holds nothing but white space.
    #[error("the message is empty")]
    Empty,
    /// The body holds a NUL character.
    #[error("the message is binary data, not text")]
    Binary,
    /// The body is over 16 MiB.
    #[error("the message is over 16 MiB")]
    TooLarge,
}

impl Error {
    /// The kind of the underlying I/O error. `None` for any error but `Error::Io`.
    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Error::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }
}

/// Turns "not found" into `None`. Other processes rename and delete the mailbox's files, so a missing file is normal.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.io_kind() == Some(io::ErrorKind::NotFound) => Ok(None),
        other => other.map(Some),
    }
}
