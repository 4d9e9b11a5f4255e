//! Starts an agent's program on a new or a resumed session.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use mailbox_core::text::visible;
use mailbox_core::time::now;
use session_core::{Agent, AgentPart, Detail, Event, Roster, Session, Source, Status, process};

use crate::addressing::address::{self, Purpose};
use crate::addressing::forwarding;
use crate::care::checks::{main_checkout, refuse_running, transcript};
use crate::context::{Context, Effect};
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::observer::Warning;
use crate::platform::on_path;
use crate::powers::start::{Start, kept_beside};
use crate::wording::quote;

/// The trait that an agent implements so that `ccmail new` starts its sessions, and `ccmail resume` continues them.
pub trait Launcher: AgentPart {
    /// The agent program's arguments. They must be ordered so that no flag in `passed` takes the prompt as its value.
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String>;

    /// What the agent's command line can choose for a new session.
    fn presets(&self) -> Presets;

    /// Adds to `launch` whatever else is needed to resume the session in `source`. Fails if resuming would go wrong.
    fn prepare(&self, _context: &Context, _source: &Source, _launch: &mut Launch) -> Result<()> {
        Ok(())
    }

    /// The flags for the last permission mode in the transcript, if a resumed session should get them in place of the
    /// mode flags that its client was started with (`start`).
    fn last_mode_flags(&self, _source: &Source, _start: Option<&Start>) -> Vec<String> {
        Vec::new()
    }

    /// The hint to give for a session whose directory is gone.
    fn hint_for_lost_directory(&self, _id: &str) -> String {
        "make that directory again".to_owned()
    }

    /// The command that takes a running session over, if there is one.
    fn takeover_command(&self, _id: &str) -> Option<String> {
        None
    }
}

