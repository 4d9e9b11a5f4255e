//! Exit codes, and the report of a failure.

use std::process::ExitCode;

use engine::failure::{Failure, FailureKind, Result};

use crate::hints::warn_of_hints;
use crate::output::{all_written, warn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Refused, not found, failed, or no. Nothing was sent.
    No = 1,
    Usage = 2,
    CannotTell = 3,
    /// The message was sent, but the receipt or answer that was waited for did not come.
    Unmet = 4,
    Interrupted = 130,
    Terminated = 143,
}

/// Writes a failure's cause and its hints to standard error.
pub fn report_failure(program: &str, failure: &Failure) {
    if failure.kind != FailureKind::ReaderGone {
        warn(format!("{program}: {}", failure.message));
        warn_of_hints(failure);
    }
}

/// Turns a binary's result into its exit code.
pub fn finish(program: &str, result: Result<Exit>) -> ExitCode {
    ExitCode::from(conclude(program, result) as u8)
}

/// Prints clap's help, version or usage error, and exits. clap's own `exit` gives 0 even if the help was not written.
pub fn exit_from_parsing(program: &str, outcome: &clap::Error) -> ! {
    let result = if outcome.use_stderr() {
        // Print through `warn`, because the error quotes the refused argument with any control characters in it.
        warn(outcome.render().to_string().trim_end());
        Ok(Exit::Usage)
    } else {
        outcome.print().map(|()| Exit::Done).map_err(Into::into)
    };
    std::process::exit(conclude(program, result) as i32)
}

fn conclude(program: &str, result: Result<Exit>) -> Exit {
    let result = match (result, all_written()) {
        (Ok(Exit::Done), Err(error)) => Err(error.into()),
        (result, _) => result,
    };
    result.unwrap_or_else(|failure| {
        report_failure(program, &failure);
        match failure.kind {
            FailureKind::No => Exit::No,
            FailureKind::Usage => Exit::Usage,
            FailureKind::CannotTell => Exit::CannotTell,
            FailureKind::Unmet => Exit::Unmet,
            FailureKind::ReaderGone => Exit::Done,
        }
    })
}
