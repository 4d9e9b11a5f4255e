//! `ccmail resume` and `ccmail new`: starting an agent.

use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ccmail::address::{self, Purpose};
use ccmail::cli::ccmail::{New, Resume};
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{quote, warn};
use ccmail::world::{World, address_of};
use mailbox_core::text::visible;
use mailbox_core::time::now;
use serde_json::json;
use session_core::{Agent, Detail, Event, Roster, Session, Source, Status, claude};

use super::links::Links;
use super::{desktop, main_checkout, refuse_running, report, transcript};
use crate::coordinate;
use crate::setup::recipes::on_path;

pub struct Launch {
    agent: Agent,
    session: String,
    program: PathBuf,
    arguments: Vec<String>,
    directory: PathBuf,
    /// The Claude Code account to run in, if it is not the current one. `Some(None)` is the default account.
    account: Option<Option<PathBuf>>,
    headless: bool,
}

fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

impl Launch {
    fn new(
        agent: Agent,
        session: &str,
        arguments: Vec<String>,
        directory: PathBuf,
        headless: bool,
        dry_run: bool,
    ) -> Result<Launch> {
        if !headless && !dry_run && !has_terminal() {
            return Err(Failure::no(format!("{} needs a terminal", agent.title()))
                .hint("run one headless turn with --prompt TEXT"));
        }
        let program = on_path(agent.command())
            .or(dry_run.then(|| agent.command().into()))
            .ok_or_else(|| Failure::no(format!("{} is not on PATH", agent.command())))?;
        Ok(Launch { agent, session: session.to_owned(), program, arguments, directory, account: None, headless })
    }

    /// How to resume `session`. All that could fail is checked here, before anything is started or ended.
    pub fn resuming(world: &World, session: &Session, prompt: Option<&str>, dry_run: bool) -> Result<Launch> {
        let (source, id) = (transcript(session)?, &session.id);
        let directory = match &session.cwd {
            Some(cwd) if cwd.is_dir() => cwd.clone(),
            Some(gone) => {
                let hint = if session.agent == Agent::Claude {
                    format!("give it another with: ccmail recover {id} --into DIR")
                } else {
                    "make that directory again".to_owned()
                };
                let main = main_checkout(world, session).ok_or_else(|| {
                    Failure::no(format!("{id} worked in {}, which is gone", gone.display())).hint(hint)
                })?;
                warn(format!("note: {} is gone, so it resumes in {}", gone.display(), main.display()));
                main
            }
            None => std::env::current_dir()?,
        };
        let launch = Launch::new(
            session.agent,
            id,
            session.agent.resume_arguments(id, prompt),
            directory,
            prompt.is_some(),
            dry_run,
        )?;
        let original = Source {
            path: Links::original_of(world, &source.path).unwrap_or_else(|| source.path.clone()),
            ..source.clone()
        };
        let Some(home) = claude::home_of(&original).filter(|_| session.agent == Agent::Claude) else {
            return Ok(launch);
        };
        // The client opens the copy in its own directory's folder first, however old that is.
        let first = claude::project_folder(home, &launch.directory).join(format!("{id}.jsonl"));
        if first.metadata().is_ok_and(|meta| (meta.dev(), meta.ino()) != (source.stamp.device, source.stamp.inode)) {
            return Err(Failure::no(format!(
                "in {}, Claude Code would continue an older copy: {}",
                launch.directory.display(),
                first.display()
            ))
            .hint(format!("give the current one a directory of its own with: ccmail recover {id} --into DIR")));
        }
        let home = Some(home).filter(|home| *home != Agent::Claude.home(&world.machine));
        // The default account keeps its state elsewhere when the variable names it, so there the variable is unset.
        Ok(Launch {
            account: home.map(|home| (home != world.machine.home.join(".claude")).then(|| home.to_owned())),
            ..launch
        })
    }

