//! Records what set-up has done to each file, so that the change can be updated or undone exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use mailbox_core::filesystem::{sync_all, sync_data};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};
use session_core::{MAX_SMALL_BYTES, StateEntry, is_absent, open_regular, read_small, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::setup::edit::{Document, Entry};

/// What a file should hold.
#[derive(Clone, Debug)]
pub enum Content {
    /// The whole file belongs to ccmail, and should have this text.
    Whole(String),
    /// The file belongs to the user, and should include these entries.
    Entries(Vec<Entry>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// The names of the agents that need the file.
    pub agents: BTreeSet<String>,
    /// The file's text without ccmail's part. `None` if the file did not exist before set-up.
    before: Option<String>,
    written: String,
    /// The entries that set-up added. A file that is wholly ccmail's has none.
    pub added: Vec<Entry>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SetupRecord {
    pub files: BTreeMap<PathBuf, FileRecord>,
    /// The folders that set-up made.
    folders: BTreeSet<PathBuf>,
}

/// A planned change to one file, from its `old` text to its `new` text.
pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
    /// The entries that are added and removed, for the user to read.
    pub details: Vec<String>,
    /// Whether the file belongs to the user, so that only the entries in `details` change.
    is_partial: bool,
    record: Option<FileRecord>,
}

impl Change {
    pub fn is_needed(&self) -> bool {
        self.old != self.new
    }

    /// Whether the change is needed but cannot be written, as in a file that a package manager owns.
    pub fn is_blocked(&self) -> bool {
        let target = target_of(&self.path);
        let is_closed = |path: &Path| {
            path.metadata().is_ok_and(|meta| meta.permissions().readonly()) || access(path, AccessFlags::W_OK).is_err()
        };
        let folder = target.ancestors().skip(1).find(|folder| folder.exists());
        self.is_needed() && ((target.exists() && is_closed(&target)) || folder.is_some_and(is_closed))
    }

    /// Instructions for the user to make the change by hand.
    pub fn by_hand(&self) -> String {
        let path = self.path.display();
        match &self.new {
            _ if self.is_partial => {
                format!("{path} is read-only. Make these changes by hand:\n  {}", self.details.join("\n  "))
            }
            Some(text) => {
                format!("{path} is read-only. Give it this text by hand:\n  {}", text.trim_end().replace('\n', "\n  "))
            }
            None => format!("{path} is read-only. Delete it by hand"),
        }
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    match read_small(path) {
        Err(error) if is_absent(&error) => Ok(None),
        other => String::from_utf8(other.map_err(Failure::at(path))?)
            .map(Some)
            .map_err(|_| unparseable(path)("it is not UTF-8".to_owned())),
    }
}

fn unparseable(path: &Path) -> impl Fn(String) -> Failure {
    move |problem| {
        Failure::no(format!("cannot edit {}: {}", path.display(), problem.trim_end()))
            .hint("nothing was changed. Correct that file, and run this again")
    }
}

/// A settings file's content, for reading.
pub fn read_settings(path: &Path) -> Result<serde_json::Value> {
    Ok(Document::parse(path, &read(path)?.unwrap_or_default()).map_err(unparseable(path))?.value())
}

impl FileRecord {
    /// The warning to give before replacing or deleting a file that is wholly ccmail's, if the file was edited since.
    fn warning(&self, current: Option<&str>) -> Option<String> {
        let edited = self.added.is_empty() && current.is_some_and(|current| current != self.written);
        edited.then(|| "it was edited after set-up, and those edits are discarded".to_owned())
    }

    /// The settings text `current`, with ccmail's `entries` removed.
    fn without(&self, path: &Path, current: &str, entries: &[Entry]) -> std::result::Result<Document, String> {
        let (mut document, before) =
            (Document::parse(path, current)?, Document::parse(path, self.before.as_deref().unwrap_or(""))?.value());
        entries.iter().rev().try_for_each(|entry| document.remove(entry, &before))?;
        Ok(document)
    }

    /// The settings text `current`, with `wanted` in place of `obsolete`. Also returns the entries that had to be
    /// added.
    fn updated(
        &self,
        path: &Path,
        current: &str,
        obsolete: &[Entry],
        wanted: &[Entry],
    ) -> std::result::Result<(Document, Vec<Entry>), String> {
        let (mut document, mut added, mut dropped) = (Document::parse(path, current)?, Vec::new(), Vec::new());
        for old in obsolete {
            let is_heir = |new: &&Entry| new.key == old.key && new.runs_same_as(&old.value) && !added.contains(*new);
            if let Some(new) = wanted.iter().find(is_heir)
                && document.replace_hook(old, new).is_some()
            {
                added.push(new.clone());
            } else {
                dropped.push(old.clone());
            }
        }
        let mut document = self.without(path, &document.text(), &dropped)?;
        let present = document.value();
        for entry in wanted.iter().filter(|entry| !entry.is_in(&present)) {
            document.add(entry)?;
            added.push(entry.clone());
        }
        Ok((document, added))
    }

    /// The text `current` as it would be if set-up had never run. If nobody has edited the file since set-up, the
    /// result is the original, byte for byte.
    fn undone(&self, path: &Path, current: Option<&str>) -> Result<Option<String>> {
        match current {
            Some(current) if current != self.written && !self.added.is_empty() => {
                Ok(Some(self.without(path, current, &self.added).map_err(unparseable(path))?.text()))
            }
            Some(_) => Ok(self.before.clone()),
            None => Ok(None),
        }
    }
}

impl SetupRecord {
    pub fn path(context: &Context) -> PathBuf {
        context.machine().state_path(StateEntry::SetupRecord)
    }

    pub fn load(context: &Context) -> Result<SetupRecord> {
        let path = SetupRecord::path(context);
        // The record holds two copies of each settings file, so the size limit of `read_small` does not suit it.
        match open_regular(&path) {
            Err(error) if is_absent(&error) => Ok(SetupRecord::default()),
            opened => serde_json::from_reader(BufReader::new(opened.map_err(Failure::at(&path))?))
                .map_err(|error| unparseable(&path)(error.to_string())),
        }
    }

    /// Plans the change that gives `path` its `content`. `is_retired` recognises the rules that only an earlier
    /// release's set-up wrote.
    pub fn install(
        &self,
        path: &Path,
        content: &Content,
        agents: &BTreeSet<String>,
        is_retired: &dyn Fn(&str, &str) -> bool,
    ) -> Result<Change> {
        let (old, known) = (read(path)?, self.files.get(path));
        let mut record = known.cloned().unwrap_or_default();
        record.agents.extend(agents.iter().cloned());
        let mut details = Vec::new();
        match content {
            Content::Whole(text) => {
                if let Some(other) = old.as_ref().filter(|old| known.is_none() && *old != text) {
                    if !is_from_setup(path, other) {
                        return Err(Failure::no(format!(
                            "{} exists, and ccmail setup did not write it",
                            path.display()
                        ))
                        .hint("nothing was changed. Move it away, and run this again"));
                    }
                    // Keep an old skill for `--remove` to restore, since the user may have copied and edited it. Any
                    // other file is not kept, because once restored it would go on running ccmail.
                    record.before = if path.ends_with("SKILL.md") { Some(other.clone()) } else { None };
                    details.push("it is from another set-up".to_owned());
                }
                if let Some(warning) = known.and_then(|known| known.warning(old.as_deref())) {
                    details.push(warning);
                }
                record.written.clone_from(text);
            }
            Content::Entries(wanted) => {
                let mut before = if known.is_some() { record.undone(path, old.as_deref())? } else { old.clone() };
                // The file can have ccmail's hooks with no record of them, as after a copy from another machine.
                let found = Document::parse(path, before.as_deref().unwrap_or("")).map_err(unparseable(path))?.value();
                let mut strays: Vec<Entry> = wanted.iter().flat_map(|entry| entry.copies_in(&found)).collect();
                if !strays.is_empty() {
                    strays.extend(
                        rules_in(&found)
                            .filter(|rule| rule.value.as_str().is_some_and(|value| is_retired(&rule.key, value))),
                    );
                }
                if let Some(text) = &mut before
                    && !strays.is_empty()
                {
                    *text = record.without(path, text, &strays).map_err(unparseable(path))?.text();
                    record.added.extend(strays.clone());
                }
                let (kept, obsolete): (Vec<Entry>, Vec<Entry>) =
                    record.added.iter().cloned().partition(|entry| wanted.contains(entry));
                let (document, missing) =
                    record.updated(path, old.as_deref().unwrap_or(""), &obsolete, wanted).map_err(unparseable(path))?;
                details = describe(&obsolete, '-').chain(describe(&missing, '+')).collect();
                if details.is_empty() && strays.is_empty() {
                    return Ok(Change {
                        path: path.to_owned(),
                        new: old.clone(),
                        old,
                        details,
                        is_partial: true,
                        record: known.map(|_| record),
                    });
                }
                let added = kept.into_iter().filter(|entry| !missing.contains(entry)).chain(missing.clone()).collect();
                record = FileRecord { before, written: document.text(), added, ..record };
            }
        }
        if record.written.len() > MAX_SMALL_BYTES {
            return Err(unparseable(path)("with ccmail's entries it would be over 16 MiB".to_owned()));
        }
        let is_partial = matches!(content, Content::Entries(_));
        Ok(Change {
            path: path.to_owned(),
            old,
            new: Some(record.written.clone()),
            details,
            is_partial,
            record: Some(record),
        })
    }

    /// Plans how to undo set-up's changes to `path`, unless an agent other than `agents` still needs the file.
    pub fn uninstall(path: &Path, record: &FileRecord, agents: &BTreeSet<String>) -> Result<Change> {
        let (old, others, is_partial) = (read(path)?, &record.agents - agents, !record.added.is_empty());
        let (new, record, details) = if others.is_empty() {
            (
                record.undone(path, old.as_deref())?,
                None,
                describe(&record.added, '-').chain(record.warning(old.as_deref())).collect(),
            )
        } else {
            (old.clone(), Some(FileRecord { agents: others, ..record.clone() }), Vec::new())
        };
        Ok(Change { path: path.to_owned(), old, new, details, is_partial, record })
    }

    /// Makes the changes. A file's record is saved before the file is written, and dropped after the file is restored,
    /// so a second run can finish whatever a crash leaves.
    pub fn apply(&mut self, context: &Context, changes: Vec<Change>) -> Result<()> {
        for change in changes {
            if change.is_needed() && read(&change.path)? != change.old {
                return Err(Failure::no(format!("{} changed while set-up was waiting", change.path.display()))
                    .hint("run this again"));
            }
            if let Some(record) = change.record.as_ref().filter(|record| self.files.get(&change.path) != Some(record)) {
                self.folders
                    .extend(change.path.ancestors().skip(1).take_while(|folder| !folder.exists()).map(Path::to_owned));
                self.files.insert(change.path.clone(), record.clone());
                self.save(context)?;
            }
            if change.is_needed() {
                write(&change.path, change.new.as_deref()).map_err(Failure::at(&change.path))?;
            }
            if change.record.is_none() && self.files.remove(&change.path).is_some() {
                let emptied: Vec<PathBuf> =
                    self.folders.iter().rev().filter(|folder| fs::remove_dir(folder).is_ok()).cloned().collect();
                self.folders.retain(|folder| !emptied.contains(folder));
                self.save(context)?;
            }
        }
        Ok(())
    }

    fn save(&self, context: &Context) -> Result<()> {
        let path = SetupRecord::path(context);
        let text = serde_json::to_vec(self).map_err(Failure::no)?;
        if self.files.is_empty() { fs::remove_file(&path) } else { write_private(&path, &[&text]) }
            .map_err(Failure::at(&path))
    }
}

/// Whether the file at `path` was written by a set-up that left no record here, such as one on another machine.
fn is_from_setup(path: &Path, text: &str) -> bool {
    // The name alone proves nothing: the user may have a skill of the same name, or their own extension for ccmail.
    let is_in_own_folder = path.ancestors().skip(1).any(|folder| folder.ends_with("skills/ccmail"));
    let marks =
        ["Written by `ccmail setup`", " hook copilot start", "unnecessary with `ccmail setup`", "`ccmail whoami`"];
    is_in_own_folder || marks.iter().any(|mark| text.contains(mark))
}

/// The permission rules in `settings`.
fn rules_in(settings: &serde_json::Value) -> impl Iterator<Item = Entry> {
    ["allow", "ask"].into_iter().flat_map(|list| {
        let rules = settings["permissions"][list].as_array().into_iter().flatten();
        rules.map(move |rule| Entry::add(&format!("permissions.{list}"), rule.clone()))
    })
}

fn describe(entries: &[Entry], sign: char) -> impl Iterator<Item = String> {
    entries.chunk_by(|a, b| a.key == b.key).map(move |same| {
        format!(
            "{sign} {}: {}",
            same[0].name(),
            same.iter().map(|entry| entry.value.to_string()).collect::<Vec<_>>().join(", ")
        )
    })
}

/// Writes a file in place, which keeps its other hard links. If the disk is full, the file keeps its old text.
fn overwrite(path: &Path, content: &str) -> std::io::Result<()> {
    let (old, file) = (fs::read(path)?, fs::File::options().write(true).open(path)?);
    let put = |bytes: &[u8]| file.write_all_at(bytes, 0).and_then(|()| file.set_len(bytes.len() as u64));
    // Reserve the space first by appending blank lines, which are valid at the end of every format that set-up writes.
    let padding = vec![b'\n'; content.len().saturating_sub(old.len())];
    file.write_all_at(&padding, old.len() as u64)
        .and_then(|()| sync_data(&file))
        .and_then(|()| put(content.as_bytes()))
        .and_then(|()| sync_all(&file))
        .inspect_err(|_| drop(put(&old)))
}

/// The path that `path` leads to through symlinks, even if no file is there yet.
fn target_of(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(40).last().unwrap_or_default()
}

/// Replaces or deletes the file that `path` leads to. A symlink stays a symlink, and the file keeps its mode.
fn write(path: &Path, content: Option<&str>) -> std::io::Result<()> {
    let target = target_of(path);
    let Some(content) = content else { return fs::remove_file(target) };
    let old = target.metadata().ok();
    if old.as_ref().is_some_and(|meta| meta.nlink() > 1) {
        return overwrite(&target, content);
    }
    let folder = target.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file_mut().write_all(content.as_bytes())?;
    if let Some(meta) = old {
        file.as_file().set_permissions(meta.permissions())?;
    }
    sync_all(file.as_file())?;
    file.persist(target)?;
    Ok(())
}
