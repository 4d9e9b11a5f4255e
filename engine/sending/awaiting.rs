//! Waits for sent mail to be seen or answered. It polls, because merely closing an inotify instance takes longer than
//! most waits do.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mailbox_core::internal::{AnswerClaim, Awaited, Endpoint, Message, Parcel, Pin, ReaderRole, SessionMailbox};
use mailbox_core::{Mailbox, MessageId, State};

use crate::context::Context;
use crate::failure::Result;
use crate::hosts::process;
use crate::platform::allow_many_open_files;
use crate::receipts::recipient::Recipient;
use crate::sending::answers;
use crate::sending::delays::{Delay, DelayFinder};
use crate::sending::posted::Posted;
use crate::showing::command_output::CommandOutput;
use crate::showing::viewer::Viewer;
use crate::showing::writer::MailWriter;
use crate::waiting::poll;

/// How often a waiting command reads the recipient's transcript for receipts. The recipient's watcher normally records
/// the receipts, so this is a fallback for when there is no watcher.
const READ_TRANSCRIPT_EVERY: Duration = Duration::from_millis(250);

const LOOK_FOR_DELAYS_EVERY: Duration = Duration::from_secs(1);

/// A message that is followed through its states, and to any session that it moves to.
pub struct Followed {
    context: Context,
    session_mailbox: SessionMailbox,
    pub message: Message,
    recipient: Recipient,
    transcript_read_at: Option<Instant>,
    /// Whether the last update was due to read the transcript. Other costly checks run only in such updates.
    has_read_transcript: bool,
    pub claim: Option<AnswerClaim>,
    pub pin: Option<Pin>,
    /// Whether this process acts for the message's sender, in which case the role is `Show`. Only then may it take the
    /// answer, or end the sender's subscription to notices about the message.
    pub role: ReaderRole,
    delays: DelayFinder,
}

impl Followed {
    pub fn new(context: &Context, mailbox: &Mailbox, message: Message) -> Followed {
        let to = &message.envelope.to;
        Followed {
            context: context.clone(),
            session_mailbox: mailbox.for_session(to),
            recipient: Recipient::new(context, to, None),
            message,
            transcript_read_at: None,
            has_read_transcript: false,
            claim: None,
            pin: None,
            role: ReaderRole::Show,
            delays: DelayFinder::default(),
        }
    }

    pub(super) fn just_sent(context: &Context, mailbox: &Mailbox, posted: Posted) -> Followed {
        Followed { claim: posted.claim, pin: posted.pin, ..Followed::new(context, mailbox, posted.message).fresh() }
    }

    /// Pins the message against pruning, so that its outcome can still be read.
    pub fn keep(&mut self) {
        self.pin = self.pin.take().or_else(|| self.session_mailbox.bodies().pin(self.message.id()));
    }

    /// Postpones the first read of the transcript, which cannot yet show a message that was sent a moment ago.
    #[must_use]
    pub fn fresh(self) -> Followed {
        Followed { transcript_read_at: Some(Instant::now()), ..self }
    }

