//! Reading the message body from the arguments, a file or standard input.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ccmail::cli::ccsend::SendArgs;
use ccmail::output::warn;
use engine::failure::{Failure, Result};
use engine::sending::attachments;
use mailbox_core::internal::{AttachedFile, MAX_BODY_BYTES};
use mailbox_core::{BadBody, text};

/// Reads the body, if there is one, and the attachments. Attachments with no body get a body that lists their names.
pub fn with_attachments(args: &SendArgs) -> Result<(Option<Vec<u8>>, Vec<AttachedFile>)> {
    if args.attach.iter().chain(&args.file).filter(|path| *path == Path::new("-")).count() > 1 {
        return Err(Failure::usage("standard input can be read only once"));
    }
    let (body, files) = (read(args)?, attachments::read(&args.attach)?);
    let names: Vec<String> = files.iter().map(|file| file.describe().name()).collect();
    let stand_in = (!names.is_empty()).then(|| format!("Attached: {}", names.join(", ")).into_bytes());
    Ok((body.or(stand_in), files))
}

/// The body's exact bytes, or `None` if the command gives no body at all.
fn read(args: &SendArgs) -> Result<Option<Vec<u8>>> {
    let body = match &args.file {
        Some(path) => from_file(path)?,
        None if args.words.is_empty() => return Ok(None),
        None => args.words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>().join(&b' '),
    };
    text::check(&body).map_err(|reason| {
        Failure::no(reason).hint(match reason {
            BadBody::TooLarge => "save it in a file, and send the path",
            BadBody::Binary => "send it with --attach, or send the file's path",
            _ => "give some words, or --file PATH, or --file - for standard input",
        })
    })?;
    if text::is_lossy(&body) {
        warn(
            "warning: the message is not valid UTF-8. It is shown with replacement characters, and the spool keeps the bytes",
        );
    }
    Ok(Some(body))
}

/// Reads the body from `path`. The read stops one byte past the size limit, so that an endless stream is refused too.
fn from_file(path: &Path) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let mut take = |source: &mut dyn Read| source.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body);
    let outcome = if path == Path::new("-") {
        take(&mut io::stdin().lock())
    } else {
        File::open(path).and_then(|mut file| take(&mut file))
    };
    outcome.map_err(|error| {
        Failure::no(format!("cannot read {}: {error}", path.display()))
            .hint("give --file a text file, or - for standard input")
    })?;
    Ok(body)
}
