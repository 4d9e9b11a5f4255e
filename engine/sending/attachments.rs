//! Reads the files to attach to a message. All the files are read before anything is sent.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use mailbox_core::internal::{AttachedFile, MAX_ATTACHED_BYTES, MAX_ATTACHMENTS};

use crate::failure::{Failure, Result};

/// Reads the files at `paths`. The path `-` means standard input.
pub fn read(paths: &[PathBuf]) -> Result<Vec<AttachedFile>> {
    if paths.len() > MAX_ATTACHMENTS {
        return Err(Failure::no(format!("a message takes at most {MAX_ATTACHMENTS} attachments"))
            .hint("pack them into one archive, or send the folder's path"));
    }
    let (mut files, mut room) = (Vec::new(), MAX_ATTACHED_BYTES);
    for path in paths {
        let file = read_one(path, room).map_err(|error| {
            Failure::no(format!("cannot attach {}: {error}", path.display()))
                .hint("give --attach a regular file, or - for standard input")
        })?;
        room = room.checked_sub(file.bytes.len()).ok_or_else(|| {
            Failure::no(format!("with {}, the attachments are over {} MiB", path.display(), MAX_ATTACHED_BYTES >> 20))
                .hint("send its path instead")
        })?;
        files.push(file);
    }
    Ok(files)
}

/// Reads at most `limit` + 1 bytes, so that the caller can refuse an input that is too long, even an endless stream.
fn read_one(path: &Path, limit: usize) -> io::Result<AttachedFile> {
    let (name, source): (String, Box<dyn Read>) = if path == Path::new("-") {
        ("stdin".to_owned(), Box::new(io::stdin()))
    } else {
        (path.file_name().unwrap_or_default().to_string_lossy().into(), Box::new(session_core::open_regular(path)?))
    };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(AttachedFile { name, bytes })
}
