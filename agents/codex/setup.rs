//! What Codex needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use mailbox_core::Mailbox;
use session_core::{Machine, read_small};

use super::{AGENT, Codex};
use crate::switches::{Layers, NO_HOOKS, here, is_false, is_true, strict_json_error, top_of_here};

/// The setting for how long the daemon keeps an unused thread loaded. The daemon does not say who has a thread open, so
/// only the unloading shows that the thread's user has quit.
const UNLOAD_DELAY: &str = "thread_unload_delay_secs";

impl Installer for Codex {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let home = &site.home;
        let (main, roots) =
            (home.join("config.toml"), Entry::add("sandbox_workspace_write.writable_roots", site.mailbox));
        let hooks = vec![
            start_hook(&site.ccarm),
            call_hook("PostToolUse", &site.ccmail),
            call_hook("PreToolUse", &site.ccmail).for_tools("Bash"),
            call_hook("PermissionRequest", &site.ccmail),
        ];
        let mut settings = profile_grant(&main, site.mailbox).unwrap_or(vec![roots]);
        if own_unload_delay(&main).is_none() {
            settings.push(Entry::set(UNLOAD_DELAY, 0));
        }
        let mut files = vec![(home.join("hooks.json"), Content::Entries(hooks)), (main, Content::Entries(settings))];
        // `codex --profile NAME` lays `NAME.config.toml` over the main file.
        let mut layers: Vec<PathBuf> =
            std::fs::read_dir(home).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        layers.retain(|path| path.to_str().is_some_and(|path| path.ends_with(".config.toml")));
        layers.sort();
        for path in layers {
            files.extend(profile_grant(&path, site.mailbox).map(|entries| (path, Content::Entries(entries))));
        }
        site.with_shared_skills(files)
    }

    fn check(&self, machine: &Machine, home: &Path, files: FileState, findings: &mut Findings) -> Result<()> {
        check_switches(home, findings)?;
        if files == FileState::Current {
            check_trust(home, findings)?;
        }
        if let Some(seconds) = own_unload_delay(&home.join("config.toml")) {
            let what = format!(
                "{UNLOAD_DELAY} is {seconds}, so mail can run a turn in a thread for that long after its user has quit"
            );
            findings.note(what, "set it to 0");
        }
        if home == AGENT.home(machine) { check_project(machine, findings) } else { Ok(()) }
    }

    fn note(&self) -> &'static str {
        "it asks you to trust the new hooks at its next start. If its daemon is running, run: codex app-server daemon restart. A thread is reachable from its first prompt"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.177.4")
    }
}

/// The entries that make the mailbox writable, if `config` chooses a permission profile. With a profile, Codex ignores
/// `writable_roots`.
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
    // A built-in profile cannot be changed, so switch to a profile `ccmail` that extends the built-in one.
    let replacement = built_in.map(|base| {
        [Entry::set("default_permissions", OURS), Entry::set_under(&["permissions", OURS, "extends"], base)]
    });
    Some(replacement.into_iter().flatten().chain([grant(OURS)]).collect())
}

/// Reports a project config whose permission profile cannot write the mailbox. Set-up never edits a project's files.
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

/// The unload delay in `config`, in seconds. `None` if the delay is unset or 0.
fn own_unload_delay(config: &Path) -> Option<u64> {
    read_settings(config).ok()?[UNLOAD_DELAY].as_u64().filter(|&seconds| seconds > 0)
}

fn call_hook(event: &str, ccmail: &str) -> Entry {
    Entry::hook(event, &format!("{} hook codex call", quote(ccmail)))
}

fn check_switches(home: &Path, findings: &mut Findings) -> Result<()> {
    let (system, here) = (Path::new("/etc/codex"), here());
    let projects = here.ancestors().map(|folder| folder.join(".codex/config.toml"));
    // A `.codex` folder with `sessions` in it is another account's home, not a project's config.
    let projects = projects.filter(|path| path.starts_with(top_of_here()) && !path.with_file_name("sessions").exists());
    let managed = ["requirements.toml", "managed_config.toml"].map(|name| system.join(name));
    let layers =
        Layers::read(managed.into_iter().chain(projects).chain([home, system].map(|one| one.join("config.toml"))));
    let key = if layers.all("features.hooks").next().is_some() { "features.hooks" } else { "features.codex_hooks" };
    layers.check(findings, key, is_false, NO_HOOKS);
    Layers::read([system.join("requirements.toml")]).check(findings, "allow_managed_hooks_only", is_true, NO_HOOKS);

    let path = home.join("hooks.json");
    let (hooks, bytes) = (read_settings(&path)?, read_small(&path).unwrap_or_default());
    let mut keys = hooks.as_object().into_iter().flat_map(|top| top.keys());
    let stray =
        keys.find(|key| !["hooks", "description"].contains(&key.as_str())).map(|key| format!("it has the key {key}"));
    let mark = bytes.starts_with("\u{feff}".as_bytes()).then(|| "it starts with a byte-order mark".to_owned());
    if let Some(error) = strict_json_error(&path).or(stray).or(mark) {
        let what = format!("Codex skips all the hooks in {}, so no mail arrives: {error}", path.display());
        findings.fault(what, "correct that. It allows no comment and no trailing comma");
    }
    Ok(())
}

/// Reports ccmail's hooks that are untrusted or disabled. Codex records both by a hook's position in `hooks.json`.
fn check_trust(home: &Path, findings: &mut Findings) -> Result<()> {
    let (hooks, config) = (read_settings(&home.join("hooks.json"))?, read_settings(&home.join("config.toml"))?);
    let fix_for = |ours: &Entry, event: &str| {
        let groups = hooks["hooks"][ours.key.trim_start_matches("hooks.")].as_array();
        let place = groups.and_then(|groups| groups.iter().position(|group| ours.runs_same_as(group)));
        let mut states = config["hooks"]["state"].as_object().into_iter().flatten();
        match states.find(|(key, _)| place.is_some_and(|place| key.ends_with(&format!("hooks.json:{event}:{place}:0"))))
        {
            None => Some(("has not been told to trust", "start codex, and trust the hooks when it asks")),
            Some((_, state)) if state["enabled"] == false => {
                Some(("has been told to disable", "enable it in Codex's /hooks"))
            }
            Some(_) => None,
        }
    };
    if let Some((what, fix)) = fix_for(&start_hook("ccarm"), "session_start") {
        findings.fault(format!("Codex {what} ccmail's hook, in the hooks of {}", home.display()), fix);
        return Ok(());
    }
    let others = [
        ("PostToolUse", "post_tool_use", "by which quiet mail joins a turn"),
        ("PermissionRequest", "permission_request", "that shows a session to be at a prompt"),
    ];
    for (event, in_snake_case, purpose) in others {
        if let Some((what, fix)) = fix_for(&call_hook(event, "ccmail"), in_snake_case) {
            findings.note(format!("Codex {what} the hook {purpose}"), fix);
        }
    }
    Ok(())
}
