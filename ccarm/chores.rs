//! What a watcher does in passing, at its heartbeat. None of it may end the watcher or hold up mail for long.

use std::time::{Duration, Instant};

use ccmail::failure::Result;
use ccmail::settings::Settings;
use ccmail::succession;
use ccmail::world::World;
use mailbox_core::{MessageId, Pruned, SessionId, Slot};

use crate::errands::Errands;

/// How long after a forward appears its old inbox is still checked, for a sender that was under way.
const INHERIT_FOR: Duration = Duration::from_secs(30);
const PRUNE_BUDGET: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Chores {
    errands: Errands,
    predecessors: Vec<SessionId>,
    inherit_until: Option<Instant>,
    /// The sessions that today's pruning has yet to visit.
    unpruned: Vec<SessionId>,
}

impl Chores {
    /// Moves in the unseen mail of the ids that this session had before `/clear`.
    pub fn inherit(&mut self, world: &World, own: &Slot, watcher: &MessageId) -> Result<()> {
        let predecessors = own.mailbox().predecessors(own.session())?;
        if predecessors != self.predecessors {
            (self.predecessors, self.inherit_until) = (predecessors, Some(Instant::now() + INHERIT_FOR));
        }
        if self.inherit_until.is_none_or(|until| until < Instant::now()) {
            return Ok(());
        }
        succession::inherit(world, own, &self.predecessors, watcher)
    }

    pub fn run_errands(&mut self, world: &World, settings: &Settings, own: &Slot) -> Result<()> {
        self.errands.run(world, settings, own, own)?;
        self.predecessors
            .iter()
            .take(8)
            .try_for_each(|old| self.errands.run(world, settings, &own.mailbox().slot(old), own))
    }

    /// Once a day, one watcher prunes the whole mailbox, a little at each heartbeat.
    pub fn prune(&mut self, settings: &Settings, own: &Slot) -> Result<()> {
        let (mailbox, started) = (own.mailbox(), Instant::now());
        if self.unpruned.is_empty() && mailbox.take_pruning_turn() {
            mailbox.prune_litter()?;
            self.unpruned.extend(mailbox.sessions()?);
        }
        while let Some(session) = self.unpruned.pop_if(|_| started.elapsed() < PRUNE_BUDGET) {
            // One damaged folder must not keep the others from being pruned. `ccmail gc` reports it.
            let _ = mailbox.slot(&session).prune(settings.keep_for, false, &mut Pruned::default());
        }
        Ok(())
    }
}
