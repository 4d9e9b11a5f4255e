//! `ccmail link serve`: serving a host that has dialled this machine, over standard input and output.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::settings::{Carrier, IF_CLONED, Level, Link, LinkSettings, machine_id};
use engine::replacement::Resumption;
use mailbox_core::internal::{Host, MachineId, Rank};
use session_core::modified_at;

use crate::line::Line;
use crate::records::{Aim, Record};
use crate::station::{Role, Station, event_queue};
use crate::wire::{Event, Wire};

const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(30);

/// The name and level that a forced SSH command fixes for the dialling host, whatever that host asks for.
pub struct Terms {
    pub peer: Option<Host>,
    pub allow: Option<Level>,
}

pub fn serve(context: &Context, terms: &Terms) -> Result<()> {
    // Read through a `File`, which has no buffer. After an upgrade this process execs the new program, which would lose
    // any part of a record that was in `Stdin`'s buffer.
    let input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let (events, output) = (event_queue(), File::from(std::io::stdout().as_fd().try_clone_to_owned()?));
    let wire = Wire::over(input, output, events.0.clone());
    let open =
        |host: &Host, events| Station::open(context, Role::Served(host.clone(), terms.allow), Rank::Manual, events);
    let (host, station) = match Resumption::of_this_process().and_then(|resumed| resumed.endpoint.outbox_of()) {
        Some(host) => (host.clone(), open(&host, events)?),
        None => {
            let opened = introduction(&events.1).and_then(|(name, machine, aim)| {
                let host = admit(context, terms, name, machine, aim)?;
                let station = if aim == Aim::Mail { open(&host, events)? } else { None };
                Ok((host, station, machine_id(context)?))
            });
            wire.send(&match &opened {
                Ok((host, _, machine)) => Record::Ready { called: host.clone(), machine: machine.clone() }.into(),
                Err(failure) => Record::rejection(failure).into(),
            });
            wire.flush();
            opened.map(|(host, station, _)| (host, station))?
        }
    };
    let Some(mut station) = station else { return Ok(()) };
    station.take_line(&host, Line::served(wire));
    // The SSH server reads a forced command only at login. So end the connection when `authorized_keys`, which usually
    // holds the command, changes.
    let keys = context.machine().home.join(".ssh/authorized_keys");
    let (is_forced, keys_changed_at) = (terms.allow.is_some() || terms.peer.is_some(), modified_at(&keys));
    station.run(|_| is_forced && modified_at(&keys) != keys_changed_at)
}

fn introduction(events: &std::sync::mpsc::Receiver<Event>) -> Result<(Host, MachineId, Aim)> {
    let cause = match events.recv_timeout(INTRODUCTION_TIMEOUT) {
        Ok(Event::Packet { packet, .. }) => match packet.record {
            Record::Introduce { name, machine, aim } => return Ok((name, machine, aim)),
            _ => "its first record was of another kind".to_owned(),
        },
        Ok(Event::Closed { fault: Some(fault), .. }) => fault.to_string(),
        _ => "nothing came on standard input".to_owned(),
    };
    Err(Failure::no(format!("the dialling side did not introduce itself: {cause}"))
        .hint("only ccmail link add runs this. Its command must pass input on, as docker exec does with -i"))
}

/// Saves a link to the dialling host, if there is none yet, and returns this machine's name for the dialling host.
fn admit(context: &Context, terms: &Terms, name: Host, machine: MachineId, aim: Aim) -> Result<Host> {
    let (settings, host) = (LinkSettings::of(context), terms.peer.clone().unwrap_or(name));
    if machine == machine_id(context)? {
        return Err(Failure::no("the command leads back to this same account").hint(IF_CLONED));
    }
    context.create_mailbox()?.probe()?;
    let was_removed = settings.own(&host)?.is_some_and(|link| link.carrier == Carrier::Removed);
    // A `link add` from a removed host undoes the removal, unless SSH forces this command with a fixed name or level. A
    // host that can run any command on this machine could undo the removal anyway.
    if was_removed && (aim == Aim::Mail || terms.peer.is_some() || terms.allow.is_some()) {
        return Err(Failure::no(format!("it has removed its link to {host}"))
            .hint(format!("to undo that, run there: ccmail link allow {host} LEVEL")));
    }
    let is_its = |link: &Link| matches!(&link.carrier, Carrier::Served { machine: Some(same), .. } if *same == machine);
    let mut others = settings.all().into_iter().filter(|(other, _)| *other != host && terms.peer.is_none());
    if let Some((other, _)) = others.find(|(_, link)| link.as_ref().is_ok_and(is_its)) {
        return Err(Failure::no(format!("it knows this machine as {other}"))
            .hint(format!("use --as {other}, or first run there: ccmail link remove {other}. Or, {IF_CLONED}")));
    }
    let known = settings.link(&host)?;
    match known.as_ref().map(|link| &link.carrier) {
        None => {}
        Some(Carrier::Served { machine: before, .. })
            if before.as_ref().is_none_or(|before| *before == machine) || terms.peer.is_some() => {}
        Some(Carrier::Command { machine: dialled, .. }) if *dialled == machine => {
            return Err(Failure::no("it dials this machine already").hint("one link carries mail both ways"));
        }
        Some(_) => {
            return Err(Failure::no(format!("it has a link to another host that is called {host}"))
                .hint(format!("give link add another name with --as NAME, or run there: ccmail link remove {host}")));
        }
    }
    let carrier = Carrier::Served { machine: Some(machine), is_fixed: terms.allow.is_some() };
    let link = Link::replacing(known.as_ref(), carrier, terms.allow.or(known.is_none().then_some(Level::Read)));
    if known.as_ref() != Some(&link) {
        settings.set(&host, Some(&link))?;
    }
    Ok(host)
}
