//! When the next event may go out, so that the channel's rate limiter discards none.

use std::time::{Duration, Instant};

/// A backlog that would take longer than this to pace goes out as a digest.
pub const MAX_BACKLOG: Duration = Duration::from_secs(30);

/// Monitor allows about ten events at once and then one per 2 s, and joins what it reads within 200 ms into one event.
const BURST: u32 = 8;
const REFILL: Duration = Duration::from_millis(2100);
const GAP: Duration = Duration::from_millis(350);

/// A token bucket, kept as the time at which it will be full again. The clock is the caller's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacer {
    last: Option<Instant>,
    full_at: Option<Instant>,
}

impl Pacer {
    /// The earliest time, from `now` on, for the next event.
    pub fn next(&self, now: Instant) -> Instant {
        let after_gap = self.last.map(|last| last + GAP);
        let after_refill = self.full_at.and_then(|full| full.checked_sub(REFILL * (BURST - 1)));
        after_gap.into_iter().chain(after_refill).fold(now, Instant::max)
    }

    /// Notes that the consumer took an event at `now`.
    pub fn spend(&mut self, now: Instant) {
        self.last = Some(now);
        self.full_at = Some(self.full_at.map_or(now, |full| full.max(now)) + REFILL);
    }

    /// How many events can go out in the `span` that starts at `now`.
    pub fn capacity(mut self, now: Instant, span: Duration) -> usize {
        let mut events = 0;
        while self.next(now) <= now + span {
            self.spend(self.next(now));
            events += 1;
        }
        events
    }
}
