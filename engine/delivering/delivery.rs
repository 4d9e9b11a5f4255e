//! Delivering one session's claimed mail. `decision.rs` chooses the next action, and this file carries the action out.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use log::debug;
use mailbox_core::frame::NOTICE;
use mailbox_core::internal::{
    Adoption, Attempts, Consumer, Drain, Lease, LeaseState, MailReader, Message, Rank, ReaderId, ReaderRole,
    RecordEvent, SessionMailbox, Trim, heartbeat,
};
use mailbox_core::time::distance;
use mailbox_core::{MessageId, State};
use session_core::Status;

use crate::context::Context;
use crate::delivering::announcing::{self, LastNotice};
use crate::delivering::batch::{Batch, Packer};
use crate::delivering::channel::{Channel, Style};
use crate::delivering::decision::{Action, EventState, Lifespan, Situation, decide};
use crate::delivering::pace::{MAX_BACKLOG, Pacer};
use crate::delivering::plan::Plan;
use crate::delivering::review::{Reviewed, marker, review};
use crate::delivering::ride;
use crate::failure::{Failure, Result};
use crate::observer::Warning;
use crate::receipts::recipient::Recipient;
use crate::settings::Settings;
use crate::showing::progress::Progress;

/// The records of unfinished messages are re-read at each heartbeat, skipping one heartbeat for every this many
/// messages.
const MANY_OPEN: usize = 200;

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

    /// Reads what other processes have recorded about the open messages, and expires overdue mail.
    fn refresh(&mut self) -> Result<()> {
        let (session_mailbox, messages) = self.drain.messages();
        self.beats += 1;
        if self.beats.is_multiple_of(1 + messages.len() / MANY_OPEN) {
            for message in messages.iter_mut() {
                session_mailbox.records().refresh(message)?;
            }
        }
        for message in messages {
            session_mailbox.records().expire(message);
            session_mailbox.records().requeue_unread_digest(message, Some(&self.watcher))?;
        }
        Ok(())
    }

    /// Looks for receipts, and requeues lost messages. Returns whether the watcher's output evidently reaches no model.
    fn review(&mut self, wake_reason: WakeReason) -> Result<bool> {
        let (session_mailbox, messages) = self.drain.messages();
        let Some(freshest) =
            messages.iter().filter(|message| is_out(message)).map(|message| distance(message.status.changed_at)).min()
        else {
            self.recipient.forget_transcript();
            return Ok(false);
        };
        if wake_reason == WakeReason::News && Instant::now() < self.next_review {
            return Ok(false);
        }
        self.next_review = Instant::now() + (freshest / 4).clamp(Duration::from_millis(50), heartbeat());
        if let Err(failure) = self.recipient.record_receipts(session_mailbox, messages) {
            // With the transcript unreadable, nothing is known to be lost.
            self.context.warn(Warning::Recovered(Failure::no(failure.message)));
            self.next_review = Instant::now() + heartbeat();
            return Ok(false);
        }
        let in_batch = self.batch.as_ref().map(Batch::ids).unwrap_or_default();
        let mut out: Vec<&mut Message> =
            messages.iter_mut().filter(|message| is_out(message) && !in_batch.contains(message.id())).collect();
        let timeout = self.settings.redeliver_after;
        let reviewed = review(session_mailbox, &mut out, &mut self.recipient, &self.watcher, timeout)?;
        if reviewed == Reviewed::Again {
            self.next_review = Instant::now();
        }
        Ok(reviewed == Reviewed::Nowhere)
    }

    fn next_batch(&mut self, plan: &Plan, channel: &mut dyn Channel, wake_reason: WakeReason) -> Result<Option<Batch>> {
        let (session_mailbox, messages) = self.drain.messages();
        let beat = wake_reason == WakeReason::Heartbeat;
        let waiting = |message: &Message| {
            (message.status.is_queued()
                && !self.in_doubt.contains(message.id())
                && (beat || !message.status.was_announced()))
                || (beat && message.status.state == State::Held)
        };
        // Quiet mail does not ride on a `--once` watcher. The model would have to start the watcher again, which costs
        // a model request.
        let may_ride = self.is_ride_offered && !plan.once;
        if !messages.iter().any(|message| waiting(message) && (may_ride || !message.envelope.quiet)) {
            return Ok(None);
        }
        if plan.agent.is_some() {
            self.recipient.reload();
        }
        let Ok(followed) = plan.read_client() else { return Ok(None) };
        let client = followed.or_else(|| if plan.inside { self.recipient.clients().first().cloned() } else { None });
        // Push nothing if the client has died or cannot be seen. The user's inbound policy depends partly on the
        // client, so without the client, mail that the user wants held could get through.
        if client.is_none() && (plan.is_orphaned() || self.recipient.hidden_by().is_some()) {
            return Ok(None);
        }
        let role = if plan.rank == Rank::Manual { ReaderRole::Channel } else { ReaderRole::UnaskedChannel };
        let gate = if role == ReaderRole::UnaskedChannel
            || messages.iter().any(|message| message.status.state == State::Held)
        {
            self.recipient.gate(client.as_ref())
        } else {
            self.recipient.cautious_gate(client.as_ref())
        };
        let needs_proof = self.recipient.needs_proof(client.as_ref());
        let client = client.map(|client| client.key);
        let (by, name) = (self.watcher.clone(), Some(channel.name().to_string()));
        let consumer =
            Consumer { by, receipts: plan.receipts, client, channel: name, collects: plan.once, needs_proof };
        let reader = MailReader::new(session_mailbox.clone(), gate, role, consumer);
        let (mut queued, withheld) = reader.admit_all(messages)?;
        queued.retain(|message| !self.in_doubt.contains(message.id()));
        if withheld != std::mem::replace(&mut self.withheld, withheld) {
            debug!("the policy {gate:?} withholds {withheld} from {role:?}");
        }
        self.is_batch_quiet = queued.iter().all(|message| message.envelope.quiet);
        if queued.is_empty() || (self.is_batch_quiet && !may_ride) {
            return Ok(None);
        }

        let style = channel.style();
        self.paced = matches!(style, Style::Frames { paced: true, .. });
        if style == Style::Notice || self.has_announced {
            for message in &mut queued {
                session_mailbox.records().refresh(message)?;
            }
            let at_rest = matches!(self.recipient.status(), Status::Idle | Status::Unknown);
            let repeat_after = at_rest.then_some(self.settings.redeliver_after);
            // Push nothing while a notice is open, even if the channel has changed its style since. Mail that is pushed
            // while the model fetches the same mail would be shown twice.
            self.has_announced = style == Style::Notice || LastNotice::of(&queued, repeat_after) == LastNotice::Open;
            if self.has_announced {
                let owed = announcing::announce(session_mailbox, &mut queued, repeat_after)?;
                return Ok(owed.then(|| Batch::of(format!("{NOTICE}\n"))));
            }
        }
        let inbox_command =
            if plan.inside { "ccmail inbox".to_owned() } else { format!("ccmail inbox --as {}", plan.session) };
        // Quiet mail never becomes a digest. A digest sends the model to its inbox, which costs a model request.
        let capacity = if self.is_batch_quiet { usize::MAX } else { self.pacer.capacity(Instant::now(), MAX_BACKLOG) };
        let packer = Packer {
            context: &self.context,
            reader: &reader,
            inbox_command: &inbox_command,
            // Trim nothing for a watcher that was started by hand, because a program may be reading the output.
            trim: if plan.rank == Rank::Manual { Trim::Nothing } else { Trim::ForModel },
            has_headline: plan.has_headline,
        };
        let mut batch = packer.pack(&mut queued, style, capacity)?;
        self.is_batch_quiet = ride::is_only_quiet(session_mailbox, &mut queued)?;
        if self.is_batch_quiet && !may_ride {
            batch.advance(Progress { failed: true, ..batch.progress }, session_mailbox, messages)?;
            return Ok(None);
        }
        if batch.text.is_empty() {
            return Ok(None);
        }
        self.last_event = batch.ids();
        Ok(Some(batch))
    }
}

/// Whether `message` is still open and has been pushed or announced, so that the transcript may show a receipt.
fn is_out(message: &Message) -> bool {
    !message.status.is_final() && message.status.may_have_prompted()
}
