//! One connection of a link's process: dialling, dialling again after a pause, and explaining why a connection ended.

use std::io::ErrorKind;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::invite::Invite;
use engine::hosts::requests::quoted;
use engine::hosts::settings::machine_id;
use log::debug;
use mailbox_core::internal::Host;

use crate::records::{Aim, Packet, Record};
use crate::ssh::{self, Login};
use crate::wire::{Ending, Event, Wire};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The pause before dialling again after a refused login. The pause is long, because a server counts refused logins
/// against the user's address.
const FIRST_REFUSAL_PAUSE: Duration = Duration::from_secs(10);
const MAX_REFUSAL_PAUSE: Duration = Duration::from_secs(600);
/// A connection that lasted this long was healthy, so the next pause before dialling is the shortest one again.
const SOUND_AFTER: Duration = Duration::from_secs(2);
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// A command that runs `ccmail link serve` on the far host. `name` is what this machine asks to be called there.
    Command {
        command: Vec<String>,
        name: Host,
    },
    Hub(Box<Invite>),
}

pub struct Line {
    /// How to dial the far side. `None` if the far side has dialled this machine.
    pub route: Option<Route>,
    wire: Option<Wire>,
    /// Whether the far side's greeting (`Ready` or `Joined`) has arrived.
    is_ready: bool,
    dialled_at: Instant,
    redial_at: Instant,
    pause: Duration,
    login: Login,
    /// Whether the SSH server refused the last login.
    was_refused: bool,
}

/// Who needs a line that is down, which decides how soon the line is dialled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A command is waiting.
    Now,
    /// A watch on a far session is polling, and will go on polling for as long as the watch exists.
    Standing,
}

/// The path of `ccmail-nats`, the separate program that holds all of the NATS code.
pub fn nats_program() -> Result<std::path::PathBuf> {
    let program = std::env::current_exe()?.with_file_name("ccmail-nats");
    if program.exists() {
        return Ok(program);
    }
    Err(Failure::no(format!("a hub needs {}, which is missing", program.display()))
        .hint("a macOS build that was made on Linux lacks it. Install one that has it, or use cargo install"))
}

impl Route {
    fn dial(&self, context: &Context, aim: Aim, login: Login, events: SyncSender<Event>) -> Result<Wire> {
        let machine = machine_id(context)?;
        let (command, first) = match self {
            Route::Command { command, name } => {
                (ssh::prepare(command, login), Record::Introduce { name: name.clone(), machine, aim }.into())
            }
            Route::Hub(invite) => {
                let bytes = serde_json::to_vec(invite).map_err(Failure::no)?;
                let command = vec![nats_program()?.to_string_lossy().into_owned(), "carry".to_owned()];
                (command, Packet { record: Record::Join { machine, aim }, bytes })
            }
        };
        let wire = Wire::to_command(&command, &context.machine().home, events).map_err(|error| {
            let program = command.first().map_or("", String::as_str);
            Failure::no(format!("cannot run {program}: {error}")).hint(format!("install {program}, or put it on PATH"))
        })?;
        wire.send(&first);
        Ok(wire)
    }

    fn has_master(&self, context: &Context) -> bool {
        matches!(self, Route::Command { command, .. } if ssh::has_master(command, &context.machine().home))
    }

    /// Connects once, and returns the far side's greeting.
    pub fn try_out(&self, context: &Context) -> std::result::Result<Record, ConnectionFault> {
        match self.try_login(context, Login::Own) {
            Err(ConnectionFault::Refused(_) | ConnectionFault::Silent(_)) if self.has_master(context) => {
                self.try_login(context, Login::Shared)
            }
            outcome => outcome,
        }
    }

    fn try_login(&self, context: &Context, login: Login) -> std::result::Result<Record, ConnectionFault> {
        let (sender, events) = std::sync::mpsc::sync_channel(1);
        let wire = self.dial(context, Aim::Trial, login, sender).map_err(ConnectionFault::Other)?;
        match events.recv_timeout(GREETING_TIMEOUT) {
            Ok(Event::Packet { packet, .. }) => match packet.record {
                Record::Rejected { why, fix } => Err(ConnectionFault::Other(rejected(&why, &fix))),
                greeting => Ok(greeting),
            },
            Ok(Event::Closed { fault, .. }) => Err(ConnectionFault::of(&wire.close(), fault)),
            _ => Err(ConnectionFault::Silent(silence(&wire.close()))),
        }
    }
}

