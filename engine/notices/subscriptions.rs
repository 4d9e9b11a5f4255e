//! Asking for one notice when a session comes to rest, and mailing a session a notice.

use log::debug;
use mailbox_core::internal::{Draft, Endpoint, Envelope, Kind, Presence, Sender, SessionMailbox, Subscription};
use mailbox_core::time::now;
use mailbox_core::{Error, MessageId};

use crate::activity::{far_rest, rest};
use crate::addressing::actor::Actor;
use crate::addressing::target::Target;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::powers::proving;

/// Mails a notice to the session `own`. `occasion` is the idempotency key, so the notice is sent only once, even if
/// this watcher dies before recording the send.
pub fn tell(context: &Context, own: &SessionMailbox, occasion: &str, text: &str) -> Result<()> {
    debug!("telling {} about {occasion}", own.session());
    let from = Sender { label: "ccmail".to_owned(), ..Sender::default() };
    let envelope =
        Envelope { kind: Kind::Notice, ..own.mailbox().plain_envelope(own.session().clone(), from, text.as_bytes()) };
    proving::prove_own(context, own.mailbox(), &envelope, text.as_bytes())?;
    match own
        .intake()
        .send(Draft { key: Some(&format!("\0notice {occasion}")), ..Draft::new(envelope, text.as_bytes()) })
    {
        Ok(_) | Err(Error::KeyOfOther { .. } | Error::KeyOfWithdrawn { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The caller's own part of the mailbox. Fails if the caller has no watcher to deliver a notice, or if a target reports
/// no status.
pub fn subscriber(context: &Context, actor: Option<&Actor>, targets: &[Target]) -> Result<SessionMailbox> {
    let mailbox = context.create_mailbox()?;
    let own = actor
        .map(|actor| mailbox.for_session(&actor.id))
        .filter(|own| matches!(own.lease_file().presence(), Ok(Presence::Live(_) | Presence::Lingering(_))));
    let own = own.ok_or_else(|| {
        Failure::no("--notify-idle needs a watcher of your own to bring the notice")
            .next("block instead with", NextStep::Wait { sessions: Vec::new(), for_any: false })
    })?;
    for target in targets {
        if let Some((host, id)) = target.id.far() {
            far_rest::target(context, &host, id.as_str())?;
            continue;
        }
        if !rest::reports_status(context, &mailbox, &target.id)? {
            return Err(Failure::cannot_tell(format!(
                "cannot tell when {target} is idle: no agent reports its status"
            )));
        }
    }
    Ok(own)
}

/// Asks for one notice to `own` when `session` next comes to rest.
pub fn subscribe_to_rest(own: &SessionMailbox, session: &Endpoint) -> Result<()> {
    proving::prove_watch(own, session.as_str())?;
    Ok(own.subscriptions().add(&MessageId::random(), &Subscription::Idle { session: session.clone(), at: now() })?)
}
