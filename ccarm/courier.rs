//! One session's claimed mail, and the next thing to do with it.

use std::time::{Duration, Instant};

use ccmail::failure::Result;
use ccmail::notice;
use ccmail::output::warn;
use ccmail::recipient::{Gate, Recipient, expire};
use ccmail::settings::Settings;
use ccmail::world::World;
use mailbox_core::frame::NOTICE;
use mailbox_core::pace::{MAX_BACKLOG, Pacer};
use mailbox_core::time::since;
use mailbox_core::{
    Drain, Event, Form, HEARTBEAT, Kind, Lease, MAX_HANDOVERS, Message, MessageId, Push, Rank, Slot, State, Tenure,
};
use session_core::Status;

use crate::batch::{Batch, Packer};
use crate::channel::{Channel, Progress, Style};
use crate::plan::Plan;
use crate::review::review;

/// How long `--once` waits for its output to be read. A caller may not read until the process has ended.
const ONCE_PATIENCE: Duration = Duration::from_secs(2);
/// With more open messages than this, their records are re-read less often.
const MANY_OPEN: usize = 200;

pub enum Step {
    Sleep {
        until: Option<Instant>,
        for_room: bool,
    },
    /// `--once` has printed its mail.
    Delivered,
    /// The consumer has gone.
    Closed,
    Nowhere,
}

pub struct Courier {
    drain: Drain,
    recipient: Recipient,
    settings: Settings,
    watcher: MessageId,
    pacer: Pacer,
    batch: Option<Batch>,
    paced: bool,
    not_before: Instant,
    next_review: Instant,
    beats: usize,
    delivered: bool,
    /// Since when the channel has been refusing events.
    failing: Option<Instant>,
}

impl Courier {
    pub fn new(world: &World, settings: &Settings, plan: &Plan, slot: Slot, watcher: MessageId) -> Courier {
        Courier {
            drain: Drain::new(slot, watcher.clone()),
            recipient: Recipient::new(world, &plan.session, plan.agent),
            settings: settings.clone(),
            watcher,
            pacer: Pacer::default(),
            batch: None,
            paced: false,
            not_before: Instant::now() + plan.head_start,
            next_review: Instant::now(),
            beats: 0,
            delivered: false,
            failing: None,
        }
    }

    pub fn in_place(&self) -> bool {
        self.drain.slot().in_place()
    }

