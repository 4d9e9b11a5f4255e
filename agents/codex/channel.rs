//! The channel to a Codex thread. Through Codex's daemon, mail arrives as tool output. Without a daemon, the channel is
//! `codex queue`, which speaks as the user and so carries only the "you have mail" notice.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use engine::delivering::channel::{Channel, Style};
use engine::showing::progress::{Progress, Refusal};
use engine::waiting::{has_exited, poll};
use log::debug;
use mailbox_core::internal::ChannelName;
use mailbox_core::time::{Millis, now, since};
use serde_json::{Value, json};
use session_core::{Machine, Report};
use tungstenite::{Message, WebSocket};

use super::AGENT;
use crate::codex::discovery::is_loaded;
use crate::codex::hook::{Cause, spawn_watcher};
use crate::codex::pages::Page;
use crate::codex::successor::{daemon_run, note_unloading};

/// The size of one push, in UTF-16 units. Codex keeps about 10,000 bytes of a tool's output, and a unit takes at most
/// three bytes.
const EVENT_UNITS: usize = 3000;
/// How long to wait for an unloaded thread to return. A rewind unloads and reloads the thread, in about 0.2 s.
const RELOAD_GAP: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(4);
/// How long after ccmail's hook a permission dialog may open. The dialog waits for the user's own hooks too.
const DIALOG_DELAY: Duration = Duration::from_secs(5);

pub struct CodexChannel {
    machine: Machine,
    thread: String,
    /// The program that started the hook, which need not be on this process's PATH.
    program: String,
    /// The connection that the last call of `style` made.
    daemon: Option<Daemon>,
    /// Whether the daemon had the thread loaded at the last check.
    hosted: bool,
    /// When the thread was last seen loaded, and which run of the daemon had it. `None` once the thread has unloaded.
    last_loaded: RefCell<Option<(Millis, Option<String>)>>,
}

impl CodexChannel {
    pub fn new(machine: &Machine, thread: &str) -> CodexChannel {
        let program = std::env::var(PROGRAM_VARIABLE).unwrap_or_else(|_| AGENT.command().to_owned());
        let last_loaded = RefCell::new(Some((now(), daemon_run(machine))));
        CodexChannel {
            machine: machine.clone(),
            thread: thread.to_owned(),
            program,
            daemon: None,
            hosted: false,
            last_loaded,
        }
    }

    /// Withdraws ccmail's notes that a permission dialog is open, for dialogs that have closed. Only the daemon can
    /// tell: an approval runs no hook, and an approved call that is not a shell command starts no process.
    fn withdraw_closed_dialogs(&self) {
        for report in Report::read_all(&self.machine, &self.thread) {
            if since(report.at) > DIALOG_DELAY && self.has_closed(&report) == Some(true) {
                report.withdraw(&self.machine, &self.thread);
            }
        }
    }

    /// Asks the daemon whether `dialog` has closed. `None` if no daemon answers.
    fn has_closed(&self, dialog: &Report) -> Option<bool> {
        let asker = dialog.subagent.as_deref().and_then(Page::at).map_or(self.thread.clone(), |page| page.thread);
        let mut daemon = Daemon::connect(&control_socket(&self.machine).filter(|socket| !is_deserted(socket))?)?;
        let status = daemon.call("thread/read", json!({"threadId": asker})).ok()?["thread"]["status"].take();
        let has_flags = status["activeFlags"].as_array().is_some_and(|flags| !flags.is_empty());
        Some(status["type"] != "notLoaded" && !has_flags)
    }

    fn queue(&self, text: &str) -> Result<(), Refusal> {
        let mut command = Command::new(&self.program);
        command
            .args(["queue", "--thread", &self.thread, "--message", text.trim_end()])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut child = command.spawn().map_err(|_| Refusal::Untouched)?;
        has_exited(&mut child, 2 * TIMEOUT);
        let _ = child.kill();
        if child.wait().is_ok_and(|status| status.success()) { Ok(()) } else { Err(Refusal::InDoubt) }
    }
}

/// The variable that passes the path of the Codex executable from the hook to the detached watcher.
pub const PROGRAM_VARIABLE: &str = "CCMAIL_CODEX_PROGRAM";

impl Channel for CodexChannel {
    fn name(&self) -> ChannelName {
        ChannelName::Other("codex".to_owned())
    }

    fn style(&mut self) -> Style {
        let socket = control_socket(&self.machine);
        // The watcher's own connection would look like a front end to `is_deserted`. So close the old connection first,
        // and do not reconnect to a daemon that has the thread but no front end.
        self.daemon = None;
        let deserted = socket.as_deref().is_some_and(is_deserted);
        if !(deserted && self.hosted) {
            self.daemon = socket.and_then(|socket| Daemon::connect(&socket)).and_then(|mut daemon| {
                let thread = daemon.call("thread/read", json!({"threadId": self.thread})).ok()?;
                (thread["thread"]["status"]["type"] != "notLoaded").then_some(daemon)
            });
            self.hosted = self.daemon.is_some();
        }
        // Push nothing if no front end, such as a terminal, is connected: a turn would run with nobody watching.
        if self.has_ended() || (deserted && self.hosted) {
            self.daemon = None;
            return Style::Paused;
        }
        if self.hosted { Style::Frames { units: EVENT_UNITS, paced: true } } else { Style::Notice }
    }

