//! Whether a Qwen Code client asks its human before it acts. The transcript does not say, so ccmail records the mode
//! that hooks report.

use std::io;
use std::path::PathBuf;

use session_core::process::Process;
use session_core::{Client, Machine, StateEntry, read_small, write_private};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Prompting,
    /// The client may act with no prompt, or its mode is unknown.
    Unreviewed,
}

impl Mode {
    pub fn of(machine: &Machine, client: Option<&Client>) -> Mode {
        let process = client.and_then(|client| client.process.as_ref());
        process.map_or(Mode::Unreviewed, |process| ModeRecord::of(machine, process).read())
    }

    /// Classifies an approval mode. `auto`, `auto-edit` and `yolo` can each change a file with no prompt, so Qwen Code
    /// treats the three alike.
    pub fn named(name: &str) -> Mode {
        if matches!(name, "default" | "plan") { Mode::Prompting } else { Mode::Unreviewed }
    }
}

/// The file that holds one client's last reported mode.
#[derive(Clone)]
pub struct ModeRecord(PathBuf);

/// The folder for [`ModeRecord`]s, in the state folder.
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

    /// Records `mode`. `Unreviewed`, the cautious mode, is stored by deleting the file, which works even on a full
    /// disk.
    pub fn write(&self, mode: Mode) -> io::Result<()> {
        match mode {
            _ if mode == self.read() => Ok(()),
            Mode::Prompting => write_private(&self.0, &[PROMPTING]),
            Mode::Unreviewed => std::fs::remove_file(&self.0),
        }
    }
}