    pub fn update(&mut self) -> Result<()> {
        self.session_mailbox.records().refresh(&mut self.message)?;
        if self.message.status.moved_to.is_some() {
            let mailbox = self.session_mailbox.mailbox().clone();
            // Finishing a move needs a write.
            // If the write fails, the message is still reported, under its old recipient.
            let _ = mailbox.catch_up(&mut self.message);
            let moved = Followed::new(&self.context, &mailbox, self.message.clone());
            let pin = self.pin.as_ref().and_then(|_| moved.session_mailbox.bodies().pin(moved.message.id()));
            *self = Followed { role: self.role, claim: self.claim.take(), pin, ..moved };
        }
        self.has_read_transcript = self.transcript_read_at.is_none_or(|last| last.elapsed() >= READ_TRANSCRIPT_EVERY);
        if self.message.envelope.far.is_some() {
            // The receipts for a message to another host arrive over the link, so there is no transcript to read.
            self.session_mailbox.records().expire(&mut self.message);
            if self.has_read_transcript && !self.message.status.is_final() {
                process::start_for_command(&self.context, self.mailbox());
                self.transcript_read_at = Some(Instant::now());
            }
        } else if self.has_read_transcript || (self.message.is_overdue() && self.message.status.is_withdrawable()) {
            // If the transcript cannot be read, the state stays unchanged, so no receipt is wrongly claimed.
            let _ = self.recipient.record_receipts(&self.session_mailbox, std::slice::from_mut(&mut self.message));
            self.transcript_read_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Whether the model saw the message or its preview, or a channel that gives no receipts took the message.
    pub fn has_arrived(&self) -> bool {
        self.message.status.has_arrived()
    }

    /// What is holding the message up, if the cause is known.
    pub fn delay(&self) -> Option<&Delay> {
        self.delays.delay()
    }

    /// Finds out what is holding the message up. Returns true if waiting longer cannot help.
    fn look_for_delay(&mut self, mailbox: &Mailbox) -> bool {
        let asker = self.asker().ok().flatten();
        let asker = if self.role == ReaderRole::Show { asker.as_ref().map(SessionMailbox::session) } else { None };
        self.delays.look(&self.context, mailbox, &self.message, asker);
        self.delays.is_futile()
    }

    /// Whether the message is in a state, such as held or expired, in which waiting for it is pointless.
    pub fn is_stopped(&self) -> bool {
        let status = &self.message.status;
        matches!(status.state, State::Held | State::Refused | State::Expired | State::Cancelled | State::Unconfirmed)
            || status.abandoned
            || status.pruned
    }

    /// Whether the message has failed in a way that nothing can change.
    pub fn has_failed_for_good(&self) -> bool {
        (self.message.status.is_final() && self.is_stopped()) || self.message.status.has_lost_text()
    }

    pub fn mailbox(&self) -> &Mailbox {
        self.session_mailbox.mailbox()
    }

    /// The sender's part of the mailbox, where the answer will arrive. `None` if the message has no reply address.
    pub(super) fn asker(&self) -> Result<Option<SessionMailbox>> {
        let (mailbox, Some(sender)) = (self.session_mailbox.mailbox(), &self.message.envelope.from.id) else {
            return Ok(None);
        };
        Ok(Some(mailbox.for_session(&mailbox.destination(sender)?)))
    }

    /// Keeps the asker's watcher from delivering the answer while this command waits for the answer.
    pub fn claim_answer(&mut self) -> Result<()> {
        if let Some(asker) = self.asker()?
            && self.role == ReaderRole::Show
        {
            self.claim = Some(asker.questions().claim_answer(self.message.id())?);
        }
        Ok(())
    }

    /// Ends the sender's subscription to this message. The sender has just been told the outcome, and needs no notice.
    fn end_subscription(&self) {
        if let (ReaderRole::Show, Ok(Some(asker))) = (self.role, self.asker()) {
            let _ = asker.subscriptions().end_under_all_ids(self.message.id());
        }
    }

    /// Prints the answer to the message, if an answer has come. `waiting` caches each asker's pending mail, so that an
    /// inbox is read only once in each round of polling.
    fn print_answer(
        &self,
        waiting: &mut HashMap<Endpoint, Vec<Message>>,
        viewer: &mut Option<Viewer>,
        output: &mut CommandOutput<'_>,
        view: &dyn WaitView,
    ) -> Result<bool> {
        let Some(asker) = self.asker()? else { return Ok(false) };
        let mut answer = answers::recorded(&asker, &self.message)?;
        let is_worth_a_search = answer.is_none() && self.has_read_transcript;
        if is_worth_a_search && self.message.status.answer.is_some() {
            answer = answers::replacement(&self.context, &asker, &self.message)?;
        } else if is_worth_a_search {
            if !waiting.contains_key(asker.session()) {
                waiting.insert(asker.session().clone(), asker.inbox().pending()?);
            }
            answer = answers::among(&self.context, asker.mailbox(), &waiting[asker.session()], &self.message);
        }
        let Some(answer) = answer else { return Ok(false) };
        let viewer = viewer.get_or_insert_with(|| Viewer::new(&self.context, asker.mailbox()));
        answers::print(viewer, output, self.role, (&asker, &self.message), answer, view)
    }
}

/// How a command words the outcomes that it waits for.
pub trait WaitView {
    /// Reports that `message` has arrived.
    fn arrived(&self, mailbox: &Mailbox, message: &Message) -> Result<()>;

    /// The text to print for `answer`. The answer counts as delivered once this text has been read.
    fn answer(&self, mailbox: &Mailbox, question: &Message, answer: &Parcel) -> String;
}

/// Waits until every message is seen or answered, as `awaited` says, and reports each outcome as it comes. Returns the
/// messages that failed or timed out.
pub fn wait_for_all(
    context: &Context,
    mut followed: Vec<Followed>,
    awaited: Awaited,
    timeout: Duration,
    view: &dyn WaitView,
    writer: &mut dyn MailWriter,
) -> Result<Vec<Followed>> {
    let (mut failed, mut output) = (Vec::new(), CommandOutput::new(context, writer));
    for one in &mut followed {
        one.keep();
    }
    let mut delays_due = Instant::now() + LOOK_FOR_DELAYS_EVERY;
    poll(timeout, || {
        context.finder.forget_lookups();
        let (mut waiting, mut viewer) = (HashMap::new(), None);
        for mut one in std::mem::take(&mut followed) {
            one.update()?;
            if awaited == Awaited::Answer && one.print_answer(&mut waiting, &mut viewer, &mut output, view)? {
                one.end_subscription();
            } else if awaited == Awaited::Seen && one.has_arrived() {
                view.arrived(one.mailbox(), &one.message)?;
                one.end_subscription();
            } else if one.is_stopped() {
                failed.push(one);
            } else {
                followed.push(one);
            }
        }
        if delays_due <= Instant::now() {
            for claim in followed.iter().filter_map(|one| one.claim.as_ref()) {
                claim.beat();
            }
            failed.extend(look_for_delays(&mut followed)?);
            delays_due = Instant::now() + LOOK_FOR_DELAYS_EVERY;
        }
        Ok(followed.is_empty())
    })?;
    failed.extend(look_for_delays(&mut followed)?);
    failed.append(&mut followed);
    for one in failed.iter().filter(|one| one.has_failed_for_good()) {
        one.end_subscription();
    }
    Ok(failed)
}

/// Finds what is holding each message up. Removes and returns the messages for which waiting longer cannot help.
fn look_for_delays(followed: &mut Vec<Followed>) -> Result<Vec<Followed>> {
    let Some(mailbox) = followed.first().map(|one| one.mailbox().for_visits_to(followed.len())).transpose()? else {
        return Ok(Vec::new());
    };
    Ok(followed.extract_if(.., |one| one.look_for_delay(&mailbox)).collect())
}

/// Returns a function that starts to follow a message that was sent earlier. Only the message's own sender may take the
/// answer or end the subscription to notices.
pub(super) fn follower(context: &Context) -> impl FnMut(&Mailbox, Message) -> Result<Followed> {
    let mut viewer = None;
    move |mailbox, message| {
        let mut one = Followed::new(context, mailbox, message);
        // Check that the caller is the sender only if an agent sent the message. Shells cannot be told apart, so any
        // shell may act for a script.
        let from = &one.message.envelope.from;
        if let Some(sender) = &from.id
            && from.agent.is_some()
        {
            one.role = viewer.get_or_insert_with(|| Viewer::new(context, mailbox)).role(sender, ReaderRole::Show)?;
        }
        Ok(one)
    }
}

/// Finds messages by their ids, to follow them.
pub fn follow_all(context: &Context, ids: &[MessageId]) -> Result<Vec<Result<Followed>>> {
    allow_many_open_files();
    let mut follow = follower(context);
    Ok(context.messages(ids)?.into_iter().map(|found| found.and_then(|(mailbox, one)| follow(&mailbox, one))).collect())
}
