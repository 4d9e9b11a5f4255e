//! Sending: who it is from, whether the recipient can be reached, and what a send leaves behind.

use std::time::{Duration, Instant};

use mailbox_core::frame::{self, Frame};
use mailbox_core::time::{brief, now};
use mailbox_core::{
    AnswerClaim, Awaited, Draft, Envelope, Errand, Event, Form, Mailbox, Message, MessageId, Presence, Sender,
    SessionId, text,
};
use session_core::Source;

use crate::address::{Actor, Target};
use crate::failure::{Failure, Result};
use crate::guard;
use crate::reach::{self, Reach};
use crate::world::World;

/// The sender of a command's messages.
pub struct Author {
    pub sender: Sender,
    transcript: Option<Source>,
}

impl Author {
    pub fn new(world: &World, actor: Option<&Actor>, label: Option<&str>) -> Author {
        let session = actor.and_then(|actor| actor.session.as_ref());
        let transcript = session.and_then(|caller| caller.transcript(&world.machine));
        let own = || match (actor, session) {
            (_, Some(caller)) => caller.title(&world.machine, &world.cache(), transcript.as_ref()),
            (Some(_), None) => None,
            (None, None) => Some(user_name()),
        };
        let label = frame::label(&label.map(str::to_owned).or_else(own).unwrap_or_default());
        Author {
            sender: Sender {
                id: actor.map(|actor| actor.id.clone()),
                label,
                agent: session.map(|caller| caller.agent.to_string()),
            },
            transcript,
        }
    }

    /// Gives a plain shell an address of its own, so that it can be answered.
    pub fn ensure_address(&mut self) -> Result<()> {
        if self.sender.id.is_none() {
            self.sender.id = Some(format!("shell-{}", MessageId::random()).parse()?);
        }
        Ok(())
    }

    fn session(&self) -> Option<&SessionId> {
        self.sender.id.as_ref().filter(|_| self.sender.agent.is_some())
    }
}

fn user_name() -> String {
    let from_passwd = || {
        let (passwd, uid) =
            (std::fs::read_to_string("/etc/passwd").ok()?, rustix::process::getuid().as_raw().to_string());
        passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid))?.split(':').next().map(str::to_owned)
    };
    let set = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    set("USER").or_else(|| set("LOGNAME")).or_else(from_passwd).unwrap_or_else(|| "a shell".to_owned())
}

#[derive(Default)]
pub struct Letter<'a> {
    pub body: &'a [u8],
    /// The message that this one answers.
    pub re: Option<Message>,
    pub key: Option<&'a str>,
    pub ttl: Option<Duration>,
    pub awaited: Option<Awaited>,
    /// Queue it even if nothing is listening.
    pub force: bool,
}

pub enum Outcome {
    Posted(Box<Posted>),
    /// Nothing is listening, and nothing was sent.
    Unreachable(Presence),
}

pub struct Posted {
    pub message: Message,
    pub reach: Reach,
    pub presence: Presence,
    /// Whether an earlier send had the same key, so that this one sent nothing.
    pub repeated: bool,
    /// The question that it answers, if that was sent with `--ask`, and whether that command still waits.
    pub question: Option<(MessageId, bool)>,
    pub claim: Option<AnswerClaim>,
}

impl Posted {
    /// The form in which a framing channel is going to show it.
    pub fn form(&self, mailbox: &Mailbox, body: &[u8]) -> Form {
        let envelope = &self.message.envelope;
        // Enough of a long body to overflow any event, in any encoding.
        let (text, path) =
            (text::decode(&body[..body.len().min(32 << 10)]), mailbox.slot(&envelope.to).body_path(&envelope.id));
        Frame { envelope, text: &text, path: &path, repeat: false, now: envelope.sent_at }.event().1
    }
}

pub struct Post<'a> {
    world: &'a World,
    pub mailbox: Mailbox,
    author: &'a Author,
    letter: Letter<'a>,
    hops: u32,
    looping: bool,
    allowance: Option<(usize, Duration)>,
    patience: Instant,
}

