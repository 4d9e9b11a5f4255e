//! Deciding what a watcher does next with its mail. The decision is a pure function: `delivery/` gathers the facts
//! and acts.

use std::time::{Duration, Instant};

use mailbox_core::internal::heartbeat;

/// How long `--once` waits for its output to be read. The wait is bounded, because some callers read only after the
/// process has ended.
const ONCE_TIMEOUT: Duration = Duration::from_secs(2);

/// The facts that the decision depends on. A round is the watcher's steps from one wake-up to the next sleep.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub event: Option<EventState>,
    /// Whether this round has tried to pack an event yet.
    pub has_packed: bool,
    /// Whether any mail is queued, other than mail that this round has found to be withheld.
    pub has_queued: bool,
    /// The earliest time for the next event. It allows for the rate limit, for the initial wait that lets a better
    /// channel take over, and for any pause after the channel failed.
    pub ready_at: Instant,
    /// When to read the transcript again, if any message waits for a receipt.
    pub review_at: Option<Instant>,
    /// The age of the newest inflight file to which a sender may still append.
    pub unsealed_for: Option<Duration>,
    pub lifespan: Lifespan,
}

/// The state of the event that is being delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventState {
    /// This round has not tried to write the event yet.
    Due,
    /// No byte of the event has been written, and this watcher no longer holds the lease.
    Fenced,
    /// The consumer has read the whole event.
    Taken,
    /// The channel failed, and may work again later.
    Refused,
    /// The channel failed for good.
    Broken,
    /// The channel has no room for the rest of the event. The time is when the consumer last took anything.
    Blocked(Instant),
    /// The whole event is written, and some of the event is unread. The time is when the consumer last took anything.
    Unread(Instant),
    /// The whole event is written, and the system does not show whether the consumer has read the event.
    InDoubt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifespan {
    Continuous,
    /// `--once`, before its first event has been taken.
    OnceWaiting,
    /// `--once` has delivered an event, and the channel can take more events.
    OnceDraining,
    /// `--once` has delivered the only event that the channel can take.
    OnceSpent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Claim the queued mail that fits in one event.
    Pack,
    Write,
    /// Release the claims on the event's messages, without writing the event.
    Withdraw,
    /// Count the event towards the rate limit, and look for the event's receipts soon.
    Complete,
    /// As `Complete`, without knowing that the event was read. The event's mail is kept.
    CompleteInDoubt,
    /// Drop the event, and leave the channel alone for a heartbeat.
    BackOff,
    /// End, because the consumer has gone.
    Close,
    /// End without knowing that the event was read. The event's mail is delivered again later, labelled as a repeat.
    LeaveUnread,
    /// End, because `--once` has printed its mail.
    Finish,
    /// Sleep until something wakes the watcher, or until the given time.
    Sleep(Option<Instant>),
    /// Sleep until the channel has room, or until the given time.
    AwaitRoom(Instant),
}

pub fn decide(situation: &Situation, now: Instant) -> Action {
    let &Situation { event, has_packed, has_queued, ready_at, review_at, unsealed_for, lifespan } = situation;
    // Nothing wakes the watcher when the consumer reads. So poll: soon at first, and then less often.
    let next_look = |moved: Instant| now + ((now - moved) / 4).clamp(Duration::from_micros(200), heartbeat() / 8);
    match event {
        Some(EventState::Due) => Action::Write,
        Some(EventState::Fenced) => Action::Withdraw,
        Some(EventState::Taken) => Action::Complete,
        Some(EventState::InDoubt) => Action::CompleteInDoubt,
        Some(EventState::Refused) => Action::BackOff,
        Some(EventState::Broken) => Action::Close,
        Some(EventState::Blocked(moved)) => Action::AwaitRoom(next_look(moved)),
        Some(EventState::Unread(moved)) if lifespan != Lifespan::Continuous && now - moved > ONCE_TIMEOUT => {
            Action::LeaveUnread
        }
        Some(EventState::Unread(moved)) => Action::Sleep(Some(next_look(moved))),
        None if lifespan == Lifespan::OnceSpent => Action::Finish,
        None if !has_packed && ready_at <= now => Action::Pack,
        None if lifespan == Lifespan::OnceDraining && !has_queued => Action::Finish,
        None => {
            let reread_at = unsealed_for.map(|age| now + (age / 4).max(Duration::from_micros(500)));
            Action::Sleep([has_queued.then_some(ready_at), review_at, reread_at].into_iter().flatten().min())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_situation_has_its_action() {
        use Action::*;
        use EventState::*;
        use Lifespan::*;
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let now = at(10_000);
        let idle = Situation {
            event: None,
            has_packed: true,
            has_queued: false,
            ready_at: now,
            review_at: None,
            unsealed_for: None,
            lifespan: Continuous,
        };
        let woken = Situation { has_packed: false, has_queued: true, ..idle };
        let paced = Situation { ready_at: at(10_350), ..woken };
        let with = |event| Situation { event: Some(event), ..woken };
        let once = |event| Situation { lifespan: OnceWaiting, ..with(event) };
        for (situation, expected) in [
            (idle, Sleep(None)),
            (woken, Pack),
            (paced, Sleep(Some(at(10_350)))),
            (Situation { has_queued: false, ..paced }, Sleep(None)),
            (Situation { review_at: Some(at(10_050)), ..paced }, Sleep(Some(at(10_050)))),
            (Situation { unsealed_for: Some(Duration::from_millis(40)), ..idle }, Sleep(Some(at(10_010)))),
            (with(Due), Write),
            (with(Fenced), Withdraw),
            (with(Taken), Complete),
            (with(InDoubt), CompleteInDoubt),
            (with(Refused), BackOff),
            (with(Broken), Close),
            (with(Blocked(at(9_960))), AwaitRoom(at(10_010))),
            (with(Unread(at(0))), Sleep(Some(at(10_250)))),
            (once(Unread(at(9_600))), Sleep(Some(at(10_100)))),
            (once(Unread(at(7_999))), LeaveUnread),
            (once(Blocked(at(0))), AwaitRoom(at(10_250))),
            (Situation { lifespan: OnceWaiting, ..idle }, Sleep(None)),
            (Situation { lifespan: OnceDraining, ..idle }, Finish),
            (Situation { lifespan: OnceDraining, ..woken }, Pack),
            (Situation { lifespan: OnceDraining, ..paced }, Sleep(Some(at(10_350)))),
            (Situation { lifespan: OnceSpent, ..woken }, Finish),
        ] {
            assert_eq!(decide(&situation, now), expected, "{situation:?}");
        }
    }
}
