//! `ccmail rename`: one record, appended.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use ccmail::address::{self, Purpose};
use ccmail::cli::ccmail::Rename;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::warn;
use ccmail::world::World;
use serde_json::json;
use session_core::claude;

use super::{claude_session, plain_transcript, report};

/// A last line that has not grown for this long is torn, and not one that a client is still writing.
const TORN_AFTER: Duration = Duration::from_secs(1);

pub fn run(world: &World, args: &Rename, json: bool) -> Result<Exit> {
    let session = claude_session(world, &args.session, Purpose::Change, "rename")?;
    let (path, id, title) = (&plain_transcript(&session)?.path, &session.id, &args.title);
    let done =
        |changed: bool, text: String| report(json, &json!({"id": id, "title": title, "changed": changed}), &text);
    let is_titled = |session: &session_core::Session| session.title.as_ref() == Some(title);
    if args.dry_run && !is_titled(&session) {
        return done(false, format!("would append the title {title:?} to {}", path.display()));
    }
    if !is_titled(&session) {
        append(path, &claude::title_record(id, title)).map_err(Failure::at(path))?;
    }
    let now = address::described(world, id).filter(is_titled).ok_or_else(|| {
        Failure::no("the title was appended, and another was written after it").hint("run this again")
    })?;
    // A client repeats its title after each turn. Whether it first takes up ours depends on its version.
    if let Some((old, _)) =
        now.clients.iter().filter_map(|client| client.title.as_ref()).find(|(old, human)| *human && old != title)
    {
        return Err(Failure::cannot_tell(format!(
            "the title is in the transcript, but the running client still goes by {old:?}, and may write that back"
        ))
        .hint(format!("in that session, type: /rename {title}")));
    }
    if is_titled(&session) {
        return done(false, format!("{id} has that title already"));
    }
    warn("note: Claude Desktop's sidebar may keep the old title");
    done(true, format!("{id} is now {title:?}"))
}

/// One write in append mode, which cannot land inside another process's write.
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
    file.sync_data()
}
