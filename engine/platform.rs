//! What the engine asks of the system, where Linux and macOS answer differently.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc;
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, PathconfVar, access, fpathconf};

/// The first executable called `name` on PATH.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_absolute() && path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_program)
}

/// Each message that is waited for keeps a few files open, and the usual limit is 256 or 1,024.
pub fn allow_many_open_files() {
    const WANTED: libc::rlim_t = 10_240;
    if let Ok((current, maximum)) = getrlimit(Resource::RLIMIT_NOFILE)
        && current < WANTED
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, maximum.min(WANTED), maximum);
    }
}

/// For a process that outlives its starter, whose pipes and locks it must not keep. Call it before opening any file.
pub fn close_inherited_files() {
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    open.into_iter().filter(|&number| number > 2).for_each(|number| _ = nix::unistd::close(number));
}

/// Waits up to `timeout` for an event on any of `files`. A signal ends the wait too.
pub fn wait_for_any(files: &mut [PollFd<'_>], timeout: Duration) {
    // `poll` counts whole milliseconds, which is longer than most consumers take to read an event.
    #[cfg(target_os = "linux")]
    let _ = nix::poll::ppoll(files, Some(timeout.into()), None);
    #[cfg(not(target_os = "linux"))]
    let _ = nix::poll::poll(files, u16::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(u16::MAX));
}

/// What the last wait found of `file`.
pub fn events_of(file: &PollFd<'_>) -> PollFlags {
    file.revents().unwrap_or(PollFlags::empty())
}

/// Whether `output` has room (`POLLOUT`), or will never take anything again (`POLLHUP`, `POLLERR`).
///
/// This must not ask for `POLLHUP`. If asked, macOS also raises it for a peer that has only shut its writing side, and
/// then leaves `POLLOUT` out. If not, it consults only its write filter, which tells of a real end all the same.
pub fn write_state(output: BorrowedFd<'_>) -> PollFlags {
    let mut watched = [PollFd::new(output, PollFlags::POLLOUT)];
    wait_for_any(&mut watched, Duration::ZERO);
    events_of(&watched[0])
}

/// Whether the reader of `output` has gone.
pub fn has_hung_up(output: BorrowedFd<'_>) -> bool {
    write_state(output).intersects(PollFlags::POLLHUP | PollFlags::POLLERR)
}

/// Whether the reader of standard output has gone, waiting up to `timeout` for it to.
pub fn reader_gone(timeout: Duration) -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)];
    wait_for_any(&mut watched, timeout);
    if events_of(&watched[0]).is_empty() {
        return false;
    }
    let is_gone = has_hung_up(stdout.as_fd());
    if !is_gone {
        // It is a half-closed socket or a terminal, for neither of which macOS can wait.
        std::thread::sleep(timeout);
    }
    is_gone
}

/// The most that can be written to a pipe or a socket that polls as writable, without the write blocking.
pub fn promised_bytes(output: BorrowedFd<'_>) -> usize {
    const LEAST_BY_POSIX: usize = 512;
    let promised = fpathconf(output, PathconfVar::PIPE_BUF).ok().flatten();
    promised.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(0).max(LEAST_BY_POSIX)
}

/// How many more bytes `socket` would take, by kqueue's write filter.
#[cfg(target_os = "macos")]
pub fn free_space(socket: BorrowedFd<'_>) -> Option<usize> {
    use std::os::fd::AsRawFd;

    use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};

    let descriptor = usize::try_from(socket.as_raw_fd()).ok()?;
    let filter = KEvent::new(descriptor, EventFilter::EVFILT_WRITE, EvFlags::EV_ADD, FilterFlag::empty(), 0, 0);
    let (mut events, at_once) = ([filter], libc::timespec { tv_sec: 0, tv_nsec: 0 });
    match Kqueue::new().ok()?.kevent(&[filter], &mut events, Some(at_once)).ok()? {
        // The filter is silent while the socket is all but full.
        0 => Some(0),
        _ if events[0].flags().contains(EvFlags::EV_ERROR) => None,
        _ => usize::try_from(events[0].data()).ok(),
    }
}

/// Only kqueue tells how many more bytes a socket would take. Tests stand in for it with `CCMAIL_FAULT=free-space`.
#[cfg(not(target_os = "macos"))]
pub fn free_space(socket: BorrowedFd<'_>) -> Option<usize> {
    use session_core::platform::{Queue, queued_bytes};

    const PRETENDED_BYTES: usize = 1 << 20;
    let unread = mailbox_core::fault::is_planned("free-space").then(|| queued_bytes(socket, Queue::Outgoing))??;
    Some(PRETENDED_BYTES.saturating_sub(unread))
}

/// Whether `path` is on a file system where another machine's writes raise no event.
#[cfg(target_os = "linux")]
pub fn is_remote(path: &Path) -> bool {
    /// NFS, SMB, CIFS, SMB2, 9P, FUSE, Ceph and VirtualBox.
    const REMOTE: [u32; 8] =
        [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400, 0x786f_4256];
    nix::sys::statfs::statfs(path).is_ok_and(|system| REMOTE.contains(&(system.filesystem_type().0 as u32)))
}

/// Elsewhere, a watcher finds that out only from the events that it misses.
#[cfg(not(target_os = "linux"))]
pub fn is_remote(_path: &Path) -> bool {
    false
}

/// The kind of file system that `path` is on.
#[cfg(target_os = "linux")]
pub fn file_system_name(path: &Path) -> Option<String> {
    let (path, mounts) = (path.canonicalize().ok()?, std::fs::read_to_string("/proc/self/mounts").ok()?);
    let mounts = mounts.lines().filter_map(|line| Some((line.split(' ').nth(1)?, line.split(' ').nth(2)?)));
    let around = mounts.filter(|(point, _)| path.starts_with(point.replace("\\040", " ")));
    around.max_by_key(|(point, _)| point.len()).map(|(_, kind)| kind.to_owned())
}

#[cfg(not(target_os = "linux"))]
pub fn file_system_name(path: &Path) -> Option<String> {
    nix::sys::statfs::statfs(path).ok().map(|system| system.filesystem_type_name().to_owned())
}

/// The path of an open file.
#[cfg(target_os = "linux")]
pub fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file))).ok()
}

#[cfg(target_os = "macos")]
pub fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    nix::fcntl::fcntl(file, nix::fcntl::FcntlArg::F_GETPATH(&mut path)).ok().map(|_| path)
}
