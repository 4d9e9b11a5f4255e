//! The watcher's main loop: taking the lease, and serving one session for as long as the lease is held.

use std::time::{Duration, Instant};

use log::debug;
use mailbox_core::internal::{
    Adoption, Holder, Lease, LeaseState, Presence, Rank, ReaderId, SessionMailbox, heartbeat,
};
use session_core::Report;

use crate::context::Context;
use crate::delivering::channel::Channel;
use crate::delivering::delivery::{Delivery, Step, WakeReason};
use crate::delivering::maintenance::Maintenance;
use crate::delivering::plan::{Following, Plan};
use crate::delivering::wake::{Interest, Wake, WatchEnd, Watched, WatcherRole, Woken};
use crate::failure::{Failure, Result};
use crate::hosts::process;
use crate::next_step::NextStep;
use crate::notices::bell;
use crate::observer::Warning;
use crate::platform::reader_gone;
use crate::powers::proving;
use crate::receipts::recipient::Recipient;
use crate::replacement::Program;
use crate::settings::Settings;
use crate::waiting::poll;

const CLIENT_EXIT: Duration = Duration::from_secs(1);

/// Why a watcher stopped serving a session.
#[derive(Debug)]
enum End {
    Exit(WatchEnd),
    Superseded,
    /// The lease or the mailbox was deleted, or the client went on to another session.
    Rearm,
    /// A message was delivered three times, and the client's transcript shows no trace of the message.
    Nowhere,
}

struct Watcher<'a> {
    context: &'a Context,
    settings: Settings,
    plan: Plan,
    holder: Holder,
    wake: Wake,
    program: Program,
    /// Whether the watcher has ever got as far as waiting for mail.
    established: bool,
    last_warning: String,
}

pub fn run(context: &Context, plan: Plan, channel: Box<dyn Channel>) -> Result<WatchEnd> {
    let plan = plan.with_earlier_client();
    let (serves_agent, owner) = (plan.agent.is_some(), plan.owner.clone());
    // A watcher that an agent's extension runs ends a moment before its client, so wait in order to record the client's
    // end.
    let patience = if plan.rank == Rank::Integration { CLIENT_EXIT } else { Duration::ZERO };
    let end = watch(context, plan, channel);
    if serves_agent {
        bell::ring_on_leaving(context);
    }
    if let Some(owner) = owner
        && poll(patience, || Ok(owner.has_ended())).unwrap_or(false)
    {
        // Without a record of the client's end, a sandboxed command would report the session's status as unknown.
        let _ = context.finder.record_end(&owner);
    }
    end
}

fn watch(context: &Context, plan: Plan, mut channel: Box<dyn Channel>) -> Result<WatchEnd> {
    // Only someone who has just started a watcher by hand can act on a mistake in the settings. Any other watcher uses
    // the defaults, since nothing would restart it.
    let is_attended = plan.rank == Rank::Manual && plan.resumed.is_none();
    let settings =
        context.settings().or_else(|failure| if is_attended { Err(failure) } else { Ok(Settings::default()) })?;
    let mut recipient = Recipient::new(context, &plan.session, plan.agent);
    if plan.agent.is_some() {
        recipient.reload();
    }
    let holder = Holder {
        needs_no_proof: recipient.needs_no_proof(),
        token: plan.resumed.as_ref().map_or_else(ReaderId::random, |resumed| resumed.token.clone()),
        rank: plan.rank,
        channel: channel.name(),
        receipts: plan.receipts,
        is_inside: plan.inside && plan.agent.is_some(),
        has_client: plan.owner.is_some() || plan.followed.is_some(),
        pid: std::process::id(),
    };
    let mut watcher = Watcher {
        context,
        settings,
        wake: Wake::new(plan.hang_up.then(std::io::stdout))?,
        program: Program::current(),
        established: plan.resumed.is_some(),
        plan,
        holder,
        last_warning: String::new(),
    };
    let by_hand = watcher.plan.rank == Rank::Manual;
    loop {
        let end = watcher.arm_and_serve(channel.as_mut());
        if end.is_ok() {
            watcher.release_old_lease();
        }
        match end {
            Ok(End::Exit(exit)) => return Ok(exit),
            Ok(End::Rearm) => continue,
            Ok(End::Superseded) if by_hand => return Ok(WatchEnd::Superseded),
            Ok(End::Superseded) => {}
            Ok(End::Nowhere) => {
                return Err(Failure::no("this output does not reach the session, so the lease was given up")
                    .next("read the mail with", NextStep::ReadInbox));
            }
            Err(failure) if by_hand && (!watcher.established || watcher.plan.once) => return Err(failure),
            Err(failure) => {
                watcher.warn_once(failure);
                // Sleep for the whole pause. Giving up the lease causes a file event, which would end an ordinary wait
                // at once.
                if let Some(end) = watcher.wake.sleep(heartbeat()).or_else(|| watcher.finished(channel.as_ref())) {
                    return Ok(end);
                }
                continue;
            }
        }
        if let Some(exit) = watcher.stand_by(channel.as_ref()) {
            return Ok(exit);
        }
    }
}

