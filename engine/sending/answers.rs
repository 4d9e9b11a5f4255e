//! Answers to a question: which reply counts as the answer, finding that reply, and printing it for the asker.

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

/// Whether a reply of this `kind` can answer `question`. A reply with no sender address counts only if the question
/// went to a script, because an agent's reply always has an address.
pub fn can_answer(context: &Context, kind: ReplyKind, question: &Message) -> bool {
    match kind {
        ReplyKind::Answer => true,
        ReplyKind::Unsigned => Recipient::new(context, &question.envelope.to, None).reload().is_none(),
        // The recipient's host decides whether its reply is the answer. If so, the link marks the question answered.
        ReplyKind::FromRecipientsHost | ReplyKind::Remark | ReplyKind::ToThirdParty => false,
    }
}

/// Whether `answer` can be trusted. An answer from the person needs a proof, because a sandbox can write mail in the
/// person's name, and can write any record.
fn is_genuine(mailbox: &Mailbox, question: &Message, answer: &Message) -> bool {
    let own = || mailbox.for_session(&answer.envelope.to);
    !question.envelope.to.is_person()
        || MailReader::new(own(), Gate::Open, ReaderRole::Unrestricted, Consumer::of_command()).is_from_person(answer)
}

/// The answer that `question`'s record names. All of the asker's ids are searched, because an answer that was shown
/// before `/clear` stays under the earlier id.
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

/// Finds an answer in `waiting` that `question`'s record does not name.
/// This happens if the replier died before it marked the question.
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

/// Finds a new answer after the answer that the record names was withdrawn. The new answer may have been delivered
/// already, so the whole history is searched.
pub fn replacement(context: &Context, asker: &SessionMailbox, question: &Message) -> Result<Option<Message>> {
    let mut replies = Vec::new();
    for own in asker.forwards().own_ids() {
        own.inbox().visit_history(
            |_| true,
            |message| {
                let is_reply = message.envelope.re.as_ref() == Some(question.id()) && message.status.moved_to.is_none();
                if is_reply {
                    replies.push(message);
                }
            },
        )?;
    }
    replies.sort_by_key(|reply| reply.envelope.sent_at);
    Ok(among(context, asker.mailbox(), &replies, question))
}

/// Prints `answer` for a reader in `role`. Returns false if the answer was withdrawn or has moved, and the caller
/// should then look for the answer again.
pub fn print(
    viewer: &mut Viewer,
    output: &mut CommandOutput<'_>,
    role: ReaderRole,
    (asker, question): (&SessionMailbox, &Message),
    mut answer: Message,
    view: &dyn WaitView,
) -> Result<bool> {
    let (mailbox, id) = (asker.mailbox(), question.id());
    // Discarded output normally leaves the answer unread, for another reader. A plain shell's temporary address has no
    // other reader, so an answer to that address counts as read even if the output is discarded.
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
