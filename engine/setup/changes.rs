//! Works out the file changes that install or remove ccmail's set-up.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use session_core::{Agent, is_absent};

use crate::autonomy::choices_path;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::folder_lock::FolderLock;
use crate::guarding::files::resolved;
use crate::setup::edit::Entry;
use crate::setup::installer::{Installer, Offer, Site};
use crate::setup::record::{Change, Content, SetupRecord, read_settings};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes the lock that keeps two set-ups from each saving a record that lacks the other's changes.
///
/// The lock is on the home folder itself, because `--remove` would have to leave a lock file behind.
pub fn lock(context: &Context) -> Result<Option<FolderLock>> {
    let home = &context.machine().home;
    std::fs::create_dir_all(home).map_err(Failure::at(home))?;
    match FolderLock::take(home, LOCK_TIMEOUT) {
        Ok(Some(lock)) => Ok(Some(lock)),
        Ok(None) => {
            Err(Failure::no("another ccmail setup is running").hint("answer or end that one, then run this again"))
        }
        // Some network file systems have no locks at all, so carry on without the lock.
        Err(_) => Ok(None),
    }
}

/// The changes that set up the agents of `installers`. `taken` has the flags of the optional settings that the user has
/// just accepted. Those that were accepted earlier stay in force.
pub fn to_install(
    context: &Context,
    setup_record: &SetupRecord,
    installers: &[&dyn Installer],
    taken: &[(Agent, &'static str)],
) -> Result<Vec<Change>> {
    let (mut site, machine) = (Site::of(context)?, context.machine());
    let mut wanted: Vec<(PathBuf, Content, BTreeSet<String>)> = Vec::new();
    for installer in installers {
        let (agent, offers) = (installer.agent(), installer.offers());
        let is_new = |offer: &Offer| taken.contains(&(agent, offer.flag));
        site.taken = offers
            .iter()
            .filter(|offer| is_new(offer) || offer.is_in_force(machine, agent))
            .map(|offer| offer.flag)
            .collect();
        let new_entries = |is_choice: bool| -> Vec<Entry> {
            let new = offers.iter().filter(|offer| is_new(offer) && offer.file.is_none() == is_choice);
            new.flat_map(|offer| offer.entries.clone()).collect()
        };
        let earlier = || offers.iter().filter(|offer| !is_new(offer)).flat_map(|offer| offer.entries.clone());
        let mut files = site.files_of(*installer, &new_entries(false));
        let choices = new_entries(true);
        if !choices.is_empty() {
            files.push((choices_path(machine, agent), Content::Entries(choices)));
        }
        for (path, mut content) in files {
            // Two homes may share one file through a symlink.
            let path = wanted
                .iter()
                .map(|(known, ..)| known)
                .find(|known| resolved(known) == resolved(&path))
                .cloned()
                .unwrap_or(path);
            if let (Content::Entries(entries), Some(record)) = (&mut content, setup_record.files.get(&path)) {
                let settings = read_settings(&path)?;
                entries.extend(earlier().filter(|entry| record.added.contains(entry) && entry.is_in(&settings)));
            }
            match wanted.iter_mut().find(|(known, ..)| *known == path) {
                Some((_, _, users)) => users.extend([agent.to_string()]),
                None => wanted.push((path, content, BTreeSet::from([agent.to_string()]))),
            }
        }
    }
    let is_retired = |key: &str, value: &str| installers.iter().any(|installer| installer.is_retired(key, value));
    wanted.iter().map(|(path, content, users)| setup_record.install(path, content, users, &is_retired)).collect()
}

/// Deletes the cache, which has copies of transcripts' text. Returns the folders that stay because they hold the user's
/// own data.
pub fn clear_cache(context: &Context) -> Result<Vec<(PathBuf, &'static str)>> {
    let (machine, cache) = (context.machine(), context.machine().cache_dir());
    match std::fs::remove_dir_all(&cache) {
        Err(error) if !is_absent(&error) => return Err(Failure::at(&cache)(error)),
        _ => {}
    }
    let kept = [
        (context.mailbox_path.clone(), "mail"),
        (machine.config_dir(), "settings and links"),
        (machine.state_dir(), "records of sessions"),
    ];
    Ok(kept.into_iter().filter(|(folder, _)| folder.exists()).collect())
}

/// The changes that undo the set-up of the agents of `installers`.
pub fn to_remove(context: &Context, setup_record: &SetupRecord, installers: &[&dyn Installer]) -> Result<Vec<Change>> {
    if let Ok(mut site) = Site::of(context)
        && setup_record.files.is_empty()
    {
        let mut files = installers.iter().flat_map(|installer| site.files_of(*installer, &[]));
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
