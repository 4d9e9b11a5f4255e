//! Writing the proofs that the rules in `powers/` ask for. `mailbox-core` defines proofs, and checks mail's proofs.

use mailbox_core::Mailbox;
use mailbox_core::internal::{
    AttachedFile, Awaited, Endpoint, Envelope, Fact, Presence, Proofs, SessionMailbox, Subscription,
};

use crate::context::Context;
use crate::failure::Result;
use crate::powers::driving::is_caller_free;
use crate::powers::person::not_the_person;
use crate::watch_file;

/// Once for each mailbox, writes proofs for the mail and watches that date from a release that wrote none. From then
/// on, anything with no proof is taken to come from a session that prompts for permission or is sandboxed.
///
/// Call this before relying on any proof.
pub fn begin(mailbox: &Mailbox) -> Result<Proofs> {
    let proofs = Proofs::of(mailbox);
    if proofs.have_begun() || !proofs.write(&Fact::probe())? {
        return Ok(proofs);
    }
    let mailbox = mailbox.surveyed()?;
    let sessions = if mailbox.may_predate_proofs() { mailbox.sessions()? } else { Default::default() };
    for session in sessions {
        let own = mailbox.for_session(&session);
        // Ignore an error, so that one damaged folder does not keep other sessions' mail from being delivered.
        let _ = own.prove_waiting(&proofs);
        for subject in watch_file::subjects(&own).into_iter().chain(subscribed_sessions(&own)) {
            proofs.write(&watching(&session, &subject))?;
        }
    }
    proofs.write_for(&Presence::Absent, &Fact::begun())?;
    Ok(proofs)
}

/// The fact that `session` has asked to watch `subject`. A watch needs a proof, because a notice quotes the watched
/// session's words, which a sandbox must not be able to ask for.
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

/// The context in which a watcher runs its session's watches of `subjects`. The context acts for a sandbox unless every
/// one of those watches is proven.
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

/// Proves a message that the caller is about to send, if any reader may ask for the proof. If the caller may not or
/// cannot write the proof, marks the message as confined.
pub fn prove_sending(
    context: &Context,
    mailbox: &Mailbox,
    presence: &Presence,
    envelope: &mut Envelope,
    (body, files): (&[u8], &[AttachedFile]),
) -> Result<()> {
    if let Some(asker) = &envelope.from.id
        && envelope.awaited == Some(Awaited::Answer)
        && envelope.from.agent.is_some()
    {
        Proofs::of(mailbox).write(&Fact::question(&envelope.id, asker))?;
    }
    if !presence.calls_for_proof(envelope) {
        return Ok(());
    }
    // Mail to a far host is restricted only if it comes from a sandbox, so any caller that can write a proof may prove
    // it. A session may also prove mail to itself, but not by name, because the name may pass to another session.
    let is_far = envelope.far.is_some();
    let is_to_itself = || context.caller().ok().flatten().is_some_and(|caller| caller.id == envelope.to.as_str());
    let mut content: Vec<&[u8]> = vec![body];
    if is_far {
        content.extend(files.iter().map(|file| &file.bytes[..]));
    }
    let is_free = is_far || is_caller_free(context) || (envelope.name.is_none() && is_to_itself());
    envelope.confined = !(is_free && begin(mailbox)?.write_for(presence, &Fact::mail(envelope, &content))?);
    if envelope.confined && envelope.from.is_person() {
        return Err(not_the_person("this may be a sandbox, since it cannot write ccmail's state folder"));
    }
    Ok(())
}

/// The sessions that `own` has subscribed to with `--notify-idle`. The notices would quote those sessions' words.
fn subscribed_sessions(own: &SessionMailbox) -> Vec<String> {
    let subject = |id| match own.subscriptions().get(id).ok()?? {
        Subscription::Idle { session, .. } => Some(session.to_string()),
        Subscription::Mail { .. } => None,
    };
    own.subscriptions().ids().unwrap_or_default().iter().filter_map(subject).collect()
}
