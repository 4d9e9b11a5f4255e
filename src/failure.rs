//! An error is an exit code, a cause, and what to run next.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use crate::output::{quote, warn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Refused, not found, failed, or no. Nothing was sent.
    No = 1,
    Usage = 2,
    CannotTell = 3,
    /// Sent, but what was awaited did not come about.
    Unmet = 4,
    Interrupted = 130,
    Terminated = 143,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    pub hints: Vec<String>,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Failure {
        Failure { exit, message: message.to_string(), hints: Vec::new() }
    }

    pub fn no(message: impl Display) -> Failure {
        Failure::new(Exit::No, message)
    }

    pub fn usage(message: impl Display) -> Failure {
        Failure::new(Exit::Usage, message)
    }

    pub fn cannot_tell(message: impl Display) -> Failure {
        Failure::new(Exit::CannotTell, message)
    }

    /// A failure to use the file at `path`.
    pub fn at(path: &std::path::Path) -> impl Fn(io::Error) -> Failure {
        move |error| Failure::no(format!("{}: {error}", path.display()))
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Display) -> Failure {
        self.hints.push(hint.to_string());
        self
    }

    pub fn report(&self, program: &str) {
        if !self.message.is_empty() {
            warn(format!("{program}: {}", self.message));
        }
        self.hints.iter().for_each(|hint| warn(format!("  {hint}")));
    }
}

/// Turns a binary's result into its exit code.
pub fn finish(program: &str, result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|failure| {
        failure.report(program);
        failure.exit
    });
    ExitCode::from(exit as u8)
}

/// For standard output. A reader that has seen enough is no error.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        if error.kind() == ErrorKind::BrokenPipe { Failure::new(Exit::Done, "") } else { Failure::no(error) }
    }
}

impl From<session_core::Error> for Failure {
    fn from(error: session_core::Error) -> Failure {
        Failure::no(error)
    }
}

impl From<mailbox_core::Error> for Failure {
    fn from(error: mailbox_core::Error) -> Failure {
        use mailbox_core::Error;
        let failure = Failure::no(&error);
        match &error {
            Error::Io { source, .. } => match source.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    failure.hint("free some disk space, for one with: ccmail gc")
                }
                ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => failure.hint(unwritable_hint()),
                _ => failure.hint("check the mailbox with: ccmail doctor"),
            },
            Error::Untrusted { path, reason } if reason.contains("other users") => {
                failure.hint(format!("make it private with: chmod 700 {}", quote(&path.to_string_lossy())))
            }
            Error::Untrusted { reason, .. } if reason.contains("another user") => {
                failure.hint("set CCREAD_MAILBOX to a folder of your own")
            }
            Error::Untrusted { path, .. } => {
                failure.hint(format!("see what put it there, then: rm {}", quote(&path.to_string_lossy())))
            }
            Error::Full { session, .. } => {
                failure.hint(format!("it has to read its mail first. See it with: ccmail log {}", session.short()))
            }
            Error::Busy { .. } => failure.hint("continue or end the stopped ccsend, then try again"),
            Error::NotDurable { id, .. } => Failure { exit: Exit::Unmet, ..failure }
                .hint(format!("do not send it again. Check it with: ccmail status {id}")),
            Error::BadId { .. } | Error::BodyLost { .. } | Error::TooOften { .. } => failure,
        }
    }
}

/// The usual reason for a read-only mailbox is the calling agent's sandbox.
fn unwritable_hint() -> String {
    let inside = |agent: session_core::Agent| agent.variables().any(|name| std::env::var_os(name).is_some());
    let settings: Vec<&str> = session_core::Agent::ALL
        .into_iter()
        .filter(|&agent| inside(agent))
        .filter_map(|agent| agent.sandbox_setting())
        .collect();
    if settings.is_empty() {
        return "make the mailbox writable, or set CCREAD_MAILBOX to a folder that is".to_owned();
    }
    format!(
        "if this is a sandbox, ask your user to add the mailbox to {}, or to run: ccmail setup",
        settings.join(" or ")
    )
}
