//! The log file that a watcher, a hook or a link's process writes if `CCMAIL_LOG=debug` is set, since none of them has
//! a terminal.
//!
//! The engine logs ids and decisions, and never a message's body.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use engine::context::Context;
use engine::wording::rfc3339;
use log::{LevelFilter, Log, Metadata};
use mailbox_core::filesystem::retry_creation;
use mailbox_core::text::one_line;

use crate::output::warn;

/// A trace file of this size is renamed to `*.log.old`, replacing the previous old file.
const MAX_BYTES: u64 = 1 << 20;
const MAX_LINE_CHARS: usize = 1000;

struct TraceFile {
    path: PathBuf,
    program: &'static str,
}

/// Starts the trace, if the environment asks for one.
pub fn start(context: &Context, program: &'static str) {
    let Some(level) = session_core::variable("CCMAIL_LOG") else { return };
    match level.trim().parse::<LevelFilter>() {
        Ok(level) => {
            let _ = log::set_logger(Box::leak(Box::new(TraceFile { path: context.trace_path(), program })));
            log::set_max_level(level);
        }
        Err(_) => {
            warn(format!("warning: CCMAIL_LOG is {:?}, and a trace needs CCMAIL_LOG=debug", one_line(&level, 40)))
        }
    }
}

impl TraceFile {
    /// Appends one whole line to the file that all processes share. The file is opened for each line, so that no
    /// process keeps writing to a file that was rotated.
    fn append(&self, line: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.path.parent().unwrap_or(&self.path))?;
        if self.path.metadata().is_ok_and(|meta| meta.len() >= MAX_BYTES) {
            fs::rename(&self.path, self.path.with_extension("log.old"))?;
        }
        retry_creation(|| File::options().append(true).create(true).mode(0o600).open(&self.path))?
            .write_all(line.as_bytes())
    }
}

impl Log for TraceFile {
    /// Accepts only ccmail's own crates. Dependencies log too, and their WebSocket frames would hold message bodies.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        matches!(metadata.target().split("::").next(), Some("engine" | "links" | "agents" | "ccarm" | "ccmail"))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let (time, text) =
                (rfc3339(mailbox_core::time::now()), one_line(&record.args().to_string(), MAX_LINE_CHARS));
            // A trace that cannot be written must not disturb the mail.
            let _ = self.append(&format!("{time} {}[{}] {text}\n", self.program, std::process::id()));
        }
    }

    fn flush(&self) {}
}
