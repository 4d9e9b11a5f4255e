//! Files that are attached to a message. Each file is copied next to the message's body, as `MESSAGE.NUMBER.NAME`.
//!
//! A copy never has the original name alone, because an agent may take a file called `AGENTS.md` for instructions.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::dir::Dir;
use crate::filesystem::sync_data;
use crate::{Envelope, MessageId, Result};

pub const MAX_ATTACHMENTS: usize = 8;
/// The limit on the total size of one message's attachments.
pub const MAX_ATTACHED_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 60;

/// An attachment's name and size, as the envelope lists them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    name: String,
    pub size: u64,
}

/// A file that is about to be sent.
#[derive(Clone, Debug)]
pub struct AttachedFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl AttachedFile {
    pub fn describe(&self) -> Attachment {
        Attachment { name: plain_name(&self.name), size: self.bytes.len() as u64 }
    }
}

impl Attachment {
    /// The attachment's name, safe in a path, a frame and a command line.
    /// An envelope is untrusted, so the name is sanitised again on each call.
    pub fn name(&self) -> String {
        plain_name(&self.name)
    }
}

/// Makes a file name safe: every character but letters, digits, `.` and `-` becomes `_`. A long name loses its start,
/// so that the extension is kept.
fn plain_name(name: &str) -> String {
    let plain = |character: char| if character.is_alphanumeric() || ".-".contains(character) { character } else { '_' };
    let name: String = name.chars().map(plain).collect();
    name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..].to_owned()
}

/// The id of the message that the spool file `name` is attached to. `None` if the file is not an attachment.
pub(crate) fn owner_of(name: &str) -> Option<MessageId> {
    let (id, rest) = name.split_once('.')?;
    rest.split_once('.')?.0.parse::<u8>().ok().and(id.parse().ok())
}

impl Envelope {
    /// Each attachment, with the name of its file in the spool.
    pub(crate) fn attached_names(&self) -> impl Iterator<Item = (&Attachment, String)> {
        let numbered = self.attachments.iter().take(MAX_ATTACHMENTS).zip(1..);
        numbered.map(|(attachment, number)| (attachment, format!("{}.{number}.{}", self.id, attachment.name())))
    }

    /// Each attachment with its path, given the path of the message's body.
    pub fn attached_paths(&self, body: &Path) -> Vec<(&Attachment, PathBuf)> {
        self.attached_names().map(|(attachment, name)| (attachment, body.with_file_name(name))).collect()
    }
}

/// Writes and syncs the attachments of `envelope`, which `contents` gives in order.
pub(crate) fn spool_attachments<'a>(
    spool: &Dir,
    envelope: &Envelope,
    contents: impl Iterator<Item = Option<&'a [u8]>>,
) -> Result<()> {
    for ((_, name), bytes) in envelope.attached_names().zip(contents) {
        if let Some(bytes) = bytes {
            spool.replace_with(&name, bytes, sync_data)?;
        }
    }
    if envelope.attachments.is_empty() { Ok(()) } else { spool.sync() }
}
