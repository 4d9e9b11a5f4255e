//! What an agent writes to a hook's standard input.

use std::io::Read;
use std::path::PathBuf;

use mailbox_core::SessionId;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::failure::{Failure, Result};

/// A payload can hold a tool's whole output.
const MAX_PAYLOAD_BYTES: u64 = 64 << 20;

#[derive(Debug, Deserialize)]
pub struct Payload {
    #[serde(rename = "session_id", alias = "sessionId")]
    pub session: SessionId,
    /// Why a session starts.
    pub source: Option<String>,
    #[serde(rename = "transcript_path", alias = "transcriptPath")]
    pub transcript: Option<PathBuf>,
}

impl Payload {
    pub fn read() -> Result<Payload> {
        Payload::read_as()
    }

    /// The input, for a hook that needs other fields of it.
    pub fn read_as<T: DeserializeOwned>() -> Result<T> {
        let mut bytes = Vec::with_capacity(16 << 10);
        std::io::stdin().take(MAX_PAYLOAD_BYTES).read_to_end(&mut bytes)?;
        serde_json::from_slice(&bytes).map_err(|error| {
            Failure::no(format!("this runs as an agent's hook, and its input is no hook payload: {error}"))
        })
    }
}