    pub fn describe(&self, json: bool) -> Result<Exit> {
        let account = match &self.account {
            Some(Some(home)) => format!("CLAUDE_CONFIG_DIR={} ", quote(&home.to_string_lossy())),
            Some(None) => "env -u CLAUDE_CONFIG_DIR ".to_owned(),
            None => String::new(),
        };
        let words: Vec<_> = self.arguments.iter().map(|word| quote(word)).collect();
        let line = format!(
            "cd {} && {account}{} {}",
            quote(&self.directory.to_string_lossy()),
            self.agent.command(),
            words.join(" ")
        );
        report(json, &json!({"id": self.session, "agent": self.agent, "command": line}), &format!("would run: {line}"))
    }

    pub fn run(&self, world: &World, json: bool) -> Result<Exit> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.directory).env("PWD", &self.directory);
        // It is a session of its own, not a child of whichever one may have run this.
        Agent::ALL
            .into_iter()
            .flat_map(Agent::variables)
            .chain(claude::INHERITED_VARIABLES)
            .for_each(|name| _ = command.env_remove(name));
        match &self.account {
            Some(Some(home)) => _ = command.env("CLAUDE_CONFIG_DIR", home),
            Some(None) => _ = command.env_remove("CLAUDE_CONFIG_DIR"),
            None => {}
        }
        if !self.headless {
            return Err(Failure::at(&self.program)(command.exec()));
        }
        let (started, output) = (
            now(),
            command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(Failure::at(&self.program))?,
        );
        let reply = String::from_utf8_lossy(&output.stdout);
        if !output.status.success() {
            return Err(Failure::no(format!(
                "{} failed ({}): {}",
                self.agent.command(),
                output.status,
                visible(reply.trim())
            )));
        }
        report(json, &json!({"id": self.session, "reply": reply.trim_end()}), reply.trim_end())?;
        if self.agent.confirms() && !self.has_replied(world, started) {
            return Err(Failure::cannot_tell(format!(
                "the turn ran, and the transcript of {} does not show it",
                self.session
            ))
            .hint("look for it with: ccread --since 10m"));
        }
        Ok(Exit::Done)
    }

    fn has_replied(&self, world: &World, since: u64) -> bool {
        let copies = Roster::session(&world.machine, Some(self.agent), &self.session)
            .map_or(Vec::new(), |session| session.copies);
        copies.iter().any(|source| {
            let mut replied = false;
            let mut note = |event| replied |= matches!(event, Event::Reply(Some(at)) if at >= since);
            source.cursor_before(since).and_then(|mut cursor| source.read(&mut cursor, Detail::Full, &mut note)).is_ok()
                && replied
        })
    }
}

pub fn resume(world: &World, args: &Resume, json: bool) -> Result<Exit> {
    let session = address::session(world, &args.session, Purpose::Change)?;
    refuse_running(&session)?;
    if session.status == Status::Unknown {
        warn(format!("note: nothing shows that {} is running, and nothing shows that it has stopped", session.id));
    }
    let launch = Launch::resuming(world, &session, args.prompt.as_deref(), args.dry_run)?;
    if args.dry_run { launch.describe(json) } else { launch.run(world, json) }
}

pub fn new(world: &World, args: &New, json: bool) -> Result<Exit> {
    if args.desktop {
        return desktop::new(args, json);
    }
    let (id, headless) = (uuid::Uuid::new_v4().to_string(), args.prompt.is_some() && !has_terminal());
    let mut arguments = vec!["--session-id".to_owned(), id.clone()];
    arguments.extend(args.name.iter().map(|name| format!("--name={name}")));
    arguments.extend(headless.then(|| "--print".to_owned()));
    arguments.extend(args.prompt.iter().flat_map(|prompt| ["--".to_owned(), prompt.clone()]));
    let launch = Launch::new(Agent::Claude, &id, arguments, std::env::current_dir()?, headless, args.dry_run)?;
    if args.dry_run {
        return launch.describe(json);
    }
    if let Some(name) = args.name.as_deref().and_then(|name| address::parse_name(name).ok()) {
        let taken = coordinate::assign(world, &name, &address_of(&id)?, false, false);
        taken.map_err(|failure| Failure {
            hints: vec![format!("pick another name, or write to it with: ccsend @{name} \"...\"")],
            ..failure
        })?;
    }
    report(json, &json!({"id": id}), &id)?;
    launch.run(world, json)
}