/// The session that an agent is started on.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Existing(&'a str),
    /// A new session. An agent ignores `id` or `title` if its [`Presets`] do not include that field.
    New {
        id: &'a str,
        title: Option<&'a str>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Prompt<'a> {
    None,
    /// The first prompt of a new session, which then stays open at the terminal.
    Opening(&'a str),
    /// The agent answers this prompt, and exits.
    Headless(&'a str),
}

/// What can be chosen for a session before it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presets {
    Nothing,
    Id,
    IdAndTitle,
}

/// The user's options for starting or resuming a session.
#[derive(Clone, Copy, Debug)]
pub struct LaunchRequest<'a> {
    pub prompt: Option<&'a str>,
    /// The agent's own arguments, which ccmail does not interpret.
    pub passed: &'a [String],
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchMode {
    /// The agent replaces this process, and uses its terminal.
    Interactive,
    /// The agent answers one prompt, and exits.
    Headless,
}

pub struct Launch {
    pub agent: Agent,
    /// The session's id. `None` for a new session whose id the agent chooses.
    pub session: Option<String>,
    pub arguments: Vec<String>,
    pub directory: PathBuf,
    /// An environment variable to set for the agent, or to unset if the value is `None`.
    pub variable: Option<(&'static str, Option<PathBuf>)>,
    pub mode: LaunchMode,
}

/// A headless turn that has run.
pub struct HeadlessTurn {
    /// The session's id. `None` if the agent chose the id, and the session cannot be told from another that started
    /// meanwhile.
    pub session: Option<String>,
    pub reply: String,
    started_at: u64,
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

impl Launch {
    /// The path of the agent's program. Fails if the program is not on PATH, or needs a terminal and has none.
    pub fn program(&self) -> Result<PathBuf> {
        if self.mode == LaunchMode::Interactive && !has_terminal() {
            return Err(Failure::no(format!("{} needs a terminal", self.agent.title()))
                .hint("run one headless turn with --prompt TEXT"));
        }
        on_path(self.agent.command()).ok_or_else(|| Failure::no(format!("{} is not on PATH", self.agent.command())))
    }

    /// Plans how to resume `session`. Everything that could fail is checked now, before any process is started or
    /// ended.
    pub fn resuming(
        context: &Context,
        launcher: &dyn Launcher,
        session: &Session,
        LaunchRequest { prompt, passed, effect }: LaunchRequest<'_>,
    ) -> Result<Launch> {
        let (source, id) = (transcript(session)?, &session.id);
        let directory = match &session.cwd {
            Some(cwd) if cwd.is_dir() => cwd.clone(),
            Some(gone) => {
                let main = main_checkout(context, session).ok_or_else(|| {
                    Failure::no(format!("{id} worked in {}, which is gone", gone.display()))
                        .hint(launcher.hint_for_lost_directory(id))
                })?;
                context.warn(Warning::Note(format!("{} is gone, so it resumes in {}", gone.display(), main.display())));
                main
            }
            None => std::env::current_dir()?,
        };
        let kept = kept_flags(context, launcher, session, source, passed);
        if !kept.is_empty() {
            context.warn(Warning::Note(format!(
                "it keeps {}",
                kept.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
            )));
        }
        let passed = &[&kept, passed].concat();
        let mut launch = Launch {
            agent: session.agent,
            session: Some(id.clone()),
            arguments: launcher.arguments(Target::Existing(id), prompt.map_or(Prompt::None, Prompt::Headless), passed),
            directory,
            variable: home_variable(context, source),
            mode: if prompt.is_some() { LaunchMode::Headless } else { LaunchMode::Interactive },
        };
        if effect == Effect::Apply {
            launch.program()?;
        }
        launcher.prepare(context, source, &mut launch)?;
        Ok(launch)
    }

    /// This launch as a shell command line.
    pub fn command_line(&self) -> String {
        let variable = match &self.variable {
            Some((name, Some(value))) => format!("{name}={} ", quote(&value.to_string_lossy())),
            Some((name, None)) => format!("env -u {name} "),
            None => String::new(),
        };
        let words: String = self.arguments.iter().map(|word| format!(" {}", quote(word))).collect();
        format!("cd {} && {variable}{}{words}", quote(&self.directory.to_string_lossy()), self.agent.command())
    }

    /// Starts the agent. An interactive launch replaces this process, and so returns only on failure.
    pub fn run(&self, context: &Context) -> Result<HeadlessTurn> {
        let program = self.program()?;
        let mut command = Command::new(&program);
        command.args(&self.arguments).current_dir(&self.directory).env("PWD", &self.directory);
        // Clear every agent's variables, so that the new session does not pass for the session that ran this command.
        for agent in context.finder.agents() {
            for name in agent.variables().chain(agent.facts().inherited_variables.iter().copied()) {
                command.env_remove(name);
            }
        }
        match &self.variable {
            Some((name, Some(value))) => _ = command.env(name, value),
            Some((name, None)) => _ = command.env_remove(name),
            None => {}
        }
        if self.mode == LaunchMode::Interactive {
            return Err(Failure::at(&program)(command.exec()));
        }
        let earlier = if self.session.is_none() { self.agents_sessions(context).sessions } else { Vec::new() };
        let started_at = now();
        let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(Failure::at(&program))?;
        let reply = String::from_utf8_lossy(&output.stdout);
        if !output.status.success() {
            return Err(Failure::no(format!(
                "{} failed ({}): {}",
                self.agent.command(),
                output.status,
                visible(reply.trim())
            )));
        }
        let session = self.session.clone().or_else(|| self.only_new_session(context, &earlier));
        Ok(HeadlessTurn { session, reply: reply.trim_end().to_owned(), started_at })
    }

    fn agents_sessions(&self, context: &Context) -> Roster {
        let mut finder = context.finder.clone();
        finder.only = Some(self.agent);
        finder.starting_with("")
    }

    /// The id of the session in the launch's directory that is not among `earlier`, if there is exactly one.
    fn only_new_session(&self, context: &Context, earlier: &[Session]) -> Option<String> {
        let earlier: HashSet<&str> = earlier.iter().map(|session| session.id.as_str()).collect();
        let mut roster = self.agents_sessions(context);
        roster.sessions.retain(|session| !earlier.contains(session.id.as_str()));
        context.finder.describe(&mut roster, &context.cache());
        roster.sessions.retain(|session| session.cwd.as_ref() == Some(&self.directory));
        <[Session; 1]>::try_from(roster.sessions).ok().map(|[session]| session.id)
    }

    /// Fails if the session's transcript should show the headless `turn`, and does not.
    pub fn confirm(&self, context: &Context, turn: &HeadlessTurn) -> Result<()> {
        let doubt = match &turn.session {
            _ if !self.agent.confirms() => return Ok(()),
            Some(id) if self.has_replied(context, id, turn.started_at) => return Ok(()),
            Some(id) => format!("the transcript of {id} does not show it"),
            None => "nothing shows which session is its own".to_owned(),
        };
        Err(Failure::cannot_tell(format!("the turn ran, and {doubt}"))
            .next("look for it with", NextStep::ListRecentSessions))
    }

    fn has_replied(&self, context: &Context, id: &str, since: u64) -> bool {
        let copies = context.finder.session(Some(self.agent), id).map_or(Vec::new(), |session| session.copies);
        copies.iter().any(|source| {
            let mut replied = false;
            let mut note = |event| replied |= matches!(event, Event::Reply(Some(at)) if at >= since);
            source.cursor_before(since).and_then(|mut cursor| source.read(&mut cursor, Detail::Full, &mut note)).is_ok()
                && replied
        })
    }
}

/// The environment variable that a client needs in order to find `source`, if `source` is in a different agent home
/// from the one that this shell uses.
fn home_variable(context: &Context, source: &Source) -> Option<(&'static str, Option<PathBuf>)> {
    let (name, below) = source.agent.facts().home_variable?;
    let home = source.agent.homes(context.machine()).into_iter().skip(1).find(|home| source.path.starts_with(home))?;
    Some((name, Some(if below.is_empty() { home } else { home.parent()?.to_owned() })))
}

/// The flags that keep a resumed session from having more power than it had, unless `passed` chooses another mode.
fn kept_flags(
    context: &Context,
    launcher: &dyn Launcher,
    session: &Session,
    source: &Source,
    passed: &[String],
) -> Vec<String> {
    let agent = session.agent;
    // A client that was started before set-up has no record of its flags, so read its command line.
    let of_client = || {
        Some(Start::from_arguments(
            context,
            agent,
            &process::arguments(session.clients.first()?.process.as_ref()?.pid)?,
        ))
    };
    let start = Start::of(context, &session.id).or_else(of_client);
    let mode = launcher.last_mode_flags(source, start.as_ref());
    let limits = kept_beside(context, agent, &start.unwrap_or_default().limits, &mode);
    kept_beside(context, agent, &[limits, mode].concat(), passed)
}

/// Plans how to resume the stopped session that `query` names.
pub fn resume(
    context: &Context,
    launchers: &[&dyn Launcher],
    query: &str,
    request: LaunchRequest<'_>,
) -> Result<Launch> {
    let mut session = address::session(context, query, Purpose::Change)?;
    if let Some(next) =
        forwarding::continuation(context, &session).and_then(|next| address::described(context, &next.id))
    {
        context.warn(Warning::Note(format!("{} goes on as {}", session.id, next.id)));
        session = next;
    }
    let unable = || Failure::no(format!("ccmail cannot resume sessions of {}", session.agent.title()));
    let launcher = *launchers.iter().find(|launcher| launcher.agent() == session.agent).ok_or_else(unable)?;
    refuse_running(&session, launcher)?;
    if session.status == Status::Unknown {
        context.warn(Warning::Note(format!(
            "nothing shows that {} is running, and nothing shows that it has stopped",
            session.id
        )));
    }
    Launch::resuming(context, launcher, &session, request)
}
