//! Wall-clock time for the other crates, from the system's clock. A mailbox uses its own [`Clock`] instead.

use std::time::{Duration, SystemTime};

use crate::Clock;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub fn now() -> Millis {
    Clock::default().now()
}

pub fn millis(stamp: SystemTime) -> Millis {
    Clock::default().at_stamp(stamp)
}

/// [`Clock::since`], by the system's clock.
pub fn since(time: Millis) -> Duration {
    Clock::default().since(time)
}

/// [`Clock::distance`], by the system's clock.
pub fn distance(time: Millis) -> Duration {
    Clock::default().distance(time)
}

/// Returns `usual`, unless a test build shortens periods so that tests need not wait: see [`crate::fault`].
pub fn period(usual: Duration) -> Duration {
    usual / crate::fault::haste()
}

/// A duration in its largest whole unit: `45s`, `12m`, `3h`, `9d`.
pub fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
