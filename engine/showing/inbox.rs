//! `ccmail inbox`: prints the mail that a session has not seen.

use std::time::Duration;

use mailbox_core::internal::{
    Attempts, Claimed, Form, Layout, MailReader, Message, ReaderRole, RecordEvent, SessionMailbox,
};
use mailbox_core::time::{distance, period};
use mailbox_core::{Error, MessageId, State, page};

use crate::addressing::actor::Actor;
use crate::addressing::{forwarding, inheritance};
use crate::context::Context;
use crate::failure::Result;
use crate::observer::Warning;
use crate::receipts::recipient::Recipient;
use crate::showing::command_output::CommandOutput;
use crate::showing::json::message_line;
use crate::showing::viewer::Viewer;
use crate::showing::writer::MailWriter;
use crate::waiting::poll;

/// Space that is reserved on a page for the footer that names the next command, and for a label.
const FOOTER_BYTES: usize = 300;
const TRANSCRIPT_LAG: Duration = Duration::from_secs(2);
const DELEGATING: &str =
    "a subagent is running, and mail is kept for the session that started it. A subagent can go on with its task";

pub struct InboxRequest<'a> {
    pub actor: &'a Actor,
    /// Start after this message.
    pub after: Option<&'a MessageId>,
    /// Whether to print JSON instead of frames.
    pub json: bool,
}

/// How much of the inbox was printed.
#[derive(Default)]
pub struct InboxPage {
    pub bytes: usize,
    /// How many messages did not fit on the page, and the id of the last message that did fit.
    pub rest: Option<(usize, MessageId)>,
    /// Messages that have been printed too often with no receipt. Only their ids are now given.
    pub left_out: Vec<MessageId>,
}

/// Prints the unseen mail to `writer`. An agent gets only one page, because agents truncate long output.
pub fn print(
    context: &Context,
    &InboxRequest { actor, after, json }: &InboxRequest<'_>,
    writer: &mut dyn MailWriter,
) -> Result<InboxPage> {
    let Some(mailbox) = &context.mailbox()? else { return Ok(InboxPage::default()) };
    let id = forwarding::destination(context, mailbox, &actor.id)?;
    let (mut viewer, mut output) = (Viewer::new(context, mailbox), CommandOutput::new(context, writer));
    let role = match viewer.role(&id, ReaderRole::Inbox)? {
        // A person who looks into an agent's inbox has not shown the agent anything, so record nothing.
        ReaderRole::Unrestricted | ReaderRole::Inspector if viewer.terms(&id)?.1.receipts => ReaderRole::Inspector,
        _ => ReaderRole::Inbox,
    };
    let reader = viewer.reader(&id, output.role(role))?;
    let (session_mailbox, _turn) = (reader.session_mailbox(), reader.take_turn());
    inheritance::take_over(context, session_mailbox)?;
    let mut recipient = Recipient::new(context, &id, actor.session.as_ref().map(|caller| caller.agent));
    if actor.is_caller && recipient.is_delegating() {
        context.warn(Warning::Problem(DELEGATING.to_owned()));
        return Ok(InboxPage::default());
    }
    let mut messages = unseen(context, session_mailbox, &mut recipient, after)?;
    // Read the policy again after reading the mail, so that no message is judged by a policy that ended before the
    // message was sent.
    let reader = Viewer::new(context, mailbox).reader(&id, output.role(role))?;
    let (mut granted, held_back) = reader.admit_all(&mut messages)?;
    if held_back > 0 {
        context.warn(Warning::Withheld(held_back));
    }
    let layout = match viewer.may_be_agent() {
        _ if json => Layout::Bare,
        true => Layout::Page,
        false => Layout::Whole,
    };
    // Limit how often an agent is given one message. If the transcript never confirms the message, the agent would
    // otherwise get it again with every later message.
    let is_agents_own = layout == Layout::Page && role == ReaderRole::Inbox;
    let is_spent = |message: &mut &mut Message| {
        is_agents_own && message.status.has_used_up(Attempts::Fetches) && !message.status.is_queued()
    };
    let mut left_out = Vec::new();
    for message in granted.extract_if(.., is_spent) {
        session_mailbox.records().observe(message, RecordEvent::Unconfirmed);
        left_out.push(message.id().clone());
    }
    Ok(InboxPage { left_out, ..print_page(context, &reader, &mut output, &mut granted, layout)? })
}

fn print_page(
    context: &Context,
    reader: &MailReader,
    output: &mut CommandOutput<'_>,
    messages: &mut [&mut Message],
    layout: Layout,
) -> Result<InboxPage> {
    let mut printed = 0;
    for at in 0..messages.len() {
        let sealed = match reader.wrap(messages[at], layout) {
            Err(error @ (Error::BodyLost { .. } | Error::Untrusted { .. })) => {
                context.warn(Warning::Recovered(error.into()));
                continue;
            }
            other => other?,
        };
        if layout == Layout::Page && !page::fits(printed, sealed.bytes(), FOOTER_BYTES) {
            let rest = Some((messages.len() - at, messages[at - 1].id().clone()));
            return Ok(InboxPage { bytes: printed, rest, ..InboxPage::default() });
        }
        if let Claimed::Yes(parcel) = reader.claim(messages[at], sealed)? {
            let text = if layout == Layout::Bare { message_line(&parcel) } else { parcel.text.clone() };
            output.print(reader.session_mailbox(), messages[at], *parcel, text.as_bytes())?;
            printed += text.len();
        }
    }
    Ok(InboxPage { bytes: printed, ..InboxPage::default() })
}

/// The mail that the session has not seen, in order.
fn unseen(
    context: &Context,
    session_mailbox: &SessionMailbox,
    recipient: &mut Recipient,
    after: Option<&MessageId>,
) -> Result<Vec<Message>> {
    let mut messages = session_mailbox.inbox().pending()?;
    if let Err(failure) = recipient.record_receipts(session_mailbox, &mut messages) {
        context.warn(Warning::Problem(failure.message));
    }
    if let Some(after) = after {
        let by_place = messages.iter().position(|message| message.id() == after).map(|at| at + 1);
        let seq = || session_mailbox.records().read(after).map(|last| last.map_or(0, |last| last.envelope.seq));
        let skip = by_place
            .map_or_else(|| seq().map(|seq| messages.partition_point(|message| message.envelope.seq < seq)), Ok)?;
        messages.drain(..skip);
    }
    // Some agents write their transcript a moment late. Wait for the receipts of mail that a command has just printed.
    let is_recent = |message: &Message| {
        let collected = message.status.push.as_ref().is_some_and(|push| push.collected && push.form == Form::Whole);
        collected
            && message.status.state == State::Handed
            && !message.status.is_final()
            && distance(message.status.changed_at) < TRANSCRIPT_LAG
    };
    poll(period(TRANSCRIPT_LAG), || {
        Ok(!messages.iter().any(is_recent) || recipient.record_receipts(session_mailbox, &mut messages).is_err())
    })?;
    Ok(messages)
}
