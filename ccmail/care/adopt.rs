//! `ccmail adopt`: end an idle client, and continue its conversation here.

use std::time::Duration;

use ccmail::address::{self, Purpose};
use ccmail::awaiting::poll;
use ccmail::cli::ccmail::Adopt;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::warn;
use ccmail::world::World;
use mailbox_core::text::one_line;
use rustix::process::{Pid, Signal, kill_process};
use session_core::process::{self, Process};
use session_core::{Activity, Client, Session, Status, claude};

use super::launch::Launch;
use super::{claude_session, refuse_running, transcript};
use crate::ask;

/// How long each signal gets before the next.
const GRACE: Duration = Duration::from_secs(4);
/// A client writes its last record and its status at about the same time, in either order.
const STATUS_SLACK_MS: u64 = 5000;

pub fn run(world: &World, args: &Adopt, json: bool) -> Result<Exit> {
    let session = claude_session(world, &args.session, Purpose::TakeOver, "adopt")?;
    let (process, id) = (idle_process(world, &session)?, &session.id);
    let title = session.title.as_ref().map_or(String::new(), |title| format!(" ({})", one_line(title, 60)));
    if !args.dry_run && !args.allow_foreign_session && !ask::is_possible() {
        return Err(Failure::no("this ends another process, and there is no terminal to ask at")
            .hint("only if your user has said so, add --allow-foreign-session"));
    }
    let launch = Launch::resuming(world, &session, args.prompt.as_deref(), args.dry_run)?;
    if args.dry_run {
        warn(format!("{id}{title} is idle. This would end process {}", process.pid));
        return launch.describe(json);
    }
    let question =
        format!("End process {}, which has {id}{title} open? A prompt that is half typed there is lost.", process.pid);
    if ask::is_possible() && !args.yes && !ask::confirm(&question)? {
        return Err(Failure::no("nothing was ended"));
    }
    // The answer may have taken any time.
    let again = address::described(world, id).ok_or_else(|| Failure::no(format!("{id} is gone")))?;
    if idle_process(world, &again)?.start != process.start {
        return Err(Failure::no(format!("{id} has another client now")).hint("run this again"));
    }
    end(&process)?;
    address::described(world, id).as_ref().map(refuse_running).transpose()?;
    warn(format!("ended process {}", process.pid));
    launch.run(world, json)
}

/// The session's one process, if nothing speaks against ending it.
fn idle_process(world: &World, session: &Session) -> Result<Process> {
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
    let is_own = world.candidates().iter().any(|own| own.as_str() == id);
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
    let (watched, children) = children(world, client, &process);
    if client.background && !watched && children.is_empty() {
        vetoes.push("its status is shell, and no ccmail monitor explains that".to_owned());
    }
    vetoes.extend(children);
    if vetoes.is_empty() {
        return Ok(process);
    }
    Err(Failure {
        hints: vetoes.into_iter().map(|veto| format!("veto: {veto}")).collect(),
        ..Failure::no(format!("{id} is not idle, and was left alone"))
    }
    .hint(format!("wait for it with: ccmail wait {id}")))
}

/// Whether one of the client's children is our monitor, and a veto for each that the conversation may have started.
fn children(world: &World, client: &Client, parent: &Process) -> (bool, Vec<String>) {
    let (all, servers) = (process::all(), claude::mcp_commands(&world.machine, client));
    let words = |process: &Process| process::arguments(process.pid).unwrap_or_default();
    let (mut watched, mut vetoes) = (false, Vec::new());
    for child in all.iter().filter(|process| process.parent == parent.pid) {
        // A monitor or a hook runs under a shell, or a sandbox, that has nothing else under it.
        let only_child = |process: &&Process| {
            let mut below = all.iter().filter(|other| other.parent == process.pid);
            below.next().filter(|_| below.next().is_none())
        };
        let watcher = std::iter::successors(Some(child), only_child).take(8).find(|process| process.name == "ccarm");
        let line = words(child);
        let is_tool = line.iter().any(|word| word.contains("shell-snapshots"))
            || (child.name.ends_with("sh") && line.iter().any(|word| word == "-c"));
        // An interpreter or a launcher may stand before a configured command, but a tool's shell may not.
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
    let pid = Pid::from_raw(process.pid as i32).ok_or_else(|| Failure::no("its pid is not valid"))?;
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        // The start time is checked each time, in case the pid has passed to another process.
        if process.is_running() {
            kill_process(pid, signal).or_else(|errno| {
                if process.is_running() {
                    Err(Failure::no(format!("cannot signal process {pid}: {errno}")))
                } else {
                    Ok(())
                }
            })?;
        }
        if poll(GRACE, || Ok(!process.is_running()))? {
            return Ok(());
        }
    }
    Err(Failure::no(format!("process {pid} has not ended, even after SIGKILL")))
}
