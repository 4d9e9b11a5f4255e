//! Reads the process table on macOS, with `sysctl`.
//!
//! `proc_pidinfo` has a friendlier record, but Claude Code's sandbox denies that call, and the call withholds other
//! users' start times.

use nix::libc::{CTL_KERN, KERN_PROC, KERN_PROC_ALL, KERN_PROC_PID, KERN_PROCARGS2};

use super::macos_records::{Invocation, KINFO_PROC_BYTES, parse_kinfo_proc, parse_procargs};
use super::{Inspection, Process};
use crate::platform::sysctl;

pub fn inspect(pid: u32) -> Inspection {
    let record = i32::try_from(pid).ok().and_then(|pid| sysctl(&mut [CTL_KERN, KERN_PROC, KERN_PROC_PID, pid]).ok());
    match record.as_deref().and_then(parse_kinfo_proc) {
        Some(Inspection::Running(process)) => Inspection::Running(named_as_started(process)),
        Some(other) => other,
        None => Inspection::Hidden,
    }
}

/// The running processes that can be inspected.
pub fn all() -> Vec<Process> {
    let table = sysctl(&mut [CTL_KERN, KERN_PROC, KERN_PROC_ALL]).unwrap_or_default();
    let running = |record| match parse_kinfo_proc(record)? {
        Inspection::Running(process) if process.pid != 0 => Some(named_as_started(process)),
        _ => None,
    };
    table.chunks_exact(KINFO_PROC_BYTES).filter_map(running).collect()
}

/// Names `process` after the path by which it was started. The kernel's own name for a process may be that of a
/// symlink's target, which for an agent can be a version number.
fn named_as_started(process: Process) -> Process {
    let name = invocation(process.pid).and_then(|started| Some(started.program.rsplit('/').next()?.to_owned()));
    Process { name: name.unwrap_or(process.name), ..process }
}

fn invocation(pid: u32) -> Option<Invocation> {
    parse_procargs(&sysctl(&mut [CTL_KERN, KERN_PROCARGS2, i32::try_from(pid).ok()?]).ok()?)
}

pub fn arguments(pid: u32) -> Option<Vec<String>> {
    Some(invocation(pid)?.arguments).filter(|arguments| !arguments.is_empty())
}

pub fn environment(pid: u32) -> Option<Vec<String>> {
    Some(invocation(pid)?.environment)
}

/// Whether the standard input of process `pid` is known to be a pipe, a socket or a file. No `sysctl` says, so this
/// runs the system's `lsof`.
pub fn has_piped_input(pid: u32) -> bool {
    let listed =
        std::process::Command::new("/usr/sbin/lsof").args(["-a", "-p", &pid.to_string(), "-d", "0", "-Ft"]).output();
    let is_piped = |line: &str| line.strip_prefix('t').is_some_and(|kind| kind != "CHR");
    listed.is_ok_and(|listed| String::from_utf8_lossy(&listed.stdout).lines().any(is_piped))
}

/// Always `None`, because `sysctl` does not report a process's open files.
pub fn output_path(_pid: u32) -> Option<std::path::PathBuf> {
    None
}

pub fn epoch_seconds(start: u64) -> Option<u64> {
    Some(start)
}

/// macOS has no pid namespaces.
pub fn namespace() -> Option<String> {
    None
}
