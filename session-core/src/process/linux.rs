//! Reads the process table on Linux, from `/proc`.

use std::io::Read;
use std::os::unix::fs::FileTypeExt;

use nix::unistd::{SysconfVar, sysconf};

use super::{Inspection, Process};

pub fn inspect(pid: u32) -> Inspection {
    read_stat(pid).unwrap_or(Inspection::Hidden)
}

fn read_stat(pid: u32) -> Option<Inspection> {
    let mut stat = [0; 1024];
    let length = std::fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
    let stat = String::from_utf8_lossy(&stat[..length]);
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = fields.split(' ');
    if matches!(fields.next()?, "Z" | "X") {
        return Some(Inspection::Gone);
    }
    let parent = fields.next()?.parse().ok()?;
    Some(Inspection::Running(Process { pid, parent, start: fields.nth(17)?.parse().ok()?, name: name.to_owned() }))
}

/// The running processes that can be inspected.
pub fn all() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::find(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn strings(pid: u32, file: &str) -> Option<Vec<String>> {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).ok()?;
    let strings = bytes.split(|&byte| byte == 0).filter(|string| !string.is_empty());
    Some(strings.map(|string| String::from_utf8_lossy(string).into_owned()).collect())
}

pub fn arguments(pid: u32) -> Option<Vec<String>> {
    strings(pid, "cmdline").filter(|arguments| !arguments.is_empty())
}

pub fn environment(pid: u32) -> Option<Vec<String>> {
    strings(pid, "environ")
}

/// Whether the standard input of process `pid` is known to be a pipe, a socket or a file.
pub fn has_piped_input(pid: u32) -> bool {
    std::fs::metadata(format!("/proc/{pid}/fd/0")).is_ok_and(|input| !input.file_type().is_char_device())
}

/// The file that the standard output of process `pid` goes to, if that can be found out.
pub fn output_path(pid: u32) -> Option<std::path::PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/fd/1")).ok()
}

pub fn epoch_seconds(start: u64) -> Option<u64> {
    let totals = std::fs::read_to_string("/proc/stat").ok()?;
    let booted_at: u64 = totals.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    let ticks_per_second = u64::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
    booted_at.checked_add(start.checked_div(ticks_per_second)?)
}

/// This process's pid namespace. A pid that was recorded in another namespace means nothing in this namespace.
pub fn namespace() -> Option<String> {
    Some(std::fs::read_link("/proc/self/ns/pid").ok()?.to_string_lossy().into_owned())
}
