//! The lease, which says which watcher takes a session's mail, and whether that watcher is alive and responsive.
//!
//! The lock on the lease file shows that the watcher is alive, with no delay and across pid namespaces. The file's
//! modification time is the heartbeat, which shows that the watcher is not wedged. The file's identity is the fencing
//! token: a takeover renames a new file over the old file.

use std::fs::{File, FileTimes, TryLockError};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::dir::{APPEND, READ};
use crate::envelope::json;
use crate::error::optional;
use crate::{ReaderId, Result, SessionMailbox};

const HEARTBEAT: Duration = Duration::from_secs(2);
const STALE_AFTER: Duration = Duration::from_secs(10);
/// How long sends are still accepted after `ccarm --once` ends, so that the model has time to start the next watcher.
const LINGER: Duration = Duration::from_secs(600);
/// The lock that makes checking and taking the lease one step. The wait for this lock is short, because the process
/// that holds the lock may be stopped.
pub(crate) const ARMING: &str = "arming";

/// How often the holder of a lease refreshes the lease.
pub fn heartbeat() -> Duration {
    crate::time::period(HEARTBEAT)
}

/// A deadline by which every healthy watcher will have refreshed its lease.
pub fn heartbeat_deadline() -> Instant {
    Instant::now() + HEARTBEAT + HEARTBEAT / 4
}

/// A watcher's priority. A watcher of a higher rank takes the lease from a watcher of a lower rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    Fallback,
    Integration,
    /// Started by a model, a person or a program, and not by an integration.
    #[serde(rename = "hand")]
    Manual,
}

/// The name of the channel that a watcher pushes mail to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelName {
    /// Whole messages, for a program.
    Json,
    /// Frames or notices, for a model. The name is only for display.
    #[serde(untagged)]
    Other(String),
}

impl std::fmt::Display for ChannelName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            ChannelName::Json => "json",
            ChannelName::Other(name) => name,
        })
    }
}

/// The watcher that holds a lease, as the lease file describes the watcher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub token: ReaderId,
    pub rank: Rank,
    pub channel: ChannelName,
    /// Whether a transcript can confirm the mail that this watcher pushes.
    pub receipts: bool,
    /// Whether senders can skip writing proofs. Only an agent that may act with no permission prompt needs proofs, and
    /// this watcher serves a program, or a client whose prompts cannot be turned off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_no_proof: bool,
    /// Whether the watcher was started from inside an agent's session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inside: bool,
    /// Whether the watcher knows the client process of the agent's session, and so exits when the client does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_client: bool,
    /// The watcher's process id, for display only. Nothing ever sends a signal to this pid.
    pub pid: u32,
}

impl Holder {
    /// Whether `newcomer` has to stand by while this watcher is live. A watcher that restarts itself after an upgrade
    /// keeps its token, and so is never outranked by its own old lease.
    pub fn outranks(&self, newcomer: &Holder) -> bool {
        self.rank >= newcomer.rank && self.token != newcomer.token
    }
}

/// Whether anything is listening for a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Live(Holder),
    /// A `ccarm --once` watcher ended recently, and the next watcher is expected.
    Lingering(Holder),
    /// The watcher is running, but has not refreshed the lease for this long.
    Wedged(Holder, Duration),
    /// The watcher runs, and says that nothing reads its output.
    Unread(Holder),
    /// The watcher died without giving the lease up.
    Dead,
    Absent,
    /// A process holds the lock, but the lease file cannot be parsed.
    Unreadable,
    /// The session is on another host, which cannot be asked. The string says why.
    OutOfTouch(String),
}

/// Whether a watcher still holds the lease that it took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    Superseded,
    /// The lease, or the whole mailbox, was deleted.
    Deleted,
}

/// Markers that are appended to a lease file, after the line of JSON.
const SUPERSEDED: &str = "superseded\n";
const LINGERING: &str = "lingering\n";

/// The file that holds one session's lease.
pub struct LeaseFile<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn lease_file(&self) -> LeaseFile<'_> {
        LeaseFile { own: self }
    }
}

