//! The self-test's trials: one short scenario for each guarantee that depends on the operating system.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use session_core::process::{Inspection, Process};

use super::rig::{BOT, Outlet, Rig, Watcher, ensure, expect};
use crate::failure::{Failure, Result};
use crate::platform::{events_of, wait_for_any};

pub struct Trial {
    pub promise: &'static str,
    pub run: fn(&Rig) -> Result<()>,
    pub fix: &'static str,
}

const MOVE: &str = "set CCREAD_MAILBOX to a folder on a local disk. If it is on one, report this output as a bug";
const REPORT: &str = "run this outside any sandbox. If it fails there too, report this output as a bug";

pub const TRIALS: [Trial; 8] = [
    Trial { promise: "a synced message wakes its watcher", run: wake_up, fix: MOVE },
    Trial { promise: "a killed watcher's mail comes again, labelled", run: killed_watcher, fix: MOVE },
    Trial { promise: "mail in a pipe is kept until it is read", run: |rig| unread(rig, Outlet::Pipe), fix: REPORT },
    Trial { promise: "mail in a socket is kept until it is read", run: |rig| unread(rig, Outlet::Socket), fix: REPORT },
    Trial { promise: "locks keep senders apart, and let delivered mail go", run: locks, fix: MOVE },
    Trial { promise: "a full pipe stops no heartbeat, and cuts no message", run: full_pipe, fix: REPORT },
    Trial { promise: "ids that differ by case share no mail", run: case, fix: MOVE },
    Trial { promise: "a running process is told from one that has ended", run: processes, fix: REPORT },
];

fn wake_up(rig: &Rig) -> Result<()> {
    let mut watcher = rig.watch(Outlet::Pipe)?;
    rig.send(BOT, "wake up")?;
    ensure(watcher.read()?["body"] == "wake up", "the watcher printed other text")?;
    let Watcher { mut process, output, .. } = watcher;
    drop(output);
    ensure(process.has_ended(), "the watcher outlives its reader")
}

/// Waits until the watcher has written something, without reading the output.
fn await_output(watcher: &mut Watcher) -> Result<()> {
    expect("the watcher printed no message", || {
        let mut output = [PollFd::new(watcher.output.as_fd(), PollFlags::POLLIN)];
        wait_for_any(&mut output, std::time::Duration::ZERO);
        let has_output = events_of(&output[0]).contains(PollFlags::POLLIN);
        watcher.process.check_alive().map(|()| has_output)
    })
}

/// Waits for the watcher's next heartbeat.
fn await_heartbeat(rig: &Rig) -> Result<()> {
    let lease = rig.mailbox().join(format!("{BOT}.armed"));
    let beat = || lease.metadata().and_then(|lease| lease.modified()).map_err(Failure::at(&lease));
    let last = beat()?;
    expect("the watcher's heartbeat has stopped", || Ok(beat()? > last))
}

fn killed_watcher(rig: &Rig) -> Result<()> {
    let mut first = rig.watch(Outlet::Pipe)?;
    let id = rig.send(BOT, "precious")?;
    await_output(&mut first)?;
    drop(first.process);
    expect("a killed watcher still has its lock", || Ok(!rig.is_armed(BOT)?))?;
    let again = rig.watch(Outlet::Pipe)?.read()?;
    ensure(again["id"] == id && again["redelivered"] == true, "it came with no label")
}

fn unread(rig: &Rig, outlet: Outlet) -> Result<()> {
    let mut watcher = rig.watch(outlet)?;
    let id = rig.send(BOT, "unread")?;
    await_output(&mut watcher)?;
    await_heartbeat(rig)?;
    ensure(!rig.is_final(&id)?, "the system says that unread output was read, so mail can be lost")?;
    watcher.read()?;
    expect("the system will not say what was read, so a script's mail is repeated", || rig.is_final(&id))
}

fn locks(rig: &Rig) -> Result<()> {
    const SENDERS: usize = 6;
    let mut watcher = rig.watch(Outlet::Pipe)?;
    let send = |_| rig.start(&format!("ccsend {BOT} --as tester --key once together"), Outlet::Pipe);
    for (mut sender, _output) in (0..SENDERS).map(send).collect::<Result<Vec<_>>>()? {
        if !(sender.has_ended() && sender.child.wait()?.success()) {
            return Err(sender.failure("one of several sends at once failed"));
        }
    }
    let last = rig.send(BOT, "last")?;
    ensure(watcher.read()?["body"] == "together" && watcher.read()?["id"] == last, "one key was sent twice")?;
    expect("delivered mail is never released", || {
        let mut names = std::fs::read_dir(rig.mailbox())?.flatten().map(|entry| entry.file_name());
        Ok(!names.any(|name| name.to_string_lossy().contains(".inflight.")))
    })
}

fn full_pipe(rig: &Rig) -> Result<()> {
    let (mut watcher, body) = (rig.watch(Outlet::Pipe)?, "more than a pipe holds\n".repeat(8000));
    rig.send(BOT, &body)?;
    await_output(&mut watcher)?;
    await_heartbeat(rig)?;
    ensure(watcher.read()?["body"] == body, "the message was cut")
}

fn case(rig: &Rig) -> Result<()> {
    let mut watcher = rig.watch(Outlet::Pipe)?;
    // On a file system that ignores case, both the watcher and the send for the upper-case id are refused.
    let other = BOT.to_uppercase();
    let (mut other_watcher, _output) = rig.start(&format!("ccarm {other} --once --timeout 0"), Outlet::Pipe)?;
    ensure(other_watcher.has_ended(), "a watcher outlives its timeout")?;
    let _ = rig.send(&other, "for another");
    let own = rig.send(BOT, "own")?;
    ensure(watcher.read()?["id"] == own, "a watcher printed another id's mail")
}

fn processes(rig: &Rig) -> Result<()> {
    let watcher = rig.watch(Outlet::Pipe)?;
    let Inspection::Running(process) = Process::inspect(watcher.process.child.id()) else {
        return Err(Failure::no("the system hides other processes, so every session's status is unknown"));
    };
    ensure(process.parent == std::process::id(), "the system names another parent, so a caller cannot be identified")?;
    drop(watcher);
    ensure(process.has_ended(), "a killed process is not known to have ended")
}
