//! What an agent writes to a hook's standard input.

use std::io::Read;
use std::path::PathBuf;

use mailbox_core::internal::Endpoint;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use session_core::json::Raw;

use crate::delivering::call_hook::not_a_payload;
use crate::failure::Result;

/// A payload can hold a tool's whole output.
const MAX_PAYLOAD_BYTES: u64 = 64 << 20;

#[derive(Debug, Deserialize)]
pub struct Payload {
    #[serde(rename = "session_id", alias = "sessionId")]
    pub session: Endpoint,
    /// Why the session is starting, such as `clear` or `new`.
    pub source: Option<String>,
    #[serde(rename = "transcript_path", alias = "transcriptPath")]
    pub transcript: Option<PathBuf>,
    /// The arguments of the tool call that has just ended. The arguments stay undecoded, since they may hold half a
    /// surrogate pair.
    #[serde(rename = "tool_input", alias = "toolArgs")]
    call: Option<Box<RawValue>>,
}

impl Payload {
    /// Whether the tool call that has just ended started a watcher, which may not have taken the lease yet.
    pub fn starts_watcher(&self) -> bool {
        self.call.as_ref().is_some_and(|call| Raw(call.get()).main_argument().trim() == "ccarm --once")
    }

    pub fn read() -> Result<Payload> {
        Payload::read_as()
    }

    /// Parses standard input as `T`, for a hook that needs other fields than `Payload` has.
    pub fn read_as<T: DeserializeOwned>() -> Result<T> {
        serde_json::from_slice(&Payload::read_bytes()?).map_err(|error| not_a_payload(&error))
    }

    pub fn read_bytes() -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(16 << 10);
        std::io::stdin().take(MAX_PAYLOAD_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
