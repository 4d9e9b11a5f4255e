//! The notices that a session gets about its own sent mail, and about sessions that it asked to hear of.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use log::debug;
use mailbox_core::internal::{Draft, Envelope, HEARTBEAT, Kind, Presence, Sender, SessionMailbox, Subscription};
use mailbox_core::time::{brief, distance, now, since};
use mailbox_core::{MessageId, SessionId, State};
use session_core::Status;

use crate::addressing::actor::Actor;
use crate::addressing::address::Target;
use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::links::far_rest;
use crate::notices::rest::{RestProbe, Rested};
use crate::powers::proving;
use crate::sending::awaiting::Followed;
use crate::sending::states;
use crate::settings::Settings;
use crate::wording::count;

/// One round never takes longer, so that a long list cannot delay mail.
const ROUND_BUDGET: Duration = Duration::from_millis(100);
const LAST_WORDS_CHARS: usize = 1000;

enum Verdict {
    /// Look again after this long.
    Later(Duration),
    Done,
    Tell(String),
}

#[derive(Default)]
pub struct Subscriptions {
    due: HashMap<MessageId, Instant>,
    /// Another host's answer to one look is taken at the next.
    far_probes: HashMap<MessageId, RestProbe>,
}

impl Subscriptions {
    /// Checks the subscriptions in `owner`, which is `own` or its id from before `/clear`, and mails `own` what is due.
    pub fn run(
        &mut self,
        context: &Context,
        settings: &Settings,
        owner: &SessionMailbox,
        own: &SessionMailbox,
    ) -> Result<()> {
        let started = Instant::now();
        let mut ids = owner.subscriptions()?;
        ids.retain(|id| self.due.get(id).is_none_or(|&due| due <= started));
        ids.sort_by_key(|id| self.due.get(id).copied());
        for id in ids.into_iter().take_while(|_| started.elapsed() < ROUND_BUDGET) {
            let subscription = owner.subscription(&id)?;
            let asked = subscription
                .as_ref()
                .and_then(subject)
                .map(|subject| proving::context_for_watches(context, own, &[subject]));
            let context = asked.as_ref().unwrap_or(context);
            let outcome = subscription.map_or(Ok(Verdict::Done), |subscription| {
                check(context, settings, own, &id, subscription, &mut self.far_probes)
            });
            match outcome.unwrap_or(Verdict::Later(30 * HEARTBEAT)) {
                Verdict::Later(pause) => {
                    self.due.insert(id, started + pause);
                    continue;
                }
                Verdict::Tell(text) => {
                    debug!("telling {} about {id}", own.session());
                    tell(context, own, &id, &text)?;
                }
                Verdict::Done => {}
            }
            self.far_probes.remove(&id);
            owner.end_subscription(&id)?;
        }
        self.due.retain(|_, due| *due + 100 * HEARTBEAT > started);
        Ok(())
    }
}

/// The session whose words the notice for `subscription` quotes, if it quotes any.
fn subject(subscription: &Subscription) -> Option<String> {
    match subscription {
        Subscription::Idle { session, .. } => Some(session.to_string()),
        Subscription::Mail { .. } => None,
    }
}

pub(crate) fn subjects(own: &SessionMailbox) -> Vec<String> {
    let ids = own.subscriptions().unwrap_or_default();
    ids.iter().filter_map(|id| subject(&own.subscription(id).ok()??)).collect()
}

/// The key makes it one notice, even if this watcher dies before it can end the subscription.
pub(super) fn tell(context: &Context, own: &SessionMailbox, subscription: &MessageId, text: &str) -> Result<()> {
    let from = Sender { label: "ccmail".to_owned(), ..Sender::default() };
    let envelope = Envelope { kind: Kind::Notice, ..Envelope::new(own.session().clone(), from, text.as_bytes()) };
    proving::prove_own(context, own.mailbox(), &envelope, text.as_bytes())?;
    own.send(Draft { key: Some(&format!("\0notice {subscription}")), ..Draft::new(envelope, text.as_bytes()) })?;
    Ok(())
}

