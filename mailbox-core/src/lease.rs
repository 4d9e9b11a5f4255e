//! The lease: which watcher takes a session's mail, and whether it is alive and well.
//!
//! The lock on the file says "alive", at once and across pid namespaces. Its modification time is the heartbeat, and
//! says "not wedged". The file's identity is the fencing token: a takeover renames a new file over the old one.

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
/// How long sends are accepted after `ccarm --once` ends, while a model starts the next one.
const LINGER: Duration = Duration::from_secs(600);
/// Makes "look, then take" one step. Nobody waits long for it, since its holder may be stopped.
pub(crate) const ARMING: &str = "arming";

/// How often the holder of a lease refreshes the lease.
pub fn heartbeat() -> Duration {
    crate::time::period(HEARTBEAT)
}

/// A deadline by which every healthy watcher will have beaten.
pub fn heartbeat_deadline() -> Instant {
    Instant::now() + HEARTBEAT + HEARTBEAT / 4
}

/// A higher rank displaces a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    Fallback,
    Integration,
    /// Started by a model, a person or a program, and not by an integration.
    #[serde(rename = "hand")]
    Manual,
}

/// The way by which a watcher's mail goes out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelName {
    /// Whole messages, for a program.
    Json,
    /// Frames or notices, for a model. The name is for people only.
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

/// What a lease says about its watcher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub token: ReaderId,
    pub rank: Rank,
    pub channel: ChannelName,
    /// Whether a transcript can confirm what this watcher hands over.
    pub receipts: bool,
    /// Whether it serves a program, or a client that cannot stop prompting. A sender then need not prove its mail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_no_proof: bool,
    /// Whether it was started from inside an agent's session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inside: bool,
    /// Whether it also knows that session's client, and so ends with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_client: bool,
    /// For people only. Nothing ever signals it.
    pub pid: u32,
}

impl Holder {
    /// Whether `newcomer` has to stand by while this watcher is live. A watcher's new program has the old program's token.
    pub fn outranks(&self, newcomer: &Holder) -> bool {
        self.rank >= newcomer.rank && self.token != newcomer.token
    }
}

/// Whether anything is listening for a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Live(Holder),
    /// A one-shot watcher ended a moment ago, and the next is expected.
    Lingering(Holder),
    /// The watcher runs, but has not beaten for this long.
    Wedged(Holder, Duration),
    /// The watcher runs, and says that nothing reads its output.
    Unread(Holder),
    /// The watcher died without giving the lease up.
    Dead,
    Absent,
    /// A process holds the lock, and its lease cannot be understood.
    Unreadable,
    /// It is on another host, which cannot be asked, for this reason.
    OutOfTouch(String),
}

/// A watcher's standing with its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    Superseded,
    /// The lease, or the whole mailbox, was deleted.
    Deleted,
}

/// Lines appended to a lease after its first.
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
    /// Looks at the lease as it is now.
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

    /// As [`SessionMailbox::presence`], but gives a stale watcher until `deadline` to beat: after a laptop's sleep, all look stale.
    pub fn presence_by(&self, deadline: Instant) -> Result<Presence> {
        loop {
            match self.presence()? {
                Presence::Wedged(..) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
                presence => return Ok(presence),
            }
        }
    }

    /// Takes the lease if `holder` may. A hand-started watcher always may.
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
        // The mark outlasts this lease, so a watcher that was stopped cannot take "no lease" for a deleted mailbox.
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

/// A held lease. Dropping it gives it up.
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

    /// Tells senders that nothing reads this watcher's output. The next beat takes it back.
    pub fn mark_unread(&self) -> Result<()> {
        self.stamp(SystemTime::UNIX_EPOCH)
    }

    fn stamp(&self, time: SystemTime) -> Result<()> {
        let failed = |source| self.session_mailbox.root().error(&self.session_mailbox.name("armed"), source);
        self.file.set_times(FileTimes::new().set_modified(time)).map_err(failed)
    }

    /// Leaves the lease behind when it is dropped, so that sends are accepted for a while longer.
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
