//! Whether a host's offer may be taken, and the envelope that it gets here. All of an offer is untrusted.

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

/// At the level `reply`, one message must not let its recipient's host drive its sender for ever.
pub const MAX_REPLIES: usize = 8;
const MAX_NAMES: usize = 8;

/// How many bytes `offer` has in all, if a local send of it would be allowed.
pub fn length_of(offer: &Offer) -> Option<usize> {
    let attached = offer.attachments.iter().try_fold(0_u64, |sum, file| sum.checked_add(file.size))?;
    let is_within = offer.size <= MAX_BODY_BYTES
        && offer.attachments.len() <= MAX_ATTACHMENTS
        && attached <= MAX_ATTACHED_BYTES as u64;
    // A link relays for no third host.
    (is_within && !offer.route.to.is_link()).then(|| offer.size + attached as usize)
}

/// The message that `re` names, if it was offered to `host` by `to`, so that mail from there to `to` replies to it.
pub fn question(mailbox: &Mailbox, host: &Host, re: Option<&MessageId>, to: &Endpoint) -> Result<Option<Message>> {
    let Some(question) = re.map(|re| mailbox.for_session(&host.outbox()).records().read(re)).transpose()?.flatten()
    else {
        return Ok(None);
    };

    Ok((question.status.may_have_gone_out() && mailbox.is_asker(to, &question)).then_some(question))
}

/// Whether a host at `level` may write to `to`, in reply to `question` if there is one.
pub fn is_allowed(folder: &LinkFolder, level: Level, to: &Endpoint, question: Option<&Message>) -> bool {
    level >= Level::Send || to.is_person() || question.is_some_and(|one| folder.replies_to(one.id()) < MAX_REPLIES)
}

/// The body and the attachments in `content`, if it is what `offer` describes.
pub fn unpack<'a>(offer: &Offer, content: &'a [u8]) -> Option<(&'a [u8], Vec<AttachedFile>)> {
    let (body, mut rest) = content.split_at_checked(offer.size).filter(|_| xxh64(content, 0) == offer.hash)?;
    let mut files = Vec::new();
    for attachment in &offer.attachments {
        let bytes = rest.split_off(..usize::try_from(attachment.size).ok()?)?;
        files.push(AttachedFile { name: attachment.name(), bytes: bytes.to_vec() });
    }
    text::check(body).is_ok().then_some((body, files))
}

/// The envelope for `to`, with this machine's times and the host that the link vouches for.
///
/// Both structs are spelled out whole, so that a new field of either does not compile until it is dealt with here.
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
        // `inbound.rs` deals with these.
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
        // Mail follows a name, which would take a reply to a session that its host may not write to.
        name: route.name.filter(|_| level >= Level::Send),
        formerly_to: (plain.to != route.to).then_some(route.to),
        hops,
        looping,
        quiet,
        broadcast,
        copy_of,
        attachments,
        travelled_ms: Some(age_ms.saturating_add(held_ms)),
        maybe_shown,
        // An offer has no say in these.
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
