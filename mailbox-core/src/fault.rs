//! The seam for crash tests. Release builds compile it to nothing.
//!
//! Every change to the mailbox, and every write to a channel, first passes [`point`].
//! `CCMAIL_FAULT=ACTION:N` acts on a process's Nth point:
//!
//! - `kill`: SIGKILL, before the change.
//! - `tear`: SIGKILL, after half of the bytes if the change is a write.
//! - `stop`: SIGSTOP, before the change.
//! - `full`: that change and all later ones fail, as on a full disk.
//!
//! Power loss is modelled by the tests, which delete what was never synced.

use std::fs::File;
use std::io;

/// Whether `CCMAIL_FAULT` is exactly `plan`, for a fault outside the mailbox.
pub fn is_planned(plan: &str) -> bool {
    cfg!(debug_assertions) && std::env::var("CCMAIL_FAULT").is_ok_and(|planned| planned == plan)
}

/// Marks the moment before a change. `write` is the file and bytes about to be written, if it is a write.
#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn point(_write: Option<(&File, &[u8])>) -> io::Result<()> {
    Ok(())
}

/// Marks the moment before a change. `write` is the file and bytes about to be written, if it is a write.
#[cfg(debug_assertions)]
pub fn point(write: Option<(&File, &[u8])>) -> io::Result<()> {
    use rustix::process::{Signal, getpid, kill_process};
    use std::io::Write;
    use std::sync::atomic::{AtomicU64, Ordering};

    static PASSED: AtomicU64 = AtomicU64::new(0);
    let Ok(plan) = std::env::var("CCMAIL_FAULT") else { return Ok(()) };
    let Some((action, Ok(target))) = plan.split_once(':').map(|(action, n)| (action, n.parse::<u64>())) else {
        return Ok(());
    };
    let here = PASSED.fetch_add(1, Ordering::Relaxed) + 1;
    match action {
        "full" if here >= target => Err(rustix::io::Errno::NOSPC.into()),
        "stop" if here == target => Ok(kill_process(getpid(), Signal::STOP)?),
        "kill" | "tear" if here == target => {
            if let ("tear", Some((mut file, bytes))) = (action, write) {
                file.write_all(&bytes[..bytes.len() / 2])?;
            }
            Ok(kill_process(getpid(), Signal::KILL)?)
        }
        _ => Ok(()),
    }
}