impl Watcher<'_> {
    /// Warns of a fault that may pass, unless the last warning was the same.
    fn warn_once(&mut self, failure: Failure) {
        if failure.message != self.last_warning {
            self.last_warning.clone_from(&failure.message);
            self.context.warn(Warning::Recovered(failure));
        }
    }

    /// How to exit, if the session has ended or the timeout has passed.
    fn finished(&self, channel: &dyn Channel) -> Option<WatchEnd> {
        if self.plan.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Some(if self.plan.once { WatchEnd::NoMail } else { WatchEnd::Done });
        }
        (self.plan.is_orphaned() || channel.has_ended()).then_some(WatchEnd::Done)
    }

    fn watch_client(&mut self) {
        if let Some(entry) = self.plan.registry_entry() {
            self.wake.watch(Watched::Registry, &entry);
        }
    }

    fn forward_if_cleared(&mut self) {
        self.plan.forward_if_cleared(self.context).unwrap_or_else(|failure| self.warn_once(failure));
    }

    fn look_for_upgrade(&mut self) {
        self.program.look(self.context).unwrap_or_else(|failure| self.warn_once(failure));
    }

    /// Starts the upgraded program, unless the watcher has to end. `exec` would lose a signal that has been caught but
    /// not yet acted on, so the check for signals comes last.
    fn start_replacement(&mut self, lease: Option<&Lease>, channel: &dyn Channel) -> Option<WatchEnd> {
        if let Some(end) = self.finished(channel).or_else(|| self.wake.sleep(Duration::ZERO)) {
            return Some(end);
        }
        let resumption = self.plan.resumption(self.holder.token.clone());
        self.program.start_replacement(resumption, lease).unwrap_or_else(|failure| self.warn_once(failure));
        None
    }

    fn release_old_lease(&mut self) {
        if let Some(resumed) = &mut self.plan.resumed {
            resumed.release_old_lease();
        }
    }

    fn stand_by(&mut self, channel: &dyn Channel) -> Option<WatchEnd> {
        self.look_for_upgrade();
        if self.program.is_replaced()
            && let Some(end) = self.start_replacement(None, channel)
        {
            return Some(end);
        }
        self.wake.take_role(WatcherRole::Successor);
        self.watch_client();
        let until = self.plan.deadline.into_iter().fold(Instant::now() + heartbeat(), Instant::min);
        match self.wake.wait(until, Interest::NothingElse) {
            Woken::ToEnd(end) => Some(end),
            _ => self.finished(channel),
        }
    }

    fn arm_and_serve(&mut self, channel: &mut dyn Channel) -> Result<End> {
        if self.plan.follow() == Following::Dormant {
            return Ok(End::Superseded);
        }
        self.forward_if_cleared();
        let session_mailbox = self.context.create_mailbox()?.for_session(&self.plan.session);
        if self.plan.agent.is_some() {
            proving::begin(session_mailbox.mailbox())?;
        }
        self.wake.watch(Watched::Lease, &session_mailbox.lease_file().path());
        // A watcher that was started by hand takes the lease from any other watcher, but only when it starts. If it did
        // so after each fault too, two such watchers would take the lease from each other for ever.
        if self.established
            && matches!(session_mailbox.lease_file().presence()?, Presence::Live(other) if other.outranks(&self.holder))
        {
            return Ok(End::Superseded);
        }
        let Some(mut lease) = session_mailbox.lease_file().arm(&self.holder)? else { return Ok(End::Superseded) };
        self.release_old_lease();
        self.wake.take_role(WatcherRole::Holder);
        self.wake.watch(Watched::Lease, &session_mailbox.lease_file().path());
        let mut delivery = Delivery::new(
            self.context,
            &self.settings,
            &self.plan,
            session_mailbox.mailbox().for_session(session_mailbox.session()),
            self.holder.token.clone(),
        );
        debug!("armed {}: {:?}", session_mailbox.session(), self.holder);
        let mut maintenance = Maintenance::default();
        let end = self.serve(&session_mailbox, &lease, &mut delivery, &mut maintenance, channel);
        debug!("stopped serving {}: {:?}", session_mailbox.session(), end.as_ref().map_err(|failure| &failure.message));
        delivery.finish(channel);
        maintenance.finish(self.context, &session_mailbox).unwrap_or_else(|failure| self.warn_once(failure));
        if self.plan.once
            && matches!(end, Ok(End::Exit(WatchEnd::Done | WatchEnd::NoMail | WatchEnd::OutputFailed)))
            && !delivery.has_failed()
        {
            lease.linger();
        }
        // If the mailbox was deleted while the watcher ran, blame any error on the deletion, and start over in a new
        // mailbox.
        end.or_else(|failure| if self.established && !delivery.in_place() { Ok(End::Rearm) } else { Err(failure) })
    }

    fn serve(
        &mut self,
        session_mailbox: &SessionMailbox,
        lease: &Lease,
        delivery: &mut Delivery,
        maintenance: &mut Maintenance,
        channel: &mut dyn Channel,
    ) -> Result<End> {
        let (mut next_beat, mut woken) = (Instant::now(), Woken::ByFileEvent);
        loop {
            self.watch_client();
            if let Some(end) = loss_of(lease).or_else(|| (self.plan.follow() != Following::Same).then_some(End::Rearm))
            {
                return Ok(end);
            }
            let wake_reason = if next_beat <= Instant::now() { WakeReason::Heartbeat } else { WakeReason::News };
            let mut adoption = Adoption::IfDisturbed;
            if wake_reason == WakeReason::Heartbeat {
                next_beat = Instant::now() + heartbeat();
                if !delivery.in_place() {
                    return Ok(End::Rearm);
                }
                if delivery.is_stalled() { lease.mark_unread() } else { lease.beat() }?;
                self.forward_if_cleared();
                // Called for its side effect: a hook's report of an open dialog is withdrawn once the command that the
                // user approved has started. The watcher does this because a sandboxed process cannot see that command.
                Report::read_all(self.context.machine(), self.plan.session.as_str());
                if maintenance.has_mailbox_changed(session_mailbox.mailbox()) {
                    adoption = Adoption::Always;
                }
                let inherited = maintenance.inherit(self.context, session_mailbox, lease, &self.holder.token);
                let told = maintenance.give_notices(self.context, &self.settings, session_mailbox);
                inherited.and(told).unwrap_or_else(|failure| self.warn_once(failure));
            }
            if delivery.collect(adoption)? {
                self.wake.note_mail(woken);
                self.collect_earlier_mail(session_mailbox, lease, delivery, maintenance)?;
            }
            if let Some(end) = loss_of(lease) {
                return Ok(end);
            }
            let (until, interest) = match delivery.step(&self.plan, lease, channel, wake_reason)? {
                Step::Sleep(until) => (until, Interest::Mail),
                Step::AwaitRoom(until) => (Some(until), Interest::MailOrRoom),
                Step::Delivered => return Ok(End::Exit(WatchEnd::Done)),
                Step::Closed if reader_gone(Duration::ZERO) => return Ok(End::Exit(WatchEnd::Done)),
                Step::Closed => return Ok(End::Exit(WatchEnd::OutputFailed)),
                Step::Nowhere => return Ok(End::Nowhere),
            };
            if wake_reason == WakeReason::Heartbeat {
                delivery.release()?;
                self.look_for_upgrade();
                let rung = bell::take_turn(self.context, session_mailbox.mailbox());
                maintenance
                    .prune(self.context, session_mailbox)
                    .and(rung)
                    .and(process::keep_running(self.context, session_mailbox.mailbox()))
                    .unwrap_or_else(|failure| self.warn_once(failure));
            }
            if self.program.is_replaced() && delivery.is_between_events(&self.plan) && !self.plan.has_pending_forward()
            {
                maintenance.finish(self.context, session_mailbox).unwrap_or_else(|failure| self.warn_once(failure));
                if let Some(end) = self.start_replacement(Some(lease), channel) {
                    return Ok(End::Exit(end));
                }
                // Checking for signals has also taken the file events, so look at the lease and the client again.
                continue;
            }
            let may_end = !delivery.owes_output(&self.plan);
            let deadline = if may_end { self.plan.deadline } else { None };
            if may_end
                && (wake_reason == WakeReason::Heartbeat || deadline.is_some())
                && let Some(end) = self.finished(channel)
            {
                return Ok(End::Exit(end));
            }

            // Set the file watch first and check the inbox second, so that no append is missed between the two.
            self.established = true;
            self.wake.watch(Watched::Inbox, &session_mailbox.inbox().path());
            let has_mail = delivery.has_mail();
            let times = [until, deadline, has_mail.then(Instant::now)];
            woken = match self.wake.wait(times.into_iter().flatten().fold(next_beat, Instant::min), interest) {
                Woken::ToEnd(end) => return Ok(End::Exit(end)),
                // Mail that came before the watch was set is no sign that events are missed.
                _ if has_mail => Woken::ByFileEvent,
                woken => woken,
            };
        }
    }

    /// Collects the mail that waits under the session's ids from before `/clear`, so that a sender's new mail does not
    /// overtake the same sender's older mail.
    fn collect_earlier_mail(
        &mut self,
        session_mailbox: &SessionMailbox,
        lease: &Lease,
        delivery: &mut Delivery,
        maintenance: &mut Maintenance,
    ) -> Result<()> {
        if delivery.has_forwarded_mail() {
            maintenance.expect_inheritance();
        }
        let inherited = maintenance.inherit(self.context, session_mailbox, lease, &self.holder.token);
        inherited.unwrap_or_else(|failure| self.warn_once(failure));
        if delivery.has_mail() {
            delivery.collect(Adoption::IfDisturbed)?;
        }
        Ok(())
    }
}

/// Why the watcher has to stop serving, if the watcher no longer holds the lease.
fn loss_of(lease: &Lease) -> Option<End> {
    match lease.state() {
        LeaseState::Held => None,
        LeaseState::Superseded => Some(End::Superseded),
        LeaseState::Deleted => Some(End::Rearm),
    }
}
