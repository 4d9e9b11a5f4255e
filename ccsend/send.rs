//! Running a send: the flags become the engine's request, and the engine's summary becomes the exit code.

use std::time::Duration;

use ccmail::cli::ccsend::SendArgs;
use ccmail::exit::Exit;
use ccmail::outcomes::{OutcomeStyle, conclude};
use ccmail::output::warn;
use engine::context::Context;
use engine::failure::{Failure, FailureKind, Result};
use engine::sending::posted::IfUnreachable;
use engine::sending::send::{Recipients, SendRequest, SendSummary, send};
use mailbox_core::internal::Awaited;

use crate::body;
use crate::report::Report;

/// The default wait stays under the two minutes that an agent's shell tool usually gives a command.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

pub fn run(context: &Context, args: &SendArgs) -> Result<Exit> {
    let to = Recipients::Typed { first: args.session.as_deref(), also: &args.also };
    if args.ask && to.may_be_several() && !args.json {
        return Err(Failure::usage("--ask to several recipients needs --json, to say whose answer is whose"));
    }
    let awaited = args.ask.then_some(Awaited::Answer).or(args.wait.then_some(Awaited::Seen));
    let (body, files) = body::with_attachments(args)?;
    if body.is_none() && (!args.notify_idle || awaited.is_some()) {
        return Err(Failure::usage("there is no message")
            .hint("give some words, or --file PATH, or --file - for standard input"));
    }

    let label =
        args.from.clone().or_else(|| std::env::var("CCSEND_FROM").ok()).filter(|label| !label.trim().is_empty());
    let request = SendRequest {
        to,
        actor: args.actor.as_ref(),
        label: label.as_deref(),
        body: body.as_deref(),
        files: &files,
        quiet: args.no_wake,
        re: args.re.as_ref(),
        key: args.key.as_deref(),
        ttl: args.ttl,
        awaited,
        if_unreachable: if args.force { IfUnreachable::Queue } else { IfUnreachable::Refuse },
        notify_idle: args.notify_idle,
    };
    let SendSummary { sent, awaited: followed, missed } = send(context, &request, &mut |target, event, names| {
        Report { args, request: &request, names }.print(target, event);
    })?;
    if sent == 0 {
        return Ok(if missed.is_empty() { Exit::Done } else { Exit::No });
    }

    // Exit code 1 means that nothing was sent, so no failure from here on may exit 1.
    let timeout = args.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let style = if args.json { OutcomeStyle::Json } else { OutcomeStyle::Bare };
    let waited = awaited.map_or(Ok(Exit::Done), |awaited| conclude(context, followed, awaited, timeout, style));
    if !missed.is_empty() {
        warn(format!("ccsend: not sent to {}. The others have it: do not send it to them again", missed.join(", ")));
    }
    match waited {
        Err(failure) if failure.kind != FailureKind::ReaderGone => Err(failure.into_unmet()),
        Ok(Exit::Done) | Err(_) if missed.is_empty() => Ok(Exit::Done),
        _ => Ok(Exit::Unmet),
    }
}
