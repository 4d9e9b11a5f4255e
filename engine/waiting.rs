//! Polling for a condition that no event announces.

use std::time::{Duration, Instant};

use crate::failure::Result;

/// Calls `probe`, often at first and then less often, until `probe` returns true or `timeout` has passed.
pub fn poll(timeout: Duration, mut probe: impl FnMut() -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !probe()? {
        let Some(left) = timeout.checked_sub(started.elapsed()) else { return Ok(false) };
        std::thread::sleep(
            (started.elapsed() / 16).clamp(Duration::from_micros(50), Duration::from_millis(100)).min(left),
        );
    }
    Ok(true)
}

/// Waits up to `timeout` for `child` to exit, and returns whether the child has exited.
pub fn has_exited(child: &mut std::process::Child, timeout: Duration) -> bool {
    poll(timeout, || Ok(!matches!(child.try_wait(), Ok(None)))).unwrap_or(false)
}
