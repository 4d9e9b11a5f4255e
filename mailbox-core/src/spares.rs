//! Empty files that a watcher makes while it is idle, so that the next message only has to rename them.
//!
//! On ext4 with no journal, making a file takes up to a millisecond for minutes after many were deleted. A spare is
//! no more trusted than any file that is found in its place, and nothing depends on there being one.

use crate::SessionMailbox;
use crate::dir::{Dir, UPDATE};

/// Only Linux is known to need them.
const ARE_USED: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

#[derive(Clone, Copy)]
pub(crate) enum Spare {
    Body,
    Inbox,
    Record,
}

impl Spare {
    fn name(self) -> &'static str {
        match self {
            Spare::Body => "spare-body",
            Spare::Inbox => "spare-inbox",
            Spare::Record => "spare-record",
        }
    }

    /// Moves this spare from `spool` to `name` in `folder`, unless there is a file there. Says whether it has.
    pub(crate) fn take(self, spool: &Dir, folder: &Dir, name: &str) -> bool {
        spool.move_as_new(self.name(), folder, name)
    }
}

impl SessionMailbox {
    /// Makes the spares that are missing.
    pub fn make_spares(&self) {
        let Some(spool) = self.spool().ok().flatten().filter(|_| ARE_USED) else { return };
        for name in [Spare::Body, Spare::Inbox, Spare::Record].map(Spare::name) {
            if spool.stat(name).is_none() {
                let _ = spool.open(name, UPDATE);
            }
        }
    }
}
