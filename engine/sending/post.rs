//! Sends a letter (the content and options of one send) to one recipient at a time: checks reachability, stores the
//! message, and updates related records.

use std::time::{Duration, Instant};

use mailbox_core::evidence::hash;
use mailbox_core::internal::{
    Awaited, Broadcast, Destination, Draft, Endpoint, Envelope, FarRoute, Host, Letter, Message, MessageStatus,
    Presence, RecordEvent, ReplyKind, SendId, Subscription,
};
use mailbox_core::time::{Millis, brief, now};
use mailbox_core::{Mailbox, MessageId, text};

use crate::addressing::target::Target;
use crate::addressing::{far_sessions, forwarding, reach, recipients};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::requests::Found;
use crate::platform::allow_many_open_files;
use crate::powers::proving;
use crate::reachability::Reach;
use crate::receipts::recipient::Recipient;
use crate::sending::answers::can_answer;
use crate::sending::author::Author;
use crate::sending::loop_guard;
use crate::sending::posted::{IfUnreachable, Posted, Question};

pub enum Outcome {
    Posted(Box<Posted>),
    /// Nothing is listening, and nothing was sent.
    Unreachable(Presence),
}

#[derive(Default)]
struct Reply {
    /// Whether the reply goes to the original's sender. Such a reply is queued even if nothing listens for that sender.
    to_asker: bool,
    /// Whether the reply makes the original `answered`.
    is_answer: bool,
    question: Option<Question>,
}

/// The host and the route for a `target` on another host. `found` is what that host said about the target.
fn far_route(target: &Target, found: Option<&Found>) -> Option<(Host, FarRoute)> {
    let ((host, to), former_ids) = (target.id.far()?, found?.former_ids.clone());
    Some((host, FarRoute { to, name: target.name.clone(), answers: false, former_ids }))
}

pub struct Post<'a> {
    context: &'a Context,
    pub mailbox: Mailbox,
    author: &'a Author,
    letter: Letter<'a>,
    if_unreachable: IfUnreachable,
    hops: u32,
    looping: bool,
    allowance: Option<(usize, Duration)>,
    heartbeat_deadline: Instant,
    /// The id and the time that the copies of a send to several recipients share.
    shared: Option<(SendId, Millis)>,
}

