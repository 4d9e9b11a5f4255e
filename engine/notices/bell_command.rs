//! Running `notify_command` outside any session. A short-lived `ccmail ring` supervises the command, so that no watcher
//! waits for the command.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use mailbox_core::time::brief;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, setsid};
use serde_json::Value;
use session_core::{modified_at, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::findings::Findings;
use crate::json_line::json_line;
use crate::notices::bell;
use crate::platform::on_path;
use crate::settings::Settings;
use crate::waiting::has_exited;
use crate::wording::rfc3339;

/// The variables that a desktop notification or a reply needs. Any other variable may identify an agent's session, or
/// hold a token.
const KEPT_VARIABLES: [&str; 12] = [
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "LANG",
    "TZ",
    "TMPDIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "CCREAD_MAILBOX",
];
const KEPT_PREFIXES: [&str; 2] = ["LC_", "XDG_"];
const MAX_EVENT_BYTES: u64 = 16 << 10;

fn failure_path(context: &Context) -> PathBuf {
    bell::folder(context).join("failure")
}

/// Starts `ccmail ring` for `event`, and returns at once.
pub(super) fn start(context: &Context, event: &Value) -> Result<()> {
    let is_kept = |(name, _): &(OsString, OsString)| {
        name.to_str().is_some_and(|name| {
            KEPT_VARIABLES.contains(&name) || KEPT_PREFIXES.iter().any(|start| name.starts_with(start))
        })
    };
    let spawn = || -> std::io::Result<()> {
        let ccmail = std::env::current_exe()?.with_file_name("ccmail");
        ccmail.metadata()?;
        // The shell ends at once, so that no session is among the command's ancestors.
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"exec 3<&0; "$0" ring <&3 3<&- &"#]).arg(ccmail);
        shell.env_clear().envs(std::env::vars_os().filter(is_kept)).current_dir(&context.machine().home);
        let mut shell =
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        let input = shell.stdin.take();
        shell.wait()?;
        input.map_or(Ok(()), |mut input| input.write_all(json_line(event).as_bytes()))
    };
    spawn().or_else(|error| record(context, Some(format!("could not be started through ccmail: {error}"))))
}

/// `ccmail ring`: runs `notify_command` on the event from standard input, and records any failure for `doctor`.
pub fn supervise(context: &Context) -> Result<()> {
    crate::platform::close_inherited_files();
    let _ = setsid();
    let mut event = Vec::new();
    std::io::stdin().lock().take(MAX_EVENT_BYTES).read_to_end(&mut event)?;
    record(context, run(context, &context.settings()?, &event).err())
}

/// The path of `notify_command`'s program. A path that is relative, or starts with `~/`, is taken from HOME, where the
/// command runs.
fn program(context: &Context, settings: &Settings) -> Option<PathBuf> {
    let word = settings.notify_command.first()?;
    if word.contains('/') {
        Some(context.machine().home.join(word.strip_prefix("~/").unwrap_or(word)))
    } else {
        on_path(word)
    }
}

fn run(context: &Context, settings: &Settings, event: &[u8]) -> std::result::Result<(), String> {
    let mut command = Command::new(program(context, settings).ok_or("was not found on the watcher's PATH")?);
    command.args(&settings.notify_command[1..]).stdin(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|error| format!("could not be started: {error}"))?;
    // The write cannot block, since an event fits in a pipe's buffer. A failure is ignored, since the command need not
    // read the event.
    if let Some(mut input) = child.stdin.take() {
        let _ = input.write_all(event);
    }
    if !has_exited(&mut child, settings.notify_timeout) {
        let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        let _ = child.wait();
        return Err(format!("was killed after {}, the notify_timeout", brief(settings.notify_timeout)));
    }
    let status = child.wait().map_err(|error| error.to_string())?;
    if status.success() { Ok(()) } else { Err(format!("failed with {status}")) }
}

fn record(context: &Context, failure: Option<String>) -> Result<()> {
    let path = failure_path(context);
    match failure {
        Some(failure) => write_private(&path, &[failure.as_bytes()]).map_err(Failure::at(&path)),
        None => {
            let _ = std::fs::remove_file(&path);
            Ok(())
        }
    }
}

/// `doctor`'s check of `notify_command`. The check never runs the command.
pub fn check(context: &Context, settings: &Settings, findings: &mut Findings) {
    let Some(word) = settings.notify_command.first() else { return };
    let (path, file) = (failure_path(context), context.settings_path());
    let fix = format!("correct notify_command in {}, then try it with: ccsend @human test", file.display());
    if !program(context, settings).is_some_and(|program| program.is_file()) {
        findings.fault(format!("notify_command's program {word:?} was not found"), fix);
    } else if let Err(failure) = bell::open_turn(context) {
        findings.fault(format!("notify_command cannot ring: {}", failure.message), "make that path writable");
    } else if let Some((failure, at)) = std::fs::read_to_string(&path).ok().zip(modified_at(&path)) {
        findings.fault(format!("notify_command {failure}, at {}", rfc3339(at / 1000 * 1000)), fix);
    } else {
        findings.ok(format!("notify_command runs {word}"));
    }
}
