//! Joining a hub, and changing or removing a link.

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::invite::{Access, Invite};
use engine::hosts::process::{self, RELEASE_TIMEOUT};
use engine::hosts::settings::{Carrier, HubHosts, Level, Link, LinkSettings, Membership, no_such_link};
use engine::observer::Warning;
use mailbox_core::Error;
use mailbox_core::internal::Host;

use crate::line::Route;
use crate::parting;
use crate::records::Record;

pub enum Removal {
    Link {
        /// How many messages still wait to go to the removed host.
        waiting: usize,
        /// Whether the removed host is now blocked. A host that would otherwise dial again, or be found on the hub, has
        /// to be blocked.
        is_barred: bool,
    },
    /// The removed name was this machine's own name on the hub, so this machine has left the hub.
    Hub {
        /// How many messages still wait to go to the hub's hosts. `None` if a mailbox error prevented the count.
        waiting: Option<usize>,
    },
}

/// Saves the invite if the hub accepts the invite. Returns the hub's other hosts.
pub fn join(context: &Context, invite: Invite, allow: Option<Level>) -> Result<Vec<Host>> {
    let settings = LinkSettings::of(context);
    let before = settings.membership().unwrap_or(None);
    let is_same_hub = |before: &Access| {
        before.certificate == invite.access.certificate
            && (before.server_name.is_some() || before.url == invite.access.url)
    };
    if let Some(Invite { host: own, access, .. }) = before.as_ref().map(|before| &before.invite)
        && (*own != invite.host || !is_same_hub(access))
    {
        return Err(Failure::no(format!("this machine is on a hub already, as {own}"))
            .hint(format!("leave that first with: ccmail link remove {own}")));
    }
    let greeting = Route::Hub(Box::new(invite.clone())).try_out(context).map_err(|cause| {
        let failure = cause.into_failure();
        Failure { message: format!("cannot join the hub: {}", failure.message), ..failure }
    })?;
    let Record::Joined(hosts) = greeting else { return Err(Failure::no("ccmail-nats is of another version")) };
    let others: Vec<Host> = hosts.hosts.iter().filter(|host| **host != invite.host).cloned().collect();
    for host in &others {
        if let Some(Carrier::Command { .. } | Carrier::Served { .. }) = settings.own(host)?.map(|link| link.carrier) {
            context.warn(Warning::Problem(format!(
                "{host} is a link already, so the hub's host of that name is left out until: ccmail link remove {host}"
            )));
        }
    }
    let allow = allow.or(before.map(|before| before.allow)).unwrap_or_default();
    settings.set_hub_hosts(&hosts)?;
    settings.set_membership(Some(&Membership { invite, allow }))?;
    Ok(others)
}

/// Sets what `host` may do on this machine. If `host` dials this machine or is on the hub, this also undoes a removal
/// of `host`.
pub fn allow(context: &Context, host: &Host, allow: Level) -> Result<()> {
    let settings = LinkSettings::of(context);
    let known = settings.link(host)?;
    let carrier = match &known {
        Some(Link { carrier: Carrier::Served { is_fixed: true, .. }, allow, .. }) => {
            process::end(&context.create_mailbox()?, &host.outbox())?;
            return Err(Failure::no(format!("the command that {host} runs here fixes its level, which was {allow}"))
                .hint("its connection was ended, so it connects again at the level that the command gives now")
                .hint(
                    "to change that, edit --allow in the command, as in ~/.ssh/authorized_keys, and run this again",
                ));
        }
        Some(link) => link.carrier.clone(),
        None if settings.is_on_hub(host)? => Carrier::Nats,
        None if settings.own(host)?.is_some_and(|own| own.carrier == Carrier::Removed) => {
            Carrier::Served { machine: None, is_fixed: false }
        }
        None => return Err(no_such_link(host)),
    };
    settings.set(host, Some(&Link::replacing(known.as_ref(), carrier, Some(allow))))?;
    wake_process(context, host)
}

/// Sets what this machine's sandboxed sessions may do on `host`.
pub fn allow_sandboxed(context: &Context, host: &Host, sandboxed: Level) -> Result<()> {
    let settings = LinkSettings::of(context);
    let link = settings.link(host)?.ok_or_else(|| no_such_link(host))?;
    settings.set(host, Some(&Link { sandboxed, ..link }))?;
    wake_process(context, host)
}

pub fn remove(context: &Context, host: &Host) -> Result<Removal> {
    let settings = LinkSettings::of(context);
    if settings.membership().unwrap_or(None).is_some_and(|membership| membership.invite.host == *host) {
        return leave_hub(context, &settings, host);
    }
    // A link whose settings file cannot be read can still be removed.
    let carrier = match settings.link(host) {
        Ok(link) => Some(link.ok_or_else(|| no_such_link(host))?.carrier),
        Err(_) => None,
    };
    let is_barred = matches!(carrier, Some(Carrier::Served { .. } | Carrier::Nats));
    settings.set(host, is_barred.then_some(&Link::replacing(None, Carrier::Removed, None)))?;
    wake_process(context, host)?;
    Ok(Removal::Link {
        waiting: context.create_mailbox()?.for_session(&host.outbox()).inbox().pending()?.len(),
        is_barred,
    })
}

/// Leaves the hub. Returns only once the connection has ended, so that another machine can join with the same invite.
fn leave_hub(context: &Context, settings: &LinkSettings, own_name: &Host) -> Result<Removal> {
    let is_carried = |link: &Result<Link>| link.as_ref().is_ok_and(|link| link.carrier == Carrier::Nats);
    let carried: Vec<Host> =
        settings.all().into_iter().filter(|(_, link)| is_carried(link)).map(|(host, _)| host).collect();
    let waiting = parting::wind_up(context, &carried).map_err(|failure| context.warn(Warning::Recovered(failure))).ok();
    let HubHosts { hosts, revoked } = settings.hub_hosts().unwrap_or_default();
    settings.forget_levels(&[hosts, revoked].concat(), |_| true)?;
    settings.set_membership(None)?;
    wake_process(context, own_name)?;
    context.create_mailbox()?.lock_hub(RELEASE_TIMEOUT).map(|_| Removal::Hub { waiting }).map_err(|error| {
        let message = format!("the invite is removed, but this machine may still be connected to the hub: {error}");
        match error {
            Error::Busy { .. } => Failure::no(message).hint("continue or end the stopped ccmail link run"),
            other => Failure { message, ..other.into() },
        }
    })
}

/// Makes a change of settings take effect now. The link's process checks the settings each time that it wakes.
fn wake_process(context: &Context, host: &Host) -> Result<()> {
    context.create_mailbox()?.ring_link(host);
    Ok(())
}
