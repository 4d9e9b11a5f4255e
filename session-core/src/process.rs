//! Processes, named by pid and start time so that a reused pid is never taken for the old one.

pub use system::{all, arguments, namespace, variable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// Clock ticks since boot on Linux, and seconds since the epoch on macOS.
    pub start: u64,
    pub name: String,
}

impl Process {
    /// A running process. One that has ended and awaits its parent counts as gone.
    pub fn find(pid: u32) -> Option<Process> {
        system::find(pid)
    }

    pub fn is_running(&self) -> bool {
        Process::find(self.pid).is_some_and(|now| now.start == self.start)
    }
}

/// This process's ancestors, the nearest first.
pub fn ancestors() -> impl Iterator<Item = Process> {
    std::iter::successors(Process::find(std::os::unix::process::parent_id()), |child| Process::find(child.parent))
        .take(256)
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::Read;

    use super::Process;

    pub fn find(pid: u32) -> Option<Process> {
        let mut stat = [0; 1024];
        let length = std::fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
        let stat = String::from_utf8_lossy(&stat[..length]);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = fields.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        let parent = fields.next()?.parse().ok()?;
        Some(Process { pid, parent, start: fields.nth(17)?.parse().ok()?, name: name.to_owned() })
    }

    pub fn all() -> Vec<Process> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| find(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn strings(pid: u32, file: &str) -> Option<Vec<String>> {
        let bytes = std::fs::read(format!("/proc/{pid}/{file}")).ok()?;
        let strings = bytes.split(|&byte| byte == 0).filter(|string| !string.is_empty());
        Some(strings.map(|string| String::from_utf8_lossy(string).into_owned()).collect())
    }

    pub fn arguments(pid: u32) -> Option<Vec<String>> {
        strings(pid, "cmdline").filter(|arguments| !arguments.is_empty())
    }

    /// One variable of the environment that a process was started with.
    pub fn variable(pid: u32, name: &str) -> Option<String> {
        strings(pid, "environ")?.iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }

    /// This process's pid namespace. A pid from another one proves nothing here.
    pub fn namespace() -> Option<String> {
        Some(std::fs::read_link("/proc/self/ns/pid").ok()?.to_string_lossy().into_owned())
    }
}

#[cfg(target_os = "macos")]
mod system {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

    use super::Process;

    fn look<T>(pid: u32, kind: ProcessRefreshKind, read: impl FnOnce(&sysinfo::Process) -> Option<T>) -> Option<T> {
        let (mut system, pid) = (System::new(), Pid::from_u32(pid));
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, kind);
        read(system.process(pid)?)
    }

    fn convert(process: &sysinfo::Process) -> Option<Process> {
        (process.status() != ProcessStatus::Zombie && process.pid().as_u32() != 0).then(|| Process {
            pid: process.pid().as_u32(),
            parent: process.parent().map_or(0, Pid::as_u32),
            start: process.start_time(),
            name: process.name().to_string_lossy().into_owned(),
        })
    }

    pub fn find(pid: u32) -> Option<Process> {
        look(pid, ProcessRefreshKind::nothing(), convert)
    }

    pub fn all() -> Vec<Process> {
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing());
        system.processes().values().filter_map(convert).collect()
    }

    pub fn arguments(pid: u32) -> Option<Vec<String>> {
        look(pid, ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always), |process| {
            let arguments: Vec<_> =
                process.cmd().iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
            (!arguments.is_empty()).then_some(arguments)
        })
    }

    /// One variable of the environment that a process was started with.
    pub fn variable(pid: u32, name: &str) -> Option<String> {
        look(pid, ProcessRefreshKind::nothing().with_environ(UpdateKind::Always), |process| {
            process
                .environ()
                .iter()
                .find_map(|entry| Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        })
    }

    /// macOS has no pid namespaces.
    pub fn namespace() -> Option<String> {
        None
    }
}
