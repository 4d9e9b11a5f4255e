//! Working out what set-up has to change.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use session_core::Agent;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::folder_lock::FolderLock;
use crate::setup::installer::{Installer, Site};
use crate::setup::record::{Change, Content, SetupRecord, read_settings};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps two set-ups from each saving a record that lacks the other's changes.
///
/// The lock is on the home folder, since a lock file would be one more thing that `--remove` has to leave behind.
pub fn lock(context: &Context) -> Result<Option<FolderLock>> {
    let home = &context.machine().home;
    std::fs::create_dir_all(home).map_err(Failure::at(home))?;
    match FolderLock::take(home, LOCK_TIMEOUT) {
        Ok(Some(lock)) => Ok(Some(lock)),
        Ok(None) => {
            Err(Failure::no("another ccmail setup is running").hint("answer or end that one, then run this again"))
        }
        // Some network file systems have no locks at all. Set-up is still possible there.
        Err(_) => Ok(None),
    }
}

/// The changes that set these agents up. `taken` are those whose offer was just accepted; an earlier yes still counts.
pub fn to_install(
    context: &Context,
    setup_record: &SetupRecord,
    installers: &[&dyn Installer],
    taken: &[Agent],
) -> Result<Vec<Change>> {
    let site = Site::of(context)?;
    let mut wanted: Vec<(PathBuf, Content, BTreeSet<String>)> = Vec::new();
    for installer in installers {
        let agent = installer.agent();
        let offered = || installer.offer().into_iter().flat_map(|offer| offer.entries);
        for (path, mut content) in installer.files(&site, offered().filter(|_| taken.contains(&agent)).collect()) {
            // Two homes may share one file through a symlink.
            let path = wanted
                .iter()
                .map(|(known, ..)| known)
                .find(|known| real(known) == real(&path))
                .cloned()
                .unwrap_or(path);
            if let (Content::Entries(entries), Some(record), false) =
                (&mut content, setup_record.files.get(&path), taken.contains(&agent))
            {
                let settings = read_settings(&path)?;
                entries.extend(offered().filter(|entry| record.added.contains(entry) && entry.is_in(&settings)));
            }
            match wanted.iter_mut().find(|(known, ..)| *known == path) {
                Some((_, _, users)) => users.extend([agent.to_string()]),
                None => wanted.push((path, content, BTreeSet::from([agent.to_string()]))),
            }
        }
    }
    wanted.iter().map(|(path, content, users)| setup_record.install(path, content, users)).collect()
}

/// `path` with its symlinks resolved, as far as it exists.
fn real(path: &std::path::Path) -> Option<PathBuf> {
    path.ancestors().find_map(|base| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?)))
}

/// The changes that undo the set-up of these agents.
pub fn to_remove(context: &Context, setup_record: &SetupRecord, installers: &[&dyn Installer]) -> Result<Vec<Change>> {
    if let Some(site) = Site::of(context).ok().filter(|_| setup_record.files.is_empty()) {
        let mut files = installers.iter().flat_map(|installer| installer.files(&site, Vec::new()));
        if let Some((path, _)) = files.find(|(path, content)| matches!(content, Content::Whole(_)) && path.exists()) {
            let (path, record) = (path.display(), SetupRecord::path(context));
            return Err(Failure::no(format!(
                "{path} is installed, but the record of set-up, {}, is missing",
                record.display()
            ))
            .hint("run this with the XDG_STATE_HOME that set-up had, or remove what docs/agents.md lists by hand"));
        }
    }
    let agents: BTreeSet<String> = installers.iter().map(|installer| installer.agent().to_string()).collect();
    let ours = setup_record.files.iter().filter(|(_, record)| !record.agents.is_disjoint(&agents));
    ours.map(|(path, record)| SetupRecord::uninstall(path, record, &agents)).collect()
}
