//! `ccmail doctor`: what is wrong, and the fix for each fault.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, Tint, count, quote};
use ccmail::reach::{self, Reach};
use ccmail::recipient::Recipient;
use ccmail::world::World;
use mailbox_core::text::one_line;
use mailbox_core::{Presence, Slot, State};
use serde_json::json;
use session_core::{Agent, claude, parallel};

use crate::setup::ledger::{self, Ledger};
use crate::setup::{self, recipes};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Ok,
    Note,
    Fault,
}

#[derive(Default)]
struct Findings(Vec<(Level, String, Option<String>)>);

impl Findings {
    fn ok(&mut self, what: String) {
        self.0.push((Level::Ok, what, None));
    }

    fn note(&mut self, what: String, fix: impl ToString) {
        self.0.push((Level::Note, what, Some(fix.to_string())));
    }

    fn fault(&mut self, what: String, fix: impl ToString) {
        self.0.push((Level::Fault, what, Some(fix.to_string())));
    }

    fn check(&mut self, check: impl FnOnce(&mut Findings) -> Result<()>) {
        if let Err(Failure { message, hints, .. }) = check(self) {
            self.fault(
                message,
                hints
                    .last()
                    .filter(|hint| !hint.contains("doctor"))
                    .map_or("make that path readable and writable", String::as_str),
            );
        }
    }
}

