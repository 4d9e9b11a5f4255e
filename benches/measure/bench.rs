//! A scratch home, timing, and reporting.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

static MISSED: AtomicBool = AtomicBool::new(false);

pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> Home {
        Home(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// A command whose words are separated by spaces. It gets its whole path, so that no search is timed.
    pub fn cmd(&self, line: &str) -> Command {
        let (path, mut words) = (std::env::var_os("PATH").unwrap(), line.split(' '));
        let name = words.next().unwrap();
        let mut command = Command::new(
            std::env::split_paths(&path).map(|folder| folder.join(name)).find(|program| program.exists()).expect(name),
        );
        command
            .args(words)
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.0.path())
            .env("USER", "dev")
            .current_dir(self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.cmd("sh -c");
        command.arg(script);
        command
    }

    pub fn output(&self, command: &mut Command) -> String {
        String::from_utf8(command.stdout(Stdio::piped()).output().unwrap().stdout).unwrap()
    }

    /// Starts `ccarm` with `arguments`, which begin with an id, and waits for its lease.
    pub fn watch(&self, arguments: &str) -> Watcher {
        let watcher = Watcher::start(&mut self.cmd(&format!("ccarm {arguments}")));
        self.await_lease(arguments.split(' ').next().unwrap(), watcher.child.id());
        watcher
    }

    pub fn await_lease(&self, id: &str, pid: u32) {
        until(|| self.output(&mut self.cmd(&format!("ccsend --self --as {id}"))).contains(&format!("pid {pid})")));
    }
}

/// A small seeded generator.
pub struct Dice(pub usize);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }
}

pub fn until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A background process whose lines are stamped as they arrive.
pub struct Watcher {
    pub child: Child,
    pub lines: Receiver<(Instant, String)>,
}

impl Watcher {
    pub fn start(command: &mut Command) -> Watcher {
        let (mut child, (sender, lines)) =
            (command.stdout(Stdio::piped()).process_group(0).spawn().unwrap(), channel());
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send((Instant::now(), line)))
        });
        Watcher { child, lines }
    }

    pub fn arrival(&self, text: &str) -> Instant {
        std::iter::repeat_with(|| self.lines.recv_timeout(Duration::from_secs(60)).unwrap())
            .find(|(_, line)| line.contains(text))
            .unwrap()
            .0
    }

    pub fn status(&self, field: &str) -> f64 {
        process_status(self.child.id(), field)
    }

    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A number from `/proc/PID/status`.
pub fn process_status(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// The CPU time of a process's threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let statistics = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    statistics.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// How many milliseconds a command takes. It has to succeed.
pub fn time(command: &mut Command) -> f64 {
    let started = Instant::now();
    assert!(command.status().unwrap().success(), "{command:?} failed");
    millis(started.elapsed())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median time of each command, run in turn `rounds` times after one round to warm up.
pub fn race<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    let times: Vec<[f64; N]> = (0..=rounds).map(|_| commands.each_mut().map(time)).collect();
    std::array::from_fn(|at| median(times[1..].iter().map(|round| round[at]).collect()))
}

pub fn figure(what: &str, value: f64, unit: &str) {
    println!("  {what:<58} {value:>9.2} {unit}");
}

pub fn target(what: &str, value: f64, range: impl std::ops::RangeBounds<f64> + std::fmt::Debug) {
    let met = range.contains(&value);
    MISSED.fetch_or(!met, Ordering::Relaxed);
    println!("  {what:<58} {value:>9.2}    target {range:?}: {}", if met { "met" } else { "MISSED" });
}

pub fn verdict() -> ExitCode {
    ExitCode::from(u8::from(MISSED.load(Ordering::Relaxed)))
}
