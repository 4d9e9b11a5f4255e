//! Upgrading in place: when its executable is replaced, a watcher or a link's process `exec`s the new executable.
//!
//! The process keeps its id, its standard streams and the lock on its lease. `docs/protocol.md` has the steps.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use log::debug;
use mailbox_core::internal::{Endpoint, Lease, ReaderId};
use serde::{Deserialize, Serialize};
use session_core::process::Process;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::platform::on_path;
use crate::waiting::has_exited;

const VARIABLE: &str = "CCMAIL_RESUME";
/// How long the new program may take to print its version. This is well under the time that makes a lease stale.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(3);

/// What the old program tells the new program. Later releases must be able to read this, so fields may only be added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// The process that is meant to resume. A child process inherits the environment variable, and must ignore it.
    pid: u32,
    /// The endpoint whose lease the process holds, or is waiting to take.
    pub endpoint: Endpoint,
    pub token: ReaderId,
    /// What is left of `--timeout`.
    pub timeout: Option<Duration>,
    /// Set by a watcher only.
    pub origin: Option<Origin>,
    /// The descriptor that keeps the old lease locked until the new lease is in place.
    lease: Option<RawFd>,
}

/// What a watcher learned at its start about the client that started it. The new program cannot learn this again: after
/// `/clear`, the environment still names the old session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// Whether the watcher's output goes to the session's own agent.
    pub inside: bool,
    /// The agent's process. The watcher ends when that process ends.
    pub owner: Option<Process>,
    pub followed: Option<FollowedClient>,
}

/// Where a watcher finds out which session its client has open, so that it can follow the client through `/clear`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FollowedClient {
    /// In the client's entry in the registry, the agent's own list of running clients, under `home`.
    Registry { home: PathBuf, pid: u32 },
    /// In the record that ccmail's hooks keep of the client's process.
    Owner { pid: u32 },
    /// Nowhere, because the client has several sessions open. The watcher stays with one session, and ends when that
    /// session is closed.
    Shared,
}

impl Resumption {
    pub fn new(endpoint: Endpoint, token: ReaderId, timeout: Option<Duration>, origin: Option<Origin>) -> Resumption {
        Resumption { pid: std::process::id(), endpoint, token, timeout, origin, lease: None }
    }

    /// The state that the old program passed on, if this process is the result of an upgrade in place.
    pub fn of_this_process() -> Option<Resumption> {
        let resumption: Resumption = serde_json::from_str(&session_core::variable(VARIABLE)?).ok()?;
        (resumption.pid == std::process::id()).then_some(resumption)
    }

    /// Unlocks the old program's lease. Call this once the new lease has been taken, or refused.
    pub fn release_old_lease(&mut self) {
        if let Some(descriptor) = self.lease.take() {
            let _ = nix::unistd::close(descriptor);
        }
    }
}

/// A file's device, inode, size and modification time. The value changes when the file is replaced or rewritten.
type FileVersion = (u64, u64, u64, i64, i64);

fn version_of(path: &Path) -> Option<FileVersion> {
    path.metadata().ok().map(|meta| (meta.dev(), meta.ino(), meta.len(), meta.mtime(), meta.mtime_nsec()))
}

fn c_strings(words: impl Iterator<Item = OsString>) -> std::io::Result<Vec<CString>> {
    words.map(|word| Ok(CString::new(word.into_vec())?)).collect()
}

/// The file from which this process was started.
pub struct Program {
    path: PathBuf,
    /// The version not to start: the running program's own, or else the last replacement that failed to start.
    rejected: Option<FileVersion>,
    last_seen: Option<FileVersion>,
    is_replaced: bool,
}

impl Program {
    pub fn current() -> Program {
        let resolved = std::env::current_exe().unwrap_or_default();
        let running = version_of(Path::new("/proc/self/exe")).or_else(|| version_of(&resolved));
        // A package manager may upgrade by pointing a symlink at another folder. The resolved path would miss such an
        // upgrade, so prefer the path as it was typed.
        let typed = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let typed = if typed.components().count() > 1 {
            std::path::absolute(typed).ok()
        } else {
            typed.to_str().and_then(on_path)
        };
        let path = typed.filter(|typed| version_of(typed) == running || !resolved.exists()).unwrap_or(resolved);
        Program { path, rejected: running, last_seen: running, is_replaced: false }
    }

    /// Checks whether the program's file has been replaced by a program that starts. A process calls this at each
    /// heartbeat. A new file counts only once two checks in a row have found the same version.
    pub fn look(&mut self, context: &Context) -> Result<()> {
        let (now, was_replaced) = (version_of(&self.path), std::mem::take(&mut self.is_replaced));
        let earlier = std::mem::replace(&mut self.last_seen, now);
        if now.is_none() || now == self.rejected || now != earlier {
            return Ok(());
        }
        // The old program can ride out broken settings or a full disk, but a new program could not start up with them.
        if context.settings().is_err() || context.create_mailbox()?.probe().is_err() {
            return Ok(());
        }
        if !was_replaced {
            self.try_out().map_err(|error| self.reject(&error))?;
        }
        self.is_replaced = true;
        Ok(())
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// Replaces this process with the new program. Returns only if the old program has to keep running: the file has
    /// changed again since the last check, or the new program does not start.
    pub fn start_replacement(&mut self, resumption: Resumption, lease: Option<&Lease>) -> Result<()> {
        self.is_replaced = false;
        if version_of(&self.path) != self.last_seen {
            return Ok(());
        }
        let Err(error) = self.exec(resumption, lease);
        Err(self.reject(&error))
    }

    fn reject(&mut self, error: &std::io::Error) -> Failure {
        self.rejected = self.last_seen;
        Failure::no(format!("{} was replaced, and the new program does not start: {error}", self.path.display()))
            .hint("the old program goes on. Install ccmail again")
    }

    fn exec(&self, resumption: Resumption, lease: Option<&Lease>) -> std::io::Result<std::convert::Infallible> {
        // The lease's own descriptor is closed on `exec`. A duplicate stays open, and keeps the lock.
        let lease = lease.map(nix::unistd::dup).transpose()?;
        let resumption = Resumption { lease: lease.as_ref().map(AsRawFd::as_raw_fd), ..resumption };
        debug!("starting the new {}", self.path.display());
        let inherited = std::env::vars_os().filter(|(name, _)| name != VARIABLE);
        let variables = inherited.chain([(VARIABLE.into(), serde_json::to_string(&resumption)?.into())]);
        let environment = c_strings(variables.map(|(name, value)| [name, value].join(OsStr::new("="))))?;
        let arguments = c_strings([self.path.clone().into()].into_iter().chain(std::env::args_os().skip(1)))?;
        // `Command::exec` would first stop ignoring SIGPIPE. Another thread that is writing to a closed pipe just then
        // would end the process.
        Ok(nix::unistd::execve(&arguments[0], &arguments, &environment)?)
    }

    /// Runs the new program with `--version` first, because a truncated file can pass `exec` and then crash.
    fn try_out(&self) -> std::io::Result<()> {
        let mut trial = Command::new(&self.path);
        let mut child =
            trial.arg("--version").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        if !has_exited(&mut child, TRIAL_TIMEOUT) {
            child.kill()?;
        }
        let status = child.wait()?;
        if status.success() { Ok(()) } else { Err(std::io::Error::other(format!("--version ended with {status}"))) }
    }
}
