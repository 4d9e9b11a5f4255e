//! A connection to a far host or a hub. One thread reads and another writes, so the link's loop never blocks on I/O.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use engine::hosts::requests::quoted;
use engine::platform::{events_of, wait_for_any};
use engine::waiting::{has_exited, poll};
use mailbox_core::internal::{CallId, Host};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::records::Packet;

/// While this many bytes wait to be written, no more mail is offered.
const FULL_BYTES: usize = 512 << 10;
/// While this many bytes wait to be written, further records are dropped, since the far side is evidently not reading.
const STUCK_BYTES: usize = 48 << 20;
const KEPT_STDERR_BYTES: usize = 2000;
const EXIT_TIMEOUT: Duration = Duration::from_millis(300);

/// An event that wakes the loop of a link's process.
pub enum Event {
    Packet {
        wire: u64,
        packet: Packet,
    },
    /// The connection has ended. `fault` is the read error, such as a damaged record, or `None` if the input just
    /// ended.
    Closed {
        wire: u64,
        fault: Option<std::io::Error>,
    },
    /// A command on this machine has left a signal file for the link's process.
    Signalled,
    /// This machine's answer to a call from `host` is ready to be sent.
    Answered {
        host: Host,
        call: CallId,
        answer: Vec<u8>,
    },
}

pub struct Wire {
    pub id: u64,
    queue: Sender<Vec<u8>>,
    unwritten: Arc<AtomicUsize>,
    /// The reading thread holds this lock while a record is partly read.
    reading: Arc<Mutex<()>>,
    carrier: Option<Carrier>,
}

/// The child process, such as `ssh`, that a connection goes through.
struct Carrier {
    child: Child,
    /// The last bytes that the child has written to standard error.
    stderr: Arc<Mutex<Vec<u8>>>,
    listener: JoinHandle<()>,
}

/// How a carrier's command ended.
#[derive(Default)]
pub struct Ending {
    pub status: Option<ExitStatus>,
    pub stderr: String,
}

impl Wire {
    pub fn over(
        input: impl Read + AsFd + Send + 'static,
        mut output: impl Write + Send + 'static,
        events: SyncSender<Event>,
    ) -> Wire {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (wire, (queue, queued)) = (COUNT.fetch_add(1, Ordering::Relaxed), mpsc::channel::<Vec<u8>>());
        let reading = Arc::new(Mutex::new(()));
        let lock = Arc::clone(&reading);
        std::thread::spawn(move || {
            let outcome = read_records(input, &lock, |packet| events.send(Event::Packet { wire, packet }).is_ok());
            let fault = outcome.err().filter(|error| error.kind() != ErrorKind::UnexpectedEof);
            let _ = events.send(Event::Closed { wire, fault });
        });
        let unwritten = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&unwritten);
        std::thread::spawn(move || {
            while let Ok(bytes) = queued.recv()
                && output.write_all(&bytes).and_then(|()| output.flush()).is_ok()
            {
                count.fetch_sub(bytes.len(), Ordering::Relaxed);
            }
        });
        Wire { id: wire, queue, unwritten, reading, carrier: None }
    }

    /// Starts `command` in `directory`, and connects to the command's standard input and output.
    pub fn to_command(command: &[String], directory: &Path, events: SyncSender<Event>) -> std::io::Result<Wire> {
        let (program, arguments) = command.split_first().ok_or(ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        // A command such as `su` passes the environment on, and the far side must use its own mailbox, not this
        // process's.
        command.args(arguments).env_remove("CCREAD_MAILBOX").current_dir(directory).process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdout.take(), child.stdin.take(), child.stderr.take())
        else {
            return Err(ErrorKind::BrokenPipe.into());
        };
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&stderr);
        let listener = std::thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = errors.read(&mut buffer) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
                kept.drain(..excess);
            }
        });
        let mut wire = Wire::over(input, output, events);
        wire.carrier = Some(Carrier { child, stderr, listener });
        Ok(wire)
    }

    pub fn send(&self, packet: &Packet) {
        if self.unwritten.load(Ordering::Relaxed) < STUCK_BYTES {
            let bytes = packet.encode();
            self.unwritten.fetch_add(bytes.len(), Ordering::Relaxed);
            // If the writing thread has ended, the reading thread reports the closed connection.
            let _ = self.queue.send(bytes);
        }
    }

    /// How many more bytes of mail the connection should be given now.
    pub fn room(&self) -> usize {
        FULL_BYTES.saturating_sub(self.unwritten.load(Ordering::Relaxed))
    }

    /// Stops reading for as long as the returned guard lives. `None` while a record is half read or half written.
    pub fn pause(&self) -> Option<MutexGuard<'_, ()>> {
        self.flush();
        let guard = self.reading.try_lock().ok()?;
        if self.unwritten.load(Ordering::Relaxed) == 0 { Some(guard) } else { None }
    }

    /// Waits briefly for the queued records to be written.
    pub fn flush(&self) {
        let _ = poll(EXIT_TIMEOUT, || Ok(self.unwritten.load(Ordering::Relaxed) == 0));
    }

    /// Ends the connection, and returns how the carrier's command ended.
    pub fn close(mut self) -> Ending {
        let Some(Carrier { child, stderr, listener }) = &mut self.carrier else { return Ending::default() };
        let status = has_exited(child, EXIT_TIMEOUT).then(|| child.wait().ok()).flatten();
        if status.is_some() {
            let _ = poll(EXIT_TIMEOUT, || Ok(listener.is_finished()));
        }
        let text = String::from_utf8_lossy(&stderr.lock().unwrap_or_else(PoisonError::into_inner)).into_owned();
        // Keep the end of standard error, because the cause of a failure comes after any login banner.
        let start = text.ceil_char_boundary(text.len().saturating_sub(390));
        Ending { status, stderr: quoted(&text[start..]) }
    }
}

/// Passes each record of `input` to `pass_on`, until the input ends or `pass_on` returns false. An error is the far
/// side's fault.
fn read_records(
    input: impl Read + AsFd,
    reading: &Mutex<()>,
    mut pass_on: impl FnMut(Packet) -> bool,
) -> std::io::Result<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut watched = [PollFd::new(input.get_ref().as_fd(), PollFlags::POLLIN)];
        while events_of(&watched[0]).is_empty() {
            wait_for_any(&mut watched, Duration::from_secs(60));
        }
        let _reading = reading.lock();
        loop {
            if !Packet::read(&mut input)?.is_some_and(&mut pass_on) {
                return Ok(());
            }
            if input.buffer().is_empty() {
                break;
            }
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        // Kill the process group only while the child is not reaped. Afterwards, another group could have the same id.
        if let Some(Carrier { child, .. }) = &mut self.carrier
            && matches!(child.try_wait(), Ok(None))
        {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            let _ = child.wait();
        }
    }
}
