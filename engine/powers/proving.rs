//! Writing the proofs that the rules ask for. `mailbox-core` says what a proof is, and checks those of mail.

use mailbox_core::Mailbox;
use mailbox_core::internal::{
    AttachedFile, Awaited, Endpoint, Envelope, Fact, Presence, Proofs, SessionMailbox, Subscription,
};

use crate::context::Context;
use crate::failure::Result;
use crate::powers::driving::is_caller_free;
use crate::powers::person::not_the_person;
use crate::watch_file;

/// Proves what a release with no proofs has left in the mailbox, once. From then on, what has no proof is confined.
///
/// Whatever is about to rely on proofs calls this first.
pub fn begin(mailbox: &Mailbox) -> Result<Proofs> {
    let proofs = Proofs::of(mailbox);
    if proofs.have_begun() || !proofs.write(&Fact::probe())? {
        return Ok(proofs);
    }
    let mailbox = mailbox.surveyed()?;
    let sessions = if mailbox.may_predate_proofs() { mailbox.sessions()? } else { Default::default() };
    for session in sessions {
        let own = mailbox.for_session(&session);
        // One damaged folder must not keep the others' mail from being delivered.
        let _ = own.prove_waiting(&proofs);
        for subject in watch_file::subjects(&own).into_iter().chain(subscribed_sessions(&own)) {
            proofs.write(&watching(&session, &subject))?;
        }
    }
    proofs.write_for(&Presence::Absent, &Fact::begun())?;
    Ok(proofs)
}

/// That `session` has asked to hear of `subject`. A notice quotes that session's words, so a sandbox must not ask for it.
fn watching(session: &Endpoint, subject: &str) -> Fact {
    Fact::new(session.as_str(), &[b"watches", subject.as_bytes()])
}

pub fn prove_watch(own: &SessionMailbox, subject: &str) -> Result<()> {
    begin(own.mailbox())?.write(&watching(own.session(), subject))?;
    Ok(())
}

pub fn forget_watch(own: &SessionMailbox, subject: &str) {
    Proofs::of(own.mailbox()).remove(&watching(own.session(), subject));
}

/// The context in which a watcher acts on its session's watches of `subjects`: a sandbox's, unless all are proven.
pub fn context_for_watches(context: &Context, own: &SessionMailbox, subjects: &[String]) -> Context {
    let proofs = Proofs::of(own.mailbox());
    let ids: Vec<Endpoint> =
        [own.session().clone()].into_iter().chain(own.forwards().predecessors().unwrap_or_default()).collect();
    let is_proven = |subject: &String| ids.iter().any(|id| proofs.has(&watching(id, subject)));
    let mut context = context.clone();
    context.acts_for_sandbox = !subjects.iter().all(is_proven);
    context
}

/// Proves mail that ccmail itself has written for a session, such as a notice or a ping.
pub fn prove_own(context: &Context, mailbox: &Mailbox, envelope: &Envelope, body: &[u8]) -> Result<()> {
    if !context.acts_for_sandbox {
        Proofs::of(mailbox).write(&Fact::mail(envelope, &[body]))?;
    }
    Ok(())
}

/// Proves a message that the caller is about to send, if anything may ask for that, or marks it as confined.
pub fn prove_sending(
    context: &Context,
    mailbox: &Mailbox,
    presence: &Presence,
    envelope: &mut Envelope,
    (body, files): (&[u8], &[AttachedFile]),
) -> Result<()> {
    let asker = envelope
        .from
        .id
        .as_ref()
        .filter(|_| envelope.awaited == Some(Awaited::Answer) && envelope.from.agent.is_some());
    if let Some(asker) = asker {
        Proofs::of(mailbox).write(&Fact::question(&envelope.id, asker))?;
    }
    if !presence.calls_for_proof(envelope) {
        return Ok(());
    }
    // Toward another host only a sandbox counts, and a session does not drive itself. Its name may pass to another.
    let is_far = envelope.far.is_some();
    let is_to_itself = || context.caller().ok().flatten().is_some_and(|caller| caller.id == envelope.to.as_str());
    let content: Vec<&[u8]> =
        [body].into_iter().chain(files.iter().filter(|_| is_far).map(|file| &file.bytes[..])).collect();
    let is_free = is_far || is_caller_free(context) || (envelope.name.is_none() && is_to_itself());
    envelope.confined = !(is_free && begin(mailbox)?.write_for(presence, &Fact::mail(envelope, &content))?);
    if envelope.confined && envelope.from.is_person() {
        return Err(not_the_person("this may be a sandbox, since it cannot write ccmail's state folder"));
    }
    Ok(())
}

/// The sessions whose words the notices of `own`'s subscriptions would quote.
fn subscribed_sessions(own: &SessionMailbox) -> Vec<String> {
    let subject = |id| match own.subscriptions().get(id).ok()?? {
        Subscription::Idle { session, .. } => Some(session.to_string()),
        Subscription::Mail { .. } => None,
    };
    own.subscriptions().ids().unwrap_or_default().iter().filter_map(subject).collect()
}
