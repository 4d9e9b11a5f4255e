//! Printing the result of a send for each recipient, with its warnings.

use ccmail::cli::ccsend::SendArgs;
use ccmail::hints::warn_of_hints;
use ccmail::output::{Out, Tint, warn};
use ccmail::results::mail::{NotSent, NotSentLine, SentLine, ShownAs, StateLine};
use engine::addressing::name_book::NameBook;
use engine::addressing::reach;
use engine::addressing::target::Target;
use engine::reachability::Reach;
use engine::sending::posted::{Posted, Question};
use engine::sending::send::{SendEvent, SendRequest};
use mailbox_core::Mailbox;
use mailbox_core::internal::{Form, Presence};

/// Prints what happened to a send. A failure to print changes nothing about what was sent, so it is ignored.
pub struct Report<'a> {
    pub args: &'a SendArgs,
    pub request: &'a SendRequest<'a>,
    pub names: &'a NameBook,
}

impl Report<'_> {
    pub fn print(&self, target: &Target, event: SendEvent<'_>) {
        let label = || target.label(self.names);
        match event {
            SendEvent::Posted(mailbox, posted) => self.posted(mailbox, target, posted),
            SendEvent::Unreachable(presence) => self.unreachable(target, presence),
            SendEvent::Failed(failure) => {
                self.refused(target, &failure.message);
                warn_of_hints(failure);
            }
            SendEvent::Obstacle(obstacle) => warn(obstacle),
            SendEvent::QuestionLeftOpen(question) => {
                warn(format!("warning: {} is waiting for your answer to {question}, and this is none", label()));
                warn(format!("  answer with: ccsend --re {question} '...'"));
            }
            SendEvent::Subscribed => {
                let note = format!("you will get one notice when {} is next idle, blocked or stopped", label());
                if self.args.json || self.args.ask { warn(note) } else { drop(Out::for_verdict().line(note)) }
            }
        }
    }

    fn verdict(&self, tint: Tint, verdict: &str, rest: &str) {
        // With `--ask`, standard output holds only the answer, and with `--json`, only JSON.
        if self.args.ask || self.args.json {
            warn(format!("{verdict}{rest}"))
        } else {
            drop(Out::for_verdict().tinted(tint, verdict, rest))
        }
    }

    fn posted(&self, mailbox: &Mailbox, target: &Target, posted: &Posted) {
        let (id, state) = (posted.message.id(), posted.message.status.state);
        let (holder, envelope) = (posted.holder(), &posted.message.envelope);
        // Use the stored recipient. If `--key` repeats an earlier send, the name may have a new holder by now.
        let recipient = posted.message.recipient();
        let to = if recipient == target.id { target.label(self.names) } else { self.names.label(&recipient) };
        let is_whole = posted.form(mailbox, self.request.body.unwrap_or_default()) == Form::Whole;

        if self.args.json {
            if !self.args.wait && !self.args.ask {
                let line = SentLine {
                    message: StateLine::of(mailbox, &posted.message, self.names),
                    reach: posted.reach,
                    form: if is_whole { ShownAs::Inline } else { ShownAs::Preview },
                    receipts: holder.map(|holder| holder.receipts),
                    repeated: posted.repeated,
                };
                let _ = Out::for_verdict().json(&line);
            }
            return;
        }
        if posted.repeated {
            return self.verdict(
                Tint::Green,
                "✓ accepted",
                &format!(" earlier for {to} as {id}, now {state}. Same --key, so nothing was sent again"),
            );
        }
        if let Presence::OutOfTouch(why) = &posted.presence {
            return self.verdict(
                Tint::Yellow,
                "⏸ queued",
                &format!(" for {to} as {id}, until the link is back: {why}"),
            );
        }
        match &posted.question {
            Some(Question::Awaited) => {
                return self.verdict(
                    Tint::Green,
                    "✓ accepted",
                    &format!(" for {to} as {id}: its --ask is waiting for this"),
                );
            }
            Some(Question::Left(question)) if posted.reach == Reach::None => {
                let rest = format!(
                    " for {to} as {id}: its --ask has ended, so it is kept for: ccmail status {question} --answer"
                );
                return self.verdict(Tint::Yellow, "⏸ queued", &rest);
            }
            _ => {}
        }
        let mut rest = format!(" for {to} as {id}, {}", if is_whole { "inline" } else { "as a preview" });
        if posted.message.envelope.formerly_to.is_some() {
            rest += ", forwarded to where that conversation goes on";
        }
        if !is_whole && self.request.files.is_empty() {
            warn("note: a long message costs its reader a request for each 6 KB. Send a log or a diff with --attach");
        }
        match posted.reach {
            Reach::None if target.id.located().1.is_person() => {
                let rest = format!(" for {to} as {id}: it waits for the person's ccmail inbox or ccmail top");
                return self.verdict(Tint::Yellow, "⏸ queued", &rest);
            }
            Reach::None => {
                return self.verdict(
                    Tint::Yellow,
                    "⏸ queued",
                    &format!("{rest}: {}. It waits for the next watcher", reach::explain(&posted.presence)),
                );
            }
            _ if envelope.quiet => rest += ", quiet: it waits for a turn that runs anyway, or for other mail",
            Reach::NextTurn => rest += ", next-turn: it waits until that session next looks",
            Reach::Live => {}
        }
        rest += &match holder {
            Some(holder) if !holder.receipts => ". No receipt is possible there: handed is final".to_owned(),
            _ if self.args.wait || self.args.ask || envelope.quiet => String::new(),
            _ => format!(". Not seen yet: ccmail status {id}"),
        };
        self.verdict(Tint::Green, "✓ accepted", &rest);
    }

    fn unreachable(&self, target: &Target, presence: &Presence) {
        self.refused(target, &reach::explain(presence));
        warn(match (target.id.far(), presence) {
            (_, Presence::OutOfTouch(_)) => "  queue it with --force, or see the fix with: ccmail link".to_owned(),
            (Some((host, id)), _) => format!("  queue it with --force, or run on {host}: ccsend {} --arm", id.short()),
            (None, _) => {
                format!("  queue it with --force, or see how it arms itself: ccsend {} --arm", target.id.short())
            }
        });
    }

    fn refused(&self, target: &Target, reason: &str) {
        self.verdict(Tint::Magenta, "✗ not delivered", &format!(" to {}: {reason}", target.label(self.names)));
        if self.args.json {
            let (host, to) = target.id.located();
            let line =
                NotSentLine { id: (), to, state: NotSent::NotDelivered, path: (), reason: reason.to_owned(), host };
            let _ = Out::for_verdict().json(&line);
        }
    }
}
