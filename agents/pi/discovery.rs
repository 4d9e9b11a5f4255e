//! Where pi keeps its sessions: one file each, in a folder that a flag, a variable or a setting can move.

use std::path::{Path, PathBuf};

use session_core::json::Object;
use session_core::{Found, Machine, Reader, Status, Wanted, path_variable, read_small};

use super::{AGENT, Pi};
use crate::common::stem;

impl Reader for Pi {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let mut folders: Vec<_> = roots(machine).into_iter().map(|root| (root, true)).collect();
        while let Some((folder, top)) = folders.pop() {
            for (name, path) in found.list(&folder) {
                match stem(&name).and_then(|stem| stem.split_once('_')) {
                    Some((_, id)) if wanted.accepts(id) => found.add(&Pi, id, path, Status::Unknown),
                    None if top && path.is_dir() => folders.push((path, false)),
                    _ => {}
                }
            }
        }
        // Only ccmail's extension can report a folder from `--session-dir` or from another project's settings.
        for (id, path) in found.reported(AGENT) {
            found.add(&Pi, &id, path, Status::Unknown);
        }
    }
}

/// The usual session folders, and any folder that a variable or a setting gives pi in the current directory.
fn roots(machine: &Machine) -> Vec<PathBuf> {
    let mut roots = Vec::from_iter(path_variable("PI_CODING_AGENT_SESSION_DIR"));
    roots.extend(session_dir(machine, Path::new(".pi/settings.json")));
    for home in AGENT.homes(machine) {
        roots.extend(session_dir(machine, &home.join("settings.json")));
        roots.push(home.join("sessions"));
    }
    roots
}

/// The `sessionDir` of a settings file. A relative path starts at the working directory, not at the settings file.
fn session_dir(machine: &Machine, settings: &Path) -> Option<PathBuf> {
    let text = String::from_utf8(read_small(settings).ok()?).ok()?;
    let settings: Object = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let folder = PathBuf::from(settings.string("sessionDir"));
    match folder.strip_prefix("~") {
        Ok(below_home) => Some(machine.home.join(below_home)),
        Err(_) => std::path::absolute(folder).ok(),
    }
}
