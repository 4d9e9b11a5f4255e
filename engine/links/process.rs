//! The process that dials this machine's links: who starts it, and when it ends.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mailbox_core::internal::{Presence, Rank};
use mailbox_core::time::distance;
use mailbox_core::{Mailbox, SessionId, fault};
use session_core::{modified_at, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::links::settings::LinkSettings;
use crate::links::station::{Charge, HANDOVER_TIMEOUT, Station, event_queue, link_holder};
use crate::platform::close_inherited_files;

pub use crate::links::line::nats_program;

/// How long a process that was started on demand outlasts the last watcher.
const LINGER: Duration = Duration::from_secs(600);
const LOOK_FOR_WATCHERS_EVERY: Duration = Duration::from_secs(30);
/// Within this time of one start, there is no second.
const STARTING: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// It ends when it is no longer needed.
    OnDemand,
    /// It takes over from any other, and runs until it is stopped.
    Foreground,
}

fn is_live(mailbox: &Mailbox, id: &SessionId) -> bool {
    matches!(mailbox.for_session(id).presence(), Ok(Presence::Live(_)))
}

fn is_lacking(context: &Context, mailbox: &Mailbox) -> bool {
    let settings = LinkSettings::of(context);
    settings.changed_at().is_some() && !is_live(mailbox, &SessionId::dialler()) && settings.dials()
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
pub(super) fn end(mailbox: &Mailbox, address: &SessionId) -> Result<()> {
    let _taken = mailbox.for_session(address).arm(&link_holder(Rank::Manual))?;
    if let Some(host) = address.outbox_of() {
        mailbox.ring_link(&host);
    }
    mailbox.lock_links(address, HANDOVER_TIMEOUT)?;
    Ok(())
}

/// Replaces each link's process of another release, which may otherwise run for good under that release's rules.
pub fn replace_outdated(context: &Context, mailbox: &Mailbox) -> Result<()> {
    let current = link_holder(Rank::Manual).channel;
    let is_outdated = |id: &SessionId| {
        id.is_link()
            && matches!(mailbox.for_session(id).presence(), Ok(Presence::Live(holder)) if holder.channel != current)
    };
    let outdated: Vec<SessionId> = mailbox.sessions()?.into_iter().filter(is_outdated).collect();
    outdated.iter().try_for_each(|address| end(mailbox, address))?;
    if outdated.is_empty() { Ok(()) } else { keep_running(context, mailbox) }
}

fn start(context: &Context) -> Result<()> {
    // A sandbox cannot write this file either.
    let stamp = context.machine().state_dir().join("link-started");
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

/// `ccmail link run`.
pub fn run(context: &Context, lifetime: Lifetime) -> Result<()> {
    if lifetime == Lifetime::OnDemand {
        close_inherited_files();
        let _ = nix::unistd::setsid();
    }
    if !LinkSettings::of(context).dials() {
        return Err(Failure::no("this machine dials no link")
            .hint("make one with: ccmail link add HOST, or ccmail link join INVITE"));
    }
    let rank = if lifetime == Lifetime::Foreground { Rank::Manual } else { Rank::Integration };
    let Some(mut station) = Station::open(context, Charge::Dialled, rank, event_queue())? else { return Ok(()) };
    let (mut needed_at, mut looked_at) = (Instant::now(), Instant::now());
    station.run(|station| {
        if looked_at.elapsed() > LOOK_FOR_WATCHERS_EVERY {
            looked_at = Instant::now();
            if is_needed(context, station) {
                needed_at = looked_at;
            }
        }
        lifetime == Lifetime::OnDemand
            && (!station.has_lines() || (needed_at.elapsed() > LINGER && !is_needed(context, station)))
    })
}

fn is_needed(context: &Context, station: &mut Station) -> bool {
    let has_watcher = |mailbox: &Mailbox| {
        mailbox.sessions().is_ok_and(|ids| ids.iter().any(|id| !id.is_link() && is_live(mailbox, id)))
    };
    station.has_mail()
        || context.settings().is_ok_and(|settings| !settings.notify_command.is_empty())
        || has_watcher(station.mailbox())
}
