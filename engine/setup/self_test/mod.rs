//! `ccmail doctor --self-test`: tests ccmail's guarantees with the real binaries, on the mailbox's own file system.

mod rig;
mod trials;

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use mailbox_core::time::since;
use rig::Rig;
use session_core::modified_at;
use tempfile::TempDir;
use trials::{TRIALS, Trial};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::findings::{Finding, Findings};
use crate::platform::file_system_name;
use crate::setup::doctor::VERSION;

/// The prefix of a scratch folder's name. No session id starts with a dot, so the mailbox ignores such a folder.
const SCRATCH: &str = ".self-test.";
const ABANDONED_AFTER: Duration = Duration::from_secs(300);
const NEEDED_BYTES: usize = 2 << 20;

pub fn run(context: &Context) -> Vec<Finding> {
    let mut findings = Findings::default();
    findings.check(|findings| {
        let place = context.mailbox_path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        findings.ok(describe_system(place)?);
        // The trials use mailboxes of their own, so check separately that the real mailbox can be opened.
        findings.check(|_| context.mailbox().map(drop));
        let scratch = make_scratch(place)
            .map_err(|error| Failure::at(place)(error).hint("make that folder writable, with room"))?;
        let attempt = |number: usize, trial: &Trial| {
            let started = Instant::now();
            let rig = Rig::new(scratch.path().join(number.to_string()))?;
            (trial.run)(&rig).map(|()| started.elapsed())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                TRIALS.iter().enumerate().map(|(number, trial)| scope.spawn(move || attempt(number, trial))).collect();
            for (Trial { promise, fix, .. }, thread) in TRIALS.iter().zip(threads) {
                match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                    Ok(took) => findings.ok(format!("{promise} ({} ms)", took.as_millis())),
                    Err(failure) => findings.fault(format!("{promise}: {}", failure.message), fix),
                }
            }
        });
        Ok(())
    });
    findings.0
}

/// Makes the scratch folder, and deletes any scratch folder that an interrupted run has left.
fn make_scratch(place: &Path) -> std::io::Result<TempDir> {
    for entry in std::fs::read_dir(place)?.flatten() {
        let is_old = || modified_at(&entry.path()).is_some_and(|at| since(at) > ABANDONED_AFTER);
        if entry.file_name().to_string_lossy().starts_with(SCRATCH) && is_old() {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
    let scratch = tempfile::Builder::new().prefix(SCRATCH).tempdir_in(place)?;
    // Check for free space now, because on a full disk a trial could not even save its error message.
    tempfile::tempfile_in(&scratch)?.write_all(&vec![0; NEEDED_BYTES]).map(|()| scratch)
}

/// The line that a bug report needs: ccmail's version, the operating system and the file system.
fn describe_system(place: &Path) -> Result<String> {
    let system = nix::sys::utsname::uname().map_err(Failure::no)?;
    let [name, release, machine] =
        [system.sysname(), system.release(), system.machine()].map(|text| text.to_string_lossy());
    let files = file_system_name(place).unwrap_or_else(|| "an unknown file system".to_owned());
    Ok(format!("ccmail {VERSION} on {name} {release} {machine}, with {} on {files}", place.display()))
}
