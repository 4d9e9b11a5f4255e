//! Rules on one tool call: whether the call runs with no prompt, needs the user's consent, or has to be stopped.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use mailbox_core::internal::{Endpoint, Message};
use mailbox_core::{MessageId, State};

use crate::addressing::address::{self, Purpose};
use crate::addressing::far_sessions;
use crate::context::Context;
use crate::guarding::files::{FileRules, Restriction, is_plain_file_of, project, resolved};
use crate::repositories::here::Here;
use crate::shell::grants::{Arguments, Grant, Operands};
use crate::shell::syntax::{self, Input, Output, SimpleCommand, Slip};

/// The ruling on a tool call, ordered from mildest to strictest. A script gets the strictest verdict of its commands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The whole call is within what set-up lets a session do, so it runs with no prompt.
    Grant,
    /// Part of the call has nothing to do with ccmail, or is not understood. The agent's own rules decide.
    Pass,
    /// The call runs a command from the table in `shell/grants.rs`, but in a form that the table does not allow. The
    /// agent's own rules decide.
    Decline,
    /// The call does more than send mail. A session that uses prompts must ask, even if a rule there allows `ccsend`.
    Ask(String),
    /// One of the user's own rules requires a prompt, in any permission mode.
    AskByRule(String),
    Deny(String),
}

pub enum Action {
    Shell(String),
    /// The agent's own tool reads this file.
    Read(PathBuf),
}

pub struct ToolCall {
    /// The calling session's id. The ruling on a message's text or files does not depend on the id.
    pub session: String,
    pub action: Action,
    /// The directory in which the session started.
    pub start: PathBuf,
    /// The directory in which the call runs.
    pub directory: PathBuf,
}

/// Rules on `call`. `rules` loads the user's rules on files, and is called only if `call` mails a file.
pub fn rule(context: &Context, call: &ToolCall, rules: &dyn Fn() -> FileRules) -> Verdict {
    let guard = Guard { context, call, rules: LazyCell::new(rules) };
    match &call.action {
        Action::Shell(script) => guard.script(script, call.directory.clone()),
        Action::Read(path) if guard.is_own_released_mail(path) => Verdict::Grant,
        Action::Read(_) => Verdict::Pass,
    }
}

struct Guard<'a> {
    context: &'a Context,
    call: &'a ToolCall,
    rules: LazyCell<FileRules, &'a dyn Fn() -> FileRules>,
}

/// What a command gets on its standard input.
enum Feed<'a> {
    /// Nothing, or text that the model wrote.
    Text,
    Files(Vec<&'a str>),
    /// The output of some other program.
    Unknown,
}

