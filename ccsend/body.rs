//! The body, from words, a file or standard input.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ccmail::cli::ccsend::Args;
use ccmail::failure::{Failure, Result};
use ccmail::output::warn;
use mailbox_core::MAX_BODY_BYTES;
use mailbox_core::text::{self, Unfit};

/// The body's exact bytes, or `None` if the command gives no body at all.
pub fn read(args: &Args) -> Result<Option<Vec<u8>>> {
    let body = match &args.file {
        Some(path) => from_file(path)?,
        None if args.words.is_empty() => return Ok(None),
        None => args.words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>().join(&b' '),
    };
    if body.len() > MAX_BODY_BYTES {
        return Err(Failure::no("the message is over 16 MiB").hint("save it in a file, and send the path"));
    }
    text::check(&body).map_err(|unfit| {
        Failure::no(unfit).hint(match unfit {
            Unfit::Empty => "give some words, or --file PATH, or --file - for standard input",
            Unfit::Binary => "send the file's path instead",
        })
    })?;
    if text::is_lossy(&body) {
        warn(
            "warning: the message is not valid UTF-8. It is shown with replacement characters, and the spool keeps the bytes",
        );
    }
    Ok(Some(body))
}

/// Stops one byte past the limit, so that an endless stream is refused too.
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
