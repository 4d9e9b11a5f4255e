//! How a hook tells a watcher that a model request is about to be made anyway, which quiet mail can join.
//!
//! The offer is a lock, so it ends with the hook that made it.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::dir::APPEND;
use crate::{Result, SessionMailbox};

const RIDING: &str = "riding";
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);

/// While this lives, the session's watcher may push quiet mail.
pub struct Ride {
    session_mailbox: SessionMailbox,
    lock: File,
}

impl Ride {
    /// Whether the watcher has said that it has nothing more to give.
    pub fn is_declined(&self) -> bool {
        !self.session_mailbox.spool().ok().flatten().is_some_and(|spool| spool.holds(RIDING, &self.lock))
    }
}

/// The offers of a ride that one session's hooks make.
pub struct Rides<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn rides(&self) -> Rides<'_> {
        Rides { own: self }
    }
}

impl Rides<'_> {
    /// Offers a ride, and wakes the watcher by touching the file that it watches.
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

    /// Lets the hook go on at once.
    pub fn decline(&self) -> Result<()> {
        self.own.spool()?.map_or(Ok(()), |spool| spool.remove(RIDING))
    }
}
