//! Starting and ending a link's process, as a command or a watcher does.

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

/// Within this time of one start, there is no second.
const STARTING: Duration = Duration::from_millis(500);

pub fn is_live(mailbox: &Mailbox, id: &Endpoint) -> bool {
    matches!(mailbox.for_session(id).lease_file().presence(), Ok(Presence::Live(_)))
}

fn is_lacking(context: &Context, mailbox: &Mailbox) -> bool {
    let settings = LinkSettings::of(context);
    settings.changed_at().is_some() && !is_live(mailbox, &Endpoint::Dialler) && settings.dials()
}

/// A watcher's part: it starts the process whenever that is missing.
pub fn keep_running(context: &Context, mailbox: &Mailbox) -> Result<()> {
    if is_lacking(context, mailbox) { start(context) } else { Ok(()) }
}

/// A command's part. It may be in a sandbox, where the process would have no network, so it leaves this to a watcher.
pub fn start_for_command(context: &Context, mailbox: &Mailbox) {
    if is_lacking(context, mailbox) && !context.candidates().iter().any(|id| is_live(mailbox, id)) {
        // The call that needs the process says so if it does not come.
        let _ = start(context);
    }
}

/// Ends the process that holds the lease `address`, by taking that lease.
pub fn end(mailbox: &Mailbox, address: &Endpoint) -> Result<()> {
    let _taken = mailbox.for_session(address).lease_file().arm(&link_holder(Rank::Manual))?;
    if let Some(host) = address.outbox_of() {
        mailbox.ring_link(&host);
    }
    mailbox.lock_links(address, RELEASE_TIMEOUT)?;
    Ok(())
}

fn start(context: &Context) -> Result<()> {
    // A sandbox cannot write this file either.
    let stamp = context.machine().state_path(StateEntry::LinkStarted);
    if modified_at(&stamp).is_some_and(|at| distance(at) < STARTING) {
        return Ok(());
    }
    write_private(&stamp, &[]).map_err(Failure::at(&stamp))?;
    // The shell ends at once, so that the process is no session's descendant.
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
    // A test's fault is for the one process that it has started.
    shell.env_remove(fault::PLAN_VARIABLE);
    shell.env("CCREAD_MAILBOX", &context.mailbox_path).current_dir("/").process_group(0);
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    Ok(())
}

/// How long a link's process may take to let go of its lease, or of the hub.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a link's lease says of this process.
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
