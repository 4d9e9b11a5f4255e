//! Sends a session notices about its own sent mail, and about the sessions that it asked `--notify-idle` to follow.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mailbox_core::internal::{Endpoint, SessionMailbox, Subscription};
use mailbox_core::time::{Millis, brief, distance, now, since};
use mailbox_core::{Mailbox, MessageId, State};

use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::Result;
use crate::notices::subscriptions::tell;
use crate::notices::watches::Watches;
use crate::sending::awaiting::Followed;
use crate::sending::states;
use crate::settings::Settings;
use crate::watch_file::Watchlist;

/// The most time that one round of checks may take, so that a long list of subscriptions cannot delay mail.
const ROUND_BUDGET: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(60);

enum Verdict {
    /// Check the subscription again after this long.
    Later(Duration),
    Done,
    /// The message is overdue and still unseen.
    Late(String),
    /// The message will not be seen, or may not have been seen.
    Failed(String),
    /// The message has been deleted, by something that did not end the subscription.
    Gone(String),
}

#[derive(Default)]
pub struct Subscriptions {
    due: HashMap<MessageId, Instant>,
}

impl Subscriptions {
    /// Checks `own`'s subscriptions, and mails `own` the notices that are due.
    /// A subscription to a session's rest is passed on to `watches`.
    pub fn run(
        &mut self,
        context: &Context,
        settings: &Settings,
        own: &SessionMailbox,
        watches: &mut Watches,
    ) -> Result<()> {
        let (started, mut ids) = (Instant::now(), own.subscriptions().ids()?);
        self.due.retain(|_, due| *due + MAX_PAUSE > started);
        ids.retain(|id| self.due.get(id).is_none_or(|&due| due <= started));
        if ids.is_empty() {
            return Ok(());
        }
        ids.sort_by_key(|id| self.due.get(id).copied());
        let (context, mailbox) = (&context.for_many_sessions(), own.mailbox().for_visits_to(ids.len())?);
        for id in ids.into_iter().take_while(|_| started.elapsed() < ROUND_BUDGET) {
            let verdict = match own.subscriptions().get(&id)? {
                Some(Subscription::Idle { session, at }) => {
                    watches.add_once(id.clone(), Watchlist::until_turn_end(&session, at));
                    Verdict::Later(MAX_PAUSE)
                }
                Some(Subscription::Mail { to, at, reachable }) => {
                    let late_after = reachable.then_some(settings.unseen_notice_after);
                    match check_mail(context, &mailbox, (&to, &id), at, late_after) {
                        // A message older than `keep_for` is expected to be pruned, so no notice is needed.
                        Ok(Verdict::Gone(_)) if since(at) > settings.keep_for => Verdict::Done,
                        Ok(Verdict::Late(text)) => {
                            tell(context, own, &format!("{id} is late"), &text)?;
                            // Keep the subscription, so that the sender still hears if the message is never seen.
                            own.subscriptions().add(&id, &Subscription::Mail { to, at, reachable: false })?;
                            Verdict::Later(Duration::ZERO)
                        }
                        verdict => verdict.unwrap_or(Verdict::Later(MAX_PAUSE)),
                    }
                }
                None => Verdict::Done,
            };
            match verdict {
                Verdict::Later(pause) => _ = self.due.insert(id, started + pause),
                // Check the subscription again: the sender may have ended it meanwhile, to cancel the message.
                Verdict::Failed(text) | Verdict::Gone(text) if own.subscriptions().get(&id)?.is_some() => {
                    tell(context, own, id.as_str(), &text)?;
                    own.subscriptions().end(&id)?;
                }
                _ => own.subscriptions().end(&id)?,
            }
        }
        Ok(())
    }
}

/// What to tell the sender of a message that was sent at `at`.
fn check_mail(
    context: &Context,
    mailbox: &Mailbox,
    (to, id): (&Endpoint, &MessageId),
    at: Millis,
    late_after: Option<Duration>,
) -> Result<Verdict> {
    let found = mailbox.follow_or_find(to, id)?;
    let about = |to: &Endpoint| format!("Your message {id} to {}", NameBook::read(mailbox).label(to));
    let Some(message) = found.filter(|message| !message.status.pruned) else {
        return Ok(Verdict::Gone(format!("{} has been deleted, and is not known to have been seen.", about(to))));
    };
    let until_late = late_after.map(|after| after.saturating_sub(distance(at)));
    let until_expiry =
        message.envelope.expires_at.map(|deadline| Duration::from_millis(deadline.saturating_sub(now())));
    let mut followed = Followed::new(context, mailbox, message);
    if until_late != Some(Duration::ZERO) && followed.message.status.state != State::Unconfirmed {
        followed = followed.fresh();
    }
    followed.update()?;
    let (message, state) = (&followed.message, followed.message.status.state);
    let (about, meaning) = (|| about(&message.recipient()), || states::explain(message));
    Ok(if followed.has_arrived() {
        Verdict::Done
    } else if followed.is_stopped() && state != State::Held && !message.status.pruned {
        Verdict::Failed(format!("{} is {state}: {}.", about(), meaning()))
    } else if until_late == Some(Duration::ZERO) {
        let after = if at <= now() { format!(" after {}", brief(since(at))) } else { String::new() };
        let check = format!("Check it with: ccmail status {id}");
        Verdict::Late(format!("{} is still unseen{after}. It is {state}: {}. {check}", about(), meaning()))
    } else {
        let deadlines = until_late.into_iter().chain(until_expiry.filter(|left| !left.is_zero()));
        Verdict::Later(deadlines.fold((distance(at) / 10).min(MAX_PAUSE), Duration::min))
    })
}
