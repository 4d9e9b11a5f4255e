//! The watch loop: getting the lease, and serving one session for as long as it is held.

use std::time::{Duration, Instant};

use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::warn;
use ccmail::settings::Settings;
use ccmail::world::World;
use mailbox_core::{HEARTBEAT, Holder, Lease, MessageId, Presence, Rank, Slot, Tenure};

use crate::channel::Channel;
use crate::chores::Chores;
use crate::courier::{Courier, Step};
use crate::plan::Plan;
use crate::wake::{Wake, Watched};

/// Why a watcher stopped serving a session.
enum End {
    Exit(Exit),
    Superseded,
    /// The lease or the mailbox was deleted, or the client went on to another session.
    Rearm,
    /// A message was handed over three times, and the client's transcript shows no trace of it.
    Nowhere,
}

struct Watcher<'a> {
    world: &'a World,
    settings: Settings,
    plan: Plan,
    holder: Holder,
    wake: Wake,
    /// Whether it has ever got as far as waiting for mail.
    established: bool,
    last_complaint: String,
}

pub fn run(world: &World, plan: Plan, mut channel: Box<dyn Channel>) -> Result<Exit> {
    // Nothing restarts an integration's watcher, so it outlasts a mistake in the settings.
    let settings = world
        .settings()
        .or_else(|failure| if plan.rank == Rank::Hand { Err(failure) } else { Ok(Settings::default()) })?;
    let holder = Holder {
        token: MessageId::random(),
        rank: plan.rank,
        channel: channel.name().to_owned(),
        receipts: plan.receipts,
        pid: std::process::id(),
    };
    let mut watcher = Watcher {
        world,
        settings,
        wake: Wake::new(plan.hang_up)?,
        plan,
        holder,
        established: false,
        last_complaint: String::new(),
    };
    let by_hand = watcher.plan.rank == Rank::Hand;
    loop {
        match watcher.arm_and_serve(channel.as_mut()) {
            Ok(End::Exit(exit)) => return Ok(exit),
            Ok(End::Rearm) => continue,
            Ok(End::Superseded) if by_hand => {
                warn("ccarm: another watcher has taken over");
                return Ok(Exit::Done);
            }
            Ok(End::Superseded) => {}
            Ok(End::Nowhere) => {
                return Err(Failure::no("this output does not reach the session, so the lease was given up")
                    .hint("read the mail with: ccmail inbox"));
            }
            Err(failure) if by_hand && (!watcher.established || watcher.plan.once) => return Err(failure),
            Err(failure) => {
                watcher.complain(&failure);
                // Giving up the lease is a file event too, and must not cut the pause short.
                if let Err(exit) = watcher.wake.sleep(HEARTBEAT) {
                    return Ok(exit);
                }
                if let Some(exit) = watcher.finished(channel.as_ref()) {
                    return Ok(exit);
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
    /// Reports a fault that may pass, once.
    fn complain(&mut self, failure: &Failure) {
        if failure.message != self.last_complaint {
            failure.report("ccarm");
            self.last_complaint.clone_from(&failure.message);
        }
    }

    /// How to exit, if the session or the time is up.
    fn finished(&self, channel: &dyn Channel) -> Option<Exit> {
        if self.plan.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Some(if self.plan.once { Exit::No } else { Exit::Done });
        }
        (self.plan.is_orphaned() || channel.has_ended()).then_some(Exit::Done)
    }

    fn watch_client(&mut self) {
        self.plan.registry_entry().into_iter().for_each(|entry| self.wake.watch(Watched::Registry, &entry));
    }

    fn stand_by(&mut self, channel: &dyn Channel) -> Option<Exit> {
        self.watch_client();
        let until = self.plan.deadline.into_iter().fold(Instant::now() + HEARTBEAT, Instant::min);
        self.wake.wait(until, false, false).err().or_else(|| self.finished(channel))
    }

    fn arm_and_serve(&mut self, channel: &mut dyn Channel) -> Result<End> {
        self.plan.follow();
        let slot = self.world.create_mailbox()?.slot(&self.plan.session);
        self.wake.watch(Watched::Lease, &slot.lease_path());
        // Starting by hand wins once. Coming back after a fault does not win again.
        if self.established && matches!(slot.glance()?, Presence::Live(other) if other.rank >= self.holder.rank) {
            return Ok(End::Superseded);
        }
        let Some(mut lease) = slot.arm(&self.holder)? else { return Ok(End::Superseded) };
        self.wake.watch(Watched::Lease, &slot.lease_path());
        let mut courier = Courier::new(
            self.world,
            &self.settings,
            &self.plan,
            slot.mailbox().slot(slot.session()),
            self.holder.token.clone(),
        );
        let end = self.serve(&slot, &lease, &mut courier, channel);
        courier.finish(channel);
        if self.plan.once && matches!(end, Ok(End::Exit(Exit::Done | Exit::No))) && !courier.has_failed() {
            lease.linger();
        }
        // An error from a folder that has just been deleted is only that.
        end.or_else(|failure| if self.established && !courier.in_place() { Ok(End::Rearm) } else { Err(failure) })
    }

    fn serve(&mut self, slot: &Slot, lease: &Lease, courier: &mut Courier, channel: &mut dyn Channel) -> Result<End> {
        let (mut chores, mut next_beat, mut announced) = (Chores::default(), Instant::now(), true);
        let lost = |lease: &Lease| match lease.tenure() {
            Tenure::Held => None,
            Tenure::Superseded => Some(End::Superseded),
            Tenure::Deleted => Some(End::Rearm),
        };
        loop {
            self.watch_client();
            if let Some(end) = lost(lease).or_else(|| self.plan.follow().then_some(End::Rearm)) {
                return Ok(end);
            }
            let beat = next_beat <= Instant::now();
            if beat {
                next_beat = Instant::now() + HEARTBEAT;
                if !courier.in_place() {
                    return Ok(End::Rearm);
                }
                if courier.is_stalled() { lease.mark_unread() } else { lease.beat() }?;
                let done = chores
                    .inherit(self.world, slot, &self.holder.token)
                    .and_then(|()| chores.run_errands(self.world, &self.settings, slot));
                done.unwrap_or_else(|failure| self.complain(&failure));
            }
            if courier.collect(beat)? {
                self.wake.note_mail(announced);
            }
            let step = match lost(lease) {
                Some(end) => return Ok(end),
                None => courier.step(&self.plan, lease, channel, beat)?,
            };
            let (until, for_room) = match step {
                Step::Sleep { until, for_room } => (until, for_room),
                Step::Delivered => return Ok(End::Exit(Exit::Done)),
                Step::Closed if ccmail::output::reader_gone(Duration::ZERO) => return Ok(End::Exit(Exit::Done)),
                Step::Closed => {
                    warn("ccarm: standard output cannot be written. The mail is kept for the next watcher");
                    return Ok(End::Exit(Exit::No));
                }
                Step::Nowhere => return Ok(End::Nowhere),
            };
            if beat {
                courier.release()?;
                chores.prune(&self.settings, slot).unwrap_or_else(|failure| self.complain(&failure));
            }
            if let Some(exit) = (beat || self.plan.deadline.is_some())
                .then(|| self.finished(channel))
                .flatten()
                .filter(|_| !courier.owes_output(&self.plan))
            {
                return Ok(End::Exit(exit));
            }

            // The watch comes first and the look second, so that no append falls between them.
            self.established = true;
            self.wake.watch(Watched::Inbox, &slot.inbox_path());
            let filled = courier.has_mail();
            let deadline = self.plan.deadline.filter(|_| !courier.owes_output(&self.plan));
            let until =
                until.into_iter().chain(deadline).chain(filled.then(Instant::now)).fold(next_beat, Instant::min);
            match self.wake.wait(until, true, for_room) {
                Ok(changed) => announced = changed || filled,
                Err(exit) => return Ok(End::Exit(exit)),
            }
        }
    }
}
