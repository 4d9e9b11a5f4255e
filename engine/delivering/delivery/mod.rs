//! Delivering one session's claimed mail. `decision.rs` chooses the next action, and this file carries the action out.

mod open_mail;
mod selection;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use log::debug;
use mailbox_core::internal::{
    Adoption, Attempts, Drain, Lease, LeaseState, Message, ReaderId, RecordEvent, SessionMailbox, heartbeat,
};
use mailbox_core::{MessageId, State};

use self::open_mail::is_out;
use crate::context::Context;
use crate::delivering::batch::Batch;
use crate::delivering::channel::{Channel, Style};
use crate::delivering::decision::{Action, EventState, Lifespan, Situation, decide};
use crate::delivering::pace::Pacer;
use crate::delivering::plan::Plan;
use crate::delivering::review::marker;
use crate::delivering::ride;
use crate::failure::{Failure, Result};
use crate::observer::Warning;
use crate::receipts::recipient::Recipient;
use crate::settings::Settings;
use crate::showing::progress::Progress;

/// Why the watcher is awake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeReason {
    /// The periodic round, in which the watcher also reads what other processes have recorded.
    Heartbeat,
    News,
}

/// How a round ended.
pub enum Step {
    /// Nothing is to be done until something wakes the watcher, or until the given time.
    Sleep(Option<Instant>),
    /// Nothing is to be done until the channel has room, or until the given time.
    AwaitRoom(Instant),
    /// `--once` has printed its mail.
    Delivered,
    /// The consumer has gone.
    Closed,
    /// A message was delivered three times, and the transcript shows no trace of the message.
    Nowhere,
}

/// What has been tried since the watcher woke.
#[derive(Clone, Copy)]
struct Round {
    has_packed: bool,
    has_written: bool,
    /// Whether packing produced no event. Any mail that is still queued then waits for the next wake-up.
    found_nothing: bool,
}

pub struct Delivery {
    context: Context,
    drain: Drain,
    recipient: Recipient,
    settings: Settings,
    watcher: ReaderId,
    pacer: Pacer,
    batch: Option<Batch>,
    paced: bool,
    /// The mail of the last event that was packed.
    last_event: HashSet<MessageId>,
    /// Whether a hook is holding up the session's turn, so that quiet mail can join the turn.
    is_ride_offered: bool,
    /// Whether `batch` is only quiet mail.
    is_batch_quiet: bool,
    /// Whether the last event was a notice.
    has_announced: bool,
    not_before: Instant,
    next_review: Instant,
    beats: usize,
    /// How many messages the inbound policy last withheld. Kept so that the trace logs the number only when it changes.
    withheld: usize,
    delivered: bool,
    /// The mail that this watcher has written, and that stays queued because nothing shows whether the mail was read.
    in_doubt: HashSet<MessageId>,
    /// Since when the channel has been refusing events.
    failing: Option<Instant>,
}

impl Delivery {
    pub fn new(
        context: &Context,
        settings: &Settings,
        plan: &Plan,
        session_mailbox: SessionMailbox,
        watcher: ReaderId,
    ) -> Delivery {
        Delivery {
            context: context.clone(),
            drain: Drain::new(session_mailbox, watcher.clone()),
            recipient: Recipient::new(context, &plan.session, plan.agent),
            settings: settings.clone(),
            watcher,
            pacer: Pacer::default(),
            batch: None,
            paced: false,
            last_event: HashSet::new(),
            is_ride_offered: false,
            is_batch_quiet: false,
            has_announced: plan.resumed.is_some(),
            not_before: Instant::now() + plan.head_start,
            next_review: Instant::now(),
            beats: 0,
            withheld: 0,
            delivered: false,
            in_doubt: HashSet::new(),
            failing: None,
        }
    }

    pub fn in_place(&self) -> bool {
        self.drain.session_mailbox().in_place()
    }

    pub fn has_mail(&self) -> bool {
        self.drain.has_mail()
    }

    /// Whether any queued message was sent to an earlier id of the session, and was forwarded rather than moved.
    pub fn has_forwarded_mail(&mut self) -> bool {
        let is_forwarded = |message: &Message| message.envelope.formerly_to.is_some() && message.envelope.moves == 0;
        self.drain.messages().1.iter().any(|message| message.status.is_queued() && is_forwarded(message))
    }

    pub fn has_failed(&self) -> bool {
        self.failing.is_some()
    }

    /// Whether the consumer has taken nothing for so long that senders should be told.
    pub fn is_stalled(&self) -> bool {
        self.batch
            .as_ref()
            .map(|batch| batch.moved)
            .or(self.failing)
            .is_some_and(|since| since.elapsed() >= self.settings.unread_after)
    }

