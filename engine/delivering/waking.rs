//! Checking whether a watcher that a model starts, and leaves running, can wake that model.

use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use mailbox_core::internal::{Endpoint, Presence};
use session_core::{WokenBy, process, variable};

use crate::addressee::Addressee;
use crate::addressing::reach;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::platform::path_of;

/// Fails if this process's output goes to an agent's shell tool, where it would wake no model. If the output only may
/// go there, fails only if the session has a live watcher, which this process would displace.
pub fn require_reader(context: &Context, addressee: &dyn Addressee, session: &Endpoint) -> Result<()> {
    let (agent, stdout, stderr) = (addressee.agent(), std::io::stdout(), std::io::stderr());
    let outputs = [stdout.as_fd(), stderr.as_fd()];
    let client = context.finder.nearest_process(agent);
    // Check the parent shells' output too. In a pipeline, this process's own output does not show where the text ends
    // up.
    let shells = process::ancestors().take_while(|one| client.as_ref().is_some_and(|client| client != one));
    let mut paths =
        outputs.into_iter().filter_map(path_of).chain(shells.filter_map(|shell| process::output_path(shell.pid)));
    let is_in_shell = paths.any(|path| addressee.is_shell_output(&path));
    let kinds =
        outputs.map(|output| Some(std::fs::File::from(output.try_clone_to_owned().ok()?).metadata().ok()?.file_type()));
    let may_be_monitored = agent.facts().woken_by == WokenBy::ExitOrMonitor
        && (kinds[0].is_some_and(|kind| kind.is_socket()) || !kinds.iter().flatten().any(|kind| kind.is_file()));
    // Check the variables too. A process that was started with `&` may have lost its ancestors, but still has the
    // client's variables.
    let is_clients = client.is_some() || agent.facts().inherited_variables.iter().any(|name| variable(name).is_some());
    let is_doubtful = is_clients && !may_be_monitored;
    if !is_in_shell && !is_doubtful {
        return Ok(());
    }
    let refusal =
        Failure::no(format!("{} is not woken by what a shell command prints, so this was not armed", agent.title()));
    match context.mailbox()?.map(|mailbox| mailbox.for_session(session).lease_file().presence()).transpose()? {
        Some(live @ Presence::Live(_)) => Err(refusal.hint(format!("nothing is needed: {}", reach::explain(&live)))),
        _ if is_in_shell => Err(refusal.hint(addressee.arming(session))),
        _ => Ok(()),
    }
}
