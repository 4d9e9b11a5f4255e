//! Wall-clock time, as the mailbox stores it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub fn now() -> Millis {
    millis(SystemTime::now())
}

pub(crate) fn now_micros() -> u64 {
    since_epoch(SystemTime::now()).as_micros() as u64
}

pub fn millis(time: SystemTime) -> Millis {
    since_epoch(time).as_millis() as u64
}

fn since_epoch(time: SystemTime) -> Duration {
    crate::fault::stepped(time).duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// How long ago `time` was; zero for a time in the future. Use it where waiting too long is the safe mistake.
pub fn since(time: Millis) -> Duration {
    Duration::from_millis(now().saturating_sub(time))
}

/// How far `time` is from now, in either direction. Use it for a wait that must end.
///
/// A stored time lies in the future only after the clock has stepped back. With [`since`], every wait would then last
/// until the clock had caught up.
pub fn distance(time: Millis) -> Duration {
    Duration::from_millis(now().abs_diff(time))
}

/// A period that tests would otherwise have to wait out. Only their builds can shorten it: see [`crate::fault`].
pub fn period(usual: Duration) -> Duration {
    usual / crate::fault::haste()
}

/// When this machine last started.
pub fn booted_at() -> Millis {
    #[cfg(target_os = "linux")]
    let clock = nix::time::ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = nix::time::ClockId::CLOCK_MONOTONIC;
    let uptime_seconds = clock.now().map_or(0, |uptime| uptime.tv_sec() as u64);
    now().saturating_sub((uptime_seconds + 1) * 1000)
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
