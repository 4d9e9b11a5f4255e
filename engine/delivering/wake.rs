//! Putting a watcher to sleep until a file event, a signal, the consumer's hang-up or a deadline.
//!
//! Only single files are watched. Watching the mailbox folder would wake every watcher for every session's mail.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use log::debug;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use notify::event::{EventKind, ModifyKind};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, WatchPathConfig, Watcher};
use session_core::Stamp;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::platform::{events_of, has_hung_up, is_remote, wait_for_any};

/// A watcher that gets no file events polls. The interval grows from this minimum while nothing changes.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(400);
/// If mail arrives with no file event this many times in a row, file events do not work here, and the watcher polls.
const MAX_MISSES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Inbox,
    /// The lease file. Only the file's replacement or the holder's death wakes a watcher, so heartbeats wake nobody.
    Lease,
    Registry,
}

/// Whether a watcher holds the lease, or waits for another watcher's lease to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatcherRole {
    Holder,
    Successor,
}

/// What a sleeping watcher waits for, in addition to signals and changes to the lease or the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    NothingElse,
    Mail,
    MailOrRoom,
}

/// Why a sleep ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    ByFileEvent,
    /// The time was up, or the channel has room.
    Otherwise,
    /// The watcher has to end.
    ToEnd(WatchEnd),
}

/// How a watcher ended, short of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchEnd {
    Done,
    /// This watcher was started by hand, and has lost the lease to another watcher.
    Superseded,
    /// `--once` reached its timeout with no mail.
    NoMail,
    /// The watcher's output cannot be written, though the reader is still there.
    OutputFailed,
    Interrupted,
    Terminated,
}

pub struct Wake {
    /// The source of file events. `None` if the system has no file watch to spare.
    events: Option<RecommendedWatcher>,
    role: WatcherRole,
    /// For each kind of [`Watched`], the watched path and the identity of the file that was at the path.
    watches: [Option<(PathBuf, FileIdentity)>; 3],
    /// For each kind of [`Watched`], the path to poll. `polled` has each file's stamp from the last poll.
    paths: [Option<PathBuf>; 3],
    polled: [Option<Stamp>; 3],
    polled_change: Instant,
    is_remote: Option<bool>,
    /// Whether file events for the inbox can be relied on. If not, the inbox is polled.
    trusted: bool,
    misses: u32,
    /// The socket that the watcher sleeps on. Signal handlers and `notify`'s thread write to the other end, `ringer`.
    bell: UnixStream,
    ringer: Arc<UnixStream>,
    signal: Arc<AtomicUsize>,
    /// Standard output, if the watcher has to end when the reader of standard output goes away.
    stdout: Option<io::Stdout>,
    /// Whether `poll` has reported a hang-up although the reader is still there. `poll` would repeat the report at
    /// once, so `POLLHUP` is no longer requested.
    is_half_closed: bool,
}

/// A file's inode number and time of birth. The time is needed because an inode number can be reused at once.
type FileIdentity = (u64, Option<std::time::SystemTime>);

