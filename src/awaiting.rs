//! Waiting for what becomes of sent mail. It polls: an inotify instance costs more to close than most waits last.

use std::time::{Duration, Instant};

use mailbox_core::frame::MAX_PAGE_BYTES;
use mailbox_core::{AnswerClaim, Awaited, Event, Form, Kind, Mailbox, Message, MessageId, Push, Slot, State, text};
use serde_json::{Value, json};
use session_core::Status;

use crate::failure::{Exit, Failure, Result};
use crate::output::{Out, rfc3339, warn};
use crate::recipient::{Gate, Recipient, expire};
use crate::world::World;

/// The watcher records receipts too. A waiter reads the transcript itself only this often, in case there is none.
const SETTLE_EVERY: Duration = Duration::from_millis(250);

/// Calls `probe`, soon at first and then less often, until it returns true or `timeout` has passed.
pub fn poll(timeout: Duration, mut probe: impl FnMut() -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !probe()? {
        let Some(left) = timeout.checked_sub(started.elapsed()) else { return Ok(false) };
        std::thread::sleep(
            (started.elapsed() / 16).clamp(Duration::from_micros(200), Duration::from_millis(100)).min(left),
        );
    }
    Ok(true)
}

/// A message, followed through its states and wherever it moves.
pub struct Followed<'a> {
    world: &'a World,
    slot: Slot,
    pub message: Message,
    recipient: Recipient,
    settled: Option<Instant>,
    /// Whether the last update was one of the thorough ones.
    just_settled: bool,
    claim: Option<AnswerClaim>,
    /// Whether this process acts for the sender. An onlooker must not take the sender's answer or its notice.
    pub is_senders: bool,
}

impl<'a> Followed<'a> {
    pub fn new(world: &'a World, mailbox: &Mailbox, message: Message, claim: Option<AnswerClaim>) -> Followed<'a> {
        let to = &message.envelope.to;
        Followed {
            world,
            slot: mailbox.slot(to),
            recipient: Recipient::new(world, to, None),
            message,
            settled: None,
            just_settled: false,
            is_senders: true,
            claim,
        }
    }

    /// For a message that was sent a moment ago, of which the transcript can show nothing yet.
    #[must_use]
    pub fn fresh(self) -> Followed<'a> {
        Followed { settled: Some(Instant::now()), ..self }
    }

    pub fn update(&mut self) -> Result<()> {
        self.slot.refresh(&mut self.message)?;
        if self.message.status.moved_to.is_some()
            && let Some(moved) = self.slot.mailbox().follow(self.slot.session(), self.message.id())?
        {
            *self = Followed {
                is_senders: self.is_senders,
                ..Followed::new(self.world, &self.slot.mailbox().clone(), moved, self.claim.take())
            };
        }
        expire(&self.slot, &mut self.message);
        self.just_settled = self.settled.is_none_or(|last| last.elapsed() >= SETTLE_EVERY);
        if self.just_settled {
            // An unreadable transcript leaves the state as it is, which claims nothing.
            let _ = self.recipient.settle(&self.slot, std::slice::from_mut(&mut self.message));
            self.settled = Some(Instant::now());
        }
        Ok(())
    }

    /// Whether the model saw it or its preview, or a channel that can confirm nothing took it.
    pub fn has_arrived(&self) -> bool {
        let status = &self.message.status;
        matches!(status.state, State::Seen | State::Answered)
            || status.preview_seen
            || (status.state == State::Handed && status.is_final() && status.moved_to.is_none())
    }

    /// Whether there is no point in waiting for it.
    pub fn is_stopped(&self) -> bool {
        matches!(
            self.message.status.state,
            State::Held | State::Refused | State::Expired | State::Cancelled | State::Unconfirmed
        )
    }

    /// The slot to which its answer comes.
    fn asker(&self) -> Result<Option<Slot>> {
        let mailbox = self.slot.mailbox();
        Ok(self
            .message
            .envelope
            .from
            .id
            .as_ref()
            .map(|id| mailbox.destination(id))
            .transpose()?
            .map(|id| mailbox.slot(&id)))
    }

    /// Keeps the asker's watcher from delivering the answer while this waits for it.
    pub fn claim_answer(&mut self) -> Result<()> {
        self.claim =
            self.asker()?.filter(|_| self.is_senders).map(|asker| asker.claim_answer(self.message.id())).transpose()?;
        Ok(())
    }

