//! Turning a message in an outbox into an offer, if this machine lets the message leave.

use engine::failure::Result;
use engine::powers::hosts::{Clearance, Permit};
use mailbox_core::Error;
use mailbox_core::internal::{
    Claimed, Consumer, Envelope, FarRoute, Gate, Layout, MailReader, Manner, Message, Push, REMEMBERED_FOR, ReaderRole,
    RecordEvent, Report, Sender, SessionMailbox,
};
use mailbox_core::time::{now, since};
use xxhash_rust::xxh64::xxh64;

use crate::records::Offer;

pub enum Prepared {
    /// The offer, with all the bytes of the body and the attachments.
    Ready(Box<Offer>, Vec<u8>),
    /// The message is from a sandboxed session, and waits until the user raises the level for sandboxed sessions.
    Withheld,
    Ended,
}

/// Whether the far host may already have shown `message`, and no longer remembers doing so.
pub fn maybe_shown(message: &Message) -> bool {
    message.status.far.was_stored || (message.may_have_left() && since(message.envelope.sent_at) > REMEMBERED_FOR)
}

/// Returns the offer for `message`, and claims the message. From then on, this machine cannot cancel or expire the
/// message without the far host.
pub fn prepare(outbox: &SessionMailbox, message: &mut Message, clearance: &Clearance) -> Result<Prepared> {
    let reader = |gate, role| {
        let consumer = Consumer { receipts: true, collects: false, ..Consumer::of_command() };
        MailReader::new(outbox.clone(), gate, role, consumer)
    };
    outbox.records().refresh(message)?;
    let Some(content) = read(&reader(Gate::Open, ReaderRole::Unrestricted), message)? else {
        return give_up(outbox, message);
    };
    // Check and send the same bytes in memory, so that a later change to the spool cannot get past the check.
    let parts: Vec<&[u8]> = content.iter().map(Vec::as_slice).collect();
    let Some(permit) = clearance.of_mail(&message.envelope, &parts) else {
        if !message.status.may_have_gone_out() {
            reader(Gate::Hold, ReaderRole::Channel).admit(message)?;
        }
        return Ok(Prepared::Withheld);
    };
    if message.is_held_here() {
        outbox.records().append_durably(message, RecordEvent::Released)?;
    }
    outbox.records().note_departure(message)?;
    let maybe_shown = maybe_shown(message);
    // Once the message has been claimed, only the far host decides what becomes of the message.
    let is_claimed = message.may_have_left()
        || matches!(reader(Gate::Open, ReaderRole::Channel).take(message, Layout::Bytes)?, Claimed::Yes(_));
    if !is_claimed || message.status.is_final() {
        return Ok(Prepared::Ended);
    }
    let Some(route) = message.envelope.far.clone() else { return Ok(Prepared::Ended) };
    let (size, content) = (content[0].len(), content.concat());
    let offer = Offer { size, hash: xxh64(&content, 0), maybe_shown, ..offer(message.envelope.clone(), route, permit) };
    Ok(Prepared::Ready(Box::new(offer), content))
}

/// The body and each attachment, or `None` if any of them is gone from the spool.
fn read(reader: &MailReader, message: &mut Message) -> Result<Option<Vec<Vec<u8>>>> {
    let parcel = match reader.take(message, Layout::Bytes) {
        Ok(Claimed::Yes(parcel)) => parcel,
        Ok(Claimed::No(_)) | Err(Error::BodyLost { .. }) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    Ok([Some(parcel.bytes().to_vec())].into_iter().chain(reader.attachments(&parcel)?).collect())
}

/// Builds the offer for `envelope`. The pattern names every field, so a new envelope field does not compile until the
/// field is offered or left out here.
fn offer(envelope: Envelope, mut route: FarRoute, permit: Permit) -> Offer {
    let Envelope {
        id,
        mut from,
        sent_at,
        re,
        thread,
        awaited,
        expires_at,
        hops,
        looping,
        quiet,
        attachments,
        broadcast,
        copy_of,
        // These fields mean something only in this machine's mailbox. `route` has the recipient and the name.
        to: _,
        seq: _,
        size: _,
        hash: _,
        kind: _,
        name: _,
        formerly_to: _,
        moves: _,
        spooled_ns: _,
        far: _,
        travelled_ms: _,
        maybe_shown: _,
        confined: _,
    } = envelope;
    if permit != Permit::Proven && from.is_person() {
        from = Sender::unidentified();
        route.answers = false;
    }
    if permit == Permit::Reply {
        // Drop the name. Mail goes to a name's current holder, which may be a session that the sandboxed sender may not
        // write to.
        route.name = None;
    }
    Offer {
        id,
        route,
        from,
        after: None,
        overtakes: false,
        size: 0,
        attachments,
        hash: 0,
        age_ms: since(sent_at).as_millis() as u64,
        ttl_ms: expires_at.map(|deadline| deadline.saturating_sub(now())),
        re,
        thread,
        awaited,
        hops,
        looping,
        quiet,
        broadcast,
        copy_of,
        confined: permit == Permit::Reply,
        maybe_shown: false,
    }
}

/// Ends a message whose bytes are gone from the spool. The message ends as `unconfirmed`, so the sender is told.
fn give_up(outbox: &SessionMailbox, message: &mut Message) -> Result<Prepared> {
    if message.is_held_here() {
        outbox.records().append(message, RecordEvent::Released)?;
    }
    // A message's record ignores a report that comes before any push, so record a push first.
    if !message.status.may_have_gone_out() {
        outbox.records().append(message, RecordEvent::Pushed(Push::new(Manner::Glimpse)))?;
    }
    outbox.records().append(message, RecordEvent::Reported(Report::unknown_end()))?;
    Ok(Prepared::Ended)
}
