//! A scratch machine, and processes on it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
pub use nix::sys::signal::Signal;
use serde_json::Value;

/// A command that runs for this long is killed, so that a hang fails its test and not the whole run.
const HANG: Duration = Duration::from_secs(180);

/// How many times shorter the heartbeat and its like are. See `mailbox_core::fault`.
pub const HASTE: &str = "5";

/// Periods of the product that [`HASTE`] leaves as they are, for [`Home::outlast`].
pub mod unhurried {
    use std::time::Duration;

    /// A session has to be idle for this long to have halted.
    pub const NEXT_TURN: Duration = Duration::from_millis(500);
    /// A claimed inbox is kept for this long, in case a script still writes to it.
    pub const LATE_WRITE: Duration = Duration::from_secs(1);
    /// The longest pause between two events of a watcher that prints text.
    pub const EVENT_GAP: Duration = Duration::from_millis(1400);
    /// How long a client that says idle has to record the end of its turn.
    pub const TRANSCRIPT_LAG: Duration = Duration::from_secs(2);
    /// How long a half-written registry entry is waited for.
    pub const REWRITE: Duration = Duration::from_secs(2);
}

pub fn bin_dir() -> &'static Path {
    assert_cmd::cargo::cargo_bin!("ccsend").parent().unwrap()
}

/// Waits for `probe` to give something.
#[track_caller]
pub fn until_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn until(what: &str, mut probe: impl FnMut() -> bool) {
    until_some(what, || probe().then_some(()));
}

/// Does `work` on all of `items` at once, for cases that spend their time waiting.
pub fn at_once<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

/// One field of each object.
pub fn column(lines: &[Value], field: &str) -> Vec<String> {
    lines.iter().map(|line| line[field].as_str().map_or_else(|| line[field].to_string(), str::to_owned)).collect()
}

#[derive(Debug)]
pub struct Ran {
    /// The exit code, or the negated signal.
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.exits(0)
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(self.out.contains(text) || self.err.contains(text), "{text:?} is not in {self:#?}");
        self
    }

    /// Standard error, without the line in which `ccread` names its session.
    pub fn warnings(&self) -> String {
        self.err.split_inclusive('\n').filter(|line| !line.starts_with("reading ")).collect()
    }

    pub fn json(&self) -> Vec<Value> {
        json_lines(&self.out)
    }

    /// One field of the first JSON line.
    #[track_caller]
    pub fn field(&self, name: &str) -> String {
        column(&self.json(), name).into_iter().next().unwrap_or_else(|| panic!("no JSON in {self:#?}"))
    }
}

fn code(status: std::process::ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| -std::os::unix::process::ExitStatusExt::signal(&status).unwrap())
}