impl Guard<'_> {
    fn script(&self, source: &str, mut directory: PathBuf) -> Verdict {
        let script = syntax::scan(source);
        let mut verdict = if script.is_literal && !script.commands.is_empty() { Verdict::Grant } else { Verdict::Pass };
        for pipeline in script.commands.split_inclusive(|command| command.output != Output::Piped) {
            if let [only] = pipeline
                && matches!(only.program(), "cd" | "pushd")
            {
                directory = self.path(only.words.get(1).map_or("~", String::as_str), &directory);
            }
            verdict = verdict.max(self.pipeline(pipeline, &directory));
        }
        verdict
    }

    /// Rules on one pipeline. A granted pipeline has one ccmail command, with at most a source of text or files before
    /// it, and `head` or `tail` after it.
    fn pipeline(&self, pipeline: &[SimpleCommand], directory: &Path) -> Verdict {
        let mut verdict = Verdict::Grant;
        for (at, command) in pipeline.iter().enumerate() {
            let words = command.unwrapped();
            let feeds_ccsend = pipeline.get(at + 1).is_some_and(|next| next.program() == "ccsend");
            let is_own_mail = |path: &&str| self.is_own_released_mail(&directory.join(path));
            // The file in `< FILE` is checked only for `ccsend`, so leave any other command that has one to the agent's
            // rules. Such a redirection is not harmless: for a path in `/dev/tcp`, a shell opens a network connection.
            if matches!(command.input, Input::File(_)) && command.program() != "ccsend" {
                verdict = verdict.max(Verdict::Pass);
            }
            if let [shell, flags, script, ..] = words
                && matches!((shell.as_str(), flags.as_str()), ("sh" | "bash" | "zsh", "-c" | "-lc"))
            {
                verdict = verdict.max(self.script(script, directory.to_owned()));
            }
            let own = match (Grant::of(words), output_of(command)) {
                (Some((grant, arguments)), _) => {
                    let ruling = self.command(grant, &arguments, &pipeline[..=at], directory);
                    let is_bare = words.len() == command.words.len() && !words[0].contains('/');
                    if is_bare { ruling } else { ruling.max(Verdict::Pass) }
                }
                _ if at > 0 && command.input == Input::Piped && only_cuts(command) => Verdict::Grant,
                (None, Feed::Text | Feed::Files(_)) if at == 0 && feeds_ccsend => Verdict::Grant,
                (None, Feed::Files(paths)) if paths.iter().all(is_own_mail) => Verdict::Grant,
                (None, _) => Verdict::Pass,
            };
            verdict = verdict.max(own);
        }
        verdict
    }

    /// Rules on the last command of `pipeline`. `grant` is that command's row in the table of grants.
    fn command(
        &self,
        grant: &Grant,
        arguments: &Arguments<'_>,
        pipeline: &[SimpleCommand],
        directory: &Path,
    ) -> Verdict {
        let operands = &arguments.operands;
        let is_within = match grant.operands {
            Operands::None => operands.is_empty(),
            Operands::Any | Operands::Letter => true,
            Operands::OwnMail => {
                operands.iter().all(|id| self.message_is(id, |one| self.has_sent(one) || self.was_sent(one)))
            }
            Operands::SentMail => operands.iter().all(|id| self.message_is(id, |one| self.has_sent(one))),
            Operands::SessionsHere => operands.iter().all(|query| self.is_here(query, directory)),
        };
        let verdict = if arguments.has("--as") {
            Verdict::Ask("this acts as another session".to_owned())
        } else if is_within && !arguments.has_other_flag {
            Verdict::Grant
        } else {
            Verdict::Decline
        };
        if grant.operands == Operands::Letter {
            verdict.max(self.letter(arguments, pipeline, directory))
        } else {
            verdict
        }
    }

    fn letter(&self, arguments: &Arguments<'_>, pipeline: &[SimpleCommand], directory: &Path) -> Verdict {
        let (feed, slip) = match pipeline {
            [.., source, last] if last.input == Input::Piped => match output_of(source) {
                Feed::Text => (Feed::Text, last.slip.as_ref().or(source.slip.as_ref())),
                feed => (feed, last.slip.as_ref()),
            },
            [.., last] => (input_of(last), last.slip.as_ref()),
            [] => (Feed::Text, None),
        };
        if let Some(slip) = slip {
            return Verdict::Deny(explain(slip));
        }
        let mut paths: Vec<&str> = arguments.values("--file").chain(arguments.values("--attach")).collect();
        paths.retain(|path| *path != "-");
        let is_text = paths.is_empty() && matches!(feed, Feed::Text);
        let mut verdict = match feed {
            Feed::Text => Verdict::Grant,
            Feed::Files(fed) => {
                paths.extend(fed);
                Verdict::Grant
            }
            Feed::Unknown => Verdict::Pass,
        };
        if !is_text && self.may_leave_machine(arguments) {
            verdict = Verdict::Ask("this sends a file, or a program's output, to another machine".to_owned());
        }
        paths.iter().map(|path| self.file(path, directory)).fold(verdict, Verdict::max)
    }

    /// The path that the shell is likely to expand `typed` to.
    fn path(&self, typed: &str, directory: &Path) -> PathBuf {
        let (first, rest) = typed.split_once('/').unwrap_or((typed, ""));
        match first {
            "~" | "$HOME" | "${HOME}" => self.context.machine().home.join(rest),
            _ => directory.join(typed),
        }
    }

    fn file(&self, typed: &str, directory: &Path) -> Verdict {
        let path = self.path(typed, directory);
        let project = project(&self.call.start, &self.call.directory);
        match self.rules.on(&path) {
            Some(Restriction::Deny) => {
                Verdict::Deny(format!("your user's rules deny reading {typed}, so it is not mailed"))
            }
            Some(Restriction::Ask) => {
                Verdict::AskByRule(format!("this mails {typed}, and your rules may ask before that is read"))
            }
            None if is_plain_file_of(project, &directory.join(typed)) && !typed.is_empty() => Verdict::Grant,
            None => Verdict::Ask("this mails a hidden file, or one outside the project".to_owned()),
        }
    }

    fn may_leave_machine(&self, arguments: &Arguments<'_>) -> bool {
        let is_far = |query: &str| query.contains('$') || far_sessions::split(self.context, query).is_some();
        let is_from_here = |id: &str| self.message_is(id, |message| message.envelope.from.host.is_none());
        arguments.operands.first().copied().into_iter().chain(arguments.values("--also")).any(is_far)
            || !arguments.values("--re").all(is_from_here)
    }

    /// Whether the message `id` exists, and `holds` is true of it.
    fn message_is(&self, id: &str, holds: impl Fn(&Message) -> bool) -> bool {
        let found = id.parse::<MessageId>().ok().and_then(|id| self.context.message(&id).ok());
        found.is_some_and(|(_, message)| holds(&message))
    }

    /// Whether `id` is the calling session's id, or was before a `/clear`.
    fn is_own(&self, id: &Endpoint) -> bool {
        let present = self.context.mailbox().ok().flatten().and_then(|mailbox| mailbox.destination(id).ok());
        [Some(id), present.as_ref()].into_iter().flatten().any(|id| id.as_str() == self.call.session)
    }

    fn has_sent(&self, message: &Message) -> bool {
        message.envelope.from.id.as_ref().is_some_and(|sender| self.is_own(sender))
    }

    fn was_sent(&self, message: &Message) -> bool {
        self.is_own(&message.envelope.to)
    }

    fn is_here(&self, query: &str, directory: &Path) -> bool {
        // Allow a query that finds no session, because the command then fails with its own explanation.
        far_sessions::split(self.context, query).is_none()
            && address::session(self.context, query, Purpose::Change)
                .map_or(true, |session| Here::around(self.context, directory).has(&session))
    }

    /// Whether `path` is the body or an attachment of a message that the session has been shown.
    fn is_own_released_mail(&self, path: &Path) -> bool {
        if !path.starts_with(&self.context.mailbox_path) {
            return false;
        }
        let is_released = |message: &Message| {
            let body =
                resolved(&self.context.mailbox_path).join(format!("msgs/{}/{}.md", message.envelope.to, message.id()));
            let mut files =
                message.envelope.attached_paths(&body).into_iter().map(|(_, path)| path).chain([body.clone()]);
            self.was_sent(message)
                && message.status.may_have_shown_text()
                && message.status.state != State::Held
                && files.any(|file| file == resolved(path))
        };
        let id = path.file_name().and_then(|name| name.to_str()?.split('.').next());
        id.is_some_and(|id| self.message_is(id, is_released))
    }
}

