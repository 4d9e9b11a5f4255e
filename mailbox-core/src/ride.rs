//! Rides: how a hook tells a watcher that a model request is about to be made anyway, so that quiet mail can go along.
//!
//! A hook offers a ride by holding a lock, so the offer ends when the hook exits.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::dir::APPEND;
use crate::{Result, SessionMailbox};

const RIDING: &str = "riding";
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);

/// A hook's offer of a ride. While the offer lives, the session's watcher may push quiet mail.
pub struct Ride {
    session_mailbox: SessionMailbox,
    lock: File,
}

impl Ride {
    /// Whether the watcher has declined the ride, because the watcher has no more mail to push.
    pub fn is_declined(&self) -> bool {
        !self.session_mailbox.spool().ok().flatten().is_some_and(|spool| spool.holds(RIDING, &self.lock))
    }
}

/// One session's rides. A ride is a hook's offer to let quiet mail join a turn that runs anyway.
pub struct Rides<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn rides(&self) -> Rides<'_> {
        Rides { own: self }
    }
}

impl Rides<'_> {
    /// Offers a ride for quiet mail, and wakes the watcher by touching the inbox.
    pub fn offer(&self) -> Result<Ride> {
        let lock = self.own.in_spool(|spool| spool.lock_shared(RIDING, LOCK_TIMEOUT))?;
        let name = self.own.name("inbox");
        let inbox = self.own.root().open(&name, APPEND)?;
        inbox.set_modified(SystemTime::now()).map_err(|source| self.own.root().error(&name, source))?;
        Ok(Ride { session_mailbox: self.own.clone(), lock })
    }

    pub fn is_offered(&self) -> bool {
        self.own.spool().ok().flatten().is_some_and(|spool| spool.is_locked(RIDING))
    }

    /// Declines the offered ride, so that the hook stops waiting for quiet mail at once.
    pub fn decline(&self) -> Result<()> {
        self.own.spool()?.map_or(Ok(()), |spool| spool.remove(RIDING))
    }
}