pub fn run(world: &World, json: bool) -> Result<Exit> {
    let mut findings = Findings::default();
    binaries(&mut findings);
    findings.check(|_| world.settings().map(drop));
    let agents: Vec<Agent> = Agent::ALL.into_iter().filter(|&agent| recipes::is_installed(world, agent)).collect();
    if agents.is_empty() {
        findings.note("found no coding agent".to_owned(), "install one, then run: ccmail setup");
    }
    for (&agent, version) in
        agents.iter().zip(parallel::map(&agents, |agent| version_of(&recipes::on_path(agent.command())?)))
    {
        findings.check(|findings| integration(findings, world, agent, version));
    }
    findings.check(|findings| mailbox(findings, world));

    let mut out = Out::default();
    for (level, what, fix) in &findings.0 {
        let (word, tint) = match level {
            Level::Ok => ("ok", Tint::Green),
            Level::Note => ("note", Tint::Yellow),
            Level::Fault => ("fault", Tint::Magenta),
        };
        if json {
            out.json(&json!({"level": word, "finding": what, "fix": fix}))?;
        } else {
            out.tinted(
                tint,
                &format!("{word:5}"),
                &format!("  {what}{}", fix.as_ref().map_or(String::new(), |fix| format!("\n       fix: {fix}"))),
            )?;
        }
    }
    Ok(if findings.0.iter().any(|(level, ..)| *level == Level::Fault) { Exit::No } else { Exit::Done })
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
    let ended =
        ccmail::awaiting::poll(Duration::from_secs(15), || Ok(!matches!(child.try_wait(), Ok(None)))).unwrap_or(false);
    let _ = child.kill().and_then(|()| child.wait());
    let mut text = [0; 500];
    let length = child.stdout.take().filter(|_| ended)?.read(&mut text).ok()?;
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
        match recipes::on_path(name).map(|path| (version_of(&path), path)) {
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

fn integration(findings: &mut Findings, world: &World, agent: Agent, version: Option<String>) -> Result<()> {
    let changes = setup::plan(world, &Ledger::load(world)?, &BTreeSet::from([agent]), &[])?;
    let stale: Vec<_> = changes.iter().filter(|change| change.is_needed()).collect();
    let name = format!("{}{}", agent.title(), version.as_ref().map_or(String::new(), |version| format!(" {version}")));
    let tested =
        recipes::tested_version(agent).map_or("never tested".to_owned(), |tested| format!("tested with {tested}"));
    match stale.first() {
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
    let numbers = |version: &str| version.split('.').map(|number| number.parse().unwrap_or(0)).collect::<Vec<u32>>();
    if version.zip(recipes::tested_version(agent)).is_some_and(|(version, tested)| numbers(&version) < numbers(tested))
    {
        findings.note(
            format!("{name} is older than the tested version"),
            "if ccsend --self fails in a session, update it or use the arm-inbox skill",
        );
    }
    match agent {
        Agent::Claude => recipes::claude_homes(world).iter().try_for_each(|home| claude_home(findings, home)),
        Agent::Codex if stale.is_empty() => {
            if !codex_trusts_hook(&agent.home(&world.machine))? {
                findings.fault(
                    "Codex has not been told to trust ccmail's hook".to_owned(),
                    "start codex, and trust the hook when it asks",
                );
            }
            Ok(())
        }
        Agent::Gemini | Agent::Copilot => {
            let path = agent.home(&world.machine).join("settings.json");
            let settings = ledger::settings(&path)?;
            let (key, off) = match agent {
                Agent::Gemini => ("hooksConfig.enabled", settings["hooksConfig"]["enabled"] == false),
                _ => ("disableAllHooks", settings["disableAllHooks"] == true),
            };
            if off {
                findings
                    .fault(format!("{} turns hooks off, so no mail arrives", path.display()), format!("remove {key}"));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Codex records trust under a hook's place in its file.
fn codex_trusts_hook(home: &Path) -> Result<bool> {
    let (hooks, config) = (ledger::settings(&home.join("hooks.json"))?, ledger::settings(&home.join("config.toml"))?);
    let is_ours = |group: &serde_json::Value| {
        group["hooks"][0]["command"].as_str().is_some_and(|command| command.ends_with(" --via codex"))
    };
    let place = hooks["hooks"]["SessionStart"].as_array().and_then(|groups| groups.iter().position(is_ours));
    Ok(place.zip(config["hooks"]["state"].as_object()).is_some_and(|(place, trusted)| {
        trusted.keys().any(|key| key.ends_with(&format!("hooks.json:session_start:{place}:0")))
    }))
}

fn claude_home(findings: &mut Findings, home: &Path) -> Result<()> {
    let path = home.join("settings.json");
    let (settings, file) = (ledger::settings(&path)?, path.display());
    if settings["enabledPlugins"]["ccmail@skills-dir"] == false {
        findings.fault(format!("{file} turns the plugin off"), "claude plugin enable ccmail@skills-dir");
    }
    if settings["disableAllHooks"] == true {
        findings.fault(format!("{file} turns hooks off, which editors and /clear need"), "remove disableAllHooks");
    }
    for rule in settings["permissions"]["deny"].as_array().into_iter().flatten().filter_map(|rule| rule.as_str()) {
        if ["Bash(ccsend *)", "Bash(ccsend:*)", "Bash(ccmail *)", "Bash(ccmail:*)"].contains(&rule) {
            findings.fault(format!("{file} denies {rule}"), "remove that rule from permissions.deny");
        }
    }
    match (settings["crossSessionInbound"].as_str(), settings["permissions"]["defaultMode"] == "bypassPermissions") {
        (Some(policy @ ("hold" | "refuse")), _) => {
            findings.note(format!("{file} says to {policy} all mail"), "remove crossSessionInbound")
        }
        (Some(other), _) if other != "accept" => findings.fault(
            format!("{file} sets crossSessionInbound to {other:?}, which holds all mail"),
            "use \"accept\", \"hold\" or \"refuse\"",
        ),
        (None, true) => findings.note(
            format!("{file} starts sessions in bypassPermissions, so their mail is held"),
            "ccmail setup claude --accept-in-bypass",
        ),
        _ => {}
    }
    let days = settings["cleanupPeriodDays"].as_u64().unwrap_or(claude::DEFAULT_CLEANUP_DAYS);
    let what = format!("{} deletes transcripts after {}", home.display(), count(days as usize, "day"));
    if days > claude::DEFAULT_CLEANUP_DAYS {
        findings.ok(what)
    } else {
        findings.note(what, format!("to keep them longer, raise cleanupPeriodDays in {file}"))
    }
    Ok(())
}

fn mailbox(findings: &mut Findings, world: &World) -> Result<()> {
    let Some(mailbox) = world.mailbox()? else {
        findings.note(format!("{} does not exist yet", world.mailbox_path.display()), "ccmail setup");
        return Ok(());
    };
    mailbox.probe()?;
    findings.ok(format!("{} is private and writable", mailbox.path().display()));
    let patience = mailbox_core::patience();
    for id in mailbox.sessions()? {
        findings.check(|findings| session(findings, world, &mailbox.slot(&id), patience));
    }
    Ok(())
}

fn session(findings: &mut Findings, world: &World, slot: &Slot, patience: std::time::Instant) -> Result<()> {
    let (id, (reach, presence)) = (slot.session(), reach::reach(world, slot, patience)?);
    let (mut pending, mut recipient) = (slot.pending()?, Recipient::new(world, id, None));
    recipient.settle(slot, &mut pending)?;
    pending.retain(|message| !message.status.is_final());
    let rearm = format!("see how it arms itself: ccsend {id} --arm");
    let stale = format!("{} has a stale lease: {}", id.short(), reach::explain(&presence));
    match presence {
        Presence::Wedged(..) | Presence::Unread(_) | Presence::Unreadable => findings.fault(stale, &rearm),
        Presence::Dead if recipient.look().is_some_and(|session| session.status.is_running()) => {
            findings.fault(stale, &rearm)
        }
        Presence::Dead => findings.note(stale, format!("none is needed if it has stopped. Otherwise {rearm}")),
        _ => {}
    }
    let in_state = |state| pending.iter().filter(|message| message.status.state == state).count();
    if reach == Reach::None && !pending.is_empty() {
        let fix = format!(
            "resume the session, read it with ccmail inbox --as {id}, or withdraw it with ccmail cancel {}",
            pending[0].id()
        );
        findings.fault(
            format!("{} has {} stranded, with nothing listening", id.short(), count(pending.len(), "message")),
            fix,
        );
    } else if in_state(State::Held) > 0 {
        findings.note(
            format!("{} has {} held by its inbound policy", id.short(), count(in_state(State::Held), "message")),
            "ccmail setup claude --accept-in-bypass",
        );
    } else if in_state(State::Unconfirmed) > 0 {
        findings.note(
            format!("{} has {} unconfirmed", id.short(), count(in_state(State::Unconfirmed), "message")),
            "in that session, run: ccmail inbox",
        );
    }
    for path in slot.set_aside()? {
        findings.note(
            format!("a damaged inbox line was set aside in {}", path.display()),
            "decode it with base64 -d, and delete it",
        );
    }
    Ok(())
}
