//! The system calls that the engine needs and that differ between Linux and macOS.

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

/// Raises the limit on open files. Waiting for a message keeps a few files open, and the usual limit is 256 or 1,024.
pub fn allow_many_open_files() {
    const WANTED: libc::rlim_t = 10_240;
    if let Ok((current, maximum)) = getrlimit(Resource::RLIMIT_NOFILE)
        && current < WANTED
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, maximum.min(WANTED), maximum);
    }
}

/// Closes every descriptor except the standard streams. A process that outlives its parent must not keep the parent's
/// pipes and locks open. Call this before opening any file.
pub fn close_inherited_files() {
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|&number| number > 2) {
        let _ = nix::unistd::close(number);
    }
}

/// Waits up to `timeout` for an event on any of `files`. A signal ends the wait too.
pub fn wait_for_any(files: &mut [PollFd<'_>], timeout: Duration) {
    // Use `ppoll` where it exists: `poll` waits in whole milliseconds, and most consumers read an event in less.
    #[cfg(target_os = "linux")]
    let _ = nix::poll::ppoll(files, Some(timeout.into()), None);
    #[cfg(not(target_os = "linux"))]
    let _ = nix::poll::poll(files, u16::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(u16::MAX));
}

/// The events that the last [`wait_for_any`] reported for `file`.
pub fn events_of(file: &PollFd<'_>) -> PollFlags {
    file.revents().unwrap_or(PollFlags::empty())
}

/// Whether `output` has room (`POLLOUT`), or will never take anything again (`POLLHUP`, `POLLERR`).
///
/// The poll must not ask for `POLLHUP`. When asked, macOS also raises `POLLHUP` for a peer that has only shut down its
/// writing side, and then leaves `POLLOUT` out. When not asked, macOS consults only its write filter, which still
/// reports a real hang-up.
pub fn write_state(output: BorrowedFd<'_>) -> PollFlags {
    let mut watched = [PollFd::new(output, PollFlags::POLLOUT)];
    wait_for_any(&mut watched, Duration::ZERO);
    events_of(&watched[0])
}

/// Whether the reader of `output` has gone.
pub fn has_hung_up(output: BorrowedFd<'_>) -> bool {
    write_state(output).intersects(PollFlags::POLLHUP | PollFlags::POLLERR)
}

/// Waits up to `timeout` for the reader of standard output to go away, and returns whether the reader has gone.
pub fn reader_gone(timeout: Duration) -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)];
    wait_for_any(&mut watched, timeout);
    if events_of(&watched[0]).is_empty() {
        return false;
    }
    let is_gone = has_hung_up(stdout.as_fd());
    if !is_gone {
        // Standard output is a half-closed socket or a terminal. On macOS, `poll` returns at once for both.
        std::thread::sleep(timeout);
    }
    is_gone
}

/// How many bytes can be written without blocking to a pipe or a socket that polls as writable.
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
        // The write filter reports no event while the socket is full or nearly full.
        0 => Some(0),
        _ if events[0].flags().contains(EvFlags::EV_ERROR) => None,
        _ => usize::try_from(events[0].data()).ok(),
    }
}

/// Only kqueue can tell how many more bytes a socket would take, so this returns `None`, unless a test simulates kqueue
/// with `CCMAIL_FAULT=free-space`.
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
    /// The `statfs` magic numbers of NFS, SMB, CIFS, SMB2, 9P, FUSE, Ceph and VirtualBox.
    const REMOTE: [u32; 8] =
        [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400, 0x786f_4256];
    nix::sys::statfs::statfs(path).is_ok_and(|system| REMOTE.contains(&(system.filesystem_type().0 as u32)))
}

/// Outside Linux, a remote file system is not detected. A watcher notices one only by missing events.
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