    /// Whether an upgraded program could take over now. No event may be under way, and the rate limit must allow a full
    /// burst, because the new program would not know of recent events.
    pub fn is_between_events(&self, plan: &Plan) -> bool {
        self.batch.is_none() && self.pacer.is_rested(Instant::now()) && !(plan.once && self.delivered)
    }

    /// Whether the watcher is in the middle of output that `--timeout` must not cut off.
    pub fn owes_output(&self, plan: &Plan) -> bool {
        !self.is_stalled()
            && self.batch.as_ref().is_some_and(|batch| plan.once || batch.progress.written < batch.text.len())
    }

    pub fn collect(&mut self, adoption: Adoption) -> Result<bool> {
        let filled = self.drain.collect(adoption)?;
        self.report();
        Ok(filled)
    }

    pub fn release(&mut self) -> Result<()> {
        self.drain.release()?;
        self.report();
        Ok(())
    }

    fn report(&mut self) {
        for report in self.drain.reports() {
            self.context.warn(Warning::Recovered(Failure::no(report)));
        }
    }

    /// Records what the consumer took just before the watcher stopped. Nothing more is written.
    pub fn finish(&mut self, channel: &mut dyn Channel) {
        let _ = self.advance(|batch| {
            let written = &batch.text[..batch.text.floor_char_boundary(batch.progress.written)];
            Progress { failed: true, ..channel.push(written, batch.progress) }
        });
        self.batch = None;
    }

    /// Does all that can be done without waiting.
    pub fn step(
        &mut self,
        plan: &Plan,
        lease: &Lease,
        channel: &mut dyn Channel,
        wake_reason: WakeReason,
    ) -> Result<Step> {
        if self.beats == 0 && plan.receipts {
            // If the mailbox was restored from a copy, the waiting mail may already be in the transcript.
            let (session_mailbox, messages) = self.drain.messages();
            let _ = self.recipient.record_receipts(session_mailbox, messages);
        }
        if wake_reason == WakeReason::Heartbeat {
            self.refresh()?;
        }
        // Even a watcher that expects no receipts, such as a program's, reviews the mail that a command or an earlier
        // watcher pushed and that still awaits a receipt.
        let awaits_receipt = |message: &Message| message.status.push.as_ref().is_some_and(|push| push.receipts);
        if (plan.receipts || self.drain.messages().1.iter().any(awaits_receipt)) && self.review(wake_reason)? {
            return Ok(Step::Nowhere);
        }
        let (session_mailbox, messages) = self.drain.messages();
        self.is_ride_offered = messages.iter().any(ride::waits_for_ride) && session_mailbox.rides().is_offered();
        // A round packs at most one event, so that the lease and the inbox are checked between any two events.
        let is_resuming = self.batch.is_some();
        let mut round = Round { has_packed: is_resuming, has_written: false, found_nothing: false };
        loop {
            let action = decide(&self.situation(plan, lease, channel, round), Instant::now());
            // Do not log the actions that every round takes, because they would crowd everything else out of the trace.
            let is_routine = matches!(action, Action::Pack | Action::Sleep(_) | Action::AwaitRoom(_));
            if !(is_routine || (is_resuming && action == Action::Write)) {
                debug!("{action:?}, for {}", plan.session);
            }
            match action {
                Action::Pack => {
                    self.batch = self.next_batch(plan, channel, wake_reason)?;
                    round.has_packed = true;
                    round.found_nothing = self.batch.is_none();
                    if round.found_nothing {
                        self.end_ride();
                    }
                }
                Action::Write => {
                    let push = if self.is_batch_quiet { Channel::push_quietly } else { Channel::push };
                    self.advance(|batch| push(channel, &batch.text, batch.progress))?;
                    round.has_written = true;
                }
                Action::Withdraw => {
                    self.advance(|batch| Progress { failed: true, ..batch.progress })?;
                    self.batch = None;
                }
                Action::Complete => self.complete(),
                Action::CompleteInDoubt => self.complete_in_doubt()?,
                Action::BackOff => self.back_off(),
                Action::Close => {
                    self.back_off();
                    return Ok(Step::Closed);
                }
                Action::LeaveUnread => return self.leave_unread().map(|()| Step::Delivered),
                Action::Finish => return Ok(Step::Delivered),
                Action::Sleep(until) => return Ok(Step::Sleep(until)),
                Action::AwaitRoom(until) => return Ok(Step::AwaitRoom(until)),
            }
        }
    }

