//! The housekeeping that a watcher does at each heartbeat. No such job may end the watcher or hold up mail for long.

use std::time::{Duration, Instant};

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Lease, LeaseState, Proofs, Pruning, ReaderId, SessionMailbox};
use mailbox_core::time::{Millis, period};

use crate::addressing::inheritance;
use crate::context::Context;
use crate::failure::Result;
use crate::history::gc::{may_return, sweep_state};
use crate::notices::watches::Watches;
use crate::sending::follow_up::Subscriptions;
use crate::settings::Settings;

/// For this long after a forward appears, the old id is checked at every heartbeat, in case a running command still
/// writes to the old id.
const INHERIT_FOR: Duration = Duration::from_secs(30);
const PRUNE_BUDGET: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Maintenance {
    subscriptions: Subscriptions,
    watches: Watches,
    predecessors: Vec<Endpoint>,
    inherit_until: Option<Instant>,
    /// Whether the last take-over left nothing under the session's earlier ids, and nothing has changed since.
    has_inherited: bool,
    /// The modification time of the mailbox's top folder, as seen at each of the last two heartbeats.
    changed_at: [Option<Millis>; 2],
    pruning: Option<Pruning>,
}

impl Maintenance {
    /// Whether another process may have renamed one of this session's files since the last heartbeat.
    ///
    /// Only the top folder's time is checked, since knowing for sure takes a listing of the whole mailbox. File times
    /// are coarse, so each change is reported at two heartbeats in a row.
    pub fn has_mailbox_changed(&mut self, mailbox: &Mailbox) -> bool {
        let (now, [before_last, last]) = (mailbox.last_change(), self.changed_at);
        self.changed_at = [last, now];
        let has_changed = now.is_none() || now != last || last != before_last;
        self.has_inherited &= !has_changed;
        has_changed
    }

    /// Takes over what this session left under its ids from before `/clear`, and keeps `lease` fresh meanwhile.
    pub fn inherit(
        &mut self,
        context: &Context,
        own: &SessionMailbox,
        lease: &Lease,
        watcher: &ReaderId,
    ) -> Result<()> {
        let predecessors = own.forwards().predecessors()?;
        if predecessors != self.predecessors {
            self.predecessors = predecessors;
            self.inherit_until = Some(Instant::now() + period(INHERIT_FOR));
        }
        let is_recent = self.inherit_until.is_some_and(|until| Instant::now() < until);
        let has_new_line = |old| own.mailbox().for_session(old).inbox().has_unclaimed_mail();
        if self.has_inherited && !is_recent && !self.predecessors.iter().any(has_new_line) {
            return Ok(());
        }
        self.has_inherited = false;
        let mut goes_on = || lease.state() == LeaseState::Held && lease.beat().is_ok();
        self.has_inherited = inheritance::take_over_while(context, own, watcher, &mut goes_on)?;
        Ok(())
    }

    /// Makes the next [`Maintenance::inherit`] check the earlier ids, even if the last check left nothing behind.
    pub fn expect_inheritance(&mut self) {
        self.has_inherited = false;
    }

    /// Mails the session the notices that are due.
    pub fn give_notices(&mut self, context: &Context, settings: &Settings, own: &SessionMailbox) -> Result<()> {
        let subscribed = self.subscriptions.run(context, settings, own, &mut self.watches);
        self.watches.run(context, own).and(subscribed)
    }

    pub fn finish(&mut self, context: &Context, own: &SessionMailbox) -> Result<()> {
        self.watches.finish(context, own)
    }

    /// Once a day, one watcher prunes the whole mailbox, a little at each heartbeat.
    pub fn prune(&mut self, context: &Context, own: &SessionMailbox) -> Result<()> {
        let (mailbox, started) = (own.mailbox(), Instant::now());
        if self.pruning.is_none() && mailbox.is_pruning_due() {
            // Read the settings afresh, and fail rather than use a default, because deleted mail cannot be restored.
            let keep =
                context.settings().map_err(|failure| failure.hint("until then, no old mail is deleted"))?.keep_for;
            mailbox.take_pruning_turn()?;
            let roster = context.finder.starting_with("");
            sweep_state(context, &roster, keep);
            self.pruning = Some(Pruning::start(mailbox, keep, may_return(mailbox, roster))?);
            Proofs::of(mailbox).prune(mailbox)?;
        }
        while started.elapsed() < PRUNE_BUDGET
            && let Some(pruning) = &mut self.pruning
        {
            // Ignore a step's error, so that one damaged folder does not stop the pruning of the others. `ccmail gc`
            // reports the damage.
            if pruning.step().is_none() {
                self.pruning = None;
            }
        }
        Ok(())
    }
}