/// Why a connection has ended.
pub enum ConnectionFault {
    /// The command reached the far host, and found no `ccmail` there.
    NoProgram(Failure),
    /// The SSH server refused the login.
    Refused(Failure),
    /// No greeting came, as when a hardware key waits for a touch.
    Silent(Failure),
    Other(Failure),
}

impl ConnectionFault {
    /// Finds the cause of a failure. Most causes are matched by their error text, since programs such as `ssh` give
    /// nothing else.
    fn of(Ending { status, stderr }: &Ending, fault: Option<std::io::Error>) -> ConnectionFault {
        const UPGRADE: &str = "install the same version of ccmail on both hosts";
        if let Some(fault) = fault {
            let other = "check that the link's command runs ccmail there, and asks for no terminal";
            let fix = if fault.kind() == ErrorKind::Unsupported { UPGRADE } else { other };
            return ConnectionFault::Other(Failure::no(fault).hint(fix));
        }
        let failure = Failure::no(match status {
            Some(status) if stderr.is_empty() => format!("its command ended with {status}"),
            _ if stderr.is_empty() => "the connection was closed".to_owned(),
            _ => format!("its command said: {stderr}"),
        });
        let code = status.and_then(|status| status.code());
        if matches!(code, Some(126 | 127)) || (stderr.contains("ccmail") && stderr.contains("not found")) {
            return ConnectionFault::NoProgram(
                failure.hint("install ccmail there, or give link add its path with --program"),
            );
        }
        if ssh::was_refused(stderr) {
            return ConnectionFault::Refused(
                failure.hint("ssh must log in with no prompt. If the key has a passphrase, run: ssh-add"),
            );
        }
        let fixes = [
            ("unrecognized subcommand", UPGRADE),
            ("Host key verification failed", "connect once with ssh, and check the host's key"),
            ("Could not resolve hostname", "check the host's name"),
        ];
        let fix = fixes.into_iter().find(|(words, _)| stderr.contains(words));
        ConnectionFault::Other(
            failure.hint(fix.map_or("check that the host is up, and that the command reaches it", |fix| fix.1)),
        )
    }

    pub fn into_failure(self) -> Failure {
        let (ConnectionFault::NoProgram(failure)
        | ConnectionFault::Refused(failure)
        | ConnectionFault::Silent(failure)
        | ConnectionFault::Other(failure)) = self;
        failure
    }
}

pub fn rejected(why: &str, fix: &str) -> Failure {
    Failure::no(quoted(why)).hints((!fix.is_empty()).then(|| quoted(fix)))
}

fn silence(ending: &Ending) -> Failure {
    let said = if ending.stderr.is_empty() { String::new() } else { format!(". Its command said: {}", ending.stderr) };
    Failure::no(format!("no answer in {} s{said}", GREETING_TIMEOUT.as_secs()))
        .hint("check that the host is awake, and that the command passes its input on and asks no question")
}

impl Line {
    fn new(route: Option<Route>, wire: Option<Wire>) -> Line {
        let (now, is_ready) = (Instant::now(), wire.is_some());
        Line {
            route,
            wire,
            is_ready,
            dialled_at: now,
            redial_at: now,
            pause: FIRST_PAUSE,
            login: Login::Own,
            was_refused: false,
        }
    }

    pub fn to(route: Route) -> Line {
        Line::new(Some(route), None)
    }

    pub fn served(wire: Wire) -> Line {
        Line::new(None, Some(wire))
    }

    pub fn has_wire(&self, id: u64) -> bool {
        self.wire.as_ref().is_some_and(|wire| wire.id == id)
    }

    /// The connection, if the connection is ready to carry mail.
    pub fn ready(&self) -> Option<&Wire> {
        if self.is_ready { self.wire.as_ref() } else { None }
    }

