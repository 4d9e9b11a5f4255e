//! Starts and ends a link's process, for a command or a watcher. The process itself is the `links` crate.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use mailbox_core::internal::{ChannelName, Endpoint, Holder, Presence, Rank, ReaderId};
use mailbox_core::time::distance;
use mailbox_core::{Mailbox, fault};
use session_core::{StateEntry, modified_at, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::settings::LinkSettings;

/// After the link's process is started, no second start is tried for this long.
const STARTING: Duration = Duration::from_millis(500);

pub fn is_live(mailbox: &Mailbox, id: &Endpoint) -> bool {
    matches!(mailbox.for_session(id).lease_file().presence(), Ok(Presence::Live(_)))
}

fn is_lacking(context: &Context, mailbox: &Mailbox) -> bool {
    let settings = LinkSettings::of(context);
    settings.changed_at().is_some() && !is_live(mailbox, &Endpoint::Dialler) && settings.dials()
}

/// Starts the link's process if the process is needed and is not running. Watchers call this.
pub fn keep_running(context: &Context, mailbox: &Mailbox) -> Result<()> {
    if is_lacking(context, mailbox) { start(context) } else { Ok(()) }
}

/// As [`keep_running`], for a command. If the calling session has a watcher, the start is left to the watcher, because
/// the command may be in a sandbox, where the link's process would have no network.
pub fn start_for_command(context: &Context, mailbox: &Mailbox) {
    if is_lacking(context, mailbox) && !context.candidates().iter().any(|id| is_live(mailbox, id)) {
        // Ignore an error here. If the process does not start, the call that needs the process reports the fault.
        let _ = start(context);
    }
}

/// Ends the link's process that holds the lease of `address`, by taking the lease away.
pub fn end(mailbox: &Mailbox, address: &Endpoint) -> Result<()> {
    let _taken = mailbox.for_session(address).lease_file().arm(&link_holder(Rank::Manual))?;
    if let Some(host) = address.outbox_of() {
        mailbox.ring_link(&host);
    }
    mailbox.lock_links(address, RELEASE_TIMEOUT)?;
    Ok(())
}

fn start(context: &Context) -> Result<()> {
    // The stamp file records the last start. A sandbox cannot write it, so a sandboxed command fails here, and does not
    // start a process that would have no network.
    let stamp = context.machine().state_path(StateEntry::LinkStarted);
    if modified_at(&stamp).is_some_and(|at| distance(at) < STARTING) {
        return Ok(());
    }
    write_private(&stamp, &[]).map_err(Failure::at(&stamp))?;
    // Start the process through a shell that exits at once, so that the process is not a descendant of any session.
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#""$0" link run --on-demand &"#]).arg(std::env::current_exe()?.with_file_name("ccmail"));
    for name in context
        .finder
        .agents()
        .iter()
        .flat_map(|agent| agent.variables().chain(agent.facts().inherited_variables.iter().copied()))
    {
        shell.env_remove(name);
    }
    // A fault that a test injects is meant only for the process that the test started, so do not pass the fault on.
    shell.env_remove(fault::PLAN_VARIABLE);
    shell.env("CCREAD_MAILBOX", &context.mailbox_path).current_dir("/").process_group(0);
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    Ok(())
}

/// How long a link's process may take to release its lease, or to leave the hub.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// The description of this process to write into a link's lease.
pub fn link_holder(rank: Rank) -> Holder {
    let channel = ChannelName::Other("link".to_owned());
    Holder {
        token: ReaderId::random(),
        rank,
        channel,
        receipts: true,
        needs_no_proof: false,
        is_inside: false,
        has_client: false,
        pid: std::process::id(),
    }
}