impl LeaseFile<'_> {
    /// Reads the lease, to find out whether a watcher is listening now.
    pub fn presence(&self) -> Result<Presence> {
        let name = self.own.name("armed");
        let failed = |source| self.own.root().error(&name, source);
        loop {
            let Some(file) = optional(self.own.root().open(&name, READ))? else { return Ok(Presence::Absent) };
            let alive = match file.try_lock_shared() {
                Ok(()) => false,
                Err(TryLockError::WouldBlock) => true,
                Err(TryLockError::Error(source)) => return Err(failed(source)),
            };
            let mut bytes = Vec::with_capacity(256);
            (&file).take(4096).read_to_end(&mut bytes).map_err(failed)?;
            let holder = bytes.split(|&byte| byte == b'\n').next().and_then(|line| serde_json::from_slice(line).ok());
            let modified = file.metadata().and_then(|meta| meta.modified()).map_err(failed)?;
            let silence = self.own.clock().distance(self.own.clock().at_stamp(modified));
            return Ok(match holder {
                _ if !alive && !self.own.root().holds(&name, &file) => continue,
                None if alive => Presence::Unreadable,
                Some(holder) if alive && modified == SystemTime::UNIX_EPOCH => Presence::Unread(holder),
                Some(holder) if alive && silence > STALE_AFTER => Presence::Wedged(holder, silence),
                Some(holder) if alive => Presence::Live(holder),
                Some(holder) if bytes.ends_with(LINGERING.as_bytes()) => {
                    if silence < LINGER {
                        Presence::Lingering(holder)
                    } else {
                        Presence::Absent
                    }
                }
                _ => Presence::Dead,
            });
        }
    }

    /// As [`Self::presence`], but waits until `deadline` for a stale lease to be refreshed. Every lease looks stale
    /// just after a laptop wakes from sleep.
    pub fn presence_by(&self, deadline: Instant) -> Result<Presence> {
        loop {
            match self.presence()? {
                Presence::Wedged(..) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
                presence => return Ok(presence),
            }
        }
    }

    /// Takes the lease for `holder`. Returns `None` if a live watcher outranks `holder`.
    /// A manually started watcher always gets the lease.
    pub fn arm(&self, holder: &Holder) -> Result<Option<Lease>> {
        self.own.reserve_spelling()?;
        let outranked = |presence| matches!(presence, Presence::Live(other) if other.outranks(holder));
        if holder.rank != Rank::Manual && outranked(self.presence_by(heartbeat_deadline())?) {
            return Ok(None);
        }
        self.own.in_spool(|_| Ok(()))?;
        let _arming = self.arming();
        if holder.rank != Rank::Manual && outranked(self.presence()?) {
            return Ok(None);
        }
        let name = self.own.name("armed");
        let previous =
            optional(self.own.root().open_unshared(&name, APPEND.difference(nix::fcntl::OFlag::O_CREAT)))?.flatten();
        let file = self.own.root().replace_with(&name, &[json(holder).as_slice(), b"\n"].concat(), File::lock)?;
        // Mark the old lease file, which the old watcher still has open. If that watcher is stopped and resumes after
        // the new lease is gone too, the mark tells it that it was superseded and that the mailbox was not deleted.
        if let Some(previous) = previous {
            let _ = self.own.root().write(&name, &previous, SUPERSEDED.as_bytes());
        }
        self.own.forwards().stop_forwarding()?;
        let length = json(holder).len() as u64 + 1;
        Ok(Some(Lease {
            session_mailbox: self.own.mailbox.for_session(&self.own.session),
            file,
            length,
            lingers: false,
        }))
    }

    pub(crate) fn arming(&self) -> Option<File> {
        self.own.spool().ok()??.lock(ARMING, Duration::from_millis(200)).ok()
    }

    pub fn path(&self) -> PathBuf {
        self.own.root().path().join(self.own.name("armed"))
    }
}

/// A held lease. Dropping the value gives up the lease.
#[derive(Debug)]
pub struct Lease {
    session_mailbox: SessionMailbox,
    file: File,
    length: u64,
    lingers: bool,
}

impl Lease {
    pub fn state(&self) -> LeaseState {
        let (root, name) = (self.session_mailbox.root(), self.session_mailbox.name("armed"));
        if root.holds(&name, &self.file) {
            LeaseState::Held
        } else if root.stat(&name).is_some() || self.file.metadata().is_ok_and(|meta| meta.len() > self.length) {
            LeaseState::Superseded
        } else {
            LeaseState::Deleted
        }
    }

    pub fn beat(&self) -> Result<()> {
        self.stamp(SystemTime::now())
    }

    /// Tells senders that nothing reads this watcher's output. The next `beat` clears the mark.
    pub fn mark_unread(&self) -> Result<()> {
        self.stamp(SystemTime::UNIX_EPOCH)
    }

    fn stamp(&self, time: SystemTime) -> Result<()> {
        let failed = |source| self.session_mailbox.root().error(&self.session_mailbox.name("armed"), source);
        self.file.set_times(FileTimes::new().set_modified(time)).map_err(failed)
    }

    /// Keeps the lease file after this value is dropped, so that sends are accepted for a while longer.
    pub fn linger(&mut self) {
        self.lingers = true;
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _arming = self.session_mailbox.lease_file().arming();
        if self.state() == LeaseState::Held {
            let (root, name) = (self.session_mailbox.root(), self.session_mailbox.name("armed"));
            let _ = if self.lingers { root.write(&name, &self.file, LINGERING.as_bytes()) } else { root.remove(&name) };
        }
    }
}
