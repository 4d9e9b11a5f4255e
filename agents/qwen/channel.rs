//! The channel through Qwen Code's documented socket for messages between sessions. The client rewrites `<` in such a
//! message, so the channel carries only the "you have mail" notice.
//!
//! The socket takes two tokens. The one that a hook inherits would get a message past the client's review in every
//! mode. So the notice is posted with the token in the client's registry entry, as if from a session that prompts for
//! permission, and the client holds the notice unless the client prompts too. The client's check holds even after
//! Shift+Tab, which changes the mode with no hook and no record.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use engine::delivering::channel::{Channel, Style};
use engine::showing::progress::{Progress, Refusal};
use mailbox_core::internal::ChannelName;
use serde_json::{Value, json};
use session_core::Finder;
use session_core::process::Process;
use uuid::Uuid;

use crate::qwen::mode::{Mode, ModeRecord};
use crate::qwen::registry::RegistryEntry;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_VERDICT_BYTES: u64 = 64 << 10;

pub struct PeerSocket {
    finder: Finder,
    pid: u32,
    mode: ModeRecord,
    /// The socket on which the client reports what it did with each post. The socket is bound at the first post.
    verdicts: Option<PathBuf>,
}

impl PeerSocket {
    pub fn new(finder: &Finder, client: &Process) -> PeerSocket {
        let mode = ModeRecord::of(&finder.machine, client);
        PeerSocket { finder: finder.clone(), pid: client.pid, mode, verdicts: None }
    }

    /// The client's registry entry. `None` if the client has moved to a session that no hook has reported yet.
    fn entry(&self) -> Option<RegistryEntry> {
        let served = self.finder.owned_by(self.pid)?.session;
        RegistryEntry::of_terminal(&self.finder.machine, self.pid).filter(|entry| entry.session_id == served)
    }

    fn post(&mut self, text: &str) -> Result<(), Refusal> {
        let entry = self.entry().ok_or(Refusal::Untouched)?;
        let socket = entry.ipc_path.ok_or(Refusal::Untouched)?;
        if self.verdicts.is_none() {
            self.verdicts = listen_beside(&socket, self.mode.clone());
        }
        let id = Uuid::new_v4().simple().to_string();
        let auth = json!({"msgV": 1, "type": "auth", "token": entry.ipc_token});
        let mut frame = json!({
            "msgV": 1,
            "msgId": id,
            "type": "user",
            "fromName": "ccmail",
            "fromMode": "prompting",
            "toSessionId": entry.session_id,
            // Add an id, because the client drops a text that it has received in the last 30 seconds.
            "message": {"role": "user", "content": format!("{} (notice {})", text.trim_end(), &id[..8])},
        });
        if let Some(verdicts) = &self.verdicts {
            frame["from"] = json!(verdicts.to_string_lossy());
        }
        let mut stream = UnixStream::connect(socket).map_err(|_| Refusal::Untouched)?;
        stream
            .set_write_timeout(Some(TIMEOUT))
            .and_then(|()| stream.write_all(format!("{auth}\n{frame}\n").as_bytes()))
            .map_err(|_| Refusal::InDoubt)
    }
}

/// Listens for the client's verdicts on posts, in the client's private socket folder. A `held` verdict means that the
/// client no longer prompts, which is recorded in `mode`.
///
/// A verdict can only make ccmail more cautious, so the listener checks no token.
fn listen_beside(socket: &Path, mode: ModeRecord) -> Option<PathBuf> {
    let path = socket.with_file_name(format!("ccmail-{}.sock", std::process::id()));
    let listener = UnixListener::bind(&path).ok()?;
    let listen = move || {
        for stream in listener.incoming().map_while(Result::ok) {
            if says_held(stream) {
                let _ = mode.write(Mode::Unreviewed);
            }
        }
    };
    std::thread::Builder::new().spawn(listen).ok()?;
    Some(path)
}

fn says_held(stream: UnixStream) -> bool {
    let _ = stream.set_read_timeout(Some(TIMEOUT));
    let mut lines = BufReader::new(stream.take(MAX_VERDICT_BYTES)).lines().map_while(Result::ok);
    lines.any(|line| serde_json::from_str::<Value>(&line).is_ok_and(|frame| frame["status"] == "held"))
}

impl Channel for PeerSocket {
    fn name(&self) -> ChannelName {
        ChannelName::Other("peer socket".to_owned())
    }

    fn style(&mut self) -> Style {
        if self.entry().is_some_and(|entry| entry.ipc_path.is_some()) { Style::Notice } else { Style::Paused }
    }

    fn push(&mut self, text: &str, _so_far: Progress) -> Progress {
        Progress::of_call(text, self.post(text))
    }
}

impl Drop for PeerSocket {
    fn drop(&mut self) {
        if let Some(verdicts) = &self.verdicts {
            let _ = std::fs::remove_file(verdicts);
        }
        let _ = self.mode.write(Mode::Unreviewed);
    }
}
