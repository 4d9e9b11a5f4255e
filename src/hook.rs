//! What an agent writes to a hook's standard input.

use std::io::Read;

use mailbox_core::SessionId;
use serde::Deserialize;

use crate::failure::{Failure, Result};

/// A payload can hold a tool's whole output.
const MAX_PAYLOAD_BYTES: u64 = 64 << 20;

#[derive(Debug, Deserialize)]
pub struct Payload {
    #[serde(rename = "session_id", alias = "sessionId")]
    pub session: SessionId,
    /// Why a session starts.
    pub source: Option<String>,
}

impl Payload {
    pub fn read() -> Result<Payload> {
        serde_json::from_reader(std::io::stdin().lock().take(MAX_PAYLOAD_BYTES)).map_err(|error| {
            Failure::no(format!("this runs as an agent's hook, and its input is no hook payload: {error}"))
        })
    }
}
