//! Variables that have outlived their session, as they do in a tmux server or an editor that the session started.

use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;

use crate::agent::Agent;
use crate::client::Liveness;
use crate::finder::Finder;
use crate::identity::Claim;
use crate::process::{self, Inspection, Process};

/// Whether `claim`, whose session's process is no ancestor of this one, is known to say nothing of the caller.
///
/// An id alone is no such knowledge: a script may set it on purpose.
pub(crate) fn is_leaked(finder: &Finder, claim: &Claim) -> bool {
    // A sandbox hides the session's process, and lasts no longer than the command that the session has put in it.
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
    // A session that was resumed has had several processes, and the variables are those of one.
    owners.retain(|owner| claim.pid.is_none_or(|pid| owner.pid.is_none_or(|recorded| recorded == pid)));
    let have_owners_ended = !owners.is_empty() && owners.iter().all(|owner| owner.liveness == Liveness::Dead);
    match claim.pid.map(Process::inspect) {
        // A container that was given the variables sees the client's record, and not its process.
        Some(Inspection::Gone) => finder
            .session(Some(claim.agent), id)
            .is_none_or(|session| session.clients.iter().all(|client| client.pid != claim.pid)),
        Some(Inspection::Hidden) => false,
        Some(Inspection::Running(_)) => have_owners_ended && !has_client(finder, claim, id),
        None if claim.agent.facts().pid_variable.is_some() => false,
        None => have_owners_ended || finder.reader(claim.agent).is_some_and(|one| one.has_closed(&finder.machine, id)),
    }
}

/// Whether this process has a terminal whose first process has the claim's variables, and does not run under its agent.
fn terminal_has_inherited(finder: &Finder, claim: &Claim) -> bool {
    let terminal = std::fs::File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open("/dev/tty");
    let Some(leader) = process::session_leader().filter(|_| terminal.is_ok()) else { return false };
    // Some agents give each command a terminal, in which a job that the command has left behind goes on.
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
