//! Sending, and reporting on it.

use std::time::Duration;

use ccmail::address::{Actor, Target};
use ccmail::awaiting::{self, Followed};
use ccmail::cli::ccsend::Args;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, Tint, warn};
use ccmail::post::{Author, Letter, Outcome, Post, Posted};
use ccmail::reach::{self, Reach};
use ccmail::world::World;
use mailbox_core::{Awaited, Errand, Form, Mailbox, MessageId, Presence, time};
use serde_json::json;

use crate::{body, recipients};

/// Under Claude Code's two minutes for a command.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

pub fn run(world: &World, args: &Args) -> Result<Exit> {
    let queries: Vec<&str> = args.session.iter().chain(&args.also).map(String::as_str).collect();
    let several = queries.len() > 1 || queries.iter().any(|query| recipients::is_group(query));
    if args.ask && several && !args.json {
        return Err(Failure::usage("--ask to several recipients needs --json, to say whose answer is whose"));
    }
    let awaited = args.ask.then_some(Awaited::Answer).or(args.wait.then_some(Awaited::Seen));
    let body = body::read(args)?;
    if body.is_none() && (!args.notify_idle || awaited.is_some()) {
        return Err(Failure::usage("there is no message")
            .hint("give some words, or --file PATH, or --file - for standard input"));
    }

    let actor = Actor::find(world, args.actor.as_ref())?;
    let re = args.re.as_ref().map(|id| world.message(id)).transpose()?.map(|(_, message)| message);
    let mut targets = recipients::resolve(world, &queries, actor.as_ref().map(|actor| &actor.id), re.as_ref())?;
    let subscriber = if args.notify_idle { Some(subscriber(world, actor.as_ref(), &targets)?) } else { None };
    let Some(body) = body else {
        targets.iter().try_for_each(|target| subscriber.iter().try_for_each(|own| subscribe(own, target, args)))?;
        return Ok(Exit::Done);
    };

    let label =
        args.from.clone().or_else(|| std::env::var("CCSEND_FROM").ok()).filter(|label| !label.trim().is_empty());
    let mut author = Author::new(world, actor.as_ref(), label.as_deref());
    if args.ask {
        author.ensure_address()?;
    }
    let letter = Letter { body: &body, re, key: args.key.as_deref(), ttl: args.ttl, awaited, force: args.force };
    let mut post = Post::new(world, &author, letter)?;
    let report = Report { args, mailbox: post.mailbox.clone(), body: &body };
    let (mut followed, mut missing) = (Vec::new(), Vec::new());
    for target in &mut targets {
        match post.send(target) {
            Ok(Outcome::Posted(posted)) => {
                report.posted(target, &posted);
                if let Some(Err(failure)) = subscriber.as_ref().map(|own| subscribe(own, target, args)) {
                    failure.report("ccsend");
                }
                followed.push(Followed::new(world, &report.mailbox, posted.message, posted.claim).fresh());
                continue;
            }
            Ok(Outcome::Unreachable(presence)) => report.unreachable(target, &presence),
            Err(failure) if !several => return Err(failure),
            Err(failure) => {
                report.refused(target, &failure.message);
                failure.hints.iter().for_each(|hint| warn(format!("  {hint}")));
            }
        }
        missing.push(target.to_string());
    }
    if followed.is_empty() {
        return Ok(Exit::No);
    }

    // Something was sent, so whatever fails from here on must not exit 1.
    let timeout = args.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let waited = awaited
        .map_or(Ok(Exit::Done), |awaited| awaiting::conclude(&mut followed, awaited, timeout, args.json, !several));
    if !missing.is_empty() {
        warn(format!("ccsend: not sent to {}. The others have it: do not send it to them again", missing.join(", ")));
    }
    match waited {
        Err(failure) if failure.exit != Exit::Done => Err(Failure { exit: Exit::Unmet, ..failure }),
        Ok(Exit::Done) | Err(_) if missing.is_empty() => Ok(Exit::Done),
        _ => Ok(Exit::Unmet),
    }
}

/// The caller's own slot, if a notice could reach it and the targets' idleness can be told.
fn subscriber(world: &World, actor: Option<&Actor>, targets: &[Target]) -> Result<mailbox_core::Slot> {
    let mailbox = world.create_mailbox()?;
    let own = actor
        .map(|actor| mailbox.slot(&actor.id))
        .filter(|own| matches!(own.glance(), Ok(Presence::Live(_) | Presence::Lingering(_))));
    let own = own.ok_or_else(|| {
        Failure::no("--notify-idle needs a watcher of your own to bring the notice")
            .hint("block instead with: ccmail wait SESSION")
    })?;
    for target in targets {
        let session = session_core::Roster::session(&world.machine, None, mailbox.destination(&target.id)?.as_str());
        if session.is_none_or(|session| session.status == session_core::Status::Unknown && session.clients.is_empty()) {
            return Err(Failure::cannot_tell(format!(
                "cannot tell when {target} is idle: no agent reports its status"
            )));
        }
    }
    Ok(own)
}

