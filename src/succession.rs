//! Mail follows a conversation that `/clear` has given a new id.

use mailbox_core::{Drain, MessageId, Presence, SessionId, Slot};
use session_core::process::Process;
use session_core::{Agent, Liveness};

use crate::failure::Result;
use crate::recipient::Recipient;
use crate::world::{World, address_of};

/// Gives `new` the names and the later mail of `old`, which `owner` has just cleared.
pub fn succeed(world: &World, agent: Agent, owner: &Process, old: &str, new: &SessionId) -> Result<()> {
    let old = address_of(old)?;
    let mut before = Recipient::new(world, &old, Some(agent));
    before.look();
    // A client that still has the old id open keeps its mail. Claude Code's registry can lag behind its hook.
    let lags = |pid| agent == Agent::Claude && pid == Some(owner.pid);
    if before.clients().iter().all(|client| lags(client.pid) || client.liveness != Liveness::Alive) {
        world.create_mailbox()?.forward(&old, new)?;
    }
    Ok(())
}

/// Moves the unseen mail of `predecessors` to `own`. A watcher that has yet to follow keeps what it has claimed.
pub fn inherit(world: &World, own: &Slot, predecessors: &[SessionId], claimant: &MessageId) -> Result<()> {
    if predecessors.is_empty() {
        return Ok(());
    }
    let with_lines = own.mailbox().sessions_with_lines()?;
    for old in predecessors.iter().rev().filter(|old| with_lines.contains(old)) {
        let slot = own.mailbox().slot(old);
        if matches!(slot.glance()?, Presence::Live(_)) {
            continue;
        }
        let mut drain = Drain::new(slot, claimant.clone());
        drain.collect(true)?;
        let (slot, messages) = drain.messages();
        Recipient::new(world, old, None).settle(slot, messages)?;
        for message in messages.iter_mut().filter(|message| !message.status.is_final()) {
            slot.move_to(message, own.session())?;
        }
        drain.release()?;
    }
    Ok(())
}
