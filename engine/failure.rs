//! The engine's error type. A `Failure` has a kind, a message, and hints on what to do next.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use mailbox_core::Distrust;

use crate::next_step::NextStep;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The request was refused or failed, something was not found, or the answer is "no". Nothing was sent.
    No,
    Usage,
    CannotTell,
    /// The message was sent, but what the command waited for did not happen.
    Unmet,
    /// The reader of the output closed the pipe, as `head` does. This is not an error to report.
    ReaderGone,
}

/// What to do about a failure. A front end puts each hint into words.
#[derive(Clone, Debug)]
pub enum Hint {
    /// Advice that is the same in every front end.
    Text(String),
    /// A next step, after the words that introduce the step, such as "list the sessions with".
    Next(String, NextStep),
    FreeSpace,
    MakeWritable,
    RunDoctor,
    MakePrivate(PathBuf),
    UseOwnMailbox,
    RemovePlanted(PathBuf),
    EndStoppedProcess,
}

impl Hint {
    pub fn next(purpose: impl Display, step: NextStep) -> Hint {
        Hint::Next(purpose.to_string(), step)
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub hints: Vec<Hint>,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    fn new(kind: FailureKind, message: impl Display) -> Failure {
        Failure { kind, message: message.to_string(), hints: Vec::new() }
    }

    pub fn no(message: impl Display) -> Failure {
        Failure::new(FailureKind::No, message)
    }

    pub fn usage(message: impl Display) -> Failure {
        Failure::new(FailureKind::Usage, message)
    }

    pub fn cannot_tell(message: impl Display) -> Failure {
        Failure::new(FailureKind::CannotTell, message)
    }

    pub fn unmet(message: impl Display) -> Failure {
        Failure::new(FailureKind::Unmet, message)
    }

    /// A failure to use the file at `path`.
    pub fn at(path: &std::path::Path) -> impl Fn(io::Error) -> Failure {
        move |error| Failure::no(format!("{}: {error}", path.display()))
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Failure {
        self.hints([hint])
    }

    #[must_use]
    pub fn hints(mut self, hints: impl IntoIterator<Item = impl Display>) -> Failure {
        self.hints.extend(hints.into_iter().map(|hint| Hint::Text(hint.to_string())));
        self
    }

    #[must_use]
    pub fn next(mut self, purpose: impl Display, step: NextStep) -> Failure {
        self.hints.push(Hint::next(purpose, step));
        self
    }

    /// The same failure with no hints, for a command to which the hints do not apply.
    #[must_use]
    pub fn without_hints(self) -> Failure {
        Failure { hints: Vec::new(), ..self }
    }

    /// The first hint that is plain text. Another host can only be sent a hint as text.
    pub fn first_text_hint(&self) -> Option<String> {
        self.hints.iter().find_map(|hint| if let Hint::Text(text) = hint { Some(text.clone()) } else { None })
    }

    #[must_use]
    pub fn into_unmet(self) -> Failure {
        Failure { kind: FailureKind::Unmet, ..self }
    }
}

/// For errors in writing a command's output. A broken pipe only means that the reader has read enough.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        if error.kind() == ErrorKind::BrokenPipe {
            Failure::new(FailureKind::ReaderGone, "")
        } else {
            Failure::no(error)
        }
    }
}

impl From<session_core::ReadError> for Failure {
    fn from(error: session_core::ReadError) -> Failure {
        Failure::no(error)
    }
}

impl From<mailbox_core::Error> for Failure {
    fn from(error: mailbox_core::Error) -> Failure {
        use mailbox_core::Error;
        let kind = if matches!(error, Error::NotDurable { .. }) { FailureKind::Unmet } else { FailureKind::No };
        let message = error.to_string();
        let hint = match error {
            Error::Io { source, .. } => Some(match source.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Hint::FreeSpace,
                ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => Hint::MakeWritable,
                _ => Hint::RunDoctor,
            }),
            Error::Untrusted { path, reason: Distrust::WritableByOthers } => Some(Hint::MakePrivate(path)),
            Error::Untrusted { reason: Distrust::OtherOwner, .. } => Some(Hint::UseOwnMailbox),
            Error::Untrusted { path, .. } => Some(Hint::RemovePlanted(path)),
            Error::Full { session, .. } => {
                Some(Hint::next("it has to read its mail first. See it with", NextStep::ReadLog(session.into())))
            }
            Error::CaseClash { known, .. } => Some(Hint::Text(format!("write it as {known}, or choose another id"))),
            Error::KeyOfOther { .. } | Error::KeyOfWithdrawn { .. } => {
                Some(Hint::Text("to send it, use another --key".to_owned()))
            }
            Error::Busy { .. } => Some(Hint::EndStoppedProcess),
            Error::NotDurable { id, .. } => {
                Some(Hint::next("do not send it again. Check it with", NextStep::CheckStatus(id)))
            }
            Error::BodyLost { id } => Some(Hint::next(
                "ask its sender to send it again. If it still waits, drop it with",
                NextStep::StopKeeping(id),
            )),
            Error::NoSuchPart { id, .. } => Some(Hint::next("start with", NextStep::ShowFirstPart(id))),
            Error::Unclaimed { .. } => Some(Hint::MakeWritable),
            _ => None,
        };
        Failure { kind, message, hints: hint.into_iter().collect() }
    }
}