impl<'a> Post<'a> {
    /// Prepares to send one letter to any number of sessions, unless the loop guard refuses it.
    pub fn new(world: &'a World, author: &'a Author, letter: Letter<'a>) -> Result<Post<'a>> {
        let mailbox = world.create_mailbox()?;
        let mut post = Post {
            world,
            mailbox,
            author,
            letter,
            hops: 0,
            looping: false,
            allowance: None,
            patience: mailbox_core::patience(),
        };
        if let Some(session) = author.session() {
            let settings = world.settings()?;
            post.hops = guard::next_hop(&post.mailbox.slot(session), author.transcript.as_ref());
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
                    world.settings_path().display()
                )));
            }
        }
        Ok(post)
    }

    /// Sends to `target`, which is updated if its mail is forwarded.
    pub fn send(&mut self, target: &mut Target) -> Result<Outcome> {
        let asked = target.id.clone();
        target.id = self.mailbox.destination(&asked)?;
        let (slot, letter) = (self.mailbox.slot(&target.id), &self.letter);
        let (mut reach, mut presence) = reach::reach(self.world, &slot, self.patience)?;
        // Right after /clear, the watcher is still on its way to the new id.
        while asked != target.id
            && self.mailbox.slot(&asked).was_just_forwarded()
            && reach == Reach::None
            && Instant::now() < self.patience
        {
            std::thread::sleep(Duration::from_millis(20));
            (reach, presence) = reach::reach(self.world, &slot, self.patience)?;
        }
        let asker = letter.re.as_ref().and_then(|re| re.envelope.from.id.as_ref());
        let to_asker =
            asker.map(|asker| self.mailbox.destination(asker)).transpose()?.is_some_and(|asker| asker == target.id);
        let can_answer = |question: &&Message| {
            to_asker && self.author.sender.id.as_ref().is_none_or(|id| self.mailbox.is_recipient(id, question))
        };
        let question = letter.re.as_ref().filter(|re| re.envelope.awaited == Some(Awaited::Answer)).filter(can_answer);
        let question = question.map(|question| (question.id().clone(), self.mailbox.is_awaited(question)));
        if matches!(question, Some((_, true))) {
            reach = Reach::Live;
        }
        let retried = || letter.key.is_some_and(|key| matches!(slot.sent_under(key), Ok(Some(_))));
        if reach == Reach::None && !letter.force && !to_asker && !retried() {
            return Ok(Outcome::Unreachable(presence));
        }

        let envelope = Envelope {
            re: letter.re.as_ref().map(|re| re.id().clone()),
            thread: letter.re.as_ref().map(|re| re.envelope.thread.as_ref().unwrap_or(re.id()).clone()),
            awaited: letter.awaited,
            expires_at: letter.ttl.map(|ttl| now() + ttl.as_millis() as u64),
            name: target.name.clone(),
            formerly_to: (asked != target.id).then_some(asked),
            hops: self.hops,
            looping: self.looping,
            ..Envelope::new(target.id.clone(), self.author.sender.clone(), letter.body)
        };
        let own = self.author.sender.id.as_ref().map(|id| self.mailbox.slot(id));
        let claim_for = |id| {
            own.as_ref().filter(|_| letter.awaited == Some(Awaited::Answer)).map(|own| own.claim_answer(id)).transpose()
        };
        let id = envelope.id.clone();
        let mut claim = claim_for(&id)?;
        let sent = slot
            .send(Draft { envelope, body: letter.body, key: letter.key, allowance: self.allowance })
            .map_err(|error| self.explain(error, target))?;

        // The message is committed. Nothing from here on may turn that into "nothing was sent".
        if sent.repeated {
            claim = claim_for(sent.message.id()).unwrap_or(None);
        } else if let Some(own) = own.as_ref().filter(|_| self.author.session().is_some()) {
            let _ = own
                .add_errand(&id, &Errand::Mail { to: target.id.clone(), at: now(), reachable: reach != Reach::None });
        }
        self.mark_answered(sent.message.id(), to_asker);
        Ok(Outcome::Posted(Box::new(Posted {
            message: sent.message,
            reach,
            presence,
            repeated: sent.repeated,
            question,
            claim,
        })))
    }

    /// `answered` is final, so a follow-up or a bystander's remark must not end a message's delivery.
    fn mark_answered(&mut self, answer: &MessageId, to_asker: bool) {
        let Some(question) = &mut self.letter.re else { return };
        let from_recipient = match &self.author.sender.id {
            Some(id) => self.mailbox.is_recipient(id, question),
            None => to_asker && question.status.text_exposures > 0,
        };
        if from_recipient {
            let _ = self.mailbox.slot(&question.envelope.to).record(question, Event::Answered { by: answer.clone() });
        }
    }

    fn explain(&self, error: mailbox_core::Error, target: &Target) -> Failure {
        match (error, self.allowance) {
            (mailbox_core::Error::TooOften { retry_in }, Some((count, period))) => {
                Failure::no(format!("refused: you have sent {target} {count} messages in {}", brief(period)))
                    .hint(format!("wait {}, and put what is left into one message", brief(retry_in)))
                    .hint(format!(
                        "the limit is rate_messages per rate_period in {}",
                        self.world.settings_path().display()
                    ))
            }
            (error, _) => error.into(),
        }
    }
}
