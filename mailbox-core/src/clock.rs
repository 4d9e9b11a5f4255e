//! A mailbox's wall clock. Every time that the mailbox stores or compares comes from this clock.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::time::Millis;

/// Where a [`Clock`] gets the time from. A simulator gives each mailbox a separate source.
pub trait TimeSource: Debug + Send + Sync {
    fn now(&self) -> SystemTime;

    /// What this clock read at the moment when the file system stamped a file with `stamp`.
    fn at_stamp(&self, stamp: SystemTime) -> SystemTime;

    /// How long ago the machine started.
    fn uptime(&self) -> Duration;
}

#[derive(Debug)]
struct SystemClock;

impl TimeSource for SystemClock {
    fn now(&self) -> SystemTime {
        self.at_stamp(SystemTime::now())
    }

    fn at_stamp(&self, stamp: SystemTime) -> SystemTime {
        crate::fault::stepped(stamp)
    }

    fn uptime(&self) -> Duration {
        #[cfg(target_os = "linux")]
        let clock = nix::time::ClockId::CLOCK_BOOTTIME;
        #[cfg(not(target_os = "linux"))]
        let clock = nix::time::ClockId::CLOCK_MONOTONIC;
        clock.now().map(Duration::from).unwrap_or_default()
    }
}

/// A wall clock that a simulator can replace. The default is the system's clock.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<dyn TimeSource>>);

impl Clock {
    pub fn new(source: Arc<dyn TimeSource>) -> Clock {
        Clock(Some(source))
    }

    fn source(&self) -> &dyn TimeSource {
        self.0.as_deref().unwrap_or(&SystemClock)
    }

    pub fn now(&self) -> Millis {
        self.now_micros() / 1000
    }

    pub(crate) fn now_micros(&self) -> u64 {
        since_epoch(self.source().now()).as_micros() as u64
    }

    /// Converts a file's timestamp, which the file system set, to this clock's time.
    pub fn at_stamp(&self, stamp: SystemTime) -> Millis {
        since_epoch(self.source().at_stamp(stamp)).as_millis() as u64
    }

    /// How long ago `time` was, or zero for a time in the future. Use this where waiting too long is the safe mistake.
    pub fn since(&self, time: Millis) -> Duration {
        Duration::from_millis(self.now().saturating_sub(time))
    }

    /// How far `time` is from now, in either direction. Use this for a wait that must end.
    ///
    /// A stored time lies in the future only after the clock has stepped back. With [`Clock::since`], every wait would
    /// then last until the clock had caught up.
    pub fn distance(&self, time: Millis) -> Duration {
        Duration::from_millis(self.now().abs_diff(time))
    }

    /// Whether the machine has restarted since `time`. Records are not synced, so a restart may
    /// have erased the record of a push.
    pub(crate) fn has_booted_since(&self, time: Millis) -> bool {
        time < self.now().saturating_sub((self.source().uptime().as_secs() + 1) * 1000)
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}
