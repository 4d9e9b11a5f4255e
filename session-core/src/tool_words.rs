//! Extracts the conversation text that only tool calls and results hold: plans, questions, subagents' reports and sent
//! mail.

use serde::{Deserialize, Serialize};

use crate::event::{Event, Millis, Role};
use crate::json::{Object, Raw};
use crate::sink::Sink;

/// The most calls that can await a result. An interrupted call never gets one, so the list needs a bound.
const MAX_AWAITED: usize = 64;

/// A tool call whose result may be part of the conversation. Awaited calls are saved with the cursor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AwaitedCall {
    id: String,
    /// The shell command, for a call that may send mail. `None` for a call that runs a subagent.
    command: Option<String>,
}

impl Sink<'_> {
    /// Whether the undecoded tool `calls` may hold conversation text, such as a question or sent mail.
    pub fn may_hold_tool_words(&self, calls: Raw<'_>) -> bool {
        let facts = self.source.agent.facts();
        let mut tools = facts.question_tools.iter().chain(facts.proposal_tools).chain(facts.report_tools);
        self.mail_program.is_some_and(|program| calls.contains(program) || tools.any(|tool| calls.contains(tool)))
    }

    /// Whether some call still awaits a result that may hold conversation text.
    pub fn awaits_results(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Notes that `call` has failed, so its result is not a subagent's report. A shell command stays awaited, because a
    /// command can fail and still have sent mail.
    pub fn expect_no_report(&mut self, call: &str) {
        self.awaited.retain(|awaited| awaited.id != call || awaited.command.is_some());
    }

    /// Emits conversation text from a tool call or result, but only when turns are being built. Such text says nothing
    /// about the session's status or its receipts.
    pub fn quote(&mut self, role: Role, text: &str, time: Option<Millis>) {
        if self.mail_program.is_some() && !text.trim().is_empty() {
            self.active(time);
            self.push(Event::Quoted { role, text: text.trim().to_owned(), time });
        }
    }

    /// Emits the client's `notice` that a subagent has finished. When turns are being built, emits the subagent's
    /// `report` instead.
    pub fn report(&mut self, notice: String, report: &str, time: Option<Millis>) {
        match self.mail_program {
            Some(_) => self.quote(Role::Peer, report, time),
            None => self.say(Role::Notice, notice, time),
        }
    }

    pub(crate) fn find_words_in_call(&mut self, id: &str, tool: &str, input: Raw<'_>, time: Option<Millis>) {
        let (Some(program), facts) = (self.mail_program, self.source.agent.facts()) else { return };
        if facts.question_tools.contains(&tool) || facts.proposal_tools.contains(&tool) {
            return self.quote(Role::Assistant, &input.with_arguments(proposal), time);
        }
        let command = match facts.report_tools.contains(&tool) {
            true => None,
            false if input.contains(program) => Some(input.main_argument()),
            false => return,
        };
        if command.as_ref().is_none_or(|command| command.contains(program)) {
            if self.awaited.len() == MAX_AWAITED {
                self.awaited.remove(0);
            }
            self.awaited.push(AwaitedCall { id: id.to_owned(), command });
        }
    }

    pub(crate) fn find_words_in_result(&mut self, call: &str, text: &dyn Fn() -> String, time: Option<Millis>) {
        let Some(at) = self.awaited.iter().rposition(|awaited| awaited.id == call) else { return };
        match self.awaited.remove(at).command {
            Some(command) => self.push(Event::MailCommand { command, output: text(), time }),
            None => {
                let (result, report_in) = (text(), self.source.agent.facts().report_in);
                self.quote(Role::Peer, report_in(&result).unwrap_or_default(), time);
            }
        }
    }
}

/// The plan or the questions in a call's arguments. All the agents use much the same keys for these.
fn proposal(arguments: &Object<'_>) -> String {
    let questions: Vec<String> = arguments.get("questions").objects().map(|one| question(&one)).collect();
    if questions.is_empty() { question(arguments) } else { questions.join("\n") }
}

/// A question, with a line for each answer that it offers.
fn question(fields: &Object<'_>) -> String {
    let words = ["plan", "question", "message", "summary", "title"].map(|key| fields.get(key));
    let mut text = words.into_iter().find(|words| words.is_string()).unwrap_or_default().string().into_owned();
    for choice in fields.get("options").or(fields.get("choices")).items() {
        let (label, description) = (choice.object().get("label").or(choice), choice.object().string("description"));
        let separator = if description.is_empty() { "" } else { ": " };
        text += &format!("\n- {}{separator}{description}", label.string());
    }
    text
}