    /// Records that the far side has greeted. Returns whether this is the first greeting on the connection.
    pub fn greet(&mut self) -> bool {
        if std::mem::take(&mut self.was_refused) {
            self.pause = FIRST_PAUSE;
        }
        !std::mem::replace(&mut self.is_ready, true)
    }

    /// Shortens the pause before the next dial, because a command or a watch needs the line.
    pub fn hurry(&mut self, need: Need) {
        let shortest = match (need, self.was_refused) {
            (Need::Now, false) => FIRST_PAUSE,
            (Need::Now, true) | (Need::Standing, false) => FIRST_REFUSAL_PAUSE,
            (Need::Standing, true) => return,
        };
        self.redial_at = self.redial_at.min(self.dialled_at + shortest);
    }

    /// When [`Line::dial_if_due`] next has work.
    pub fn due_at(&self) -> Option<Instant> {
        match self.wire {
            None => Some(self.redial_at),
            Some(_) => (!self.is_ready).then(|| self.dialled_at + GREETING_TIMEOUT),
        }
    }

    /// Dials if the pause is over, and hangs up on a far side that has not greeted in time.
    pub fn dial_if_due(&mut self, context: &Context, events: &SyncSender<Event>) -> Result<()> {
        let is_due = self.due_at().is_some_and(|due| due <= Instant::now());
        if !is_due {
            return Ok(());
        }
        let Some(route) = &self.route else { return Ok(()) };
        if self.wire.is_some() {
            let silent = ConnectionFault::Silent(silence(&self.hang_up()));
            return self.choose_login(context, silent).map_or(Ok(()), Err);
        }
        debug!("dialling");
        self.dialled_at = Instant::now();
        match route.dial(context, Aim::Mail, self.login, events.clone()) {
            Ok(wire) => {
                self.wire = Some(wire);
                Ok(())
            }
            Err(failure) => {
                self.hang_up();
                Err(failure)
            }
        }
    }

    /// Ends the connection, and sets the time for the next dial.
    pub fn hang_up(&mut self) -> Ending {
        if std::mem::take(&mut self.is_ready) && self.dialled_at.elapsed() > SOUND_AFTER {
            self.pause = FIRST_PAUSE;
        }
        self.redial_at = Instant::now() + self.pause;
        self.pause = (self.pause * 2).min(if self.was_refused { MAX_REFUSAL_PAUSE } else { MAX_PAUSE });
        self.wire.take().map(Wire::close).unwrap_or_default()
    }

    /// As [`Line::hang_up`], for a connection that the far side has ended. Returns why the connection ended, or `None`
    /// if another kind of login is about to be tried.
    pub fn lose(&mut self, context: &Context, fault: Option<std::io::Error>) -> Option<Failure> {
        let cause = ConnectionFault::of(&self.hang_up(), fault);
        self.choose_login(context, cause)
    }

    /// Decides how and when to dial after `cause`. Returns `cause` as a failure, or `None` if another kind of login is
    /// to be tried at once.
    fn choose_login(&mut self, context: &Context, cause: ConnectionFault) -> Option<Failure> {
        let was_own = std::mem::take(&mut self.login) == Login::Own;
        let has_master = || self.route.as_ref().is_some_and(|route| route.has_master(context));
        // Try the user's open SSH control master at once, but only after the link's own login has failed. If the master
        // fails too, the pause applies, so a stale master causes no tight loop.
        if was_own && matches!(cause, ConnectionFault::Refused(_) | ConnectionFault::Silent(_)) && has_master() {
            self.login = Login::Shared;
            self.redial_at = Instant::now();
            self.was_refused = matches!(cause, ConnectionFault::Refused(_));
            return None;
        }
        if was_own {
            self.was_refused = matches!(cause, ConnectionFault::Refused(_));
        }
        if self.was_refused && self.pause <= FIRST_REFUSAL_PAUSE {
            self.redial_at = Instant::now() + FIRST_REFUSAL_PAUSE;
            self.pause = 2 * FIRST_REFUSAL_PAUSE;
        }
        Some(cause.into_failure())
    }
}
