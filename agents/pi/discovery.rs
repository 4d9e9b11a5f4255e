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
        // Only the extension knows of `--session-dir`, and of the settings of a project elsewhere.
        for (id, path) in found.reported(AGENT) {
            found.add(&Pi, &id, path, Status::Unknown);
        }
    }
}

/// The usual folder, and each that a pi started in the current directory could be told to use.
fn roots(machine: &Machine) -> Vec<PathBuf> {
    let mut roots = Vec::from_iter(path_variable("PI_CODING_AGENT_SESSION_DIR"));
    roots.extend(session_dir(machine, Path::new(".pi/settings.json")));
    for home in AGENT.homes(machine) {
        roots.extend(session_dir(machine, &home.join("settings.json")));
        roots.push(home.join("sessions"));
    }
    roots
}

/// The `sessionDir` of a settings file. A relative one starts at the working directory, whichever file names it.
fn session_dir(machine: &Machine, settings: &Path) -> Option<PathBuf> {
    let text = String::from_utf8(read_small(settings).ok()?).ok()?;
    let settings: Object = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let folder = PathBuf::from(settings.string("sessionDir"));
    match folder.strip_prefix("~") {
        Ok(below_home) => Some(machine.home.join(below_home)),
        Err(_) => std::path::absolute(folder).ok(),
    }
}
