//! Where Gemini CLI keeps its sessions: a folder of chats for each project.

use std::io;
use std::path::{Path, PathBuf};

use session_core::json::Object;
use session_core::{Cursor, Found, Machine, Reader, Source, Status, Wanted, is_valid_id, read_small};

use super::transcript::records;
use super::{AGENT, Gemini};
use crate::common::stem;

impl Reader for Gemini {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        // Under macOS Seatbelt, Gemini cannot write to its usual home, and uses this folder instead.
        let under_seatbelt = machine.folder("GEMINI_CLI_HOME", "").join(".cache/.gemini");
        for home in AGENT.homes(machine).into_iter().chain([under_seatbelt]) {
            for (_, project) in found.list(&home.join("tmp")) {
                for (name, path) in found.list(&project.join("chats")) {
                    if may_be_wanted(&name, wanted) {
                        add(path, wanted, found);
                    }
                }
            }
        }
        for (_, path) in found.reported(AGENT) {
            if !found.sources.iter().any(|(source, _)| source.path == path) {
                add(path, wanted, found);
            }
        }
    }
}

/// Whether the file `name` may hold a wanted session. A file name has only the first eight characters of the id, and
/// the whole id is in the file's header.
fn may_be_wanted(name: &str, wanted: Wanted<'_>) -> bool {
    let stem = stem(name).or(name.strip_suffix(".json")).filter(|stem| stem.starts_with("session-"));
    let short = stem.and_then(|stem| stem.rsplit('-').next());
    short.is_some_and(|short| short.starts_with(wanted.prefix) || wanted.prefix.starts_with(short))
}

fn add(path: PathBuf, wanted: Wanted<'_>, found: &mut Found) {
    let source = Source::new(&Gemini, "", path);
    let mut header = None;
    let read = records(&source, &mut Cursor::default(), 1, &mut |first| {
        header = Some((first.string("sessionId"), first.word("kind") == "subagent"))
    });
    match (read, header) {
        (Err(error), _) => found.skip(&source.path, error),
        (Ok(()), Some((id, subagent))) if is_valid_id(&id) => {
            if wanted.accepts(&id) && !(subagent && wanted.prefix.is_empty()) {
                found.add(&Gemini, &id, source.path, Status::Unknown);
            }
        }
        (Ok(()), _) => found.skip(&source.path, io::Error::other("it has no session header")),
    }
}

/// The directory of the project that a transcript belongs to.
pub(super) fn project_root(transcript: &Path) -> Option<PathBuf> {
    let project = transcript.parent()?.parent()?;
    let marked = read_small(&project.join(".project_root")).ok();
    marked.map(|root| String::from_utf8_lossy(&root).trim().into()).or_else(|| registered_root(project))
}

fn registered_root(project: &Path) -> Option<PathBuf> {
    let registry = read_small(&project.parent()?.parent()?.join("projects.json")).ok()?;
    let projects = serde_json::from_slice::<Object>(&registry).ok()?.child("projects");
    let slug = project.file_name()?.to_str()?;
    projects.0.iter().find(|(_, name)| name.word() == slug).map(|(root, _)| root.string().into_owned().into())
}
