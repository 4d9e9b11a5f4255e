//! Lists an agent's home folders, including each that `ccmail setup` has been run for. A home that another shell's
//! variable named is known only from set-up's record, the list of files that `ccmail setup` wrote.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::Deserialize;

use crate::StateEntry;
use crate::agent::Agent;
use crate::machine::{Machine, open_regular};
use crate::transcript::Stamp;

/// The part of set-up's record that says which files were written for which agents.
#[derive(Default, Deserialize)]
struct Record {
    files: BTreeMap<PathBuf, Users>,
}

#[derive(Deserialize)]
struct Users {
    agents: Vec<String>,
}

impl Agent {
    /// The agent's homes: first the one that this process's variables name, then each other home that was set up and
    /// still exists.
    pub fn homes(self, machine: &Machine) -> Vec<PathBuf> {
        let mut homes = vec![self.home(machine)];
        let Some(own_file) = self.facts().set_up_file.map(Path::new) else { return homes };
        with_record(&machine.state_path(StateEntry::SetupRecord), |record| {
            let own = record.files.iter().filter(|(_, users)| users.agents.iter().any(|name| name == self.name()));
            for (path, _) in own.filter(|(path, _)| path.ends_with(own_file)) {
                let home = path.ancestors().nth(own_file.components().count());
                if let Some(home) = home.filter(|home| *home != homes[0] && home.is_dir()) {
                    homes.push(home.to_owned());
                }
            }
        });
        homes
    }
}

/// Calls `visit` with set-up's record. The record holds a copy of each file that set-up wrote and so is large, and is
/// parsed again only when it has changed.
fn with_record(path: &Path, visit: impl FnOnce(&Record)) {
    static LAST: Mutex<Option<(Stamp, Record)>> = Mutex::new(None);
    let Ok(stamp) = path.metadata().map(|meta| Stamp::of(&meta)) else { return };
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(known, _)| *known != stamp);
    let read = || serde_json::from_str(&std::io::read_to_string(open_regular(path).ok()?).ok()?).ok();
    visit(&last.get_or_insert_with(|| (stamp, read().unwrap_or_default())).1);
}
