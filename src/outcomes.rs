//! Printing the states of sent mail and the outcomes of waits, for `ccsend` and `ccmail`.

use std::time::Duration;

use engine::addressing::name_book::NameBook;
use engine::context::Context;
use engine::failure::Result;
use engine::json_line::json_line;
use engine::sending::awaiting::{Followed, WaitView, wait_for_all};
use engine::sending::delays::Delay;
use engine::sending::states::{self, state_word};
use engine::showing::json::AttachmentLine;
use mailbox_core::internal::{Awaited, Message, Parcel};
use mailbox_core::text::visible;
use mailbox_core::{Mailbox, MessageId, State, frame};

use crate::exit::Exit;
use crate::output::{Format, Out, mail_writer, warn};
use crate::results::mail::{AnswerLine, StateLine};

/// How the outcomes of a wait are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeStyle {
    Json,
    /// Print only the text of an answer.
    Bare,
    /// Print each answer under a line that names its question.
    Headed,
}

impl OutcomeStyle {
    fn format(self) -> Format {
        if self == OutcomeStyle::Json { Format::Json } else { Format::Text }
    }
}

struct Outcomes {
    style: OutcomeStyle,
    names: NameBook,
}

impl WaitView for Outcomes {
    fn arrived(&self, mailbox: &Mailbox, message: &Message) -> Result<()> {
        print_state(Out::default(), mailbox, message, &self.names, self.style.format())
    }

    fn answer(&self, mailbox: &Mailbox, question: &Message, answer: &Parcel) -> String {
        match self.style {
            OutcomeStyle::Json => json_line(&AnswerLine {
                question: StateLine::of(mailbox, question, &self.names),
                answer: answer.text.clone(),
                answer_id: answer.envelope.id.clone(),
                answer_attachments: AttachmentLine::all_of(&answer.envelope, &answer.path),
                redelivered: answer.repeat,
            }),
            OutcomeStyle::Bare => {
                if answer.repeat {
                    warn_of_repeat(&answer.envelope.id);
                }
                for line in attachment_lines(answer) {
                    warn(line);
                }
                if answer.ticket.awaits_receipt() {
                    warn(frame::answer_label(&answer.envelope.id));
                }
                format!("{}\n", visible(answer.text.strip_suffix('\n').unwrap_or(&answer.text)))
            }
            OutcomeStyle::Headed => {
                let label = if answer.repeat { "[redelivered: you may have seen this already]\n" } else { "" };
                let (from, lines) = (self.names.label(&question.recipient()), frame::parts(&answer.text).concat());
                let files: String = attachment_lines(answer).map(|line| line + "\n").collect();
                let id = &answer.envelope.id;
                let end =
                    if answer.ticket.awaits_receipt() { format!("[end of message {id}]\n") } else { String::new() };
                format!("[answer to {} from {from}]\n{label}{files}{lines}{end}", question.id())
            }
        }
    }
}

fn attachment_lines(answer: &Parcel) -> impl Iterator<Item = String> {
    let files = answer.envelope.attached_paths(&answer.path).into_iter();
    files.map(|(file, path)| format!("[attachment: {} ({} bytes)]", visible(&path.to_string_lossy()), file.size))
}

/// Waits for each message to be seen or answered, as `awaited` says. Prints each outcome as it comes, and advice for
/// each message whose wait failed.
pub fn conclude(
    context: &Context,
    followed: Vec<Followed>,
    awaited: Awaited,
    timeout: Duration,
    style: OutcomeStyle,
) -> Result<Exit> {
    let outcomes = Outcomes { style, names: NameBook::find(context) };
    let (unmet, names) =
        (wait_for_all(context, followed, awaited, timeout, &outcomes, &mut mail_writer()?)?, &outcomes.names);
    for one in &unmet {
        let (message, flag) = (&one.message, if awaited == Awaited::Answer { "--answer" } else { "--wait" });
        if style == OutcomeStyle::Json || awaited == Awaited::Seen {
            let _ = print_state(Out::for_verdict(), one.mailbox(), message, names, style.format());
        }
        let (id, to, state) = (message.id(), names.label(&message.recipient()), state_word(message));
        let lacking = match awaited {
            Awaited::Answer => "no answer from",
            Awaited::Seen if message.status.pruned => "no word from",
            Awaited::Seen => "not seen by",
        };
        if one.has_failed_for_good() {
            warn(format!("{lacking} {to}: {id} is {state}: {}", states::explain(message)));
            continue;
        }
        let go_on = format!("Go on waiting with: ccmail status {id} {flag}");
        let (why, next) = match one.delay() {
            Some(delay) => words_for(delay, message, go_on),
            None if message.status.state == State::Held => (format!(": {}", states::explain(message)), go_on),
            None => (String::new(), go_on),
        };
        warn(format!("{lacking} {to}: {id} is {state}{why}. Do not send it again. {next}"));
    }
    Ok(if unmet.is_empty() { Exit::Done } else { Exit::Unmet })
}

/// The words for why a wait failed, and for what to do next.
fn words_for(delay: &Delay, message: &Message, go_on: String) -> (String, String) {
    let recipient = message.recipient();
    let read = format!("ccread {} --last 1", recipient.short());
    let (why, next) = match delay {
        Delay::Stopped => ("has stopped", format!("Resume it with: ccmail resume {}", recipient.short())),
        Delay::NotListening => {
            ("has no watcher", format!("See how it arms itself: ccsend {} --arm", recipient.short()))
        }
        Delay::AtDialog => ("stands at a dialog, which only its human can answer", go_on),
        Delay::Failed => ("is idle after an API error", format!("See it with: {read}")),
        Delay::EndedTurn { .. } => {
            ("has ended its turn with no reply to it", format!("Read what it said with: {read}"))
        }
        Delay::AsksBack(question) => (
            "is itself waiting for your answer",
            format!("Read its question with: ccmail show {question}. Answer with: ccsend --re {question} '...'"),
        ),
    };
    (format!(", and its recipient {why}"), next)
}

pub fn print_state(mut out: Out, mailbox: &Mailbox, message: &Message, names: &NameBook, format: Format) -> Result<()> {
    let (id, to) = (message.id(), names.label(&message.recipient()));
    match format {
        Format::Json => out.json(&StateLine::of(mailbox, message, names))?,
        Format::Text => out.line(format!("{}: {id} to {to}: {}", state_word(message), states::explain(message)))?,
    }
    Ok(out.flush()?)
}

/// Warns on standard error that message `id` is a redelivery, for output that has no room for such a label.
pub fn warn_of_repeat(id: &MessageId) {
    warn(format!("[redelivered: you may have seen {id} already]"));
}
