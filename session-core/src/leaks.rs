//! Detects an agent's environment variables that have leaked out of their session, as into a tmux server or an editor
//! that the session started.

use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;

use crate::agent::Agent;
use crate::client::Liveness;
use crate::finder::Finder;
use crate::identity::Claim;
use crate::process::{self, Inspection, Process};

/// Whether the variables in `claim` are known to be leaked, and so say nothing about the caller. Call this only when
/// the claimed session's process is not an ancestor of this process.
///
/// A session id with no other evidence does not count as leaked, because a script may set the id on purpose.
pub(crate) fn is_leaked(finder: &Finder, claim: &Claim) -> bool {
    // In a sandbox the variables are not leaked. The sandbox only hides the session's process, and lasts no longer than
    // the command that the session runs in it.
    if process::is_sandboxed(finder.agents()) {
        return false;
    }
    let is_known = || claim.pid.is_some() || claim.id.as_ref().is_none_or(|id| has_client(finder, claim, id));
    has_ended(finder, claim) || (terminal_has_inherited(finder, claim) && is_known())
}

fn has_client(finder: &Finder, claim: &Claim, id: &str) -> bool {
    finder.session(Some(claim.agent), id).is_some_and(|session| !session.clients.is_empty())
}

fn has_ended(finder: &Finder, claim: &Claim) -> bool {
    let Some(id) = &claim.id else { return claim.pid.is_some_and(|pid| Process::inspect(pid) == Inspection::Gone) };
    let mut owners = finder.owners_of(id);
    // A resumed session has had several processes. Keep only the process that the variables came from.
    owners.retain(|owner| claim.pid.is_none_or(|pid| owner.pid.is_none_or(|recorded| recorded == pid)));
    let have_owners_ended = !owners.is_empty() && owners.iter().all(|owner| owner.liveness == Liveness::Dead);
    match claim.pid.map(Process::inspect) {
        // In a container that was given the variables, the client's record is visible but its process is not. So a
        // missing process shows a leak only if the session lists no client with that pid.
        Some(Inspection::Gone) => finder
            .session(Some(claim.agent), id)
            .is_none_or(|session| session.clients.iter().all(|client| client.pid != claim.pid)),
        Some(Inspection::Hidden) => false,
        Some(Inspection::Running(_)) => have_owners_ended && !has_client(finder, claim, id),
        None if claim.agent.facts().pid_variable.is_some() => false,
        None => have_owners_ended || finder.reader(claim.agent).is_some_and(|one| one.has_closed(&finder.machine, id)),
    }
}

/// Whether this process's terminal has inherited the variables in `claim`: the terminal's first process has them, and
/// does not run under an agent.
fn terminal_has_inherited(finder: &Finder, claim: &Claim) -> bool {
    let terminal = std::fs::File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open("/dev/tty");
    let Some(leader) = process::session_leader() else { return false };
    if terminal.is_err() {
        return false;
    }
    // Some agents give each command a terminal of its own. A job that such a command leaves running still belongs to
    // the session.
    let is_agents =
        |process: Process| Some(process.pid) == claim.pid || Agent::of_process(finder.agents(), &process).is_some();
    if process::lineage(leader).any(is_agents) {
        return false;
    }
    let facts = claim.agent.facts();
    match &claim.id {
        Some(_) => process::variable(leader, facts.id_variable) == crate::variable(facts.id_variable),
        None => facts.marker_variable.is_some_and(|name| process::variable(leader, name).is_some()),
    }
}
