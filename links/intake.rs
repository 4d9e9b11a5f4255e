//! Checking whether a far host's offer may be taken, and building the message's local envelope. Every field of an offer
//! is untrusted.

use std::time::Duration;

use engine::failure::Result;
use engine::hosts::settings::Level;
use mailbox_core::internal::{
    AttachedFile, Endpoint, Envelope, Host, LinkFolder, MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, MAX_BODY_BYTES, Message,
    Sender,
};
use mailbox_core::{Mailbox, MessageId, frame, text};
use xxhash_rust::xxh64::xxh64;

use crate::records::Offer;

/// How many replies to one message a far host at the level `reply` may send. With no limit, one message would let the
/// far host keep starting turns in the sending session for ever.
pub const MAX_REPLIES: usize = 8;
const MAX_NAMES: usize = 8;

/// The size of the offer's body and attachments together, or `None` if a local send of the same message would be
/// refused.
pub fn length_of(offer: &Offer) -> Option<usize> {
    let attached = offer.attachments.iter().try_fold(0_u64, |sum, file| sum.checked_add(file.size))?;
    let is_within = offer.size <= MAX_BODY_BYTES
        && offer.attachments.len() <= MAX_ATTACHMENTS
        && attached <= MAX_ATTACHED_BYTES as u64;
    // Refuse a recipient on another host, because this machine does not relay mail to a third host.
    (is_within && !offer.route.to.is_link()).then(|| offer.size + attached as usize)
}

/// The message with id `re`, if the local session `to` sent that message to `host`. Mail from `host` to `to` with this
/// `re` is then a reply.
pub fn question(mailbox: &Mailbox, host: &Host, re: Option<&MessageId>, to: &Endpoint) -> Result<Option<Message>> {
    let Some(question) = re.map(|re| mailbox.for_session(&host.outbox()).records().read(re)).transpose()?.flatten()
    else {
        return Ok(None);
    };

    Ok((question.status.may_have_gone_out() && mailbox.is_asker(to, &question)).then_some(question))
}

/// Whether a far host at `level` may write to `to`. `question` is the message that the far host replies to, if any.
pub fn is_allowed(folder: &LinkFolder, level: Level, to: &Endpoint, question: Option<&Message>) -> bool {
    level >= Level::Send || to.is_person() || question.is_some_and(|one| folder.replies_to(one.id()) < MAX_REPLIES)
}

/// Splits `content` into the body and the attachments. `None` if `content` does not match `offer`, or the body is not
/// valid text.
pub fn unpack<'a>(offer: &Offer, content: &'a [u8]) -> Option<(&'a [u8], Vec<AttachedFile>)> {
    let (body, mut rest) = content.split_at_checked(offer.size)?;
    if xxh64(content, 0) != offer.hash {
        return None;
    }
    let mut files = Vec::new();
    for attachment in &offer.attachments {
        let bytes = rest.split_off(..usize::try_from(attachment.size).ok()?)?;
        files.push(AttachedFile { name: attachment.name(), bytes: bytes.to_vec() });
    }
    text::check(body).is_ok().then_some((body, files))
}

/// The local envelope of an offered message. The times are by this machine's clock, and the sender's host is `host`,
/// whatever the offer says.
///
/// Every field of `Offer` and `Envelope` is named, so a new field does not compile until the field is handled here.
pub fn envelope(
    mailbox: &Mailbox,
    host: &Host,
    level: Level,
    offer: Offer,
    to: Endpoint,
    body: &[u8],
    held: Duration,
) -> Envelope {
    let Offer {
        id,
        route,
        from,
        attachments,
        age_ms,
        ttl_ms,
        re,
        thread,
        awaited,
        hops,
        looping,
        quiet,
        broadcast,
        copy_of,
        maybe_shown,
        // `inbound.rs` handles these fields.
        after: _,
        overtakes: _,
        size: _,
        hash: _,
        confined: _,
    } = offer;
    let from = Sender {
        id: from.id.filter(|id| !id.is_link()).and_then(|id| host.stand_in(&id).ok()),
        label: frame::label(&from.label),
        agent: from.agent.as_deref().map(frame::label),
        names: from.names.into_iter().take(MAX_NAMES).collect(),
        host: Some(host.clone()),
    };
    let (held_ms, plain) = (held.as_millis() as u64, mailbox.plain_envelope(to, from, body));
    Envelope {
        id,
        re,
        thread,
        awaited,
        expires_at: ttl_ms.map(|ttl| plain.sent_at.saturating_add(ttl.saturating_sub(held_ms))),
        // Below `send`, drop the name. Mail goes to a name's current holder, which may be a session that the far host
        // may not write to.
        name: if level >= Level::Send { route.name } else { None },
        formerly_to: (plain.to != route.to).then_some(route.to),
        hops,
        looping,
        quiet,
        broadcast,
        copy_of,
        attachments,
        travelled_ms: Some(age_ms.saturating_add(held_ms)),
        maybe_shown,
        // An offer cannot set these fields.
        to: plain.to,
        from: plain.from,
        sent_at: plain.sent_at,
        seq: plain.seq,
        size: plain.size,
        hash: plain.hash,
        kind: plain.kind,
        moves: plain.moves,
        spooled_ns: plain.spooled_ns,
        far: plain.far,
        confined: plain.confined,
    }
}