    fn push(&mut self, text: &str, _so_far: Progress) -> Progress {
        let turn =
            json!({"threadId": self.thread, "input": [], "turnTrigger": "ccsend", "toolOutput": peer_mail(text)});
        let outcome = match self.daemon.take() {
            Some(mut daemon) => daemon.call("turn/start", turn).map(drop),
            None if text.trim_end() == mailbox_core::frame::NOTICE => self.queue(text),
            None => Err(Refusal::Untouched),
        };
        Progress::of_call(text, outcome)
    }

    fn push_quietly(&mut self, text: &str, _so_far: Progress) -> Progress {
        let mut item = peer_mail(text);
        item["type"] = "function_call_output".into();
        let items = json!({"threadId": self.thread, "items": [item]});
        let daemon = self.daemon.take().ok_or(Refusal::Untouched);
        Progress::of_call(text, daemon.and_then(|mut daemon| daemon.call("thread/inject_items", items)).map(drop))
    }

    fn has_ended(&self) -> bool {
        let (machine, thread) = (&self.machine, &self.thread);
        let Some((seen_at, run)) = self.last_loaded.take() else { return true };
        if !is_loaded(machine, thread) {
            debug!("the thread is unloaded, and may be loaded again");
            note_unloading(machine, thread, seen_at);
            if !poll(RELOAD_GAP, || Ok(is_loaded(machine, thread))).unwrap_or(true) {
                // Leave a new watcher to wait in case the daemon restarts and reloads the thread. That watcher holds no
                // lease meanwhile, so senders correctly see no listener.
                let _ = run.map(|run| spawn_watcher(thread, &Cause::Restart(run), None));
                return true;
            }
        }
        self.withdraw_closed_dialogs();
        self.last_loaded.replace(Some((now(), daemon_run(machine).or(run))));
        false
    }
}

/// The daemon's socket, if there is a daemon. The symlink is resolved, because its own path can be too long for a
/// socket address.
pub fn control_socket(machine: &Machine) -> Option<PathBuf> {
    AGENT.home(machine).join("app-server-control/app-server-control.sock").canonicalize().ok()
}

/// Wraps mail as the output of a tool that nobody called.
fn peer_mail(text: &str) -> Value {
    json!({"name": "peer_mail", "namespace": "ccsend", "output": text})
}

/// Whether the daemon is known to have no front end at all.
///
/// Unless set-up has changed the unload delay, a thread stays loaded for a minute after its user quits, and the daemon
/// does not say which front end has which thread. So this function reads `/proc/net/unix`, which lists the listening
/// socket and each accepted connection under one path. A connection stays listed until the daemon closes it, but its
/// reference count drops from 3 to 2 as soon as the front end disconnects.
fn is_deserted(socket: &Path) -> bool {
    let (table, path) = (std::fs::read("/proc/net/unix").unwrap_or_default(), socket.as_os_str().as_encoded_bytes());
    let mut entries = table.split(|&byte| byte == b'\n').filter(|line| line.ends_with(path)).peekable();
    entries.peek().is_some() && entries.all(|line| line.split(|&byte| byte == b' ').nth(1) == Some(b"00000002"))
}

/// One JSON-RPC connection to the daemon, over WebSocket.
struct Daemon {
    socket: WebSocket<UnixStream>,
    calls: u64,
}

impl Daemon {
    fn connect(path: &Path) -> Option<Daemon> {
        let stream = UnixStream::connect(path).ok()?;
        stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.set_write_timeout(Some(TIMEOUT))).ok()?;
        let mut daemon = Daemon { socket: tungstenite::client("ws://localhost/", stream).ok()?.0, calls: 0 };
        // The daemon would adopt any other client name as its own, and would send that name to the model's provider in
        // the user's own turns.
        let client =
            json!({"name": "codex_app_server_daemon", "title": "ccmail", "version": env!("CARGO_PKG_VERSION")});
        daemon.call("initialize", json!({"clientInfo": client})).ok()?;
        daemon.socket.send(Message::text(json!({"method": "initialized"}).to_string())).ok()?;
        Some(daemon)
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value, Refusal> {
        self.calls += 1;
        let request = json!({"id": self.calls, "method": method, "params": params});
        self.socket.send(Message::text(request.to_string())).map_err(|_| Refusal::InDoubt)?;
        for _ in 0..10_000 {
            let frame = self.socket.read().map_err(|_| Refusal::InDoubt)?;
            let mut reply: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
            if reply["id"] == self.calls && reply["method"].is_null() {
                return if reply["error"].is_null() { Ok(reply["result"].take()) } else { Err(Refusal::Untouched) };
            }
        }
        Err(Refusal::InDoubt)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_front_end_is_gone_before_the_daemon_has_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("daemon");
        assert!(!is_deserted(&path));
        let daemon = std::os::unix::net::UnixListener::bind(&path).unwrap();
        let (front_end, _accepted) = (UnixStream::connect(&path).unwrap(), daemon.accept().unwrap());
        assert!(!is_deserted(&path));
        drop(front_end);
        assert!(is_deserted(&path));
    }
}
