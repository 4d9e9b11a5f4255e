//! Following a thread that Codex has unloaded. The thread may be loaded again, or `/clear` may have replaced it.
//!
//! A restart of the daemon reloads the thread of an open window, and runs no hook. After `/clear`, a hook runs at the
//! first prompt but is not told which thread was cleared. So the cleared thread is found by comparing times.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use engine::addressing::address::described;
use engine::addressing::forwarding;
use engine::context::Context;
use engine::failure::Result;
use engine::waiting::poll;
use mailbox_core::internal::Endpoint;
use mailbox_core::time::{Millis, distance, millis, now};
use serde::{Deserialize, Serialize};
use session_core::{Machine, StateEntry, modified_at, read_small, write_private};

use super::AGENT;
use super::channel::control_socket;
use super::discovery::is_loaded;

/// The longest time between `/clear` unloading one thread and creating the next.
const CLEAR_MS: Millis = 1000;
/// The longest that a watcher takes to call [`note_unloading`] after its thread is unloaded.
const NOTED_MS: Millis = 3000;
/// How long the notes of unloaded threads are kept. If the first prompt after `/clear` comes later than this, the new
/// thread does not get the old thread's names and mail.
const KEEP_NOTES_FOR: Duration = Duration::from_secs(30 * 86_400);
/// How long to wait for the daemon to exit. A stopping daemon unloads its threads at once, but has been seen to run for
/// 5 s more.
const SHUTDOWN: Duration = Duration::from_secs(15);
const RESTART: Duration = Duration::from_secs(180);

/// The time span in which a watcher saw its thread get unloaded.
#[derive(Serialize, Deserialize)]
struct Unloading {
    after: Millis,
    before: Millis,
}

fn notes(machine: &Machine) -> PathBuf {
    machine.state_path(StateEntry::AgentNotes("unloaded"))
}

/// Records that `thread` was loaded at `seen_at` and is unloaded now.
pub fn note_unloading(machine: &Machine, thread: &str, seen_at: Millis) {
    let note = serde_json::to_vec(&Unloading { after: seen_at, before: now() }).unwrap_or_default();
    // A failure is ignored. After `/clear`, a name then stays with the old thread, and a send to that name is refused.
    let _ = write_private(&notes(machine).join(thread), &[&note]);
    for entry in notes(machine).read_dir().into_iter().flatten().flatten() {
        if modified_at(&entry.path()).is_some_and(|at| distance(at) > KEEP_NOTES_FOR) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// Gives `thread`, which `/clear` created, the names and mail of the thread that it replaced. Does nothing unless
/// exactly one thread in the same directory was unloaded at that time.
pub fn inherit(context: &Context, thread: &Endpoint) -> Result<()> {
    let (machine, Some(made_at)) = (context.machine(), made_at(thread)) else { return Ok(()) };
    std::thread::sleep(Duration::from_millis((made_at + NOTED_MS).saturating_sub(now()).min(NOTED_MS)));
    let directory = |id: &Endpoint| described(context, id.as_str())?.cwd;
    let (own_directory, mut candidates) = (directory(thread), Vec::new());
    for entry in notes(machine).read_dir().into_iter().flatten().flatten() {
        let Some(old) = entry.file_name().to_str().and_then(|name| name.parse::<Endpoint>().ok()) else { continue };
        let was_then =
            |note: Unloading| (note.after.saturating_sub(CLEAR_MS)..=note.before + CLEAR_MS).contains(&made_at);
        let note = read_small(&entry.path()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if note.is_some_and(was_then) && old != *thread && directory(&old) == own_directory {
            candidates.push(old);
        }
    }
    let [old] = &candidates[..] else { return Ok(()) };
    forwarding::forward(context, AGENT, None, old, thread)?;
    let _ = std::fs::remove_file(notes(machine).join(old.as_str()));
    Ok(())
}

/// When `thread` was created. A thread's id is a UUID that starts with the time.
fn made_at(thread: &Endpoint) -> Option<Millis> {
    Millis::from_str_radix(thread.as_str().replace('-', "").get(..12)?, 16).ok()
}

/// An id for the daemon's current run, which changes at each restart. `None` if there is no daemon.
pub fn daemon_run(machine: &Machine) -> Option<String> {
    let identity =
        |path: &Path| path.metadata().ok().and_then(|meta| Some((meta.ino(), millis(meta.modified().ok()?))));
    identity(&control_socket(machine)?).map(|(inode, made_at)| format!("{inode}@{made_at}"))
}

/// Waits for the daemon's run `run` to end and for a later run to load `thread`. False if either wait times out.
pub fn await_restart(machine: &Machine, thread: &str, run: &str) -> bool {
    let has_ended = || Ok(daemon_run(machine).as_deref() != Some(run));
    let is_back = || Ok(daemon_run(machine).is_some_and(|now| now != run) && is_loaded(machine, thread));
    poll(SHUTDOWN, has_ended).unwrap_or(false) && poll(RESTART, is_back).unwrap_or(false)
}
