//! `ccmail recover`: a copy of a stranded session, for a directory that exists.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use ccmail::address::Purpose;
use ccmail::cli::ccmail::Recover;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::quote;
use ccmail::world::{PEERS, World};
use mailbox_core::fault;
use serde_json::json;
use session_core::{Agent, Conversation, Source, claude};

use super::{claude_session, main_checkout, plain_transcript, refuse_running, report};

/// A longer line is copied in pieces, unchanged.
const MAX_LINE_BYTES: u64 = 64 << 20;

pub fn run(world: &World, args: &Recover, json: bool) -> Result<Exit> {
    let session = claude_session(world, &args.session, Purpose::Change, "recover")?;
    let (source, id) = (plain_transcript(&session)?, &session.id);
    let into = args.into.clone().or_else(|| main_checkout(world, &session)).unwrap_or_else(|| ".".into());
    let into = into.canonicalize().map_err(Failure::at(&into))?;
    let cwd = into
        .to_str()
        .filter(|_| into.is_dir())
        .ok_or_else(|| Failure::no(format!("{} is not a directory with a UTF-8 name", into.display())))?;
    let target = claude::project_folder(&Agent::Claude.home(&world.machine), &into).join(format!("{id}.jsonl"));
    let done = |changed: bool, what: &str| {
        let text = format!("{what} {}\nresume it with: cd {} && claude --resume {id}", target.display(), quote(cwd));
        report(json, &json!({"id": id, "transcript": target.to_string_lossy(), "cwd": cwd, "changed": changed}), &text)
    };

    match &session.cwd {
        Some(recorded) if *recorded == into && source.path == target && session.copies.len() > 1 => {
            return done(false, "already recovered as");
        }
        Some(recorded) if recorded.is_dir() => {
            return Err(Failure::no(format!("{id} is not stranded: {} still exists", recorded.display()))
                .hint(format!("resume it with: ccmail resume {id}")));
        }
        _ => refuse_running(&session)?,
    }
    if target.symlink_metadata().is_ok() {
        return Err(Failure::no(format!("{} exists, and is never overwritten", target.display()))
            .hint(format!("try: ccmail resume {id}, or recover it --into another directory")));
    } else if args.dry_run {
        return done(false, &format!("would copy {} to", source.path.display()));
    }

    // The copy gets its name only once it is whole and checked, and by a link, which cannot replace a file.
    let temporary = target.with_file_name(format!(".{id}.{}.ccmail-partial", std::process::id()));
    let made =
        copy(&source.path, &temporary, cwd).map_err(Failure::at(&temporary)).and_then(|()| verify(source, &temporary));
    let named = made.and_then(|()| {
        fault::point(None).and_then(|()| fs::hard_link(&temporary, &target)).map_err(Failure::at(&target))
    });
    let _ = fs::remove_file(&temporary);
    named.and_then(|()| done(true, "the original is untouched, and its copy is"))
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
        writer.write_all(&claude::with_cwd(&line, cwd))?;
        line.clear();
    }
    writer.into_inner()?.sync_all()
}

fn verify(original: &Source, copy: &Path) -> Result<()> {
    let turns = |source: &Source| {
        let mut conversation = Conversation::new(PEERS, true);
        conversation.update(source).map(|()| conversation.turns)
    };
    let same = turns(original)? == turns(&Source { path: copy.to_owned(), ..original.clone() })?;
    if same { Ok(()) } else { Err(Failure::no("the copy does not read as the original does, so it was discarded")) }
}
