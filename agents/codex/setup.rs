//! What Codex needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use mailbox_core::Mailbox;
use session_core::Machine;

use super::{AGENT, Codex};

/// The daemon does not say who has which thread open, so only its unloading shows that a thread's user has quit.
const UNLOAD_DELAY: &str = "thread_unload_delay_secs";

impl Installer for Codex {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let home = AGENT.home(site.machine);
        let (main, roots) =
            (home.join("config.toml"), Entry::add("sandbox_workspace_write.writable_roots", site.mailbox));
        let hooks = vec![
            start_hook(&site.ccarm),
            call_hook("PostToolUse", &site.ccmail),
            call_hook("PreToolUse", &site.ccmail).for_tools("Bash"),
        ];
        let mut settings = profile_grant(&main, site.mailbox).unwrap_or(vec![roots]);
        if own_unload_delay(&main).is_none() {
            settings.push(Entry::set(UNLOAD_DELAY, 0));
        }
        let mut files = vec![(home.join("hooks.json"), Content::Entries(hooks)), (main, Content::Entries(settings))];
        // `codex --profile NAME` lays `NAME.config.toml` over the main file.
        let mut layers: Vec<PathBuf> =
            std::fs::read_dir(&home).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        layers.retain(|path| path.to_str().is_some_and(|path| path.ends_with(".config.toml")));
        layers.sort();
        for path in layers {
            files.extend(profile_grant(&path, site.mailbox).map(|entries| (path, Content::Entries(entries))));
        }
        site.with_shared_skills(files)
    }

    fn check(&self, machine: &Machine, files: FileState, findings: &mut Findings) -> Result<()> {
        let home = AGENT.home(machine);
        let fix = "start codex, and trust the hooks when it asks";
        if files == FileState::Current && !is_trusted(&home, &start_hook("ccarm"), "session_start")? {
            findings.fault("Codex has not been told to trust ccmail's hook".to_owned(), fix);
        } else if files == FileState::Current
            && !is_trusted(&home, &call_hook("PostToolUse", "ccmail"), "post_tool_use")?
        {
            findings.note("Codex has not been told to trust the hook by which quiet mail joins a turn".to_owned(), fix);
        }
        if let Some(seconds) = own_unload_delay(&home.join("config.toml")) {
            let what = format!(
                "{UNLOAD_DELAY} is {seconds}, so mail can run a turn in a thread for that long after its user has quit"
            );
            findings.note(what, "set it to 0");
        }
        check_project(machine, findings)
    }

    fn note(&self) -> &'static str {
        "it asks you to trust the new hooks at its next start. If its daemon is running, run: codex app-server daemon restart. A thread is reachable from its first prompt"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.177.4")
    }
}

/// What makes the mailbox writable, if `config` chooses a permission profile. Codex then ignores `writable_roots`.
fn profile_grant(config: &Path, mailbox: &str) -> Option<Vec<Entry>> {
    const OURS: &str = "ccmail";
    let settings = read_settings(config).ok()?;
    let grant = |profile| Entry::set_under(&["permissions", profile, "filesystem", mailbox], "write");
    let built_in = match settings["default_permissions"].as_str()? {
        OURS => settings["permissions"][OURS]["extends"].as_str().filter(|base| base.starts_with(':')),
        profile if profile.starts_with(":danger") => return Some(Vec::new()),
        profile if profile.starts_with(':') => Some(profile),
        profile => return Some(vec![grant(profile)]),
    };
    // A built-in profile cannot be added to, so one that extends it takes its place.
    let replacement = built_in.map(|base| {
        [Entry::set("default_permissions", OURS), Entry::set_under(&["permissions", OURS, "extends"], base)]
    });
    Some(replacement.into_iter().flatten().chain([grant(OURS)]).collect())
}

/// A project's own config can choose another profile. Set-up leaves a project's files alone.
fn check_project(machine: &Machine, findings: &mut Findings) -> Result<()> {
    let (users, here) = (AGENT.home(machine).join("config.toml"), std::env::current_dir()?);
    let mailbox = Mailbox::path_under(&machine.home).display().to_string();
    let configs = here.ancestors().map(|folder| folder.join(".codex/config.toml")).filter(|path| *path != users);
    for path in configs {
        let (own, shared) = (read_settings(&path)?, read_settings(&users)?);
        let mut missing = profile_grant(&path, &mailbox).unwrap_or_default();
        missing.retain(|entry| !entry.is_in(&own) && (entry.key == "default_permissions" || !entry.is_in(&shared)));
        if !missing.is_empty() {
            let lines: Vec<String> =
                missing.iter().map(|entry| format!("{} = {}", entry.name(), entry.value)).collect();
            let what = format!("{} chooses a permission profile that cannot write the mailbox", path.display());
            findings.fault(what, format!("set there: {}", lines.join(", ")));
        }
    }
    Ok(())
}

fn start_hook(ccarm: &str) -> Entry {
    Entry::hook("SessionStart", &format!("{} --via codex", quote(ccarm)))
}

/// The delay that the user has chosen, unless it is none.
fn own_unload_delay(config: &Path) -> Option<u64> {
    read_settings(config).ok()?[UNLOAD_DELAY].as_u64().filter(|&seconds| seconds > 0)
}

fn call_hook(event: &str, ccmail: &str) -> Entry {
    Entry::hook(event, &format!("{} hook codex call", quote(ccmail)))
}

/// Codex records trust under a hook's place in its file, with `event` in snake case.
fn is_trusted(home: &Path, ours: &Entry, event: &str) -> Result<bool> {
    let (hooks, config) = (read_settings(&home.join("hooks.json"))?, read_settings(&home.join("config.toml"))?);
    let groups = hooks["hooks"][ours.key.trim_start_matches("hooks.")].as_array();
    let place = groups.and_then(|groups| groups.iter().position(|group| ours.runs_same_as(group)));
    Ok(place.zip(config["hooks"]["state"].as_object()).is_some_and(|(place, trusted)| {
        trusted.keys().any(|key| key.ends_with(&format!("hooks.json:{event}:{place}:0")))
    }))
}