    fn situation(&mut self, plan: &Plan, lease: &Lease, channel: &mut dyn Channel, round: Round) -> Situation {
        let event = self.batch.as_ref().map(|batch| match batch.progress {
            // The last check of the lease before the write. A watcher that was suspended, and lost the lease meanwhile,
            // writes nothing.
            Progress { written: 0, .. } if !round.has_written && lease.state() != LeaseState::Held => {
                EventState::Fenced
            }
            _ if !round.has_written => EventState::Due,
            _ if batch.is_taken() => EventState::Taken,
            Progress { failed: true, .. } if channel.recovers() => EventState::Refused,
            Progress { failed: true, .. } => EventState::Broken,
            Progress { written, .. } if written < batch.text.len() => EventState::Blocked(batch.moved),
            Progress { in_doubt: true, .. } => EventState::InDoubt,
            _ => EventState::Unread(batch.moved),
        });
        let lifespan = if !plan.once {
            Lifespan::Continuous
        } else if !self.delivered {
            Lifespan::OnceWaiting
        } else if matches!(channel.style(), Style::Json | Style::Frames { .. }) {
            Lifespan::OnceDraining
        } else {
            Lifespan::OnceSpent
        };
        let (ready_at, unsealed_for) = (self.ready_at(plan, channel), self.drain.unsealed_for());
        let messages = self.drain.messages().1;
        let is_due = |message: &Message| {
            (message.wakes() || (self.is_ride_offered && message.status.is_queued()))
                && !self.in_doubt.contains(message.id())
        };
        Situation {
            event,
            has_packed: round.has_packed,
            has_queued: !round.found_nothing && messages.iter().any(is_due),
            ready_at,
            review_at: (plan.receipts && messages.iter().any(is_out)).then_some(self.next_review),
            unsealed_for,
            lifespan,
        }
    }

    /// Runs `attempt` on the current event, and records what the resulting progress shows about the event's messages.
    fn advance(&mut self, attempt: impl FnOnce(&Batch) -> Progress) -> Result<()> {
        let Some(batch) = &mut self.batch else { return Ok(()) };
        let (session_mailbox, messages) = self.drain.messages();
        batch.advance(attempt(batch), session_mailbox, messages)
    }

    fn complete(&mut self) {
        self.batch = None;
        self.delivered = true;
        self.failing = None;
        self.next_review = self.next_review.min(Instant::now() + Duration::from_millis(50));
        if self.paced {
            self.pacer.spend(Instant::now());
        }
        self.end_ride();
    }

    /// Releases the hook that is holding up the turn. A ride carries only one event, so the tool call is delayed only
    /// briefly.
    fn end_ride(&mut self) {
        if std::mem::take(&mut self.is_ride_offered) {
            // If the decline fails, the hook times out by itself.
            let _ = self.drain.session_mailbox().rides().decline();
        }
    }

    /// Goes on to later mail without knowing that the event was read. A message that can get no receipt stays queued
    /// for the next watcher, and this watcher does not push the message again.
    fn complete_in_doubt(&mut self) -> Result<()> {
        let Some(batch) = self.batch.take() else { return Ok(()) };
        let (written, was_sure) = (batch.ids(), self.in_doubt.is_empty());
        let (session_mailbox, messages) = self.drain.messages();
        batch.leave_in_doubt(session_mailbox, messages)?;
        let kept = messages.iter().filter(|message| message.status.is_queued() && written.contains(message.id()));
        self.in_doubt.extend(kept.map(|message| message.id().clone()));
        if was_sure && !self.in_doubt.is_empty() {
            let doubt = "the system will not say whether this output is read, so its mail is kept, and may come again";
            self.context.warn(Warning::Recovered(Failure::cannot_tell(doubt)));
        }
        self.complete();
        Ok(())
    }

    fn back_off(&mut self) {
        self.batch = None;
        self.failing.get_or_insert_with(Instant::now);
        self.not_before = Instant::now() + heartbeat();
    }

    /// Drops the unread event, and gives up on each message that has been printed three times. A caller that reads only
    /// after the watcher exits would otherwise get the same message on every run.
    fn leave_unread(&mut self) -> Result<()> {
        let unread = self.batch.take().map(|batch| batch.ids()).unwrap_or_default();
        let (session_mailbox, messages) = self.drain.messages();
        for message in messages {
            if unread.contains(message.id()) && message.status.has_used_up(Attempts::Pushes) {
                session_mailbox.records().append(message, RecordEvent::Unconfirmed)?;
            }
        }
        Ok(())
    }

    /// The earliest time for the next event. The gap is longer while the client might still merge the next event into
    /// the last one.
    ///
    /// The last event is safe from merging once the transcript shows the event in the client's queue. For a repeated
    /// message the transcript proves nothing, since the entry may be from an earlier push.
    fn ready_at(&mut self, plan: &Plan, channel: &dyn Channel) -> Instant {
        let tracker = &self.recipient.tracker;
        let is_open = |message: &Message| {
            message.status.state == State::Handed
                && self.last_event.contains(message.id())
                && (message.status.was_taken_repeatedly() || !tracker.was_taken(marker(message)))
        };
        if plan.receipts && plan.inside && channel.joins_events() && self.drain.messages().1.iter().any(is_open) {
            self.pacer.next_if_joining(self.not_before)
        } else {
            self.pacer.next(self.not_before)
        }
    }
}