    pub fn has_mail(&self) -> bool {
        self.drain.has_mail()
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

    /// Whether output is under way that a timeout must not cut.
    pub fn owes_output(&self, plan: &Plan) -> bool {
        !self.is_stalled()
            && self.batch.as_ref().is_some_and(|batch| plan.once || batch.progress.written < batch.text.len())
    }

    pub fn collect(&mut self, adopt: bool) -> Result<bool> {
        let filled = self.drain.collect(adopt)?;
        self.report();
        Ok(filled)
    }

    pub fn release(&mut self) -> Result<()> {
        self.drain.release()?;
        self.report();
        Ok(())
    }

    fn report(&mut self) {
        self.drain.reports().into_iter().for_each(|report| warn(format!("ccarm: {report}")));
    }

    /// Records what the consumer took at the last moment. Nothing more is written.
    pub fn finish(&mut self, channel: &mut dyn Channel) {
        if let Some(mut batch) = self.batch.take() {
            let progress =
                channel.push(&batch.text[..batch.text.floor_char_boundary(batch.progress.written)], batch.progress);
            let (slot, messages) = self.drain.messages();
            let _ = batch.advance(Progress { failed: true, ..progress }, slot, messages, &self.watcher);
        }
    }

    pub fn step(&mut self, plan: &Plan, lease: &Lease, channel: &mut dyn Channel, beat: bool) -> Result<Step> {
        if beat {
            self.refresh()?;
        }
        if plan.receipts && self.review(beat)? {
            return Ok(Step::Nowhere);
        }
        let mut idle = false;
        if self.batch.is_none() && self.ready_at() <= Instant::now() {
            self.batch = self.next_batch(plan, channel, beat)?;
            idle = self.batch.is_none();
        }
        if let Some(mut batch) = self.batch.take() {
            // The last check before the write. A watcher that was stopped and superseded gets no further than this.
            let fenced = batch.progress.written == 0 && lease.tenure() != Tenure::Held;
            let progress = if fenced {
                Progress { failed: true, ..batch.progress }
            } else {
                channel.push(&batch.text, batch.progress)
            };
            let (slot, messages) = self.drain.messages();
            batch.advance(progress, slot, messages, &self.watcher)?;
            let unwritten = progress.written < batch.text.len();
            if batch.is_taken() {
                (self.delivered, self.failing) = (true, None);
                self.next_review = self.next_review.min(Instant::now() + Duration::from_millis(50));
                if self.paced {
                    self.pacer.spend(Instant::now());
                }
            } else if progress.failed && !fenced {
                (self.failing, self.not_before) = (self.failing.or(Some(Instant::now())), Instant::now() + HEARTBEAT);
                if !channel.recovers() {
                    return Ok(Step::Closed);
                }
            } else if plan.once && !unwritten && batch.moved.elapsed() > ONCE_PATIENCE {
                // A caller that reads only afterwards would otherwise get these on every run.
                for message in
                    messages.iter_mut().filter(|m| batch.holds(m.id()) && m.status.exposures >= MAX_HANDOVERS)
                {
                    slot.record(message, Event::Unconfirmed)?;
                }
                return Ok(Step::Delivered);
            } else if !fenced {
                // No event says that a consumer has read, so look soon, and then less often.
                let pause = (batch.moved.elapsed() / 4).clamp(Duration::from_micros(200), HEARTBEAT / 8);
                self.batch = Some(batch);
                return Ok(Step::Sleep { until: Some(Instant::now() + pause), for_room: unwritten });
            }
        }
        let unsealed = self.drain.unsealed_for().map(|age| Instant::now() + (age / 4).max(Duration::from_micros(500)));
        let messages = self.drain.messages().1;
        let queued = !idle && messages.iter().any(is_queued);
        if plan.once && self.delivered && !(queued && matches!(channel.style(), Style::Json | Style::Frames { .. })) {
            return Ok(Step::Delivered);
        }
        let awaiting = plan.receipts && messages.iter().any(is_out);
        let times = [queued.then(|| self.ready_at()), awaiting.then_some(self.next_review), unsealed];
        Ok(Step::Sleep { until: times.into_iter().flatten().min(), for_room: false })
    }

    fn ready_at(&self) -> Instant {
        self.pacer.next(self.not_before)
    }

    /// Learns what other processes have recorded.
    fn refresh(&mut self) -> Result<()> {
        let (slot, messages) = self.drain.messages();
        self.beats += 1;
        if self.beats.is_multiple_of(1 + messages.len() / MANY_OPEN) {
            messages.iter_mut().try_for_each(|message| slot.refresh(message))?;
        }
        for message in messages {
            expire(slot, message);
            // Where no receipt can come, only an unread digest is handed and not final. A new consumer has not had it.
            let mailbox_core::Status { state, push, handovers, .. } = &message.status;
            let digested = *state == State::Handed && !message.status.is_final() && *handovers < MAX_HANDOVERS;
            if digested && push.as_ref().is_some_and(|push| !push.receipts && push.by != self.watcher) {
                slot.record(message, Event::Requeued)?;
            }
        }
        Ok(())
    }

    /// Looks for receipts, and requeues what was lost. Returns whether the output evidently goes nowhere.
    fn review(&mut self, beat: bool) -> Result<bool> {
        let (slot, messages) = self.drain.messages();
        let Some(freshest) =
            messages.iter().filter(|message| is_out(message)).map(|message| since(message.status.changed_at)).min()
        else {
            self.recipient.rest();
            return Ok(false);
        };
        if !beat && Instant::now() < self.next_review {
            return Ok(false);
        }
        self.next_review = Instant::now() + (freshest / 4).clamp(Duration::from_millis(50), HEARTBEAT);
        if let Err(failure) = self.recipient.settle(slot, messages) {
            // With the transcript unreadable, nothing is known to be lost.
            warn(format!("ccarm: {}", failure.message));
            self.next_review = Instant::now() + HEARTBEAT;
            return Ok(false);
        }
        let in_batch = |message: &Message| self.batch.as_ref().is_some_and(|batch| batch.holds(message.id()));
        let mut out: Vec<&mut Message> =
            messages.iter_mut().filter(|message| is_out(message) && !in_batch(message)).collect();
        review(slot, &mut out, &mut self.recipient, &self.watcher, self.settings.redeliver_after)
    }

    fn next_batch(&mut self, plan: &Plan, channel: &mut dyn Channel, beat: bool) -> Result<Option<Batch>> {
        let (slot, messages) = self.drain.messages();
        let waiting = |message: &Message| {
            (is_queued(message) && (beat || message.status.notices == 0))
                || (beat && message.status.state == State::Held)
        };
        if !messages.iter().any(waiting) {
            return Ok(None);
        }
        if plan.agent.is_some() {
            self.recipient.look();
        }
        let client = plan.client().or_else(|| self.recipient.clients().first().filter(|_| plan.inside).cloned());
        let gate = self.recipient.gate(client.as_ref(), plan.rank != Rank::Hand);
        // An answer that a command is waiting for is that command's to judge and to print.
        let is_claimed =
            |message: &Message| message.envelope.re.as_ref().is_some_and(|question| slot.is_answer_claimed(question));
        for message in messages.iter_mut() {
            expire(slot, message);
            let event = match (message.status.state, gate) {
                _ if message.status.is_final() || is_claimed(message) => continue,
                (State::Queued | State::Held, Gate::Refuse) => Event::Refused,
                (State::Queued, Gate::Hold) => Event::Held,
                (State::Held, Gate::Open) => Event::Released,
                (State::Queued, _) if message.envelope.kind == Kind::Ping && message.status.exposures > 0 => {
                    Event::Dropped
                }
                (State::Queued, _) if message.is_overdue() => Event::Unconfirmed,
                _ => continue,
            };
            slot.record(message, event)?;
        }
        let mut queued: Vec<&mut Message> = messages
            .iter_mut()
            .filter(|message| gate == Gate::Open && is_queued(message) && !is_claimed(message))
            .collect();
        if queued.is_empty() {
            return Ok(None);
        }

        let style = channel.style();
        self.paced = matches!(style, Style::Frames { paced: true, .. });
        if style == Style::Notice {
            queued.iter_mut().try_for_each(|message| slot.refresh(message))?;
            let at_rest = matches!(self.recipient.status(), Status::Idle | Status::Unknown);
            let owed = notice::announce(slot, &mut queued, at_rest.then_some(self.settings.redeliver_after))?;
            return Ok(owed.then(|| Batch::of(format!("{NOTICE}\n"))));
        }
        let push = Push {
            by: self.watcher.clone(),
            form: Form::Whole,
            receipts: plan.receipts,
            client: client.map(|client| client.key),
            collected: plan.once,
        };
        let inbox_command =
            if plan.inside { "ccmail inbox".to_owned() } else { format!("ccmail inbox --as {}", plan.session) };
        let capacity = self.pacer.capacity(Instant::now(), MAX_BACKLOG);
        let batch = Packer { slot, push, inbox_command: &inbox_command }.pack(&mut queued, style, capacity)?;
        Ok(Some(batch).filter(|batch| !batch.text.is_empty()))
    }
}

fn is_queued(message: &Message) -> bool {
    message.status.state == State::Queued && !message.status.is_final()
}

/// Whether a transcript may have something to say about it.
fn is_out(message: &Message) -> bool {
    !message.status.is_final() && message.status.exposures + message.status.notices > 0
}
