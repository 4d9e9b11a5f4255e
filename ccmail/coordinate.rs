//! `ccmail cancel`, `name` and `wait`.

use ccmail::address::{self, Actor, Purpose, Target};
use ccmail::awaiting::{self, Followed};
use ccmail::cli::ccmail::{Name, Wait};
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, count, warn};
use ccmail::reach::{self, Reach};
use ccmail::recipient::Recipient;
use ccmail::world::World;
use mailbox_core::{Event, Mailbox, MessageId, SessionId, State};
use serde_json::json;
use session_core::Status;

pub fn cancel(world: &World, id: &MessageId, json: bool) -> Result<Exit> {
    let (mailbox, mut message) = world.message(id)?;
    let slot = mailbox.slot(&message.envelope.to);
    if !message.status.is_final() && slot.record(&mut message, Event::Cancelled)? {
        slot.sync_record(id)?;
    }
    let mut followed = Followed::new(world, &mailbox, message, None);
    followed.update()?;
    let status = &followed.message.status;
    if json || status.state == State::Cancelled {
        followed.print(None, json, false)?;
    }
    match status.state {
        State::Cancelled => Ok(Exit::Done),
        state @ (State::Expired | State::Refused) if status.exposures == 0 => {
            Err(Failure::no(format!("too late: {id} is {state} already, and was never shown")))
        }
        state => {
            let state = if state == State::Queued { "on its way to the model".to_owned() } else { state.to_string() };
            Err(Failure::no(format!("too late: {id} is {state}"))
                .hint(format!("send a correction with: ccsend {} \"...\"", followed.message.envelope.to.short())))
        }
    }
}

pub fn name(world: &World, args: &Name, json: bool) -> Result<Exit> {
    let (name, actor) = (address::parse_name(&args.name)?, Actor::require(world, args.actor.as_ref())?);
    let moved = assign(world, &name, &actor.id, args.release, args.force)?;
    let mut out = Out::default();
    match (json, args.release) {
        (true, _) => out.json(&json!({"name": name, "id": (!args.release).then_some(&actor.id), "moved": moved})),
        (false, true) => out.line(format!("@{name} is free")),
        (false, false) if moved > 0 => {
            out.line(format!("@{name} reaches {}. {} waited for it", actor.id.short(), count(moved, "message")))
        }
        (false, false) => out.line(format!("@{name} reaches {}", actor.id.short())),
    }?;
    Ok(Exit::Done)
}

/// Gives `@name` to `actor`, or frees it. Returns how many messages had waited for the name.
pub fn assign(world: &World, name: &SessionId, actor: &SessionId, release: bool, force: bool) -> Result<usize> {
    let mailbox = world.create_mailbox()?;
    let _one_at_a_time = mailbox.lock_names()?;
    let other = mailbox.holder_of(name)?.filter(|holder| holder != actor);
    let mut moved = 0;
    if let Some(holder) = &other {
        let mut recipient = Recipient::new(world, holder, None);
        let has_client = recipient.look().is_some_and(|session| !session.clients.is_empty());
        let running =
            has_client || reach::reach(world, &mailbox.slot(holder), mailbox_core::patience())?.0 != Reach::None;
        if (running || release) && !force {
            return Err(Failure::no(format!(
                "@{name} belongs to {}{}",
                holder.short(),
                if running { ", which is running" } else { "" }
            ))
            .hint("to go ahead anyway, add --force"));
        }
        if !running && !release {
            moved = hand_down(&mailbox, &mut recipient, holder, name, actor)?;
        }
    }
    if let Some(holder) = other.as_ref().filter(|_| !release) {
        mailbox
            .slot(actor)
            .inherit_keys(&mailbox.slot(holder), |message| message.envelope.name.as_ref() == Some(name))?;
    }
    mailbox.set_name(name, (!release).then_some(actor))?;
    // A sender may have looked the name up just before it changed.
    if let Some(holder) = other.filter(|_| !release && !force) {
        moved += hand_down(&mailbox, &mut Recipient::new(world, &holder, None), &holder, name, actor)?;
    }
    Ok(moved)
}

/// Moves the unseen mail that was addressed to `name` from its old holder to its new one.
fn hand_down(
    mailbox: &Mailbox,
    recipient: &mut Recipient,
    old: &SessionId,
    name: &SessionId,
    new: &SessionId,
) -> Result<usize> {
    let slot = mailbox.slot(old);
    let mut pending = slot.pending()?;
    recipient.settle(&slot, &mut pending)?;
    pending.retain(|message| !message.status.is_final() && message.envelope.name.as_ref() == Some(name));
    for message in &mut pending {
        // Whatever the old holder's client had is lost with it.
        if matches!(message.status.state, State::Handed | State::Unconfirmed) {
            slot.record(message, Event::Requeued)?;
        }
        slot.move_to(message, new)?;
    }
    Ok(pending.len())
}

pub fn wait(world: &World, args: &Wait, json: bool) -> Result<Exit> {
    let mailbox = world.create_mailbox()?;
    // A script's address is no session, but "cannot tell" is truer of it than "not found".
    let address = args.session.parse().ok().filter(|id| mailbox.slot(id).is_known()).map(Target::of);
    let target = address.map_or_else(|| address::resolve(world, &args.session, Purpose::Change), Ok)?;
    if world.caller().ok().flatten().is_some_and(|caller| caller.id == target.id.as_str()) {
        return Err(Failure::no("a session is busy for as long as it waits, so it cannot wait for itself"));
    }
    let (mut id, mut rest) = (target.id.clone(), None);
    let mut recipient = Recipient::new(world, &id, None);
    awaiting::poll(args.timeout, || {
        let now = mailbox.destination(&target.id)?;
        if now != id {
            (recipient, id) = (Recipient::new(world, &now, None), now);
        }
        rest = awaiting::rest(&mut recipient, &mailbox.slot(&id))?;
        Ok(rest.is_some())
    })?;
    match rest {
        None => {
            let why =
                if recipient.status() == Status::Busy { "is still busy" } else { "has not been shown all its mail" };
            Err(Failure::new(Exit::Unmet, format!("{target} {why}"))
                .hint(format!("go on waiting with: ccmail wait {}", id.short())))
        }
        Some((Status::Unknown, _)) => {
            Err(Failure::cannot_tell(format!("cannot tell what {target} is doing: no agent reports its status"))
                .hint("check the set-up with: ccmail doctor"))
        }
        Some((status, unshown)) => {
            if unshown > 0 {
                warn(format!("note: it has not been shown {}", count(unshown, "message")));
            }
            let mut out = Out::default();
            if json { out.json(&json!({"id": id, "status": status, "unshown": unshown})) } else { out.line(status) }?;
            Ok(Exit::Done)
        }
    }
}
