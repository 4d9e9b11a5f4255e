//! `ccmail link run`: the process that dials this machine's links, and the rule for when that process ends.

use std::time::{Duration, Instant};

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::process::is_live;
use engine::hosts::settings::LinkSettings;
use engine::platform::close_inherited_files;
use engine::replacement::Resumption;
use mailbox_core::Mailbox;
use mailbox_core::internal::Rank;

use crate::station::{Role, Station, event_queue};

/// How long a process that was started on demand keeps running once nothing needs it: no mail under way, no live
/// watcher and no `notify_command`.
const LINGER: Duration = Duration::from_secs(600);

const LOOK_FOR_WATCHERS_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// The process ends when it is no longer needed.
    OnDemand,
    /// The process takes over from any other dialling process, and runs until it is stopped.
    Foreground,
}

/// `ccmail link run`.
pub fn run(context: &Context, lifetime: Lifetime) -> Result<()> {
    if lifetime == Lifetime::OnDemand && Resumption::of_this_process().is_none() {
        close_inherited_files();
        let _ = nix::unistd::setsid();
    }
    if !LinkSettings::of(context).dials() {
        return Err(Failure::no("this machine dials no link")
            .hint("make one with: ccmail link add HOST, or ccmail link join INVITE"));
    }
    let rank = if lifetime == Lifetime::Foreground { Rank::Manual } else { Rank::Integration };
    let Some(mut station) = Station::open(context, Role::Dialled, rank, event_queue())? else { return Ok(()) };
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
