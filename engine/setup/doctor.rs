//! `ccmail doctor`: finds what is wrong with the installation, and gives the fix for each fault.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use mailbox_core::text::one_line;
use session_core::parallel;

use crate::context::Context;
use crate::failure::Result;
use crate::findings::{Finding, Findings, Level};
use crate::notices::bell_command;
use crate::platform::on_path;
use crate::setup::changes::to_install;
use crate::setup::installer::{FileState, Installer, homes_to_set_up, is_installed};
use crate::setup::mail_checks::mailbox;
use crate::setup::record::SetupRecord;
use crate::waiting::has_exited;
use crate::wording::{count, quote};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Checks the binaries, the settings, each installed agent, and the mailbox.
pub fn examine(context: &Context, installers: &[&dyn Installer]) -> Vec<Finding> {
    let mut findings = Findings::default();
    binaries(&mut findings);
    findings.check(|findings| context.settings().map(|settings| bell_command::check(context, &settings, findings)));
    let installed: Vec<&dyn Installer> = installers.iter().copied().filter(|&one| is_installed(context, one)).collect();
    if installed.is_empty() {
        findings.note("found no coding agent".to_owned(), "install one, then run: ccmail setup");
    }
    let versions = parallel::map(&installed, |installer| installed_version(*installer));
    for (&installer, version) in installed.iter().zip(versions) {
        findings.check(|findings| integration(findings, context, installer, version));
    }
    findings.check(|findings| mailbox(findings, context));
    findings.check(|findings| crate::setup::link_checks::check(context, findings));
    let trace = context.trace_path();
    findings.ok(if trace.exists() {
        format!("watchers and hooks have left a trace in {}", trace.display())
    } else {
        format!("with CCMAIL_LOG=debug, watchers and hooks leave a trace in {}", trace.display())
    });
    findings.0
}

pub fn version_numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-', '+']).take(3).map(|number| number.parse().unwrap_or(0)).collect()
}

/// The version of the agent that is on PATH.
pub fn installed_version(installer: &dyn Installer) -> Option<String> {
    version_of(&on_path(installer.agent().command())?)
}

/// The first version number that `program --version` prints.
fn version_of(program: &Path) -> Option<String> {
    let mut child = Command::new(program)
        .arg("--version")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let ended = has_exited(&mut child, Duration::from_secs(15));
    let _ = child.kill().and_then(|()| child.wait());
    if !ended {
        return None;
    }
    let mut text = [0; 500];
    let length = child.stdout.take()?.read(&mut text).ok()?;
    let version = String::from_utf8_lossy(&text[..length])
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?
        .trim_end_matches('.')
        .to_owned();
    Some(one_line(&version, 40))
}

fn binaries(findings: &mut Findings) {
    let folder =
        std::env::current_exe().ok().and_then(|own| Some(own.parent()?.display().to_string())).unwrap_or_default();
    for name in ["ccsend", "ccarm", "ccread", "ccmail"] {
        match on_path(name).map(|path| (version_of(&path), path)) {
            None => findings.fault(
                format!("{name} is not on PATH"),
                format!("add to your shell's profile: export PATH={}:\"$PATH\"", quote(&folder)),
            ),
            Some((Some(version), path)) if version == VERSION => {
                findings.ok(format!("{} is version {VERSION}", path.display()))
            }
            Some((_, path)) => findings.fault(
                format!("{} is not version {VERSION}", path.display()),
                format!("delete it, or put {} first on PATH", quote(&folder)),
            ),
        }
    }
}

fn integration(
    findings: &mut Findings,
    context: &Context,
    installer: &dyn Installer,
    version: Option<String>,
) -> Result<()> {
    let (agent, changes) = (installer.agent(), to_install(context, &SetupRecord::load(context)?, &[installer], &[])?);
    let stale: Vec<_> = changes.iter().filter(|change| change.is_needed()).collect();
    let name = format!("{}{}", agent.title(), version.as_ref().map_or(String::new(), |version| format!(" {version}")));
    let tested = installer.tested_version().map_or("never tested".to_owned(), |tested| format!("tested with {tested}"));
    let obstacles =
        check_homes(context, installer, if stale.is_empty() { FileState::Current } else { FileState::Outdated });
    match stale.first() {
        None if obstacles.iter().any(|finding| finding.level == Level::Fault) => findings
            .note(format!("{name} has ccmail's files, but a setting is in the way ({tested})"), "see the faults below"),
        None => findings.ok(format!("{name} is set up ({tested})")),
        Some(first) => {
            let what = if first.details.is_empty() {
                "is missing or out of date"
            } else {
                "lacks ccmail's hooks or permissions"
            };
            findings.fault(
                format!("{name}: {} {what} ({} to change)", first.path.display(), count(stale.len(), "file")),
                format!("ccmail setup {agent}"),
            );
        }
    }
    if let Some((what, fix)) = installer.detour(context, &|| version.clone()) {
        findings.fault(what, fix);
    }
    match version
        .zip(installer.tested_version())
        .map(|(version, tested)| version_numbers(&version).cmp(&version_numbers(tested)))
    {
        Some(Ordering::Less) => findings.note(
            format!("{name} is older than the tested version"),
            "if ccsend --self fails in a session, update it or use the arm-inbox skill",
        ),
        Some(Ordering::Greater) => findings.note(
            format!("{name} is newer than the tested version"),
            "none is needed while mail becomes seen. To check, run in a session: ccsend --ping --wait",
        ),
        Some(Ordering::Equal) | None => {}
    }
    findings.0.extend(obstacles);
    Ok(())
}

/// Checks how the agent's own settings affect mail, in each of the agent's homes.
pub fn check_homes(context: &Context, installer: &dyn Installer, files: FileState) -> Vec<Finding> {
    let mut findings = Findings::default();
    for home in homes_to_set_up(context.machine(), installer) {
        findings.check(|findings| installer.check(context.machine(), &home, files, findings));
    }
    // A project's or the system's setting is found once for every home, so drop the repeats.
    let mut said = HashSet::new();
    findings.0.retain(|finding| said.insert(finding.what.clone()));
    findings.0
}