impl<'a> Post<'a> {
    /// Prepares to send one letter to any number of sessions. Fails if the loop guard refuses the letter.
    pub fn new(
        context: &'a Context,
        author: &'a Author,
        letter: Letter<'a>,
        if_unreachable: IfUnreachable,
    ) -> Result<Post<'a>> {
        let mailbox = context.create_mailbox()?;
        let mut post = Post {
            context,
            mailbox,
            author,
            letter,
            if_unreachable,
            hops: 0,
            looping: false,
            allowance: None,
            heartbeat_deadline: mailbox_core::internal::heartbeat_deadline(),
            shared: None,
        };
        if let Some(session) = author.session() {
            let settings = context.settings()?;
            post.hops = loop_guard::next_hop(&post.mailbox.for_session(session), author.transcript.as_ref());
            post.looping = post.hops >= settings.loop_note_hops;
            post.allowance = Some((settings.rate_messages as usize, settings.rate_period));
            if post.hops >= settings.loop_refuse_hops {
                return Err(Failure::no(format!(
                    "refused as a loop: this would be message {} in a chain with no human and no work in it",
                    post.hops
                ))
                .hint("stop replying, and tell your user")
                .hint(format!(
                    "the limit is loop_refuse_hops = {} in {}",
                    settings.loop_refuse_hops,
                    context.settings_path().display()
                )));
            }
        }
        Ok(post)
    }

    /// Gets ready for a send to each of `targets`.
    pub fn prepare_for_many(&mut self, targets: &[Target]) -> Result<()> {
        allow_many_open_files();
        self.mailbox = self.mailbox.surveyed()?;
        // With an idempotency key, the shared id is derived and not random. A retry that reaches the recipients that
        // the first try missed is then part of the same send.
        let of_key = |key| {
            let sender = self.letter.from.id.as_ref().map_or("", Endpoint::as_str);
            let body = hash(&text::decode(self.letter.body));
            SendId::derived(&format!("{key} {body} {sender} {:?}", recipients::as_addressed(targets)))
        };
        let shared = self.letter.key.map_or_else(SendId::random, of_key);
        for target in targets.iter().filter(|target| !target.id.is_link()) {
            let recipient = self.mailbox.for_session(&target.id);
            if self.if_unreachable == IfUnreachable::Queue || recipient.is_known() {
                // Ignore an error here. The send to this recipient will report what is wrong with the folder.
                let _ = recipient.intake().note_addressed(&shared);
            }
        }
        self.shared = Some((shared, now()));
        Ok(())
    }

    /// Updates `target` to the id that gets its mail on this machine now. Returns the id before any forward, and how
    /// the target can be reached.
    fn locate(&self, target: &mut Target) -> Result<(Endpoint, Reach, Presence)> {
        let holder = target.name.as_ref().map(|name| self.mailbox.holder_of(name)).transpose()?.flatten();
        let asked = holder.unwrap_or_else(|| target.id.clone());
        target.id = forwarding::destination(self.context, &self.mailbox, &asked)?;
        let (mut reach, mut presence) = self.look(&target.id)?;
        if reach != Reach::Live && forwarding::follow_transcript(self.context, &self.mailbox, &target.id)? {
            target.id = forwarding::destination(self.context, &self.mailbox, &asked)?;
            (reach, presence) = self.look(&target.id)?;
        }
        // Right after `/clear`, the watcher has not moved to the new id yet, so wait for the watcher.
        while asked != target.id
            && forwarding::is_changing_over(&self.mailbox.for_session(&asked))
            && reach == Reach::None
            && Instant::now() < self.heartbeat_deadline
        {
            std::thread::sleep(Duration::from_millis(20));
            self.context.finder.forget_lookups();
            (reach, presence) = self.look(&target.id)?;
        }
        Ok((asked, reach, presence))
    }

    fn look(&self, id: &Endpoint) -> Result<(Reach, Presence)> {
        reach::reach(self.context, &self.mailbox.for_session(id), self.heartbeat_deadline)
    }

    /// For a `target` on another host, what that host says about the target. `None` for a local target.
    fn inquire(&self, target: &mut Target) -> Result<Option<Found>> {
        let Some((host, id)) = target.id.far() else { return Ok(None) };
        let ask = || far_sessions::inquire(self.context, &host, id, self.letter.re.as_ref().map(Message::id));
        let found = target.far.take().map_or_else(ask, |found| Ok(*found))?;
        match &found.refusal {
            Some(why) if !self.is_retry(target, Some(&found)) => Err(Failure::no(format!("{host} says: {why}"))),
            _ => Ok(Some(found)),
        }
    }

    /// Whether the letter's idempotency key has been used for `target` before.
    fn is_retry(&self, target: &Target, far: Option<&Found>) -> bool {
        let earlier = |key| match far_route(target, far) {
            Some((host, route)) => self.mailbox.sent_far_under(&host, &route, key),
            None => self.mailbox.for_session(&target.id).keys().sent_under(key, target.name.as_ref()),
        };
        self.letter.key.is_some_and(|key| matches!(earlier(key), Ok(Some(_))))
    }

    /// Sends the letter to `target`. If the target's mail is forwarded, `target` is updated to the new id.
    pub fn send(&mut self, target: &mut Target) -> Result<Outcome> {
        let far = self.inquire(target)?;
        let (asked, mut reach, mut presence) = match &far {
            Some(found) => (target.id.clone(), found.reach, found.presence.clone()),
            None => self.locate(target)?,
        };
        let (session_mailbox, letter) = (self.mailbox.for_session(&target.id), &self.letter);
        let Reply { to_asker, is_answer, question } = self.judge_reply(&target.id, far.as_ref());
        if matches!(question, Some(Question::Awaited)) {
            reach = Reach::Live;
        }
        let is_for_person = target.id.located().1.is_person() && !matches!(presence, Presence::OutOfTouch(_));
        let may_wait = self.if_unreachable == IfUnreachable::Queue || to_asker || is_for_person;
        if reach == Reach::None && !may_wait && !self.is_retry(target, far.as_ref()) {
            return Ok(Outcome::Unreachable(presence));
        }

        let destination = Destination { addressed: asked, to: target.id.clone(), name: target.name.clone() };
        let mut envelope = Envelope {
            hops: self.hops,
            looping: self.looping,
            far: far_route(target, far.as_ref()).map(|(_, route)| FarRoute { answers: is_answer, ..route }),
            ..self.mailbox.envelope_for(letter, destination)
        };
        if let Some((id, sent_at)) = self.shared.clone() {
            envelope.sent_at = sent_at;
            match target.group {
                Some(group) => envelope.broadcast = Some(Broadcast { id, group }),
                None => envelope.copy_of = Some(id),
            }
        }
        proving::prove_sending(self.context, &self.mailbox, &presence, &mut envelope, (letter.body, letter.files))?;
        let own = self.letter.from.id.as_ref().map(|id| self.mailbox.for_session(id));
        let claim_for = |id| match &own {
            Some(own) if letter.awaited == Some(Awaited::Answer) => own.questions().claim_answer(id).map(Some),
            _ => Ok(None),
        };
        let id = envelope.id.clone();
        let mut claim = claim_for(&id)?;
        if let Some(own) = &own
            && claim.is_some()
        {
            // Ignore an error. This note of an open question serves only to warn a replier who leaves out `--re`, and
            // to detect two sessions that each wait for the other.
            let _ = own.questions().note(&target.id, &id);
        }
        let mut sent = session_mailbox
            .intake()
            .send(Draft {
                envelope,
                body: letter.body,
                files: letter.files,
                key: letter.key,
                allowance: self.allowance,
            })
            .map_err(|error| self.explain(error, target))?;

        // The message is committed. No later error may be returned, because an error means "nothing was sent".
        let stored_with = sent.message.envelope.to.clone();
        let pin = letter.awaited.and_then(|_| self.mailbox.for_session(&stored_with).bodies().pin(&id));
        let _ = self.mailbox.follow_name(&mut sent.message);
        if sent.message.envelope.to != stored_with {
            target.id = sent.message.envelope.to.clone();
            (reach, presence) = self.look(&target.id).unwrap_or((reach, presence));
        }
        if sent.repeated {
            claim = claim_for(sent.message.id()).unwrap_or(None);
        } else if let Some(own) = &own
            && self.author.session().is_some()
            && !letter.quiet
        {
            let _ = own.subscriptions().add(
                &id,
                &Subscription::Mail {
                    to: sent.message.envelope.to.clone(),
                    at: now(),
                    reachable: reach != Reach::None,
                },
            );
        }
        if is_answer {
            self.mark_answered(&sent.message);
        }
        Ok(Outcome::Posted(Box::new(Posted {
            message: sent.message,
            reach,
            presence,
            repeated: sent.repeated,
            question,
            claim,
            pin,
            far_obstacle: far.and_then(|found| found.obstacle),
        })))
    }

    /// If the letter has no `--re`, the question that `recipient` is waiting for this sender to answer.
    pub fn question_left_open(&self, recipient: &Endpoint) -> Option<MessageId> {
        // A plain shell is taken to be the person at this machine.
        let asked = self.letter.from.id.clone().unwrap_or(Endpoint::Person);
        if self.letter.re.is_none() { self.mailbox.for_session(recipient).questions().open_to(&asked) } else { None }
    }

    /// Decides from the letter's `--re` whether a send to `recipient` goes to the asker, and whether it is the answer.
    fn judge_reply(&self, recipient: &Endpoint, far: Option<&Found>) -> Reply {
        let Some(original) = &self.letter.re else { return Reply::default() };
        let kind = self.mailbox.judge_reply(&self.letter.from, recipient, original);
        let to_asker = kind != ReplyKind::ToThirdParty;
        if !can_answer(self.context, kind, original) {
            return Reply { to_asker, ..Reply::default() };
        }
        let was_asked = original.envelope.awaited == Some(Awaited::Answer);
        let question = was_asked.then(|| {
            let is_awaited = far.map_or_else(|| self.mailbox.is_awaited(original), |found| found.is_awaited);
            if is_awaited { Question::Awaited } else { Question::Left(original.id().clone()) }
        });
        // A reply with no sender address could be from anybody. It counts as the answer of the script that was asked
        // only if the original was an `--ask`, and the script may have been shown the original.
        let is_answer = kind == ReplyKind::Answer || (was_asked && original.status.may_have_shown_text());
        Reply { to_asker, is_answer, question }
    }

    /// Records `answer` on the question. `answered` is a final state, which would stop delivery, so if the recipient
    /// has yet to read some of the question, the record only notes that a reply came.
    fn mark_answered(&mut self, answer: &Message) {
        let Some(question) = &mut self.letter.re else { return };
        let (session_mailbox, by) = (self.mailbox.for_session(&question.envelope.to), answer.id().clone());
        // Whether the record can be trusted to show that the question is unread. It can if an agent replies, or if the
        // question went to `@human`, even if a script replies for the person. It cannot for a script's mail, which a
        // person may read from a plain shell without leaving a record.
        let is_recorded = self.author.session().is_some() || question.envelope.to.is_person();
        let is_unread = |status: &MessageStatus| status.has_unread_text() || (is_recorded && status.is_withdrawable());
        if is_unread(&question.status) {
            let mut recipient = Recipient::new(self.context, session_mailbox.session(), None);
            let _ = recipient.record_receipts(&session_mailbox, std::slice::from_mut(question));
        }
        let event =
            if is_unread(&question.status) { RecordEvent::Replied { by } } else { RecordEvent::Answered { by } };
        let _ = session_mailbox.records().append(question, event);
    }

    fn explain(&self, error: mailbox_core::Error, target: &Target) -> Failure {
        match (error, self.allowance) {
            (mailbox_core::Error::TooOften { retry_in }, Some((count, period))) => {
                Failure::no(format!("refused: you have sent {target} {count} messages in {}", brief(period)))
                    .hint(format!("wait {}, and put what is left into one message", brief(retry_in)))
                    .hint(format!(
                        "the limit is rate_messages per rate_period in {}",
                        self.context.settings_path().display()
                    ))
            }
            (error, _) => error.into(),
        }
    }
}
