//! `Sink`, through which an agent's transcript parser emits events.

use crate::backlog::Backlog;
use crate::event::{Detail, Event, Millis, Role};
use crate::json::Raw;
use crate::skipped::Skipped;
use crate::tool_words::AwaitedCall;
use crate::transcript::Source;

/// Errors are cut to this length, because an error can be a proxy's whole web page.
const MAX_ERROR_CHARACTERS: usize = 1000;

/// Receives a parser's events, and holds the state that the parser keeps from line to line.
pub struct Sink<'a> {
    /// The transcript that is being read.
    pub source: &'a Source,
    pub detail: Detail,
    pub emit: &'a mut dyn FnMut(Event),
    /// 64 bits of state that a parser may carry from line to line. The value is saved with the cursor.
    pub carry: u64,
    pub last_active: Option<Millis>,
    /// Whether any record had a shape that the parser knows.
    pub recognised: bool,
    pub backlog: Backlog,
    pub(crate) skipped: Skipped,
    pub cwd: String,
    branch: String,
    /// The name of the program that sends mail. Set only when turns are being built.
    pub(crate) mail_program: Option<&'static str>,
    pub(crate) awaited: Vec<AwaitedCall>,
}

#[derive(PartialEq, Eq)]
enum TitleAuthor {
    Agent,
    Human,
}

impl<'a> Sink<'a> {
    pub fn new(source: &'a Source, detail: Detail, emit: &'a mut dyn FnMut(Event)) -> Sink<'a> {
        Sink {
            source,
            detail,
            emit,
            carry: 0,
            last_active: None,
            recognised: false,
            backlog: Backlog::default(),
            skipped: Skipped::default(),
            cwd: String::new(),
            branch: String::new(),
            mail_program: None,
            awaited: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        matches!(self.detail, Detail::Full)
    }

    pub fn wants_edits(&self) -> bool {
        matches!(self.detail, Detail::Edits)
    }

    pub fn push(&mut self, event: Event) {
        (self.emit)(event);
    }

    /// Counts a record, or part of one, that the parser leaves out because it does not know the `kind`.
    pub fn skip_unknown(&mut self, kind: &str) {
        self.skipped.note_unknown(kind);
    }

    /// Adds what the parser skipped while it read another file of the same conversation with a separate cursor.
    pub fn skip_also(&mut self, skipped: Skipped) {
        self.skipped.add(skipped);
    }

    pub fn active(&mut self, time: Option<Millis>) {
        self.last_active = self.last_active.max(time);
    }

    pub fn say(&mut self, role: Role, text: String, time: Option<Millis>) {
        self.say_at(role, text, time, None);
    }

    pub fn say_at(&mut self, role: Role, text: String, time: Option<Millis>, anchor: Option<u64>) {
        if !text.trim().is_empty() {
            self.active(time);
            self.push(Event::Said { role, text, time, anchor });
        }
    }

    /// Emits a prompt from a transcript whose records form a tree. Any earlier prompt with the same `parent` is
    /// rewound.
    pub fn prompt(&mut self, text: String, time: Option<Millis>, parent: Option<u64>) {
        if let Some(parent) = parent {
            self.push(Event::Rewind(parent));
        }
        self.say_at(Role::Human, text, time, parent);
    }

    pub fn shell_command(&mut self, command: &str, time: Option<Millis>) {
        self.local_command(format!("! {command}"), time);
    }

    pub fn local_command(&mut self, text: String, time: Option<Millis>) {
        self.active(time);
        self.push(Event::LocalCommand { text, time });
    }

    pub fn compacted(&mut self, time: Option<Millis>) {
        self.push(Event::Compacted);
        self.say(Role::Notice, "Conversation compacted".to_owned(), time);
    }

    pub fn reply(&mut self, time: Option<Millis>) {
        self.active(time);
        self.push(Event::Reply(time));
    }

    /// Emits the end of a turn that the human cancelled.
    pub fn cancelled(&mut self, time: Option<Millis>) {
        self.push(Event::Cancelled(time));
        self.push(Event::TurnEnd(time));
    }

    /// Counts a message as skipped if `content` is neither a string nor a list, since the message's words must then be
    /// in a field that the parser does not know.
    pub fn expect_content(&mut self, speaker: &str, content: Raw<'_>) {
        if !content.0.starts_with(['"', '[']) {
            self.skip_unknown(&format!("{speaker} with no content"));
        }
    }

    /// Emits a failed request to the model. The error also becomes a notice in the conversation.
    pub fn failed(&mut self, error: &str, time: Option<Millis>) {
        let error = Some(error.trim()).filter(|error| !error.is_empty()).unwrap_or("the request to the model failed");
        self.say(Role::Notice, error.to_owned(), time);
        self.push(Event::Failed(error.chars().take(MAX_ERROR_CHARACTERS).collect(), time));
    }

    pub fn call(&mut self, id: &str, name: &str, input: Raw<'_>, time: Option<Millis>) {
        self.active(time);
        if self.is_full() {
            let asks = self.source.agent.facts().question_tools.contains(&name);
            let (input, directory) = (input.main_argument(), input.directory_argument());
            self.push(Event::Call { id: id.to_owned(), name: name.to_owned(), input, asks, directory, time });
        }
        self.find_words_in_call(id, name, input, time);
    }

    /// Emits a tool result. `raw` is the result's undecoded JSON, and `text` is called only if the text is needed.
    pub fn output(&mut self, call: &str, raw: &str, text: impl Fn() -> String, time: Option<Millis>) {
        self.active(time);
        self.find_words_in_result(call, &text, time);
        let wanted = match self.detail {
            Detail::Prose { marker } => Raw(raw).contains(marker),
            Detail::Edits => false,
            Detail::Full => true,
        };
        if wanted {
            self.push(Event::Output { call: call.to_owned(), text: text(), time });
        }
    }

    /// Emits the files that a tool call would change. `paths` is called only at [`Detail::Edits`].
    pub fn propose_edit(&mut self, call: &str, paths: impl FnOnce() -> Vec<String>) {
        let mut paths = if self.wants_edits() { paths() } else { return };
        paths.retain(|path| !path.is_empty());
        if !paths.is_empty() {
            self.push(Event::EditProposed { call: call.to_owned(), paths });
        }
    }

    /// Emits the outcome of any tool call, which decides whether an edit that the call proposed was made.
    pub fn outcome(&mut self, call: &str, succeeded: impl FnOnce() -> bool, time: Option<Millis>) {
        if self.wants_edits() {
            self.push(Event::Outcome { call: call.to_owned(), succeeded: succeeded(), time });
        }
    }

    /// Emits a title that the agent made up.
    pub fn title(&mut self, text: String) {
        self.push_title(&text, TitleAuthor::Agent);
    }

    /// Emits a title that the human set, which outranks the agent's titles.
    pub fn human_title(&mut self, text: String) {
        self.push_title(&text, TitleAuthor::Human);
    }

    fn push_title(&mut self, text: &str, author: TitleAuthor) {
        let human = author == TitleAuthor::Human;
        if !text.trim().is_empty() {
            self.push(Event::Title { text: text.trim().chars().take(1000).collect(), human });
        }
    }

    pub fn set_branch(&mut self, branch: &str) {
        if !branch.is_empty() && branch != self.branch {
            branch.clone_into(&mut self.branch);
            self.push(Event::GitBranch(branch.chars().take(1000).collect()));
        }
    }

    pub fn set_cwd(&mut self, cwd: &str) {
        if !cwd.is_empty() && cwd != self.cwd {
            cwd.clone_into(&mut self.cwd);
            self.push(Event::Cwd(cwd.to_owned()));
        }
    }
}
