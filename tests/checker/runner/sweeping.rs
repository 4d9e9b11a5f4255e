//! The search for attachments that have outlived their message.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::super::history::{History, Leftover, Token};
use super::super::machine::{Appetite, Machine, PATIENCE, Pipes};
use super::super::output::{Item, Splitter, attached_to};

/// Well past the hour for which the litter of a crash is left alone.
const LONG_AGO: Duration = Duration::from_secs(24 * 3600);

/// Prunes a mailbox that nothing else uses any more, as it is and again once its files are old.
///
/// These prunings stay out of the history, where they would excuse the loss of a message.
pub fn sweep(machine: &Machine, history: &mut History) {
    // A line that was claimed a moment ago keeps its message. No other step of the clock goes as far as this one.
    machine.step_clock(2 * 86_400_000);
    for is_old in [false, true] {
        if is_old {
            for path in spooled_files(machine) {
                File::open(path).unwrap().set_modified(SystemTime::now() - LONG_AGO).unwrap();
            }
        }
        run(machine, "ccmail gc --older-than 0");
        let listing = run(machine, "ccmail log --json");
        let listed: BTreeSet<Token> = listing.iter().filter_map(|item| Some(item.printed.as_ref()?.token)).collect();
        let on_disk: BTreeSet<Token> =
            spooled_files(machine).iter().filter_map(|path| unrecorded_owner(path)).collect();
        history.leftovers.extend(on_disk.difference(&listed).map(|&message| Leftover { message, is_old }));
    }
}

/// The message that a file is attached to, unless its record is there too.
///
/// What a move leaves in the old folder is not listed, and is kept while its line shares a file with open mail.
fn unrecorded_owner(path: &Path) -> Option<Token> {
    let (id, name) = path.file_name()?.to_str()?.split_once('.')?;
    attached_to(name).filter(|_| !path.with_file_name(format!("{id}.log")).exists())
}

fn spooled_files(machine: &Machine) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries(machine.path(".claude/mailbox/msgs")).flat_map(entries).filter(|path| path.is_file()).collect()
}

fn run(machine: &Machine, line: &str) -> Vec<Item> {
    let mut child = machine.command(line).spawn().unwrap();
    let (mut splitter, mut items, deadline) = (Splitter::default(), Vec::new(), Instant::now() + PATIENCE);
    let stderr = Pipes::of(&mut child).read(Appetite::All, Some(deadline), |bytes| items.extend(splitter.feed(bytes)));
    if stderr.is_none() {
        child.kill().unwrap();
    }
    assert!(child.wait().unwrap().success(), "{line}: {stderr:?}");
    items
}
