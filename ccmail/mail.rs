//! `ccmail status`, `show` and `inbox`.

use ccmail::address::Actor;
use ccmail::awaiting::{self, Followed};
use ccmail::cli::ccmail::{Inbox, Show, Status};
use ccmail::failure::{Exit, Failure, Result};
use ccmail::fetch::{self, own_push, to_json, with_frame};
use ccmail::output::{Out, count, json_line, warn};
use ccmail::recipient::{Gate, Recipient};
use ccmail::world::World;
use mailbox_core::frame::{self, Frame, MAX_PAGE_BYTES};
use mailbox_core::time::since;
use mailbox_core::{Awaited, Event, Form, Message, MessageId, Push, Slot, State};

/// Room on a page for the line that names the next command.
const FOOTER_BYTES: usize = 250;
const TRANSCRIPT_LAG: std::time::Duration = std::time::Duration::from_secs(2);

pub fn status(world: &World, args: &Status, json: bool) -> Result<Exit> {
    let (mut followed, mut missing) = (Vec::new(), false);
    let callers = world.candidates();
    for id in &args.messages {
        match world.message(id) {
            Ok((mailbox, message)) => {
                let from = &message.envelope.from;
                let sender = from.id.as_ref().and_then(|id| mailbox.destination(id).ok());
                let is_senders = from.agent.is_none() || sender.is_some_and(|sender| callers.contains(&sender));
                followed.push(Followed::new(world, &mailbox, message, None));
                followed.last_mut().into_iter().for_each(|one| one.is_senders = is_senders);
            }
            Err(failure) => {
                failure.report("ccmail");
                missing = true;
            }
        }
    }
    if let Some(mute) = followed.iter().find(|one| args.answer && one.message.envelope.from.id.is_none()) {
        return Err(Failure::no(format!(
            "{} was sent with no reply address, so no answer can come",
            mute.message.id()
        ))
        .hint("send questions with: ccsend SESSION --ask"));
    }
    let exit = if args.answer {
        followed.iter_mut().try_for_each(Followed::claim_answer)?;
        awaiting::conclude(&mut followed, Awaited::Answer, args.timeout, json, args.messages.len() == 1)?
    } else if args.wait {
        awaiting::conclude(&mut followed, Awaited::Seen, args.timeout, json, false)?
    } else {
        followed.iter_mut().try_for_each(|one| one.update().and_then(|()| one.print(None, json, false)))?;
        Exit::Done
    };
    Ok(if missing { Exit::No } else { exit })
}

fn withheld(what: &str) -> Failure {
    Failure::no(format!("{what}: withheld by this session's inbound policy"))
        .hint("only your user can change that, with the crossSessionInbound setting")
}

pub fn show(world: &World, args: &Show, json: bool) -> Result<Exit> {
    let (mailbox, mut message) = world.message(&args.message)?;
    let (slot, id) = (mailbox.slot(&message.envelope.to), &args.message);
    let caller = Actor::find(world, None);
    // An agent that cannot be identified still cuts long output.
    let paged = !matches!(caller, Ok(None));
    let mut push = None;
    if let Some(actor) = caller.ok().flatten().filter(|actor| actor.id == message.envelope.to) {
        let mut recipient = Recipient::new(world, &actor.id, actor.session.as_ref().map(|caller| caller.agent));
        recipient.look();
        if let state @ (State::Cancelled | State::Expired) = message.status.state {
            return Err(Failure::no(format!("message {id} is {state}: its sender withdrew it")));
        } else if recipient.gate(None, false).withholds(&message) {
            return Err(withheld(&format!("message {id}")));
        }
        push = own_push(&actor, &recipient, Form::Whole);
    }

    let (text, complete) = if args.raw {
        (slot.body(&message.envelope)?, true)
    } else {
        let render = |frame: &Frame<'_>| {
            let parts = frame::parts(frame.text);
            match args.part.or(paged.then_some(1)) {
                _ if json => Ok((json_line(&to_json(frame)), true)),
                None => Ok((whole(frame), true)),
                Some(number) => frame.part(&parts, number).map(|page| (page, number == parts.len())).ok_or_else(|| {
                    Failure::no(format!("message {id} has {}", count(parts.len(), "part")))
                        .hint(format!("start with: ccmail show {id} --part 1"))
                }),
            }
        };
        with_frame(&slot, &message, false, render)?.map(|(text, complete)| (text.into_bytes(), complete))?
    };
    let mut out = Out::default();
    out.raw(&text).and_then(|()| out.flush())?;
    if let Some(push) = push.filter(|push| !message.status.is_final() && (complete || push.receipts)) {
        slot.observe(&mut message, Event::Fetched(push));
    }
    Ok(Exit::Done)
}