impl Wake {
    pub fn new(stdout: Option<io::Stdout>) -> io::Result<Wake> {
        let ((bell, ringer), signal) = (UnixStream::pair()?, Arc::new(AtomicUsize::new(0)));
        // Use `fcntl`, because std's `set_nonblocking` uses `ioctl`, and a watcher has to run where `ioctl` is refused.
        for end in [&bell, &ringer] {
            fcntl(end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        for number in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
            signal_hook::low_level::pipe::register(number, ringer.try_clone()?)?;
        }
        let ringer = Arc::new(ringer);
        Ok(Wake {
            events: file_events(&ringer, WatcherRole::Holder),
            role: WatcherRole::Holder,
            ringer,
            watches: [None, None, None],
            paths: [None, None, None],
            polled: [None; 3],
            polled_change: Instant::now(),
            is_remote: None,
            trusted: false,
            misses: 0,
            bell,
            signal,
            stdout,
            is_half_closed: false,
        })
    }

    /// Subscribes to the file events that `role` needs. An event may be missed during the change, so the next sleep
    /// ends at once.
    pub fn take_role(&mut self, role: WatcherRole) {
        if std::mem::replace(&mut self.role, role) == role {
            return;
        }
        self.events = None;
        self.events = file_events(&self.ringer, role);
        for kind in [Watched::Inbox, Watched::Lease, Watched::Registry] {
            if let Some((path, _)) = self.watches[kind as usize].take() {
                self.watch(kind, &path);
            }
        }
        ring(&self.ringer);
    }

    /// Watches the file that is at `path` now, in place of the previous file of the same `kind`.
    pub fn watch(&mut self, kind: Watched, path: &Path) {
        self.paths[kind as usize] = Some(path.to_owned());
        let identify = || path.symlink_metadata().ok().map(|meta| (path.to_owned(), (meta.ino(), meta.created().ok())));
        let (wanted, current) = (identify(), &mut self.watches[kind as usize]);
        if let Some(events) = &mut self.events
            && *current != wanted
        {
            if let Some((old, _)) = current.take() {
                let _ = events.unwatch(&old);
            }
            let config = WatchPathConfig::new(RecursiveMode::NonRecursive).with_dereference_symlinks(false);
            // If the file was replaced meanwhile, the watch may be on either file. Record nothing, so the next call
            // starts over.
            if events.watch_with(path, config.with_user_data(kind as u64)).is_ok() && identify() == wanted {
                *current = wanted;
            }
        }
        if kind == Watched::Inbox {
            self.trusted = current.is_some()
                && self.misses < MAX_MISSES
                && !*self.is_remote.get_or_insert_with(|| is_remote(path));
        }
    }

    /// Counts how many times in a row new mail was found with no file event. At `MAX_MISSES`, the watcher polls.
    pub fn note_mail(&mut self, woken: Woken) {
        if self.trusted {
            self.misses = if woken == Woken::ByFileEvent { 0 } else { self.misses + 1 };
        }
        if self.trusted && self.misses == MAX_MISSES {
            debug!("polling, because mail has twice come with no file event");
        }
    }

    /// Sleeps for all of `pause`, unless the watcher has to end.
    pub fn sleep(&mut self, pause: Duration) -> Option<WatchEnd> {
        let deadline = Instant::now() + pause;
        loop {
            match self.wait(deadline, Interest::NothingElse) {
                Woken::ToEnd(end) => return Some(end),
                _ if Instant::now() >= deadline => return None,
                _ => {}
            }
        }
    }

    /// Sleeps until `deadline` at most.
    pub fn wait(&mut self, deadline: Instant, interest: Interest) -> Woken {
        let left = || deadline.saturating_duration_since(Instant::now());
        if interest == Interest::NothingElse || self.trusted {
            return self.wait_for_event(left(), interest);
        }
        loop {
            let interval = (self.polled_change.elapsed() / 16).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            let woken = self.wait_for_event(left().min(interval), interest);
            let polled = self.paths.each_ref().map(|path| Some(Stamp::of(&path.as_ref()?.symlink_metadata().ok()?)));
            // Compare only the lease's inode, because each heartbeat changes the lease's times.
            let [inbox, lease, registry] = polled;
            let polled = [inbox, lease.map(|stamp| Stamp { inode: stamp.inode, ..Stamp::default() }), registry];
            if std::mem::replace(&mut self.polled, polled) != polled {
                self.polled_change = Instant::now();
                return woken;
            }
            if woken != Woken::Otherwise || interest == Interest::MailOrRoom || left().is_zero() {
                return woken;
            }
        }
    }

    fn wait_for_event(&mut self, timeout: Duration, interest: Interest) -> Woken {
        let mut wanted = PollFlags::empty();
        wanted.set(PollFlags::POLLOUT, interest == Interest::MailOrRoom);
        wanted.set(PollFlags::POLLHUP, !self.is_half_closed);
        let mut watched = vec![PollFd::new(self.bell.as_fd(), PollFlags::POLLIN)];
        if let Some(stdout) = &self.stdout {
            watched.push(PollFd::new(stdout.as_fd(), wanted));
        }
        wait_for_any(&mut watched, timeout);
        let (has_rung, output) =
            (!events_of(&watched[0]).is_empty(), watched.get(1).map_or(PollFlags::empty(), events_of));
        if output.contains(PollFlags::POLLNVAL) {
            // macOS cannot poll a terminal. SIGHUP covers that case.
            self.stdout = None;
        }
        let may_have_hung_up = self.is_half_closed || output.intersects(PollFlags::POLLHUP | PollFlags::POLLERR);
        let is_gone = may_have_hung_up && self.stdout.as_ref().is_some_and(|stdout| has_hung_up(stdout.as_fd()));
        self.is_half_closed = may_have_hung_up && !is_gone;
        if has_rung {
            let _ = self.bell.read(&mut [0; 1024]);
        }
        match self.signal.load(Ordering::Relaxed) as i32 {
            SIGINT => Woken::ToEnd(WatchEnd::Interrupted),
            SIGTERM => Woken::ToEnd(WatchEnd::Terminated),
            SIGHUP => Woken::ToEnd(WatchEnd::Done),
            _ if is_gone => Woken::ToEnd(WatchEnd::Done),
            _ if has_rung => Woken::ByFileEvent,
            _ => Woken::Otherwise,
        }
    }
}

fn ring(mut ringer: &UnixStream) {
    // If the socket's buffer is full, the watcher will wake anyway, so a failed write does no harm.
    let _ = ringer.write(&[0]);
}

fn file_events(ringer: &Arc<UnixStream>, role: WatcherRole) -> Option<RecommendedWatcher> {
    let ringer = Arc::clone(ringer);
    let handle = move |event: notify::Result<notify::Event>| {
        if event.as_ref().map_or(true, is_news) {
            ring(&ringer);
        }
    };
    // A successor needs close events, because the holder's death shows as the lease file being closed. The holder skips
    // close events, which would wake `notify`'s thread three times for each message that is delivered.
    let closes = if role == WatcherRole::Successor { EventKindMask::ACCESS_CLOSE } else { EventKindMask::empty() };
    let kinds = EventKindMask::REMOVE | EventKindMask::ALL_MODIFY | closes;
    let events = RecommendedWatcher::new(handle, Config::default().with_event_kinds(kinds));
    events.inspect_err(|error| debug!("polling, because there are no file events: {error}")).ok()
}

/// Whether a file event should wake the watcher. Two kinds should not: a lease's heartbeat, which looks like a write,
/// and a sender's closing of the inbox, since the sender's write has already woken the watcher.
fn is_news(event: &notify::Event) -> bool {
    let is_of = |kind: Watched| event.user_data() == Some(kind as u64);
    match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => !is_of(Watched::Lease),
        EventKind::Access(_) => !is_of(Watched::Inbox),
        _ => true,
    }
}
