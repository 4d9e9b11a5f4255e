//! Two mailboxes in one process, each with its own clock and fault hook.
#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use mailbox_core::internal::{Clock, FaultHook, Seams, TimeSource};
use mailbox_core::{Error, Mailbox, Outgoing, State};

#[derive(Debug, Default)]
struct Machine {
    hours_ahead: AtomicU64,
    is_disk_full: AtomicBool,
}

impl TimeSource for Machine {
    fn now(&self) -> SystemTime {
        self.at_stamp(SystemTime::now())
    }

    fn at_stamp(&self, stamp: SystemTime) -> SystemTime {
        stamp + Duration::from_secs(3600 * self.hours_ahead.load(Ordering::Relaxed))
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(86_400)
    }
}

impl FaultHook for Machine {
    fn before_change(&self, _write: Option<(&File, &[u8])>) -> io::Result<()> {
        if self.is_disk_full.load(Ordering::Relaxed) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

#[test]
fn one_mailboxs_clock_and_faults_leave_the_other_alone() {
    let folder = tempfile::tempdir().unwrap();
    let [(one, its_machine), (other, _)] = ["one", "other"].map(|name| {
        let machine = Arc::new(Machine::default());
        let seams = Seams { clock: Clock::new(machine.clone()), faults: Some(machine.clone()) };
        (Mailbox::open(folder.path().join(name)).unwrap().with_seams(seams).unwrap(), machine)
    });
    let message = Outgoing::new("@human".parse().unwrap(), "hello").time_to_live(Duration::from_secs(3600));
    let [in_one, in_other] = [&one, &other].map(|mailbox| mailbox.send(message.clone()).unwrap().id);

    its_machine.hours_ahead.store(2, Ordering::Relaxed);
    assert_eq!((one.state(&in_one).unwrap(), other.state(&in_other).unwrap()), (State::Expired, State::Queued));
    assert_eq!(one.state(&one.send(message.clone()).unwrap().id).unwrap(), State::Queued);

    its_machine.is_disk_full.store(true, Ordering::Relaxed);
    assert!(matches!(one.send(message.clone()), Err(Error::Io { .. })));
    other.send(message).unwrap();
}
