//! Claude Code's account homes, and the folders in them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use session_core::{Found, Machine};

use super::AGENT;

/// Every account's home: the configured home, the homes that were set up, `~/.claude`, and each `~/.claude*` that holds
/// transcripts.
pub fn account_homes(machine: &Machine) -> Vec<PathBuf> {
    static SIBLINGS: OnceLock<Vec<PathBuf>> = OnceLock::new();
    let siblings = SIBLINGS.get_or_init(|| {
        let listing = std::fs::read_dir(&machine.home).into_iter().flatten().flatten();
        let named = listing.filter(|entry| entry.file_name().to_str().is_some_and(|name| name.starts_with(".claude")));
        let mut siblings: Vec<PathBuf> =
            named.map(|entry| entry.path()).filter(|home| home.join("projects").is_dir()).collect();
        siblings.sort();
        siblings
    });
    let mut homes = AGENT.homes(machine);
    for home in [&machine.home.join(".claude")].into_iter().chain(siblings) {
        if !homes.contains(home) {
            homes.push(home.clone());
        }
    }
    homes
}

/// The homes that Claude Desktop's Cowork makes, one for each task. ccmail only reads these homes.
pub(super) fn task_homes(machine: &Machine, found: &mut Found) -> Vec<PathBuf> {
    let mut folders = vec![machine.home.join("Library/Application Support/Claude/local-agent-mode-sessions")];
    // Go down three levels of folders: the organisation, the account and the task.
    for _ in 0..3 {
        folders = folders.iter().flat_map(|folder| found.list(folder)).map(|(_, path)| path).collect();
    }
    folders.into_iter().map(|task| task.join(".claude")).collect()
}

/// The name of the folder that holds a directory's transcripts.
pub fn slug(directory: &Path) -> String {
    let path = directory.to_string_lossy();
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    let slug: String = path.encode_utf16().map(plain).collect();
    if slug.len() <= 200 {
        return slug;
    }
    let mut hash =
        path.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())).unsigned_abs();
    let mut digits = Vec::new();
    while hash > 0 || digits.is_empty() {
        digits.extend(char::from_digit(hash % 36, 36));
        hash /= 36;
    }
    format!("{}-{}", &slug[..200], digits.iter().rev().collect::<String>())
}
