//! Parses the records in which macOS describes a process. Reading fields by offset needs no `unsafe`, and no Mac to
//! test.

use super::{Inspection, Process};

/// The size of `struct kinfo_proc` in `<sys/sysctl.h>`, on arm64 and x86-64 alike. The offsets of its fields follow.
pub const KINFO_PROC_BYTES: usize = 648;
const P_STARTTIME: usize = 0;
const P_STAT: usize = 36;
const P_PID: usize = 40;
const P_COMM: std::ops::Range<usize> = 243..260;
const E_PPID: usize = 560;
/// The `p_stat` of a process that has ended and awaits its parent.
const SZOMB: u8 = 5;

/// How a process was started.
#[derive(Debug, PartialEq, Eq)]
pub struct Invocation {
    pub program: String,
    pub arguments: Vec<String>,
    pub environment: Vec<String>,
}

/// Parses a `struct kinfo_proc`. `None` for a record of the wrong size, such as the empty record of an unused pid.
pub fn parse_kinfo_proc(record: &[u8]) -> Option<Inspection> {
    if record.len() != KINFO_PROC_BYTES {
        return None;
    }
    if record[P_STAT] == SZOMB {
        return Some(Inspection::Gone);
    }
    Some(Inspection::Running(Process {
        pid: u32::from_ne_bytes(*record[P_PID..].first_chunk()?),
        parent: u32::from_ne_bytes(*record[E_PPID..].first_chunk()?),
        start: u64::from_ne_bytes(*record[P_STARTTIME..].first_chunk()?),
        name: strings(&record[P_COMM]).next()?,
    }))
}

/// `KERN_PROCARGS2` gives the number of arguments, the program's path, padding, the arguments, and the environment.
pub fn parse_procargs(bytes: &[u8]) -> Option<Invocation> {
    let (count, rest) = bytes.split_first_chunk()?;
    let mut strings = strings(rest);
    let program = strings.next().filter(|program| !program.is_empty())?;
    let mut strings = strings.skip_while(String::is_empty);
    // A process that sets its title leaves empty strings in the place of its arguments.
    let arguments =
        strings.by_ref().take(u32::from_ne_bytes(*count) as usize).filter(|word| !word.is_empty()).collect();
    Some(Invocation { program, arguments, environment: strings.filter(|entry| !entry.is_empty()).collect() })
}

fn strings(bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes.split(|&byte| byte == 0).map(|string| String::from_utf8_lossy(string).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kinfo_proc_gives_a_process_unless_it_has_ended() {
        let mut record = [0xff; 648];
        record[..8].copy_from_slice(&1_798_275_670_u64.to_ne_bytes());
        record[40..44].copy_from_slice(&4321_u32.to_ne_bytes());
        record[243..248].copy_from_slice(b"node\0");
        record[560..564].copy_from_slice(&77_u32.to_ne_bytes());
        let process = Process { pid: 4321, parent: 77, start: 1_798_275_670, name: "node".to_owned() };
        assert_eq!(parse_kinfo_proc(&record), Some(Inspection::Running(process)));
        record[36] = 5;
        assert_eq!(parse_kinfo_proc(&record), Some(Inspection::Gone));
        assert_eq!([parse_kinfo_proc(&[]), parse_kinfo_proc(&record[1..])], [None, None]);
    }

    #[test]
    fn arguments_end_where_their_count_says() {
        let bytes =
            [&4_u32.to_ne_bytes()[..], b"/opt/bin/claude\0\0\0claude\0\0-p\0A=argument\0A=variable\0\0"].concat();
        let started = parse_procargs(&bytes).unwrap();
        assert_eq!(started.program, "/opt/bin/claude");
        assert_eq!(started.arguments, ["claude", "-p", "A=argument"]);
        assert_eq!(started.environment, ["A=variable"]);
        assert_eq!([parse_procargs(&bytes[..3]), parse_procargs(&bytes[..4])], [None, None]);
    }
}
