//! A scratch HOME, and the running of commands in it with a cleared environment.

use std::fs;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use super::history::Ending;

/// A command that takes longer has hung.
pub const PATIENCE: Duration = Duration::from_secs(60);
const PANIC_EXIT_CODE: i32 = 101;

/// Lost mail is pushed again at once, and the loop guard refuses nothing.
const SETTINGS: &str = "redeliver_after = 0.05
loop_note_hops = 100000
loop_refuse_hops = 100000
rate_messages = 100000
rate_period = 1
notify_command = ['/bin/sh', '-c', '/bin/cat >> rung']
";

pub struct Machine {
    scratch: tempfile::TempDir,
    home: PathBuf,
    binaries: PathBuf,
    clock_offset_ms: AtomicI64,
}

impl Machine {
    pub fn new(binaries: &Path) -> Machine {
        let scratch = tempfile::tempdir().unwrap();
        let (home, binaries) = (scratch.path().canonicalize().unwrap(), binaries.canonicalize().unwrap());
        let machine = Machine { scratch, home, binaries, clock_offset_ms: AtomicI64::new(0) };
        machine.replace(".config/ccmail/config.toml", SETTINGS);
        machine.step_clock(0);
        machine
    }

    /// Leaves the scratch HOME behind, and returns its path.
    pub fn keep(&mut self) -> PathBuf {
        self.scratch.disable_cleanup(true);
        self.home.clone()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.join(relative)
    }

    /// Writes a file so that no reader sees half of it.
    pub fn replace(&self, relative: &str, content: &str) {
        let (path, draft) = (self.path(relative), tempfile::NamedTempFile::new_in(&self.home).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        draft.persist(path).unwrap();
    }

    /// Makes the files under `folder` whose paths are `wanted` two hours old.
    pub fn age(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) {
        for entry in fs::read_dir(self.path(folder)).into_iter().flatten().flatten() {
            let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
            if entry.path().is_dir() {
                self.age(&path, wanted);
            } else if let Some(Ok(file)) = wanted(&path).then(|| fs::File::open(entry.path())) {
                file.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
            }
        }
    }

    /// Sets how far this machine's wall clock is from the real one.
    pub fn step_clock(&self, offset_ms: i64) {
        self.replace("clock", &offset_ms.to_string());
        self.clock_offset_ms.store(offset_ms, Ordering::SeqCst);
    }

    pub fn now(&self) -> jiff::Timestamp {
        let offset = jiff::SignedDuration::from_millis(self.clock_offset_ms.load(Ordering::SeqCst));
        jiff::Timestamp::try_from(SystemTime::now()).unwrap() + offset
    }

    /// Every message that the machine has. A listing that failed must not pass for one with nothing left in it.
    pub fn log(&self) -> Vec<serde_json::Value> {
        let output = self.command("ccmail log --json").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
    }

    /// A command of a plain shell. Its words are separated by spaces, and the first is one of the binaries or a path.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(self.binaries.join(words.next().unwrap()));
        command.args(words).env_clear().current_dir(&self.home);
        command.env("HOME", &self.home).env("PATH", &self.binaries).env("USER", "dev").env("TZ", "UTC");
        command.env("CCMAIL_FAULT_CLOCK", self.path("clock")).env("CCMAIL_FAULT_HASTE", "5");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// How much of a command's output its reader takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Appetite {
    All,
    /// Exactly one line, as the shell's `read` does. Then it closes the pipe.
    FirstLine,
}

/// The reading ends of a process's output.
pub struct Pipes {
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
}

impl Pipes {
    pub fn of(child: &mut Child) -> Pipes {
        Pipes { stdout: child.stdout.take(), stderr: child.stderr.take() }
    }