pub trait Run {
    fn run(&mut self) -> Ran;
    fn feed(&mut self, input: &[u8]) -> Ran;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        self.feed(b"")
    }

    fn feed(&mut self, input: &[u8]) -> Ran {
        // Every command of a test starts from a cleared environment, so its own variables are all of them.
        let mut command = assert_cmd::Command::new(self.get_program());
        command
            .args(self.get_args())
            .env_clear()
            .envs(self.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(self.get_current_dir().unwrap());
        let output = command.write_stdin(input).timeout(HANG).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: code(output.status), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

/// A background process. It is killed when dropped.
pub struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Running {
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn err(&self) -> String {
        fs::read_to_string(self.log.with_extension("err")).unwrap()
    }

    /// The whole JSON lines so far.
    pub fn json(&self) -> Vec<Value> {
        json_lines(self.out().rsplit_once('\n').map_or("", |(whole, _)| whole))
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        until_some(text, || Some(self.out()).filter(|out| out.contains(text) && out.ends_with('\n')))
    }

    pub fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn is_stopped(&self) -> bool {
        let state = Command::new("ps").args(["-o", "state=", "-p", &self.child.id().to_string()]).output().unwrap();
        state.stdout.trim_ascii().starts_with(b"T")
    }

    pub fn ended(&mut self) -> Option<i32> {
        self.child.try_wait().unwrap().map(code)
    }

    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        until_some("the process's exit", || self.ended())
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Home {
    _dir: tempfile::TempDir,
    root: PathBuf,
    logs: AtomicUsize,
    /// The file that says how far its clock is from the real one, if it differs.
    clock: OnceLock<PathBuf>,
}

impl Home {
    pub fn new() -> Home {
        let dir = tempfile::tempdir().unwrap();
        Home { root: dir.path().canonicalize().unwrap(), _dir: dir, logs: AtomicUsize::new(0), clock: OnceLock::new() }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        if relative.is_empty() { self.root.clone() } else { self.root.join(relative) }
    }

    pub fn mailbox(&self, name: &str) -> PathBuf {
        self.path(".claude/mailbox").join(name)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn settings(&self, toml: &str) {
        self.write(".config/ccmail/config.toml", toml);
    }

    /// Has the clock of every later command go on from `time`, in milliseconds since the epoch.
    #[cfg(all(target_os = "linux", debug_assertions))]
    pub fn set_clock(&self, time: u64) {
        let step = time as i64 - mailbox_core::time::now() as i64;
        self.clock.set(self.write("logs/clock", step.to_string())).unwrap();
    }

    /// The time by its own clock, in milliseconds since the epoch.
    pub fn now(&self) -> u64 {
        let step = self.clock.get().map_or(0, |file| fs::read_to_string(file).unwrap().parse().unwrap());
        mailbox_core::time::now().saturating_add_signed(step)
    }

    pub fn copy(&self, from: &Path, to: &str) {
        fs::create_dir_all(self.path(to)).unwrap();
        self.program("cp").arg("-R").arg(from.join(".")).arg(self.path(to)).run().ok();
        self.program("chmod").args(["-R", "u+w"]).arg(self.path(to)).run().ok();
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        let path = format!("{}:{}:/usr/bin:/bin:/usr/sbin:/sbin", self.path("bin").display(), bin_dir().display());
        command
            .env_clear()
            .env("HOME", &self.root)
            .env("PATH", path)
            .env("USER", "dev")
            .env("TZ", "UTC")
            .env("CCMAIL_FAULT_HASTE", HASTE)
            .envs(self.clock.get().map(|file| ("CCMAIL_FAULT_CLOCK", file)))
            .current_dir(&self.root);
        command
    }

    /// A command whose words are separated by spaces.
    pub fn cmd(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = self.program(words.next().unwrap());
        command.args(words);
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.cmd(line).run()
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.program("sh");
        command.args(["-c", script]);
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.shell(script).run()
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        self.spawn_to(command, None)
    }

    /// Starts `command` with its output going to `stdout`, or else to a file.
    pub fn spawn_to(&self, command: &mut Command, stdout: Option<Stdio>) -> Running {
        let log = self.write(&format!("logs/{}.out", self.logs.fetch_add(1, Ordering::Relaxed)), "");
        command.stdin(Stdio::null()).stdout(stdout.unwrap_or_else(|| File::create(&log).unwrap().into()));
        let child = command.stderr(File::create(log.with_extension("err")).unwrap()).spawn().unwrap();
        command.stdout(Stdio::null());
        Running { child, log }
    }

    /// Waits until `watcher` holds the lease on `id`.
    #[track_caller]
    pub fn armed(&self, id: &str, watcher: Running) -> Running {
        until("the lease", || {
            self.run(&format!("ccsend --self --as {id}")).out.contains(&format!("pid {})", watcher.child.id()))
        });
        watcher
    }

    /// Runs `ccarm` with `arguments`, which start with an id, until it holds the lease.
    #[track_caller]
    pub fn watch(&self, arguments: &str) -> Running {
        self.armed(arguments.split(' ').next().unwrap(), self.spawn(&mut self.cmd(&format!("ccarm {arguments}"))))
    }

    /// Sends with `ccsend ARGUMENTS`, and returns the message's id.
    #[track_caller]
    pub fn send(&self, arguments: &str) -> String {
        self.run(&format!("ccsend --json {arguments}")).ok().field("id")
    }

    #[track_caller]
    pub fn state(&self, id: &str) -> String {
        self.run(&format!("ccmail status {id} --json")).ok().field("state")
    }

    #[track_caller]
    pub fn reaches(&self, id: &str, state: &str) {
        until(state, || self.state(id) == state);
    }

    /// Appends to an inbox as a script would.
    pub fn append(&self, id: &str, bytes: impl AsRef<[u8]>) {
        std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
            .create(self.mailbox(""))
            .unwrap();
        File::options()
            .create(true)
            .append(true)
            .open(self.mailbox(&format!("{id}.inbox")))
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    pub fn inflight(&self) -> usize {
        fs::read_dir(self.mailbox(""))
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().file_name().to_string_lossy().contains(".inflight."))
            .count()
    }

    /// Waits for two heartbeats of the watcher on `id`, so that one whole round of its work lies between.
    pub fn heartbeats(&self, id: &str) {
        let beat = || self.mailbox(&format!("{id}.armed")).metadata().unwrap().modified().unwrap();
        for _ in 0..2 {
            let last = beat();
            until("a heartbeat", || beat() > last);
        }
    }

    /// Waits until the watcher on `id` has done a whole round of its work more than `period` from now.
    pub fn outlast(&self, id: &str, period: Duration) {
        let (lease, end) = (self.mailbox(&format!("{id}.armed")), SystemTime::now() + period);
        let beat = || lease.metadata().unwrap().modified().unwrap();
        let first = until_some("a heartbeat after the period", || Some(beat()).filter(|&at| at > end));
        until("the next heartbeat", || beat() > first);
    }

    /// Makes a file of the mailbox look as if it was last written `age` ago.
    pub fn age(&self, name: &str, age: Duration) {
        File::open(self.mailbox(name)).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }

    /// Whether this machine lets a test make its own namespaces. CI has to.
    pub fn has_namespaces(&self) -> bool {
        let allowed = self.sh("unshare -Urmpf --mount-proc true").code == 0;
        assert!(allowed || std::env::var_os("CI").is_none(), "CI needs user namespaces");
        if !allowed {
            eprintln!("skipped: user namespaces are not available");
        }
        allowed
    }
}

pub fn plain_line(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text) + "\n"
}

/// A full UUID, which `--force` accepts without the session being known.
pub fn uuid(number: u32) -> String {
    format!("{:08x}-0000-4000-8000-{number:012x}", 0xa000_0000 + number)
}

/// Asserts the delivery promises for `expected` bodies of the form `SENDER-NUMBER`, given all that watchers printed.
#[track_caller]
pub fn assert_nothing_lost(printed: &[Value], expected: &[String]) {
    let mut first: Vec<&str> = Vec::new();
    for line in printed {
        let body = line["body"].as_str().unwrap();
        if first.contains(&body) {
            assert_eq!(line["redelivered"], true, "an unlabelled repeat of {body}");
        } else {
            first.push(body);
        }
    }
    let lost: Vec<_> = expected.iter().filter(|body| !first.contains(&body.as_str())).collect();
    assert!(lost.is_empty(), "lost {lost:?}");
    let mut latest = std::collections::HashMap::new();
    for (sender, number) in first.iter().filter_map(|body| body.split_once('-')) {
        let number: u32 = number.parse().unwrap();
        assert!(latest.insert(sender, number) < Some(number), "{sender}-{number} came out of order in {first:?}");
    }
}

/// A small seeded generator, so that a failure replays.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit.max(1)
    }
}
