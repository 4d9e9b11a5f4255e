//! The channel through Claude Code's inbox socket. The socket is the default channel, because the client counts a
//! monitor as background work.
//!
//! The client never replies on the socket and the line format is undocumented, so only a receipt shows that a post
//! arrived.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use engine::delivering::channel::{Channel, Style};
use engine::showing::progress::{Progress, Refusal};
use mailbox_core::internal::ChannelName;
use serde_json::json;

/// The size of one post, in UTF-16 units. A busy client queues only 50 posts, so each post carries many messages.
const EVENT_UNITS: usize = 24_000;

pub struct Socket {
    path: PathBuf,
    token: Option<String>,
}

impl Socket {
    /// The socket of the client whose hook started this process.
    pub fn from_env() -> Option<Socket> {
        let path = std::env::var_os("CLAUDE_CODE_MESSAGING_SOCKET").filter(|path| !path.is_empty())?;
        Some(Socket { path: path.into(), token: std::env::var("CLAUDE_CODE_MESSAGING_TOKEN").ok() })
    }

    fn post(&self, text: &str) -> Result<(), Refusal> {
        let mut stream = UnixStream::connect(&self.path).map_err(|_| Refusal::Untouched)?;
        let auth = self
            .token
            .as_ref()
            .map(|token| format!("{}\n", json!({"type": "auth", "token": token})))
            .unwrap_or_default();
        let lines = format!("{auth}{}\n", json!({"type": "user", "message": {"role": "user", "content": text}}));
        stream
            .set_write_timeout(Some(Duration::from_secs(3)))
            .and_then(|()| stream.write_all(lines.as_bytes()))
            .map_err(|_| Refusal::InDoubt)
    }
}

impl Channel for Socket {
    fn name(&self) -> ChannelName {
        ChannelName::Other("socket".to_owned())
    }

    fn style(&mut self) -> Style {
        Style::Frames { units: EVENT_UNITS, paced: true }
    }

    fn push(&mut self, text: &str, _so_far: Progress) -> Progress {
        Progress::of_call(text, self.post(text))
    }
}
