//! Pacing: when the next event may go out, so that the channel's rate limiter discards no event.

use std::time::{Duration, Instant};

/// A backlog that would take longer than this to deliver at the paced rate goes out as one summary, a digest.
pub const MAX_BACKLOG: Duration = Duration::from_secs(30);

/// The strictest limiter, that of an agent's Monitor tool, allows about ten events at once and then one per 2 s. The
/// Monitor tool also merges all the output of 200 ms into one event.
const BURST: u32 = 8;
const REFILL: Duration = Duration::from_millis(2100);
const GAP: Duration = Duration::from_millis(350);
/// The gap between events while the client might still merge them. A busy client merges output for longer than 200 ms,
/// and then truncates the merged event. This is the longest gap that still gets a backlog out within [`MAX_BACKLOG`].
const JOINING_GAP: Duration = Duration::from_millis(1400);

/// A token bucket, stored as the time at which the bucket will be full again. The caller supplies the current time.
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

    /// As `next`, for a consumer that might still merge the next event into the last one.
    pub fn next_if_joining(&self, now: Instant) -> Instant {
        self.next(self.last.map_or(now, |last| now.max(last + JOINING_GAP)))
    }

    /// Whether a whole burst may go out again.
    pub fn is_rested(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|full| full <= now)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn paced_events_never_meet_the_limiter(pauses in prop::collection::vec(prop_oneof![9 => Just(0u64), 1 => 0..9000u64], 1..120)) {
            let (mut pacer, mut now) = (Pacer::default(), Instant::now());
            let (mut tokens, mut last) = (10.0_f64, None::<Instant>);
            for pause in pauses {
                now = pacer.next(now + Duration::from_millis(pause));
                if let Some(gap) = last.map(|last| now - last) {
                    prop_assert!(gap > Duration::from_millis(200));
                    tokens = (tokens + (gap.as_secs_f64() / 2.0)).min(10.0);
                }
                tokens -= 1.0;
                prop_assert!(tokens >= 1.0, "no event was to spare");
                pacer.spend(now);
                last = Some(now);
            }
        }
    }

    #[test]
    fn a_lone_event_goes_at_once_and_a_backlog_is_bounded() {
        let now = Instant::now();
        assert_eq!(Pacer::default().next(now), now);
        assert_eq!(Pacer::default().capacity(now, MAX_BACKLOG), 22);
    }

    #[test]
    fn a_consumer_that_never_confirms_an_event_gets_a_backlog_in_time() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let mut now = start;
        for _ in 0..pacer.capacity(start, MAX_BACKLOG) {
            now = pacer.next_if_joining(now);
            pacer.spend(now);
        }
        assert_eq!(now - start, Duration::from_millis(29_400));
    }
}
