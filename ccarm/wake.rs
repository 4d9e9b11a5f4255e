//! Sleeping until there is a reason not to: a file event, a signal, the consumer's hang-up, or a deadline.
//!
//! Single files are watched, never the mailbox folder, or every session's mail would wake every watcher.

use std::io::{self, Stdout};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ccmail::failure::Exit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use events::Events;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Mail that turns up unannounced this often shows that events do not work here, whatever the system says.
const MAX_MISSES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Inbox,
    /// Its own heartbeat must not wake a watcher, so only a replacement or the holder's death does.
    Lease,
    Registry,
}

pub struct Wake {
    events: Option<Events>,
    /// Whether the inbox is being watched. If not, it is polled.
    trusted: bool,
    misses: u32,
    bell: UnixStream,
    signal: Arc<AtomicUsize>,
    stdout: Option<Stdout>,
}

impl Wake {
    /// `hang_up` is whether the end of standard output's reader is the end of the watcher.
    pub fn new(hang_up: bool) -> io::Result<Wake> {
        let ((bell, ringer), signal) = (UnixStream::pair()?, Arc::new(AtomicUsize::new(0)));
        for number in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
            signal_hook::low_level::pipe::register(number, ringer.try_clone()?)?;
        }
        Ok(Wake { events: Events::new(), trusted: false, misses: 0, bell, signal, stdout: hang_up.then(io::stdout) })
    }

    /// Watches the file that is at `path` now, in place of the last one of its kind.
    pub fn watch(&mut self, kind: Watched, path: &Path) {
        let watching = self.events.as_mut().is_some_and(|events| events.watch(kind, path));
        if kind == Watched::Inbox {
            self.trusted = watching && self.misses < MAX_MISSES;
        }
    }

    /// Notes whether mail that has just been found was announced by an event.
    pub fn note_mail(&mut self, announced: bool) {
        if self.trusted {
            self.misses = if announced { 0 } else { self.misses + 1 };
        }
    }

    /// Sleeps for all of `pause`, unless the watcher must exit.
    pub fn sleep(&mut self, pause: Duration) -> Result<(), Exit> {
        let deadline = Instant::now() + pause;
        while Instant::now() < deadline {
            self.wait(deadline, false, false)?;
        }
        Ok(())
    }

    /// Sleeps until `deadline` at most. `Ok` says whether a file event ended it, and `Err` how the watcher must exit.
    pub fn wait(&mut self, deadline: Instant, for_inbox: bool, for_room: bool) -> Result<bool, Exit> {
        let mut timeout = deadline.saturating_duration_since(Instant::now());
        if for_inbox && !self.trusted {
            timeout = timeout.min(POLL_INTERVAL);
        }
        let room = if for_room { PollFlags::OUT } else { PollFlags::empty() };
        let mut watched = vec![PollFd::new(&self.bell, PollFlags::IN)];
        watched.extend(self.stdout.as_ref().map(|stdout| PollFd::new(stdout, PollFlags::HUP | room)));
        watched.extend(self.events.as_ref().map(|events| PollFd::from_borrowed_fd(events.as_fd(), PollFlags::IN)));
        let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        let output = if self.stdout.is_some() { watched[1].revents() } else { PollFlags::empty() };
        let changed = self.events.is_some() && watched.last().is_some_and(|events| !events.revents().is_empty());
        if output.contains(PollFlags::NVAL) {
            // macOS cannot poll a terminal. SIGHUP covers that case.
            self.stdout = None;
        }
        match self.signal.load(Ordering::Relaxed) as i32 {
            SIGINT => return Err(Exit::Interrupted),
            SIGTERM => return Err(Exit::Terminated),
            number if number == SIGHUP || output.intersects(PollFlags::HUP | PollFlags::ERR) => return Err(Exit::Done),
            _ => {}
        }
        self.events.iter().filter(|_| changed).for_each(Events::clear);
        Ok(changed)
    }
}

#[cfg(target_os = "linux")]
mod events {
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    use super::Watched;

    /// NFS, SMB, CIFS, SMB2, 9P, FUSE, Ceph and VirtualBox: another machine's writes raise no event on these.
    const REMOTE: [u32; 8] =
        [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400, 0x786f_4256];

    pub struct Events {
        inotify: OwnedFd,
        watches: [Option<i32>; 3],
        remote: Option<bool>,
    }

    impl Events {
        pub fn new() -> Option<Events> {
            Some(Events {
                inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
                watches: [None; 3],
                remote: None,
            })
        }

        pub fn watch(&mut self, kind: Watched, path: &Path) -> bool {
            let flags = match kind {
                Watched::Inbox => WatchFlags::MODIFY,
                Watched::Lease | Watched::Registry => WatchFlags::CLOSE_WRITE,
            };
            let flags =
                flags | WatchFlags::ATTRIB | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::DONT_FOLLOW;
            let new = inotify::add_watch(&self.inotify, path, flags).ok();
            if let Some(old) = std::mem::replace(&mut self.watches[kind as usize], new).filter(|&old| Some(old) != new)
            {
                let _ = inotify::remove_watch(&self.inotify, old);
            }
            let is_remote = || rustix::fs::statfs(path).is_ok_and(|system| REMOTE.contains(&(system.f_type as u32)));
            new.is_some() && kind == Watched::Inbox && !*self.remote.get_or_insert_with(is_remote)
        }

        pub fn clear(&self) {
            let _ = rustix::io::read(&self.inotify, &mut [0_u8; 4096]);
        }
    }

    impl AsFd for Events {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.inotify.as_fd()
        }
    }
}

#[cfg(target_os = "macos")]
mod events {
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
    use std::path::Path;

    use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
    use rustix::fs::{Mode, OFlags};

    use super::Watched;

    const NO_WAIT: Option<libc::timespec> = Some(libc::timespec { tv_sec: 0, tv_nsec: 0 });

    pub struct Events {
        queue: Kqueue,
        /// Closing a file ends its watch.
        files: [Option<OwnedFd>; 3],
    }

    impl Events {
        pub fn new() -> Option<Events> {
            Some(Events { queue: Kqueue::new().ok()?, files: [None, None, None] })
        }

        pub fn watch(&mut self, kind: Watched, path: &Path) -> bool {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let written = if kind == Watched::Lease { FilterFlag::empty() } else { FilterFlag::NOTE_WRITE };
            let changes = written | FilterFlag::NOTE_DELETE | FilterFlag::NOTE_RENAME;
            let register = |file: &OwnedFd| {
                let event = KEvent::new(
                    file.as_raw_fd() as usize,
                    EventFilter::EVFILT_VNODE,
                    EvFlags::EV_ADD | EvFlags::EV_CLEAR,
                    changes,
                    0,
                    0,
                );
                self.queue.kevent(&[event], &mut [], NO_WAIT).is_ok()
            };
            self.files[kind as usize] = rustix::fs::open(path, flags, Mode::empty()).ok().filter(register);
            self.files[kind as usize].is_some()
        }

        pub fn clear(&self) {
            let blank = KEvent::new(0, EventFilter::EVFILT_VNODE, EvFlags::empty(), FilterFlag::empty(), 0, 0);
            let _ = self.queue.kevent(&[], &mut [blank; 8], NO_WAIT);
        }
    }

    impl AsFd for Events {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.queue.as_fd()
        }
    }
}
