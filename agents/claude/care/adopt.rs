//! Ending an idle client, so that its conversation can be continued elsewhere.

use std::time::Duration;

use engine::addressing::address::{self, Purpose};
use engine::care::checks::{refuse_running, transcript};
use engine::care::launch::{Launch, LaunchRequest};
use engine::context::{Context, Effect};
use engine::failure::{Failure, Result};
use engine::waiting::poll;
use mailbox_core::text::one_line;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use session_core::process::{self, Process};
use session_core::{Activity, Client, Session, Status};

use super::claude_session;
use crate::claude::Claude;
use crate::claude::care::files::mcp_commands;

/// How long a process gets to exit after each signal, before the next signal is sent.
const GRACE: Duration = Duration::from_secs(4);
/// How much newer than a client's status its last transcript record may be. A client writes the two at about the same
/// time, in either order.
const STATUS_SLACK_MS: u64 = 5000;

/// A session whose client was found idle.
pub struct IdleSession {
    pub session: Session,
    pub process: Process,
}

impl IdleSession {
    /// Finds the session that `query` names. Fails unless the session's client is idle and safe to end.
    pub fn find(context: &Context, query: &str) -> Result<IdleSession> {
        let session = claude_session(context, query, Purpose::TakeOver, "adopt")?;
        Ok(IdleSession { process: idle_process(context, &session)?, session })
    }

    /// The command that resumes the session once its client has ended.
    pub fn launch(&self, context: &Context, prompt: Option<&str>, effect: Effect) -> Result<Launch> {
        Launch::resuming(context, &Claude, &self.session, LaunchRequest { prompt, passed: &[], effect })
    }

    /// Ends the session's client. Every check is repeated first, because the user may have taken long to confirm.
    pub fn end_client(&self, context: &Context) -> Result<()> {
        let id = &self.session.id;
        let again = address::described(context, id).ok_or_else(|| Failure::no(format!("{id} is gone")))?;
        if idle_process(context, &again)?.start != self.process.start {
            return Err(Failure::no(format!("{id} has another client now")).hint("run this again"));
        }
        end(&self.process)?;
        address::described(context, id).map_or(Ok(()), |session| refuse_running(&session, &Claude))
    }
}

/// The process of the session's only client. Fails unless that client is idle and safe to end.
fn idle_process(context: &Context, session: &Session) -> Result<Process> {
    let id = &session.id;
    let cannot_tell = |why: &str| Failure::cannot_tell(format!("cannot tell whether {id} is idle: {why}"));
    let client = match &session.clients[..] {
        [] => {
            return Err(Failure::no(format!("no running client has {id} open"))
                .hint(format!("continue it with: ccmail resume {id}")));
        }
        [only] => only,
        _ => return Err(cannot_tell("several clients have it open")),
    };
    let process = client.process.clone().ok_or_else(|| cannot_tell("its process is not visible from here"))?;
    let is_own = context.candidates().iter().any(|own| own.as_str() == id);
    if is_own || process::ancestors().any(|ancestor| ancestor.pid == process.pid) {
        return Err(Failure::no(format!("{id} is the session that runs this command, or one that started it")));
    }
    let (status, status_at) =
        client.status.zip(client.status_at).ok_or_else(|| cannot_tell("its registry entry gives no status"))?;
    let activity = Activity::of(transcript(session)?).map_err(|error| cannot_tell(&error.to_string()))?;

    let mut vetoes = Vec::new();
    if status != Status::Idle {
        vetoes.push(format!(
            "its status is {status}{}",
            client.waiting_for.as_ref().map_or(String::new(), |what| format!(" ({what})"))
        ));
    } else if activity.prompted_at > Some(status_at)
        || session.last_active.is_some_and(|active| active > status_at + STATUS_SLACK_MS)
    {
        vetoes.push("its status is stale: the transcript has moved on since".to_owned());
    }
    vetoes.extend(
        activity
            .open_calls
            .iter()
            .map(|call| format!("a tool call is open: {}", one_line(&format!("{} {}", call.name, call.input), 100))),
    );
    let all = process::all();
    if !all.iter().any(|listed| listed.pid == process.pid) {
        return Err(cannot_tell("its child processes cannot be listed from here"));
    }
    let (watched, children) = children(context, client, &process, &all);
    if client.background && !watched && children.is_empty() {
        vetoes.push("its status is shell, and no ccmail monitor explains that".to_owned());
    }
    vetoes.extend(children);
    if vetoes.is_empty() {
        return Ok(process);
    }
    Err(Failure::no(format!("{id} is not idle, and was left alone"))
        .hints(vetoes.iter().map(|veto| format!("veto: {veto}")))
        .hint(format!("wait for it with: ccmail wait {id}")))
}

/// Checks the client's child processes. Returns whether one is ccmail's monitor, and a reason to leave the client
/// running for each child that the conversation may have started.
fn children(context: &Context, client: &Client, parent: &Process, all: &[Process]) -> (bool, Vec<String>) {
    let servers = mcp_commands(context.machine(), client);
    let words = |process: &Process| process::arguments(process.pid).unwrap_or_default();
    let (mut watched, mut vetoes) = (false, Vec::new());
    for child in all.iter().filter(|process| process.parent == parent.pid) {
        // A monitor or a hook runs as the only child of a shell or a sandbox, so follow chains of only children.
        let only_child = |process: &&Process| {
            let mut below = all.iter().filter(|other| other.parent == process.pid);
            let first = below.next()?;
            if below.next().is_none() { Some(first) } else { None }
        };
        let watcher = std::iter::successors(Some(child), only_child).take(8).find(|process| process.name == "ccarm");
        let line = words(child);
        let is_tool = line.iter().any(|word| word.contains("shell-snapshots"))
            || (child.name.ends_with("sh") && line.iter().any(|word| word == "-c"));
        // An MCP server's command line may have an interpreter or a launcher before the configured command. A tool's
        // shell that runs the same command does not count as a server.
        let runs = |server: &Vec<String>| {
            line.ends_with(&server[1..]) && line.iter().any(|word| name_of(word) == name_of(&server[0]))
        };
        let is_named =
            line.iter().filter(|word| !word.starts_with('-')).take(2).any(|word| name_of(word).contains("mcp"));
        let is_server = servers.contains(&line) || (!is_tool && (is_named || servers.iter().any(runs)));
        match watcher {
            Some(watcher) => watched |= !words(watcher).contains(&"socket".to_owned()),
            None if child.name == "caffeinate" || is_server => {}
            None => {
                let doing = std::iter::successors(Some(child), only_child).take(8).last().unwrap_or(child);
                vetoes.push(format!(
                    "it has a child process, {}: {}",
                    doing.pid,
                    one_line(&words(doing).join(" "), 100)
                ));
            }
        }
    }
    (watched, vetoes)
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn end(process: &Process) -> Result<()> {
    let pid = Pid::from_raw(process.pid as i32);
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        // The start time is checked each time, in case the pid has passed to another process.
        let sent = if process.is_running() { kill(pid, signal) } else { Ok(()) };
        if let Err(errno) = sent
            && process.is_running()
        {
            return Err(Failure::no(format!("cannot signal process {pid}: {errno}")));
        }
        if poll(GRACE, || Ok(process.has_ended()))? {
            return Ok(());
        }
    }
    if process.is_running() {
        Err(Failure::no(format!("process {pid} has not ended, even after SIGKILL")))
    } else {
        Err(Failure::cannot_tell(format!("cannot tell whether process {pid} has ended: it can no longer be inspected")))
    }
}