fn check(
    context: &Context,
    settings: &Settings,
    own: &SessionMailbox,
    id: &MessageId,
    subscription: Subscription,
    far_probes: &mut HashMap<MessageId, RestProbe>,
) -> Result<Verdict> {
    let mailbox = own.mailbox();
    match subscription {
        Subscription::Mail { at, .. } | Subscription::Idle { at, .. } if since(at) > settings.keep_for => {
            Ok(Verdict::Done)
        }
        Subscription::Mail { to, at, reachable } => {
            let Some(message) = mailbox.follow(&to, id)? else { return Ok(Verdict::Done) };
            let until_late = reachable.then(|| settings.unseen_notice_after.saturating_sub(distance(at)));
            let until_expiry =
                message.envelope.expires_at.map(|deadline| Duration::from_millis(deadline.saturating_sub(now())));
            let mut followed = Followed::new(context, mailbox, message);
            if until_late != Some(Duration::ZERO) && followed.message.status.state != State::Unconfirmed {
                followed = followed.fresh();
            }
            followed.update()?;
            let (message, state) = (&followed.message, followed.message.status.state);
            let about = || format!("Your message {id} to {}", NameBook::read(mailbox).label(&message.recipient()));
            Ok(
                if followed.has_arrived()
                    || state == State::Cancelled
                    || message.status.pruned
                    || message.status.called_off
                {
                    Verdict::Done
                } else if message.status.abandoned
                    || matches!(state, State::Expired | State::Refused | State::Unconfirmed)
                {
                    Verdict::Tell(format!("{} is {state}: {}.", about(), states::explain(message)))
                } else if until_late == Some(Duration::ZERO) {
                    let after = if at <= now() { format!(" after {}", brief(since(at))) } else { String::new() };
                    Verdict::Tell(format!(
                        "{} is still unseen{after}. It is {state}: {}. Check it with: ccmail status {id}",
                        about(),
                        states::explain(message)
                    ))
                } else {
                    let deadlines = until_late.into_iter().chain(until_expiry.filter(|left| !left.is_zero()));
                    Verdict::Later(deadlines.fold((distance(at) / 10).min(30 * HEARTBEAT), Duration::min))
                },
            )
        }
        Subscription::Idle { session, .. } => {
            let rested = if session.is_link() {
                far_probes.entry(id.clone()).or_insert_with(|| RestProbe::new(context, &session)).look(mailbox)?
            } else {
                RestProbe::new(context, &mailbox.destination(&session)?).look(mailbox)?
            };
            let text = rested.and_then(|rested| notice_of_rest(&rested, &NameBook::read(mailbox)));
            Ok(text.map_or(Verdict::Later(Duration::ZERO), Verdict::Tell))
        }
    }
}

fn notice_of_rest(Rested { id, status, unshown, halt }: &Rested, names: &NameBook) -> Option<String> {
    let state = if *status == Status::Waiting { "waiting for its human".to_owned() } else { status.to_string() };
    let mut text = format!("Session {} is {state}", names.label(id));
    if *unshown > 0 && *status != Status::Waiting {
        text += &format!(
            ", and has not been shown {}. See why with: ccmail log {}",
            count(*unshown, "message"),
            id.short()
        );
    }
    Some(halt.as_ref()?.remark(LAST_WORDS_CHARS).map_or(format!("{text}."), |remark| format!("{text}. {remark}")))
}

/// The caller's own part of the mailbox, if a notice could reach it and the targets' idleness can be told.
pub fn subscriber(context: &Context, actor: Option<&Actor>, targets: &[Target]) -> Result<SessionMailbox> {
    let mailbox = context.create_mailbox()?;
    let own = actor
        .map(|actor| mailbox.for_session(&actor.id))
        .filter(|own| matches!(own.presence(), Ok(Presence::Live(_) | Presence::Lingering(_))));
    let own = own.ok_or_else(|| {
        Failure::no("--notify-idle needs a watcher of your own to bring the notice")
            .hint("block instead with: ccmail wait SESSION")
    })?;
    for target in targets {
        if let Some((host, id)) = target.id.far() {
            far_rest::target(context, &host, id.as_str())?;
            continue;
        }
        let session = context.finder.session(None, mailbox.destination(&target.id)?.as_str());
        if session.is_none_or(|session| session.status == Status::Unknown && session.clients.is_empty()) {
            return Err(Failure::cannot_tell(format!(
                "cannot tell when {target} is idle: no agent reports its status"
            )));
        }
    }
    Ok(own)
}

/// Asks for one notice to `own` when `session` has next come to rest.
pub fn subscribe_to_rest(own: &SessionMailbox, session: &SessionId) -> Result<()> {
    proving::prove_watch(own, session.as_str())?;
    Ok(own.add_subscription(&MessageId::random(), &Subscription::Idle { session: session.clone(), at: now() })?)
}