    /// The sender has just been told the outcome, and needs no notice of it.
    fn finish_errand(&self) {
        if let (true, Ok(Some(asker))) = (self.is_senders, self.asker()) {
            let _ = asker.finish_errand(self.message.id());
        }
    }

    /// Prints its state, or its answer.
    pub fn print(&self, answer: Option<&Answer>, json: bool, only: bool) -> Result<()> {
        let (mut out, message) = (Out::default(), &self.message);
        let (id, to, state) = (message.id(), message.envelope.to.short(), message.status.state);
        match answer.map(|answer| (answer, text::decode(&answer.body))) {
            None if json => out.json(&to_json(self.slot.mailbox(), message)),
            None => out.line(format!("{state}: {id} to {to}: {}", explain(message))),
            Some((answer, body)) if json => {
                let mut line = to_json(self.slot.mailbox(), message);
                (line["answer"], line["answer_id"]) = (json!(body), json!(answer.message.id()));
                out.json(&line)
            }
            Some((_, body)) if only => out.line(body.strip_suffix('\n').unwrap_or(&body)),
            Some((_, body)) => out
                .line(format!("[answer to {id} from {to}]\n{}", mailbox_core::frame::parts(&body).concat().trim_end())),
        }?;
        Ok(out.flush()?)
    }

    /// Its answer, if one has come.
    pub fn answer(&self) -> Result<Option<Answer>> {
        let Some(asker) = self.asker()? else { return Ok(None) };
        let (mailbox, question) = (asker.mailbox(), &self.message);
        let stands = |answer: &Message| !matches!(answer.status.state, State::Cancelled | State::Expired);
        let named =
            question.status.answer.as_ref().map(|id| mailbox.follow(asker.session(), id)).transpose()?.flatten();
        // The record does not name an answer whose sender died too soon, or one that replaces a withdrawn one.
        let is_answer = |other: &Message| {
            let from_recipient = other.envelope.from.id.as_ref().is_none_or(|id| mailbox.is_recipient(id, question));
            other.envelope.re.as_ref() == Some(question.id())
                && other.envelope.kind == Kind::Mail
                && from_recipient
                && stands(other)
        };
        let found = match named.filter(stands) {
            None if self.just_settled => asker.pending()?.into_iter().find(is_answer),
            named => named,
        };
        let Some(message) = found else { return Ok(None) };
        if self.is_senders && question.envelope.from.agent.is_some() {
            let mut own = Recipient::new(self.world, asker.session(), None);
            if own.look().is_some() && (message.status.state == State::Refused || own.gate(None, false) != Gate::Open) {
                return Err(Failure::new(
                    Exit::Unmet,
                    format!("{} was answered, and this session's inbound policy withholds the answer", question.id()),
                )
                .hint("only your user can change that, with the crossSessionInbound setting"));
            }
        }
        let slot = mailbox.slot(&message.envelope.to);
        Ok(Some(Answer { body: slot.body(&message.envelope)?, message, slot }))
    }

    /// Notes that the asker has had its answer, so that no watcher delivers it again.
    fn consume(&self, answer: &mut Answer) {
        // An agent cuts long output, so a long answer is kept until its transcript shows all of it.
        let receipts = self.message.envelope.from.agent.is_some() && answer.body.len() > MAX_PAGE_BYTES;
        let push = Push { by: MessageId::random(), form: Form::Whole, receipts, client: None, collected: true };
        if self.is_senders {
            let released = (answer.message.status.state == State::Held).then_some(Event::Released);
            released
                .into_iter()
                .chain([Event::Fetched(push)])
                .for_each(|event| answer.slot.observe(&mut answer.message, event));
        }
    }
}

pub struct Answer {
    pub message: Message,
    pub body: Vec<u8>,
    slot: Slot,
}