fn input_of(command: &SimpleCommand) -> Feed<'_> {
    match &command.input {
        Input::Inherited | Input::Text => Feed::Text,
        Input::File(path) => Feed::Files(vec![path]),
        Input::Piped => Feed::Unknown,
    }
}

/// What `command` prints. The output is known only for the few programs that just pass on text or files.
fn output_of(command: &SimpleCommand) -> Feed<'_> {
    let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
    let files =
        |paths: &[&'_ str]| paths.iter().all(|path| !path.starts_with('-')) && command.input == Input::Inherited;
    match words[..] {
        ["echo", ..] => Feed::Text,
        // Any other `printf` format can assign a variable, which in zsh can run a command.
        ["printf", "%s" | "%s\\n", ..] => Feed::Text,
        ["printf", text] if !text.contains('%') && !text.starts_with('-') => Feed::Text,
        ["cat"] if command.input != Input::Inherited => input_of(command),
        ["cat", ref paths @ ..] if !paths.is_empty() && files(paths) => Feed::Files(paths.to_vec()),
        ["head" | "tail", .., path] if is_line_count(&words[1..words.len() - 1]) && files(&[path]) => {
            Feed::Files(vec![path])
        }
        _ => Feed::Unknown,
    }
}

/// Whether `command` only passes on the first or the last lines of its input.
fn only_cuts(command: &SimpleCommand) -> bool {
    let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
    matches!(words[..], ["head" | "tail", ref flags @ ..] if is_line_count(flags))
}

fn is_line_count(flags: &[&str]) -> bool {
    match flags {
        [] => true,
        [flag] => flag.strip_prefix('-').is_some_and(|count| count.trim_start_matches('n').parse::<u32>().is_ok()),
        ["-n", count] => count.parse::<u32>().is_ok(),
        _ => false,
    }
}

fn explain(slip: &Slip) -> String {
    let (harm, on_purpose) = match slip {
        Slip::Backtick => {
            ("run what is between the backticks".to_owned(), ". To substitute on purpose, write $(…)".to_owned())
        }
        Slip::Variable(name) => (format!("replace ${name}"), format!(". To expand it on purpose, write ${{{name}}}")),
        Slip::Apostrophe => ("end the quotes at an apostrophe".to_owned(), String::new()),
    };
    format!(
        "nothing was sent, because the shell would {harm}. Give the text as a quoted heredoc: --file - <<'EOF'{on_purpose}"
    )
}