    /// Passes standard output to `take` as it comes, until both pipes close. Returns standard error, or `None` if
    /// `deadline` came first.
    pub fn read(
        mut self,
        appetite: Appetite,
        deadline: Option<Instant>,
        mut take: impl FnMut(&[u8]),
    ) -> Option<String> {
        let (mut buffer, mut errors) = (vec![0; 1 << 16], Vec::new());
        let mouthful = if appetite == Appetite::FirstLine { 1 } else { buffer.len() };
        while self.stdout.is_some() || self.stderr.is_some() {
            let (has_output, has_errors) = self.wait(deadline)?;
            if let Some(stdout) = self.stdout.as_mut().filter(|_| has_output) {
                let length = stdout.read(&mut buffer[..mouthful]).unwrap();
                take(&buffer[..length]);
                if length == 0 || (appetite == Appetite::FirstLine && buffer[0] == b'\n') {
                    self.stdout = None;
                }
            }
            if let Some(stderr) = self.stderr.as_mut().filter(|_| has_errors) {
                match stderr.read(&mut buffer).unwrap() {
                    0 => self.stderr = None,
                    length => errors.extend(&buffer[..length]),
                }
            }
        }
        Some(String::from_utf8_lossy(&errors).into_owned())
    }

    /// Whether standard output, and whether standard error, can be read without blocking.
    fn wait(&self, deadline: Option<Instant>) -> Option<(bool, bool)> {
        let stdout = self.stdout.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        let stderr = self.stderr.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        let mut open: Vec<PollFd<'_>> = stdout.into_iter().chain(stderr).collect();
        await_any(&mut open, deadline)?;
        let is_ready = |pipe: &PollFd<'_>| pipe.any() == Some(true);
        Some((self.stdout.is_some() && is_ready(&open[0]), self.stderr.is_some() && is_ready(&open[open.len() - 1])))
    }
}

/// Waits until one of `pipes` is ready, or returns `None` at `deadline`.
///
/// A signal does not end the wait. Other tests in this process catch SIGCHLD, which interrupts any thread's `poll`.
fn await_any(pipes: &mut [PollFd<'_>], deadline: Option<Instant>) -> Option<()> {
    loop {
        let left = match deadline {
            Some(deadline) => PollTimeout::try_from(deadline.checked_duration_since(Instant::now())?).unwrap(),
            None => PollTimeout::NONE,
        };
        match poll(pipes, left) {
            Ok(0) | Err(Errno::EINTR) => {}
            Ok(_) => return Some(()),
            Err(errno) => panic!("poll: {errno}"),
        }
    }
}

/// The next line from a process that goes on running, or `None` if it ends or hangs first.
pub fn read_line(pipe: &mut ChildStdout) -> Option<String> {
    let (mut line, mut byte, deadline) = (String::new(), [0], Instant::now() + PATIENCE);
    loop {
        await_any(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], Some(deadline))?;
        pipe.read_exact(&mut byte).ok()?;
        if byte == *b"\n" {
            return Some(line);
        }
        line.push(byte[0].into());
    }
}

pub fn ending_of(status: ExitStatus) -> Ending {
    match status.code() {
        Some(PANIC_EXIT_CODE) => Ending::Crashed(status),
        Some(code) => Ending::Exited(code),
        None if status.signal() == Some(Signal::SIGKILL as i32) => Ending::Killed,
        None => Ending::Crashed(status),
    }
}

#[test]
fn a_signal_does_not_end_the_wait_for_a_line() {
    use nix::sys::pthread::{pthread_kill, pthread_self};

    signal_hook::flag::register(signal_hook::consts::SIGURG, std::sync::Arc::default()).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "read -r go; echo ready"]).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut shell = shell.spawn().unwrap();
    let (go, reader) = (shell.stdin.take(), pthread_self());
    let line = std::thread::scope(|scope| {
        scope.spawn(move || {
            (0..20_000).for_each(|_| pthread_kill(reader, Signal::SIGURG).unwrap());
            drop(go);
        });
        read_line(shell.stdout.as_mut().unwrap())
    });
    shell.wait().unwrap();
    assert_eq!(line.as_deref(), Some("ready"));
}
