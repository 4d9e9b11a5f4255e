//! An invite: the address and login that a host needs to join a hub.

use std::io::Read;
use std::path::Path;

use mailbox_core::internal::Host;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};

pub const INVITE_VERSION: u32 = 1;
const MAX_INVITE_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    pub ccmail_invite: u32,
    /// The name by which the hub's other hosts know the invited host.
    pub host: Host,
    #[serde(flatten)]
    pub access: Access,
}

/// How to connect to a NATS server or cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// One URL, or several URLs separated by commas.
    pub url: String,
    pub login: Login,
    /// The certificate to trust, in PEM. If `None`, the system's certificates are trusted.
    pub certificate: Option<String>,
    /// The name in the server's certificate, if that name differs from the host name in the URL.
    pub server_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Login {
    Password {
        user: String,
        password: String,
    },
    /// The content of a NATS `.creds` file.
    Credentials(String),
}

impl Invite {
    /// Reads the invite at `path`. The path `-` means standard input.
    pub fn read(path: &Path) -> Result<Invite> {
        // The argument looks like the invite's JSON itself. A "file not found" error would print the password in it.
        if path.to_string_lossy().contains("\":") {
            return Err(
                Failure::usage("INVITE is a file, not its content").hint("pipe it to standard input, and give -")
            );
        }
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path).map_err(Failure::at(path))?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_INVITE_BYTES).read_to_end(&mut bytes).map_err(Failure::at(path))?;
        let invite: Invite = serde_json::from_str(&mailbox_core::text::decode(&bytes)).map_err(|error| {
            Failure::no(format!("{} is no invite, or is damaged: {error}", path.display()))
                .hint("copy HOST.invite again from the hub's folder")
        })?;
        if invite.ccmail_invite != INVITE_VERSION {
            return Err(Failure::no(format!("{} is from another version of ccmail", path.display()))
                .hint("install the hub's version here"));
        }
        Ok(invite)
    }
}
