//! `ccmail recover`: copying a session whose directory is gone, so that the session can resume in another directory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use engine::addressing::address::Purpose;
use engine::care::checks::{Done, main_checkout, plain_transcript, refuse_running};
use engine::context::{Context, Effect, PEERS};
use engine::failure::{Failure, Result};
use engine::wording::quote;
use mailbox_core::{fault, filesystem};
use session_core::{Conversation, Source, ToolCalls};

use super::claude_session;
use crate::claude::care::files::{project_folder, with_cwd};
use crate::claude::{AGENT, Claude};

/// A transcript line longer than this limit is copied in pieces, unchanged.
const MAX_LINE_BYTES: u64 = 64 << 20;

pub struct Recovery {
    pub original: Source,
    pub copy: PathBuf,
    /// The directory that the copy resumes in.
    pub cwd: String,
    pub done: Done,
}

impl Recovery {
    pub fn resume_command(&self) -> String {
        format!("cd {} && claude --resume {}", quote(&self.cwd), self.original.id)
    }
}

/// Copies the session that `query` names, to resume in the directory `into`. The default for `into` is the main
/// checkout of the session's repository.
pub fn copy_session(context: &Context, query: &str, into: Option<&Path>, effect: Effect) -> Result<Recovery> {
    let session = claude_session(context, query, Purpose::Change, "recover")?;
    let (source, id) = (plain_transcript(&session)?, &session.id);
    let into = into.map(Path::to_owned).or_else(|| main_checkout(context, &session)).unwrap_or_else(|| ".".into());
    let into = into.canonicalize().map_err(Failure::at(&into))?;
    let cwd = match into.to_str() {
        Some(cwd) if into.is_dir() => cwd,
        _ => return Err(Failure::no(format!("{} is not a directory with a UTF-8 name", into.display()))),
    };
    let target = project_folder(&AGENT.home(context.machine()), &into).join(format!("{id}.jsonl"));
    let outcome = |done| Ok(Recovery { original: source.clone(), copy: target.clone(), cwd: cwd.to_owned(), done });

    match &session.cwd {
        Some(recorded) if *recorded == into && source.path == target && session.copies.len() > 1 => {
            return outcome(Done::Already);
        }
        Some(recorded) if recorded.is_dir() => {
            return Err(Failure::no(format!("{id} is not stranded: {} still exists", recorded.display()))
                .hint(format!("resume it with: ccmail resume {id}")));
        }
        _ => refuse_running(&session, &Claude)?,
    }
    if target.symlink_metadata().is_ok() {
        return Err(Failure::no(format!("{} exists, and is never overwritten", target.display()))
            .hint(format!("try: ccmail resume {id}, or recover it --into another directory")));
    } else if effect == Effect::DryRun {
        return outcome(Done::WouldBe);
    }

    // The copy gets its final name only once it is complete and verified. A hard link gives the name, because a link,
    // unlike a rename, cannot replace an existing file.
    let temporary = target.with_file_name(format!(".{id}.{}.ccmail-partial", std::process::id()));
    let made =
        copy(&source.path, &temporary, cwd).map_err(Failure::at(&temporary)).and_then(|()| verify(source, &temporary));
    let named = made.and_then(|()| {
        fault::point(None).and_then(|()| fs::hard_link(&temporary, &target)).map_err(Failure::at(&target))
    });
    let _ = fs::remove_file(&temporary);
    named.and_then(|()| outcome(Done::Now))
}

fn copy(from: &Path, to: &Path, cwd: &str) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(to.parent().unwrap_or(to))?;
    let (mut reader, mut writer) = (
        BufReader::new(File::open(from)?),
        BufWriter::new(File::options().write(true).create_new(true).mode(0o600).open(to)?),
    );
    let mut line = Vec::new();
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        fault::point(None)?;
        writer.write_all(&with_cwd(&line, cwd))?;
        line.clear();
    }
    filesystem::sync_all(&writer.into_inner()?)
}

fn verify(original: &Source, copy: &Path) -> Result<()> {
    let turns = |source: &Source| {
        let mut conversation = Conversation::new(PEERS, ToolCalls::Included);
        conversation.update(source).map(|()| conversation.turns)
    };
    let same = turns(original)? == turns(&Source { path: copy.to_owned(), ..original.clone() })?;
    if same { Ok(()) } else { Err(Failure::no("the copy does not read as the original does, so it was discarded")) }
}