/// Waits for `awaited` of every message, and prints each outcome as it comes. Unless `json`, an answer is printed bare
/// if it is the `only` one expected.
pub fn conclude(
    followed: &mut Vec<Followed<'_>>,
    awaited: Awaited,
    timeout: Duration,
    json: bool,
    only: bool,
) -> Result<Exit> {
    let mut failed = Vec::new();
    poll(timeout, || {
        for mut one in std::mem::take(followed) {
            one.update()?;
            let mut answer = if awaited == Awaited::Answer { one.answer()? } else { None };
            if answer.is_some() || (awaited == Awaited::Seen && one.has_arrived()) {
                one.print(answer.as_ref(), json, only)?;
                answer.iter_mut().for_each(|answer| one.consume(answer));
                one.finish_errand();
            } else if one.is_stopped() {
                failed.push(one);
            } else {
                followed.push(one);
            }
        }
        Ok(followed.is_empty())
    })?;
    failed.append(followed);
    for one in &failed {
        let (message, flag) = (&one.message, if awaited == Awaited::Answer { "--answer" } else { "--wait" });
        if json || awaited == Awaited::Seen {
            let _ = one.print(None, json, only);
        }
        let (id, to) = (message.id(), message.envelope.to.short());
        let lacking = if awaited == Awaited::Answer { "no answer from" } else { "not seen by" };
        if message.status.is_final() && one.is_stopped() {
            one.finish_errand();
            warn(format!("{lacking} {to}: {id} is {}: {}", message.status.state, explain(message)));
        } else {
            warn(format!(
                "{lacking} {to}: {id} is {}. Do not send it again. Go on waiting with: ccmail status {id} {flag}",
                message.status.state
            ));
        }
    }
    Ok(if failed.is_empty() { Exit::Done } else { Exit::Unmet })
}

pub fn to_json(mailbox: &Mailbox, message: &Message) -> Value {
    let (id, to) = (message.id(), &message.envelope.to);
    let path = mailbox.slot(to).body_path(id);
    let (status, sent_at) = (&message.status, rfc3339(message.envelope.sent_at));
    json!({"id": id, "to": to, "state": status.state, "path": path.to_string_lossy(), "final": status.is_final() && status.moved_to.is_none(), "sent_at": sent_at})
}

/// What a state means, for someone who asked about one message.
pub fn explain(message: &Message) -> String {
    let (status, id) = (&message.status, message.id());
    match status.state {
        State::Queued if status.notices > 0 => "the session was told that it has mail, and has not fetched it".to_owned(),
        State::Queued => "stored; no channel is known to have taken it".to_owned(),
        State::Handed if status.is_final() => "its channel took it. No receipt is possible there, so this is final".to_owned(),
        State::Handed if matches!(status.push.as_ref().map(|push| &push.form), Some(Form::Digest(_))) => "its channel took a digest that mentions it".to_owned(),
        State::Handed => "its channel took it, and the transcript does not show it yet".to_owned(),
        State::Previewed if status.preview_seen => "the model saw a preview, and has not read the whole text".to_owned(),
        State::Previewed => "the model saw a digest that mentions it, and has not read it".to_owned(),
        State::Seen => "the model saw all of it".to_owned(),
        State::Answered => format!("read the answer with: ccmail status {id} --answer"),
        State::Held => "the recipient's inbound policy holds it: crossSessionInbound is \"hold\", or the session may bypass permissions and it is not \"accept\"".to_owned(),
        State::Refused => "the recipient's crossSessionInbound setting is \"refuse\"".to_owned(),
        State::Expired => "its --ttl passed before any channel had it".to_owned(),
        State::Cancelled => "withdrawn before any channel had it".to_owned(),
        State::Unconfirmed => "no receipt came, and it is not pushed again. It stays in the recipient's inbox".to_owned(),
    }
}

/// What a session has come to rest as, with its unseen mail, or `None` while it has more to do.
///
/// A session that is stopped or blocked on its human cannot be shown its mail, so that is not waited for. Nor is
/// mail that is held or no longer pushed.
pub fn rest(recipient: &mut Recipient, slot: &Slot) -> Result<Option<(Status, usize)>> {
    let mut pending = slot.pending()?;
    recipient.settle(slot, &mut pending)?;
    recipient.look();
    pending.retain(|message| !message.status.is_final() && !message.status.preview_seen);
    let unshown = pending.len();
    let on_its_way = pending.iter().any(|message| matches!(message.status.state, State::Queued | State::Handed));
    Ok(match recipient.status() {
        Status::Busy => None,
        Status::Idle if on_its_way => None,
        status => Some((status, unshown)),
    })
}
