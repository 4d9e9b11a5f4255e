//! The self-test's rig: a scratch home with a mailbox, in which ccmail's binaries are run.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use mailbox_core::text::one_line;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::waiting::{has_exited, poll};

/// The timeout for one step of a trial. A step normally takes milliseconds, or waits for one heartbeat.
const PATIENCE: Duration = Duration::from_secs(8);
/// The prefixes of the environment variables that the binaries inherit. Any other variable might lead to the user's own
/// sessions or settings.
const KEPT_VARIABLES: [&str; 4] = ["PATH", "CCMAIL_", "LD_", "DYLD_"];
/// The address that the trials' watcher listens on.
pub const BOT: &str = "bot";

pub struct Rig {
    home: PathBuf,
}

/// What a watcher's standard output is connected to. Agents use both kinds.
#[derive(Clone, Copy)]
pub enum Outlet {
    Pipe,
    Socket,
}

impl Outlet {
    /// Opens the pipe or socket, and returns its reading end and its writing end.
    fn open(self) -> std::io::Result<(OwnedFd, OwnedFd)> {
        match self {
            Outlet::Pipe => std::io::pipe().map(|(reader, writer)| (reader.into(), writer.into())),
            Outlet::Socket => {
                let (reader, writer) = UnixStream::pair()?;
                // Some runtimes half-close each child's socket like this, and macOS reports that as a hang-up.
                reader.shutdown(std::net::Shutdown::Write)?;
                Ok((reader.into(), writer.into()))
            }
        }
    }
}

/// A child process that is killed on drop.
pub struct Running {
    pub child: Child,
    errors: PathBuf,
}

pub struct Watcher {
    pub process: Running,
    pub output: File,
    unparsed: Vec<u8>,
}

/// Waits until `probe` returns true. Fails with `complaint` on a timeout.
pub fn expect(complaint: &str, probe: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure(poll(PATIENCE, probe)?, complaint)
}

pub fn ensure(holds: bool, complaint: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::no(complaint)) }
}

impl Rig {
    pub fn new(home: PathBuf) -> Result<Rig> {
        std::fs::create_dir(&home).map_err(Failure::at(&home))?;
        Ok(Rig { home })
    }

    pub fn mailbox(&self) -> PathBuf {
        self.home.join("mailbox")
    }

    /// Starts the command `line`, whose words are separated by spaces. Also returns the reading end of its output.
    pub fn start(&self, line: &str, outlet: Outlet) -> Result<(Running, File)> {
        // On macOS, a child that another thread starts could inherit a pipe that is still being made.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock();
        let ((reader, writer), mut words) = (outlet.open()?, line.split(' '));
        let program = std::env::current_exe()?.with_file_name(words.next().unwrap_or_default());
        let (errors, path) = tempfile::NamedTempFile::new_in(&self.home)?.keep().map_err(Failure::no)?;
        let is_kept = |name: &OsString| KEPT_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start));
        let mut command = Command::new(&program);
        command
            .args(words)
            .current_dir(&self.home)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_kept(name)));
        command.env("HOME", &self.home).env("CCREAD_MAILBOX", self.mailbox());
        let child =
            command.stdin(Stdio::null()).stdout(writer).stderr(errors).spawn().map_err(Failure::at(&program))?;
        Ok((Running { child, errors: path }, reader.into()))
    }

    /// Runs a command with `--json`, and returns its JSON line. A negative answer, as from `ccsend --self`, is returned
    /// too. A hang, a missing line or an undelivered message is a failure.
    pub fn ask(&self, line: &str) -> Result<Value> {
        let (mut process, output) = self.start(&format!("{line} --json"), Outlet::Pipe)?;
        ensure(has_exited(&mut process.child, PATIENCE), &format!("{line} hangs"))?;
        let answer = serde_json::from_reader::<_, Value>(output).ok();
        answer
            .filter(|answer| answer["state"] != "not_delivered")
            .ok_or_else(|| process.failure(&format!("{line} failed")))
    }

    /// Sends `body`, and returns the message's id.
    pub fn send(&self, to: &str, body: &str) -> Result<String> {
        let mut file = tempfile::NamedTempFile::new_in(&self.home)?;
        file.write_all(body.as_bytes())?;
        let name = file.path().file_name().unwrap_or_default().to_string_lossy();
        let sent = self.ask(&format!("ccsend {to} --as tester --force --file {name}"))?;
        Ok(sent["id"].as_str().unwrap_or_default().to_owned())
    }

    pub fn is_final(&self, id: &str) -> Result<bool> {
        Ok(self.ask(&format!("ccmail status {id}"))?["final"] == true)
    }

    pub fn is_armed(&self, id: &str) -> Result<bool> {
        Ok(self.ask(&format!("ccsend --self --as {id}"))?["verdict"] == "FRESH LEASE")
    }

    /// Starts a watcher for [`BOT`], and waits for its lease.
    pub fn watch(&self, outlet: Outlet) -> Result<Watcher> {
        let (mut process, output) = self.start(&format!("ccarm {BOT} --json"), outlet)?;
        fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(Failure::no)?;
        let is_armed = poll(PATIENCE, || process.check_alive().and_then(|()| self.is_armed(BOT)))?;
        if !is_armed {
            return Err(process.failure("a running watcher is not known to be one"));
        }
        Ok(Watcher { process, output, unparsed: Vec::new() })
    }
}

impl Running {
    /// A failure that says `what`, followed by the first line of the process's standard error.
    pub fn failure(&self, what: &str) -> Failure {
        let said = std::fs::read_to_string(&self.errors).unwrap_or_default();
        Failure::no(said.lines().next().map_or(what.to_owned(), |line| format!("{what}. {}", one_line(line, 400))))
    }

    pub fn check_alive(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(self.failure(&format!("the watcher ended with {status}"))))
    }

    pub fn has_ended(&mut self) -> bool {
        has_exited(&mut self.child, PATIENCE)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Watcher {
    /// Reads the next message.
    pub fn read(&mut self) -> Result<Value> {
        let has_line = poll(PATIENCE, || match self.output.read_to_end(&mut self.unparsed) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
            _ if self.unparsed.contains(&b'\n') => Ok(true),
            _ => self.process.check_alive().map(|()| false),
        })?;
        let end = if has_line { self.unparsed.iter().position(|&byte| byte == b'\n') } else { None };
        let Some(end) = end else {
            return Err(self.process.failure("the watcher printed no message"));
        };
        serde_json::from_slice(self.unparsed.drain(..=end).as_slice()).map_err(Failure::no)
    }
}
