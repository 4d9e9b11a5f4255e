//! Inspects processes. A process is identified by pid and start time, so a reused pid is never taken for the old one.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod macos_records;

#[cfg(target_os = "linux")]
use linux as system;
#[cfg(target_os = "macos")]
use macos as system;
use nix::errno::Errno;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::agent::Agent;

pub use system::{all, arguments, has_piped_input, namespace, output_path};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// The start time: clock ticks since boot on Linux, and seconds since the epoch on macOS.
    pub start: u64,
    pub name: String,
}

/// What the system says about a pid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inspection {
    Running(Process),
    /// No process has the pid, or only a zombie does.
    Gone,
    /// A process may have the pid, but cannot be inspected from this sandbox or by this user.
    Hidden,
}

impl Process {
    pub fn inspect(pid: u32) -> Inspection {
        // `kill` treats zero and negative numbers as process groups.
        let Ok(number @ 1..) = i32::try_from(pid) else { return Inspection::Gone };
        match system::inspect(pid) {
            // A start time of zero means that the system withheld the real one.
            Inspection::Hidden | Inspection::Running(Process { start: 0, .. }) => {
                // With no signal, `kill` only asks whether the pid is in use.
                match nix::sys::signal::kill(Pid::from_raw(number), None) {
                    Err(Errno::ESRCH) => Inspection::Gone,
                    _ => Inspection::Hidden,
                }
            }
            known => known,
        }
    }

    /// The process `pid`, if it runs and can be inspected. `None` does not prove that no such process exists.
    pub fn find(pid: u32) -> Option<Process> {
        match Process::inspect(pid) {
            Inspection::Running(process) => Some(process),
            Inspection::Gone | Inspection::Hidden => None,
        }
    }

    /// Whether the process is known to be still running.
    pub fn is_running(&self) -> bool {
        Process::find(self.pid).is_some_and(|now| now.start == self.start)
    }

    /// Whether the process is known to have ended. For a hidden process, both this and `is_running` are false.
    pub fn has_ended(&self) -> bool {
        match Process::inspect(self.pid) {
            Inspection::Running(now) => now.start != self.start,
            Inspection::Gone => true,
            Inspection::Hidden => false,
        }
    }

    /// When the process started, in seconds since the epoch.
    pub fn started_at_s(&self) -> Option<u64> {
        system::epoch_seconds(self.start)
    }

    /// Whether `ps -o lstart` could have printed `text` as this process's start time. `None` if `text` cannot be
    /// parsed, or the start time is unknown.
    pub fn fits_lstart(&self, text: &str) -> Option<bool> {
        // The text names no time zone. Every zone is a whole number of quarter hours from UTC, and at most 14 hours.
        const QUARTER_HOUR_S: u64 = 15 * 60;
        const MAX_OFFSET_S: u64 = 14 * 3600;
        const ROUNDING_S: u64 = 1;
        let words = text.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
        let printed = jiff::Timestamp::strptime("%b %d %H:%M:%S %Y %z", words + " +0000").ok()?;
        let as_utc = u64::try_from(printed.as_second()).ok()?;
        let offset = as_utc.abs_diff(self.started_at_s()?);
        Some(offset <= MAX_OFFSET_S + ROUNDING_S && (offset + ROUNDING_S) % QUARTER_HOUR_S <= 2 * ROUNDING_S)
    }
}

/// This process's ancestors, the nearest first, as far as they can be inspected.
pub fn ancestors() -> impl Iterator<Item = Process> {
    lineage(std::os::unix::process::parent_id())
}

/// Process `pid`, and then its ancestors.
pub fn lineage(pid: u32) -> impl Iterator<Item = Process> {
    std::iter::successors(Process::find(pid), |child| Process::find(child.parent)).take(256)
}

/// The pid of this process's Unix session leader, usually the first process of its terminal. `None` if the leader is
/// outside this pid namespace.
pub fn session_leader() -> Option<u32> {
    u32::try_from(nix::unistd::getsid(None).ok()?.as_raw()).ok().filter(|&pid| pid != 0)
}

/// Whether this process is in a pid namespace that a sandbox made for one command. If so, a process that cannot be
/// found may still be running outside.
pub fn is_sandboxed(agents: &[Agent]) -> bool {
    /// The fixed id that Linux gives the initial pid namespace.
    const SYSTEM: &str = "pid:[4026531836]";
    if namespace().is_none_or(|ours| ours == SYSTEM) {
        return false;
    }
    // A container has a pid namespace too. Unlike a sandbox's, a container's pid 1 is a session leader, and is not a
    // sandbox helper such as `bwrap`.
    let is_under_first = || std::process::id() == 1 || ancestors().any(|process| process.pid == 1);
    let is_helper = |first: Process| first.name == "bwrap" || Agent::is_sandbox_helper(agents, &first);
    Process::find(1).is_some_and(is_helper) || (session_leader().is_none() && is_under_first())
}

/// The value of `name` in the environment that process `pid` was started with.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    system::environment(pid)?.iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}
