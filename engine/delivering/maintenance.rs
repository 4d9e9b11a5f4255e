//! What a watcher does in passing, at its heartbeat. None of it may end the watcher or hold up mail for long.

use std::time::{Duration, Instant};

use mailbox_core::internal::{Proofs, Pruning, SessionMailbox};
use mailbox_core::{MessageId, SessionId};

use crate::addressing::forwarding;
use crate::context::Context;
use crate::failure::Result;
use crate::notices::subscriptions::Subscriptions;
use crate::notices::watches::Watches;
use crate::settings::Settings;

/// How long after a forward appears its old inbox is still checked, for a sender that was under way.
const INHERIT_FOR: Duration = Duration::from_secs(30);
/// How many earlier ids are looked at for what the session had asked to hear of.
const MAX_PREDECESSORS: usize = 8;
const PRUNE_BUDGET: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Maintenance {
    subscriptions: Subscriptions,
    watches: Watches,
    predecessors: Vec<SessionId>,
    inherit_until: Option<Instant>,
    pruning: Option<Pruning>,
}

impl Maintenance {
    /// Moves in the unseen mail of the ids that this session had before `/clear`.
    pub fn inherit(&mut self, context: &Context, own: &SessionMailbox, watcher: &MessageId) -> Result<()> {
        let predecessors = own.predecessors()?;
        if predecessors != self.predecessors {
            (self.predecessors, self.inherit_until) = (predecessors, Some(Instant::now() + INHERIT_FOR));
        }
        if self.inherit_until.is_none_or(|until| until < Instant::now()) {
            return Ok(());
        }
        forwarding::inherit(context, own, &self.predecessors, watcher)
    }

    pub fn run_subscriptions(&mut self, context: &Context, settings: &Settings, own: &SessionMailbox) -> Result<()> {
        self.subscriptions.run(context, settings, own, own)?;
        self.predecessors
            .iter()
            .take(MAX_PREDECESSORS)
            .try_for_each(|old| self.subscriptions.run(context, settings, &own.mailbox().for_session(old), own))
    }

    pub fn run_watches(&mut self, context: &Context, own: &SessionMailbox) -> Result<()> {
        self.watches.run(context, own, &self.predecessors[..self.predecessors.len().min(MAX_PREDECESSORS)])
    }

    /// Once a day, one watcher prunes the whole mailbox, a little at each heartbeat.
    pub fn prune(&mut self, context: &Context, own: &SessionMailbox) -> Result<()> {
        let (mailbox, started) = (own.mailbox(), Instant::now());
        if self.pruning.is_none() && mailbox.is_pruning_due() {
            // The settings are read afresh, and no default stands in for them: deleting cannot be taken back.
            let keep =
                context.settings().map_err(|failure| failure.hint("until then, no old mail is deleted"))?.keep_for;
            mailbox.take_pruning_turn()?;
            self.pruning = Some(Pruning::start(mailbox, keep)?);
            Proofs::of(mailbox).prune(mailbox)?;
        }
        while started.elapsed() < PRUNE_BUDGET
            && let Some(pruning) = &mut self.pruning
        {
            // One damaged folder must not keep the others from being pruned. `ccmail gc` reports it.
            if pruning.step().is_none() {
                self.pruning = None;
            }
        }
        Ok(())
    }
}
