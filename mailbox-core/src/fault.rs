//! Fault injection for crash tests. The variables below work only in a debug build with the `faults` feature.
//!
//! Every change to the mailbox, and every write to a channel, first passes [`point`].
//! `CCMAIL_FAULT=ACTION:N` acts on a process's Nth point:
//!
//! - `kill`: SIGKILL, before the change.
//! - `tear`: SIGKILL, after half of the bytes if the change is a write.
//! - `stop`: SIGSTOP, before the change.
//! - `full`: that change and all later ones fail, as on a full disk.
//! - `readonly`: the same, as on a read-only one.
//!
//! `CCMAIL_FAULT_CLOCK=PATH` names a file that holds a signed number of milliseconds. It is read afresh and added at
//! each reading of the wall clock or of a file's time, so writing it steps the clock of running processes.
//!
//! `CCMAIL_FAULT_HASTE=N` makes each period that passes through `time::period`, such as the heartbeat, N times shorter.
//!
//! Power loss is modelled by the tests, which delete what was never synced.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::Clock;

pub const PLAN_VARIABLE: &str = "CCMAIL_FAULT";
const IS_ENABLED: bool = cfg!(all(feature = "faults", debug_assertions));

/// Called before each change to one mailbox. Returning an error makes the change fail.
/// A simulator gives each mailbox a separate hook.
pub trait FaultHook: std::fmt::Debug + Send + Sync {
    /// `write` is the file and the bytes that are about to be written, if the change is a write.
    fn before_change(&self, write: Option<(&File, &[u8])>) -> io::Result<()>;
}

/// What a simulator can replace in one mailbox. The default is the system's clock and the process's `CCMAIL_FAULT`.
#[derive(Clone, Debug, Default)]
pub struct Seams {
    pub clock: Clock,
    pub faults: Option<Arc<dyn FaultHook>>,
}

impl Seams {
    pub(crate) fn before_change(&self, write: Option<(&File, &[u8])>) -> io::Result<()> {
        self.faults.as_ref().map_or_else(|| point(write), |hook| hook.before_change(write))
    }
}

/// `time` plus the offset in the file that `CCMAIL_FAULT_CLOCK` names.
pub(crate) fn stepped(time: SystemTime) -> SystemTime {
    let planned = || std::fs::read_to_string(std::env::var_os("CCMAIL_FAULT_CLOCK")?).ok()?.trim().parse::<i64>().ok();
    match IS_ENABLED.then(planned).flatten() {
        Some(step_ms) if step_ms < 0 => time - Duration::from_millis(step_ms.unsigned_abs()),
        Some(step_ms) => time + Duration::from_millis(step_ms.unsigned_abs()),
        None => time,
    }
}

/// The factor by which `CCMAIL_FAULT_HASTE` shortens periods such as the heartbeat. Normally 1.
pub(crate) fn haste() -> u32 {
    let planned = || std::env::var("CCMAIL_FAULT_HASTE").ok()?.parse().ok();
    if IS_ENABLED { planned().unwrap_or(1).max(1) } else { 1 }
}

/// Whether `CCMAIL_FAULT` is exactly `plan`. Code outside the mailbox uses this to inject a named fault.
pub fn is_planned(plan: &str) -> bool {
    IS_ENABLED && std::env::var(PLAN_VARIABLE).is_ok_and(|planned| planned == plan)
}

/// Marks the moment before a change. If the change is a write, `write` is the file and the bytes to be written.
#[cfg(not(all(feature = "faults", debug_assertions)))]
#[inline(always)]
pub fn point(_write: Option<(&File, &[u8])>) -> io::Result<()> {
    Ok(())
}

/// Marks the moment before a change. If the change is a write, `write` is the file and the bytes to be written.
#[cfg(all(feature = "faults", debug_assertions))]
pub fn point(write: Option<(&File, &[u8])>) -> io::Result<()> {
    use nix::errno::Errno;
    use nix::sys::signal::{Signal, raise};
    use std::io::Write;
    use std::sync::atomic::{AtomicU64, Ordering};

    static PASSED: AtomicU64 = AtomicU64::new(0);
    let Ok(plan) = std::env::var(PLAN_VARIABLE) else { return Ok(()) };
    let Some((action, Ok(target))) = plan.split_once(':').map(|(action, n)| (action, n.parse::<u64>())) else {
        return Ok(());
    };
    let here = PASSED.fetch_add(1, Ordering::Relaxed) + 1;
    match action {
        "full" if here >= target => Err(Errno::ENOSPC.into()),
        "readonly" if here >= target => Err(Errno::EROFS.into()),
        "stop" if here == target => Ok(raise(Signal::SIGSTOP)?),
        "kill" | "tear" if here == target => {
            if let ("tear", Some((mut file, bytes))) = (action, write) {
                file.write_all(&bytes[..bytes.len() / 2])?;
            }
            Ok(raise(Signal::SIGKILL)?)
        }
        _ => Ok(()),
    }
}
