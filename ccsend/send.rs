//! Sending.

use std::time::Duration;

use ccmail::cli::ccsend::SendArgs;
use ccmail::exit::{Exit, report_failure};
use ccmail::hints::warn_of_hints;
use ccmail::outcomes::{OutcomeStyle, conclude};
use ccmail::output::{Out, warn};
use engine::addressing::actor::Actor;
use engine::addressing::name_book::NameBook;
use engine::addressing::recipients;
use engine::addressing::target::Target;
use engine::context::Context;
use engine::failure::{Failure, FailureKind, Result};
use engine::notices::bell;
use engine::notices::subscriptions::{self, subscribe_to_rest};
use engine::sending::author::Author;
use engine::sending::awaiting::Followed;
use engine::sending::post::{Letter, Outcome, Post, Posted};
use mailbox_core::internal::{Awaited, Message, SessionMailbox};

use crate::body;
use crate::report::Report;

/// Under the two minutes that an agent's shell tool usually gives a command.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

pub fn run(context: &Context, args: &SendArgs) -> Result<Exit> {
    let several = !args.also.is_empty() || args.session.as_deref().is_some_and(recipients::is_group);
    if args.ask && several && !args.json {
        return Err(Failure::usage("--ask to several recipients needs --json, to say whose answer is whose"));
    }
    let awaited = args.ask.then_some(Awaited::Answer).or(args.wait.then_some(Awaited::Seen));
    let (body, files) = body::with_attachments(args)?;
    if body.is_none() && (!args.notify_idle || awaited.is_some()) {
        return Err(Failure::usage("there is no message")
            .hint("give some words, or --file PATH, or --file - for standard input"));
    }

    let context = &if several { context.for_many_sessions() } else { context.clone() };
    let re = args.re.as_ref().map(|id| context.message(id)).transpose()?.map(|(_, message)| message);
    // Whoever answers the person's mail from a plain shell is that person.
    let is_to_human = re.as_ref().is_some_and(|re| re.envelope.to.is_human());
    let actor = Actor::find(context, args.actor.as_ref())?.or(is_to_human.then(Actor::human));
    let (mut targets, names) = (targets(context, args, actor.as_ref(), re.as_ref())?, NameBook::find(context));
    let subscriber =
        if args.notify_idle { Some(subscriptions::subscriber(context, actor.as_ref(), &targets)?) } else { None };
    let Some(body) = body else {
        targets
            .iter()
            .try_for_each(|target| subscriber.iter().try_for_each(|own| subscribe(own, target, args, &names)))?;
        return Ok(Exit::Done);
    };

    let label =
        args.from.clone().or_else(|| std::env::var("CCSEND_FROM").ok()).filter(|label| !label.trim().is_empty());
    let mut author = Author::new(context, actor.as_ref(), label.as_deref(), &names);
    if args.ask {
        author.ensure_address()?;
    }
    let letter = Letter {
        body: &body,
        files: &files,
        quiet: args.no_wake,
        re,
        key: args.key.as_deref(),
        ttl: args.ttl,
        awaited,
        force: args.force,
    };
    let mut post = Post::new(context, &author, letter)?;
    let report = Report { args, mailbox: post.mailbox.clone(), body: &body, files: &files, names: &names };
    if several {
        post.prepare_for_many(&targets)?;
    }
    let (mut followed, mut missing) = (Vec::new(), Vec::new());
    for target in &mut targets {
        match post.send(target) {
            Ok(Outcome::Posted(posted)) => {
                report.posted(target, &posted);
                warn_of_surprises(context, &post, target, &posted, &names);
                if target.id.is_human() {
                    bell::ring_for_sender(context, &post.mailbox);
                }
                if let Some(Err(failure)) = subscriber.as_ref().map(|own| subscribe(own, target, args, &names)) {
                    report_failure("ccsend", &failure);
                }
                let mut one = Followed::new(context, &report.mailbox, posted.message).fresh();
                (one.claim, one.pin) = (posted.claim, posted.pin);
                followed.push(one);
                continue;
            }
            Ok(Outcome::Unreachable(presence)) => report.unreachable(target, &presence),
            Err(failure) if !several => return Err(failure),
            Err(failure) => {
                report.refused(target, &failure.message);
                warn_of_hints(&failure);
            }
        }
        missing.push(target.label(&names));
    }
    if followed.is_empty() {
        return Ok(Exit::No);
    }

    // Something was sent, so whatever fails from here on must not exit 1.
    let timeout = args.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let style = if args.json { OutcomeStyle::Json } else { OutcomeStyle::Bare };
    let waited = awaited.map_or(Ok(Exit::Done), |awaited| conclude(context, followed, awaited, timeout, style));
    if !missing.is_empty() {
        warn(format!("ccsend: not sent to {}. The others have it: do not send it to them again", missing.join(", ")));
    }
    match waited {
        Err(failure) if failure.kind != FailureKind::ReaderGone => Err(failure.into_unmet()),
        Ok(Exit::Done) | Err(_) if missing.is_empty() => Ok(Exit::Done),
        _ => Ok(Exit::Unmet),
    }
}

fn targets(context: &Context, args: &SendArgs, actor: Option<&Actor>, re: Option<&Message>) -> Result<Vec<Target>> {
    let sender = actor.map(|actor| &actor.id);
    let first = match (&args.session, re) {
        (None, Some(re)) => Some(recipients::sender_of(context, re, sender)?.to_string()),
        (session, _) => session.clone(),
    };
    let queries: Vec<&str> = first.iter().chain(&args.also).map(String::as_str).collect();
    recipients::resolve(context, &queries, sender, re)
}

fn warn_of_surprises(context: &Context, post: &Post<'_>, target: &Target, posted: &Posted, names: &NameBook) {
    if let Some(obstacle) = posted.obstacle(context, &post.mailbox) {
        warn(obstacle);
    }
    if let Some(question) = post.question_left_open(&target.id) {
        warn(format!("warning: {} is waiting for your answer to {question}, and this is none", target.label(names)));
        warn(format!("  answer with: ccsend --re {question} '...'"));
    }
}

fn subscribe(own: &SessionMailbox, target: &Target, args: &SendArgs, names: &NameBook) -> Result<()> {
    subscribe_to_rest(own, &target.id)?;
    let note = format!("you will get one notice when {} is next idle, blocked or stopped", target.label(names));
    if args.json || args.ask {
        warn(note)
    } else {
        drop(Out::for_verdict().line(note))
    }
    Ok(())
}
