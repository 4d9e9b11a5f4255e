//! `ccmail rename`: giving a session a title by appending one record to its transcript.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use engine::addressing::address::{self, Purpose};
use engine::care::checks::{Done, plain_transcript};
use engine::context::{Context, Effect};
use engine::failure::{Failure, Result};
use engine::observer::Warning;
use session_core::{Session, Source};

use super::claude_session;
use crate::claude::care::files::title_record;

/// An unfinished last line that has not grown for this long counts as torn: no client is still writing the line.
const TORN_AFTER: Duration = Duration::from_secs(1);

/// Titles the session that `query` names, and returns its current transcript.
pub fn set_title(context: &Context, query: &str, title: &str, effect: Effect) -> Result<(Source, Done)> {
    let session = claude_session(context, query, Purpose::Change, "rename")?;
    let source = plain_transcript(&session)?.clone();
    let (path, id) = (&source.path, &session.id);
    let is_titled = |session: &Session| session.title.as_deref() == Some(title);
    if effect == Effect::DryRun && !is_titled(&session) {
        return Ok((source, Done::WouldBe));
    }
    if !is_titled(&session) {
        append(path, &title_record(id, title)).map_err(Failure::at(path))?;
    }
    let now = address::described(context, id).filter(is_titled).ok_or_else(|| {
        Failure::no("the title was appended, and another was written after it").hint("run this again")
    })?;
    // A running client rewrites its own title after each turn, and only some versions adopt ours first.
    if let Some((old, _)) =
        now.clients.iter().filter_map(|client| client.title.as_ref()).find(|(old, human)| *human && old != title)
    {
        return Err(Failure::cannot_tell(format!(
            "the title is in the transcript, but the running client still goes by {old:?}, and may write that back"
        ))
        .hint(format!("in that session, type: /rename {title}")));
    }
    if is_titled(&session) {
        return Ok((source, Done::Already));
    }
    context.warn(Warning::Note("Claude Desktop's sidebar may keep the old title".to_owned()));
    Ok((source, Done::Now))
}

/// Appends `record` with one write in append mode, so that the record cannot land inside another process's write.
fn append(path: &Path, record: &str) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let (started, mut seen) = (Instant::now(), (0, Instant::now()));
    let torn = loop {
        let (length, mut last) = (file.metadata()?.len(), [b'\n']);
        if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        if length != seen.0 {
            seen = (length, Instant::now());
        }
        if last == [b'\n'] || seen.1.elapsed() > TORN_AFTER {
            break last != [b'\n'];
        } else if started.elapsed() > 10 * TORN_AFTER {
            return Err(io::Error::other("a client keeps writing one record"));
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    let line = format!("{}{record}", if torn { "\n" } else { "" });
    mailbox_core::fault::point(Some((&file, line.as_bytes())))?;
    file.write_all(line.as_bytes())?;
    mailbox_core::filesystem::sync_data(&file)
}