fn subscribe(own: &mailbox_core::Slot, target: &Target, args: &Args) -> Result<()> {
    own.add_errand(&MessageId::random(), &Errand::Idle { session: target.id.clone(), at: time::now() })?;
    let note = format!("you will get one notice when {target} is next idle, blocked or stopped");
    if args.json || args.ask {
        warn(note)
    } else {
        drop(Out::default().line(note))
    }
    Ok(())
}

/// Prints verdicts. A failure to print changes nothing about what was sent, so it is ignored.
struct Report<'a> {
    args: &'a Args,
    mailbox: Mailbox,
    body: &'a [u8],
}

impl Report<'_> {
    fn verdict(&self, tint: Tint, verdict: &str, rest: &str) {
        // An ask's standard output is its answer and nothing else.
        if self.args.ask || self.args.json {
            warn(format!("{verdict}{rest}"))
        } else {
            drop(Out::default().tinted(tint, verdict, rest))
        }
    }

    fn posted(&self, target: &Target, posted: &Posted) {
        let (id, state) = (posted.message.id(), posted.message.status.state);

        let holder = match &posted.presence {
            Presence::Live(holder) | Presence::Lingering(holder) => Some(holder),
            _ => None,
        };
        let whole = holder.is_some_and(|holder| holder.channel == "json")
            || posted.form(&self.mailbox, self.body) == Form::Whole;
        let form = if whole { "inline" } else { "preview" };
        if self.args.json {
            if !self.args.wait && !self.args.ask {
                let mut line = awaiting::to_json(&self.mailbox, &posted.message);
                let more = json!({"reach": posted.reach.to_string(), "form": form, "receipts": holder.map(|h| h.receipts), "repeated": posted.repeated});
                line.as_object_mut()
                    .into_iter()
                    .for_each(|line| line.extend(more.as_object().cloned().unwrap_or_default()));
                let _ = Out::default().json(&line);
            }
            return;
        }
        if posted.repeated {
            // A name may have passed to another session since.
            let to = &posted.message.envelope.to;
            let target = if *to == target.id { target } else { &Target::of(to.clone()) };
            return self.verdict(
                Tint::Green,
                "✓ accepted",
                &format!(" earlier for {target} as {id}, now {state}. Same --key, so nothing was sent again"),
            );
        }
        match &posted.question {
            Some((_, true)) => {
                return self.verdict(
                    Tint::Green,
                    "✓ accepted",
                    &format!(" for {target} as {id}: its --ask is waiting for this"),
                );
            }
            Some((question, false)) if posted.reach == Reach::None => {
                let rest = format!(
                    " for {target} as {id}: its --ask has ended, so it is kept for: ccmail status {question} --answer"
                );
                return self.verdict(Tint::Yellow, "⏸ queued", &rest);
            }
            _ => {}
        }
        let mut rest = format!(" for {target} as {id}, {}", if form == "inline" { form } else { "as a preview" });
        if posted.message.envelope.formerly_to.is_some() {
            rest += ", forwarded there after /clear";
        }
        match posted.reach {
            Reach::None => {
                return self.verdict(
                    Tint::Yellow,
                    "⏸ queued",
                    &format!("{rest}: {}. It waits for the next watcher", reach::explain(&posted.presence)),
                );
            }
            Reach::NextTurn => rest += ", next-turn: it waits until that session next looks",
            Reach::Live => {}
        }
        rest += &match holder {
            Some(holder) if !holder.receipts => ". No receipt is possible there: handed is final".to_owned(),
            _ if self.args.wait || self.args.ask => String::new(),
            _ => format!(". Not seen yet: ccmail status {id}"),
        };
        self.verdict(Tint::Green, "✓ accepted", &rest);
    }

    fn unreachable(&self, target: &Target, presence: &Presence) {
        self.refused(target, &reach::explain(presence));
        warn(format!("  queue it with --force, or see how it arms itself: ccsend {} --arm", target.id.short()));
    }

    fn refused(&self, target: &Target, reason: &str) {
        self.verdict(Tint::Magenta, "✗ not delivered", &format!(" to {target}: {reason}"));
        if self.args.json {
            let _ = Out::default()
                .json(&json!({"id": null, "to": target.id, "state": "not_delivered", "path": null, "reason": reason}));
        }
    }
}