fn whole(frame: &Frame<'_>) -> String {
    frame.part(&[frame::parts(frame.text).concat()], 1).unwrap_or_default()
}

pub fn inbox(world: &World, args: &Inbox, json: bool) -> Result<Exit> {
    let actor = Actor::require(world, args.actor.as_ref())?;
    let paged = !json && (actor.is_caller || !matches!(world.caller(), Ok(None)));
    let (mut out, mut printed) = (Out::default(), 0);
    if let Some(mailbox) = world.mailbox()? {
        let slot = mailbox.slot(&actor.id);
        let mut recipient = Recipient::new(world, &actor.id, actor.session.as_ref().map(|caller| caller.agent));
        let mut messages = unseen(&slot, &mut recipient, args.after.as_ref())?;
        let push = own_push(&actor, &recipient, Form::Whole);
        let mut left = messages.len();
        for at in 0..messages.len() {
            let render = |frame: &Frame<'_>| match frame::parts(frame.text).len() {
                _ if json => (json_line(&to_json(frame)), Form::Whole),
                parts if paged && parts > 1 => (frame.preview(), Form::Preview),
                _ => (whole(frame), Form::Whole),
            };
            let Ok((text, form)) = with_frame(&slot, &messages[at], messages[at].may_repeat(), render)
                .inspect_err(|error| warn(format!("warning: {error}")))
            else {
                continue;
            };
            if paged && printed > 0 && printed + text.len() > MAX_PAGE_BYTES - FOOTER_BYTES {
                let actor = args.actor.as_ref().map_or(String::new(), |actor| format!(" --as {actor}"));
                out.line(format!("[{left} more. Next: ccmail inbox --after {}{actor}]", messages[at - 1].id()))?;
                break;
            }
            left -= 1;
            if hand_over(&slot, &mut messages[at], push.clone().map(|push| Push { form, ..push }), &text, &mut out)? {
                printed += text.len();
            }
        }
    }
    if printed == 0 && !json {
        out.line("no unseen mail")?;
    }
    Ok(Exit::Done)
}

/// Prints one message, unless it has just been withdrawn.
fn hand_over(slot: &Slot, message: &mut Message, push: Option<Push>, text: &str, out: &mut Out) -> Result<bool> {
    // The push is recorded first, so that a cancel cannot succeed on a message that is then printed.
    if let Some(push) = push.as_ref().filter(|_| message.status.exposures == 0) {
        slot.observe(message, Event::Pushed(push.clone()));
    }
    if message.status.is_final() {
        return Ok(false);
    }
    out.raw(text.as_bytes()).and_then(|()| out.flush())?;
    push.into_iter().for_each(|push| slot.observe(message, Event::Fetched(push)));
    Ok(true)
}

/// The mail that the session has not seen and may see, in order.
fn unseen(slot: &Slot, recipient: &mut Recipient, after: Option<&MessageId>) -> Result<Vec<Message>> {
    let mut messages = fetch::waiting(slot)?;
    recipient.look();
    recipient.settle(slot, &mut messages).unwrap_or_else(|failure| warn(format!("warning: {}", failure.message)));
    if let Some(after) = after {
        let by_place = messages.iter().position(|message| message.id() == after).map(|at| at + 1);
        let seq = || slot.recorded(after).map(|last| last.map_or(0, |last| last.envelope.seq));
        let skip = by_place
            .map_or_else(|| seq().map(|seq| messages.partition_point(|message| message.envelope.seq < seq)), Ok)?;
        messages.drain(..skip);
    }
    // Some agents write their transcript a moment late. What a command has only just printed gets time to show in it.
    let is_recent = |message: &Message| {
        let collected = message.status.push.as_ref().is_some_and(|push| push.collected && push.form == Form::Whole);
        collected
            && message.status.state == State::Handed
            && !message.status.is_final()
            && since(message.status.changed_at) < TRANSCRIPT_LAG
    };
    awaiting::poll(TRANSCRIPT_LAG, || {
        Ok(!messages.iter().any(is_recent) || recipient.settle(slot, &mut messages).is_err())
    })?;
    messages.retain(|message| !message.status.is_final());
    // Mail that no watcher has judged yet is held to the strictest rule that one would apply.
    let holding = messages.iter().any(|message| message.status.state == State::Held);
    let open = !holding && recipient.gate(None, false) == Gate::Open;
    let before = messages.len();
    messages.retain(|message| message.status.state != State::Held && (open || message.status.state != State::Queued));
    if messages.len() < before {
        withheld(&count(before - messages.len(), "message")).report("note");
    }
    Ok(messages)
}
