//! Whether a client asks its human before it acts. Its transcript does not say, so ccmail keeps what it is told.

use std::io;
use std::path::PathBuf;

use session_core::process::Process;
use session_core::{Client, Machine, StateEntry, read_small, write_private};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Prompting,
    /// It may act with no prompt, or that cannot be ruled out.
    Unreviewed,
}

impl Mode {
    pub fn of(machine: &Machine, client: Option<&Client>) -> Mode {
        let process = client.and_then(|client| client.process.as_ref());
        process.map_or(Mode::Unreviewed, |process| ModeRecord::of(machine, process).read())
    }

    /// Qwen Code counts `auto`, `auto-edit` and `yolo` alike, since each can change a file unasked.
    pub fn named(name: &str) -> Mode {
        if matches!(name, "default" | "plan") { Mode::Prompting } else { Mode::Unreviewed }
    }
}

/// The last that was heard of one client's mode.
#[derive(Clone)]
pub struct ModeRecord(PathBuf);

/// The folder of these records, in the state folder.
pub(super) const NOTES: &str = "qwen";
const PROMPTING: &[u8] = b"prompting";

impl ModeRecord {
    pub fn of(machine: &Machine, client: &Process) -> ModeRecord {
        ModeRecord(
            machine.state_path(StateEntry::AgentNotes(NOTES)).join(format!("{}-{}.mode", client.pid, client.start)),
        )
    }

    pub fn read(&self) -> Mode {
        if read_small(&self.0).is_ok_and(|bytes| bytes == PROMPTING) { Mode::Prompting } else { Mode::Unreviewed }
    }

    /// The cautious mode is stored as no file, so that a full disk cannot keep it from being recorded.
    pub fn write(&self, mode: Mode) -> io::Result<()> {
        match mode {
            _ if mode == self.read() => Ok(()),
            Mode::Prompting => write_private(&self.0, &[PROMPTING]),
            Mode::Unreviewed => std::fs::remove_file(&self.0),
        }
    }
}
