//! One send, from the recipients as they were typed to the messages that were stored. Every front end starts here.

use std::time::Duration;

use mailbox_core::internal::{AttachedFile, Awaited, Letter, Message, Presence, SessionMailbox};
use mailbox_core::{Mailbox, MessageId};

use crate::addressing::actor::{Actor, Claim};
use crate::addressing::name_book::NameBook;
use crate::addressing::recipients;
use crate::addressing::target::Target;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::notices::bell;
use crate::notices::subscriptions::{subscribe_to_rest, subscriber};
use crate::observer::Warning;
use crate::sending::author::Author;
use crate::sending::awaiting::Followed;
use crate::sending::post::{Outcome, Post};
use crate::sending::posted::{IfUnreachable, Posted};

pub enum Recipients<'a> {
    /// The recipients as they were typed.
    /// If `first` is `None`, the first recipient is the sender of the message that is replied to.
    Typed { first: Option<&'a str>, also: &'a [String] },
    /// A session that was picked from a list.
    Picked(&'a Target),
}

impl Default for Recipients<'_> {
    fn default() -> Self {
        Recipients::Typed { first: None, also: &[] }
    }
}

impl Recipients<'_> {
    pub fn may_be_several(&self) -> bool {
        match self {
            Recipients::Typed { first, also } => !also.is_empty() || first.is_some_and(recipients::is_group),
            Recipients::Picked(_) => false,
        }
    }
}

#[derive(Default)]
pub struct SendRequest<'a> {
    pub to: Recipients<'a>,
    pub actor: Option<&'a Claim>,
    pub label: Option<&'a str>,
    /// With no body, nothing is sent, and only `notify_idle` has an effect.
    pub body: Option<&'a [u8]>,
    pub files: &'a [AttachedFile],
    /// Whether the message must start no turn.
    pub quiet: bool,
    pub re: Option<&'a MessageId>,
    pub key: Option<&'a str>,
    pub ttl: Option<Duration>,
    pub awaited: Option<Awaited>,
    pub if_unreachable: IfUnreachable,
    /// Whether the sender gets one notice when each recipient next comes to rest.
    pub notify_idle: bool,
}

/// What happens for one recipient. A front end hears of each event as it happens.
pub enum SendEvent<'a> {
    Posted(&'a Mailbox, &'a Posted),
    /// Nothing listens for the recipient, so nothing was sent to this recipient.
    Unreachable(&'a Presence),
    /// Nothing was sent to this recipient. The send goes on to the others.
    Failed(&'a Failure),
    /// Why the stored message will be held or refused, and how to lift that obstacle.
    Obstacle(String),
    /// The recipient is waiting for the sender to answer this question, and the message does not answer it.
    QuestionLeftOpen(MessageId),
    /// The sender will get the notice that `notify_idle` asks for.
    Subscribed,
}

#[derive(Default)]
pub struct SendSummary {
    pub sent: usize,
    /// The messages to wait for, if the request awaits anything.
    pub awaited: Vec<Followed>,
    /// The label of each recipient that got nothing.
    pub missed: Vec<String>,
}

/// Sends to each recipient. An error means that nothing was sent, unless the error's kind is `Unmet`.
pub fn send(
    context: &Context,
    request: &SendRequest<'_>,
    report: &mut dyn FnMut(&Target, SendEvent<'_>, &NameBook),
) -> Result<SendSummary> {
    let is_to_several = request.to.may_be_several();
    let context = &if is_to_several { context.for_many_sessions() } else { context.clone() };
    let re = request.re.map(|id| context.message(id)).transpose()?.map(|(_, message)| message);
    let actor = sender(context, request.actor, re.as_ref())?;
    let mut targets = targets(context, request, actor.as_ref(), re.as_ref())?;
    let names = NameBook::find(context);
    let subscriber: Option<SessionMailbox> =
        request.notify_idle.then(|| subscriber(context, actor.as_ref(), &targets)).transpose()?;
    let mut summary = SendSummary::default();
    let Some(body) = request.body else {
        if let Some(own) = &subscriber {
            for target in &targets {
                subscribe_to_rest(own, &target.id)?;
                report(target, SendEvent::Subscribed, &names);
            }
        }
        return Ok(summary);
    };

    let mut author = Author::new(context, actor.as_ref(), request.label, &names);
    if request.awaited == Some(Awaited::Answer) {
        author.ensure_address()?;
    }
    let &SendRequest { files, quiet, key, ttl, awaited, if_unreachable, .. } = request;
    let letter = Letter { from: author.sender.clone(), body, files, quiet, re, key, ttl, awaited };
    let mut post = Post::new(context, &author, letter, if_unreachable)?;
    // Clone the mailbox before `prepare_for_many` caches a listing of it, which would be stale by the end of a wait.
    let mailbox = post.mailbox.clone();
    if is_to_several {
        post.prepare_for_many(&targets)?;
    }
    for target in &mut targets {
        let posted = match post.send(target) {
            Ok(Outcome::Posted(posted)) => posted,
            Ok(Outcome::Unreachable(presence)) => {
                report(target, SendEvent::Unreachable(&presence), &names);
                summary.missed.push(target.label(&names));
                continue;
            }
            Err(failure) if is_to_several => {
                report(target, SendEvent::Failed(&failure), &names);
                summary.missed.push(target.label(&names));
                continue;
            }
            Err(failure) => return Err(failure),
        };
        report(target, SendEvent::Posted(&mailbox, &posted), &names);
        if let Some(obstacle) = posted.obstacle(context, &post.mailbox) {
            report(target, SendEvent::Obstacle(obstacle), &names);
        }
        if let Some(question) = post.question_left_open(&target.id) {
            report(target, SendEvent::QuestionLeftOpen(question), &names);
        }
        if target.id.is_person() {
            bell::ring_for_sender(context, &post.mailbox);
        }
        match subscriber.as_ref().map(|own| subscribe_to_rest(own, &target.id)) {
            Some(Ok(())) => report(target, SendEvent::Subscribed, &names),
            Some(Err(failure)) => context.warn(Warning::Recovered(failure)),
            None => {}
        }
        summary.sent += 1;
        if awaited.is_some() {
            summary.awaited.push(Followed::just_sent(context, &mailbox, *posted));
        }
    }
    Ok(summary)
}

/// The session that sends. A plain shell that replies to mail for `@human` is taken to be the person.
fn sender(context: &Context, claimed: Option<&Claim>, re: Option<&Message>) -> Result<Option<Actor>> {
    let replies_to_person = re.is_some_and(|original| original.envelope.to.is_person());
    Ok(Actor::find(context, claimed)?.or(replies_to_person.then(Actor::human)))
}

fn targets(
    context: &Context,
    request: &SendRequest<'_>,
    actor: Option<&Actor>,
    re: Option<&Message>,
) -> Result<Vec<Target>> {
    let (first, also) = match request.to {
        Recipients::Typed { first, also } => (first, also),
        Recipients::Picked(target) => return Ok(vec![target.clone()]),
    };
    let sender = actor.map(|actor| &actor.id);
    let first = match (first, re) {
        (None, Some(original)) => Some(recipients::sender_of(context, original, sender)?.to_string()),
        (typed, _) => typed.map(str::to_owned),
    };
    let queries: Vec<&str> = first.iter().chain(also).map(String::as_str).collect();
    recipients::resolve(context, &queries, sender, re)
}
