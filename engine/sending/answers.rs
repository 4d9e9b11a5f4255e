//! Answers: whose reply counts as one, finding it, and handing it to the asker.

use mailbox_core::Mailbox;
use mailbox_core::internal::{
    Admission, Claimed, Consumer, Gate, Kind, Layout, MailReader, Message, ReaderRole, ReplyKind, SessionMailbox,
};

use crate::context::Context;
use crate::failure::Result;
use crate::receipts::recipient::Recipient;
use crate::sending::author::is_shells_address;
use crate::sending::awaiting::WaitView;
use crate::showing::command_output::CommandOutput;
use crate::showing::viewer::{Viewer, withheld};

/// Whether a reply of this `kind` can answer `question`. A script may reply with no address, and an agent never does.
pub fn can_answer(context: &Context, kind: ReplyKind, question: &Message) -> bool {
    match kind {
        ReplyKind::Answer => true,
        ReplyKind::Unsigned => Recipient::new(context, &question.envelope.to, None).reload().is_none(),
        // If the recipient's host calls such a reply the answer, the link marks the question.
        ReplyKind::FromRecipientsHost | ReplyKind::Remark | ReplyKind::ToThirdParty => false,
    }
}

/// Whether `answer` has the proof that it needs. A sandbox can write mail in the person's name, and any record.
fn is_genuine(mailbox: &Mailbox, question: &Message, answer: &Message) -> bool {
    let own = || mailbox.for_session(&answer.envelope.to);
    !question.envelope.to.is_person()
        || MailReader::new(own(), Gate::Open, ReaderRole::Unrestricted, Consumer::of_command()).is_from_person(answer)
}

/// The answer that `question`'s record names. One that was shown before `/clear` has stayed with the earlier id.
pub fn recorded(asker: &SessionMailbox, question: &Message) -> Result<Option<Message>> {
    let Some(id) = &question.status.answer else { return Ok(None) };
    let mailbox = asker.mailbox();
    for own in asker.forwards().own_ids() {
        if let Some(answer) = mailbox.follow(own.session(), id)? {
            return Ok(Some(answer).filter(|answer| !answer.is_withdrawn() && is_genuine(mailbox, question, answer)));
        }
    }
    Ok(None)
}

/// An answer in `waiting` that the record does not name, as when its sender died too soon.
pub fn among(context: &Context, mailbox: &Mailbox, waiting: &[Message], question: &Message) -> Option<Message> {
    let is_answer = |other: &&Message| {
        other.envelope.re.as_ref() == Some(question.id())
            && other.envelope.kind == Kind::Mail
            && !other.is_withdrawn()
            && can_answer(context, mailbox.judge_reply(&other.envelope.from, &other.envelope.to, question), question)
            && is_genuine(mailbox, question, other)
    };
    waiting.iter().find(is_answer).cloned()
}

/// The answer that replaces the withdrawn one that the record names. It may have been delivered, so history is read.
pub fn replacement(context: &Context, asker: &SessionMailbox, question: &Message) -> Result<Option<Message>> {
    let mut replies = Vec::new();
    for own in asker.forwards().own_ids() {
        own.inbox().visit_history(
            |_| true,
            |message| {
                let is_reply = message.envelope.re.as_ref() == Some(question.id()) && message.status.moved_to.is_none();
                replies.extend(is_reply.then_some(message));
            },
        )?;
    }
    replies.sort_by_key(|reply| reply.envelope.sent_at);
    Ok(among(context, asker.mailbox(), &replies, question))
}

/// Prints `answer` for a reader in `role`. False means that it was withdrawn or has moved, and is to be sought again.
pub fn print(
    viewer: &mut Viewer,
    output: &mut CommandOutput<'_>,
    role: ReaderRole,
    (asker, question): (&SessionMailbox, &Message),
    mut answer: Message,
    view: &dyn WaitView,
) -> Result<bool> {
    let (mailbox, id) = (asker.mailbox(), question.id());
    // Nothing else reads a shell's address, so there the caller's choice to throw the answer away is the last word.
    let role = if is_shells_address(&answer.envelope.to) { role } else { output.role(role) };
    let (gate, consumer) = viewer.terms(&answer.envelope.to)?;
    let reader = MailReader::new(mailbox.for_session(&answer.envelope.to), gate, role, consumer);
    let parcel = match reader.take(&mut answer, Layout::Bare)? {
        Claimed::Yes(parcel) => parcel,
        Claimed::No(Admission::Withheld) => {
            return Err(withheld(&format!("the answer to {id}")).into_unmet());
        }
        Claimed::No(_) => return Ok(false),
    };
    let text = view.answer(mailbox, question, &parcel);
    output.print(reader.session_mailbox(), &mut answer, *parcel, text.as_bytes())?;
    Ok(true)
}
