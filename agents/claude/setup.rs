//! What Claude Code needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::sending::permission::patterns_beyond_mail;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site, skills_in};
use engine::setup::record::{Content, read_settings};
use engine::wording::{count, quote};
use session_core::Machine;

use super::{AGENT, Claude};
use crate::claude::homes::account_homes;
use crate::claude::policy::ACCEPT_COMMAND;

/// After how long a client deletes a transcript, unless `cleanupPeriodDays` says otherwise.
const DEFAULT_CLEANUP_DAYS: u64 = 30;

const ALLOW: [&str; 11] = [
    "ccsend *",
    "ccarm",
    "ccarm --once",
    "ccmail inbox",
    "ccmail inbox --after *",
    "ccmail show *",
    "ccmail status *",
    "ccmail wait *",
    "ccmail watch *",
    "ccmail whoami",
    "ccread --overlap",
];

impl Installer for Claude {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let mut entries = ALLOW.map(|command| Entry::add("permissions.allow", format!("Bash({command})"))).to_vec();
        entries.push(Entry::add("permissions.allow", format!("Read(/{}/msgs/**)", site.mailbox)));
        entries.push(Entry::add("sandbox.filesystem.allowWrite", site.mailbox));
        entries.extend(accepted);
        let mut files = Vec::new();
        for home in homes_to_set_up(site.machine) {
            // A plugin in the skills folder loads with no marketplace, and leaves nothing behind when it is deleted.
            let plugin = home.join("skills/ccmail");
            files.extend([
                (plugin.join(".claude-plugin/plugin.json"), site.fill(include_str!("files/plugin.json"))),
                (plugin.join("monitors/monitors.json"), site.fill(include_str!("files/monitors.json"))),
                (plugin.join("hooks/hooks.json"), site.fill(include_str!("files/hooks.json"))),
            ]);
            files.extend(skills_in(&plugin.join("skills")));
            let path = home.join("settings.json");
            let has_hooks = !read_settings(&path).is_ok_and(|settings| settings["disableAllHooks"] == true);
            // The hook is beside the rule that it narrows, so that a running client takes up both together.
            let limits = if has_hooks { vec![call_hook(site)] } else { ask_rules() };
            files.push((path, Content::Entries([entries.clone(), limits].concat())));
        }
        files
    }

    fn offer(&self) -> Option<Offer> {
        Some(Offer {
            flag: "--accept-in-bypass",
            explanation: "Mail to a Claude Code session in bypassPermissions mode is held, since that session could act on it with no prompt. \
                Setting crossSessionInbound to \"accept\" delivers it, and does the same for Claude Code's own messages.",
            file: "settings.json",
            entries: vec![Entry::set("crossSessionInbound", "accept")],
        })
    }

    /// The default mailbox is inside Claude Code's home, so that folder alone shows nothing.
    fn has_home(&self, machine: &Machine) -> bool {
        account_homes(machine).iter().any(|home| home.join("projects").exists() || home.join("settings.json").exists())
    }

    fn check(&self, machine: &Machine, _files: FileState, findings: &mut Findings) -> Result<()> {
        for path in ["settings.json", "settings.local.json"].map(|name| Path::new(".claude").join(name)) {
            if read_settings(&path).is_ok_and(|settings| settings["disableAllHooks"] == true) && !is_in_home(machine) {
                let what = format!(
                    "{} turns hooks off here, so ccsend --as, --file and --attach run with no prompt",
                    path.display()
                );
                findings.fault(what, "remove disableAllHooks");
            }
        }
        homes_to_set_up(machine).iter().try_for_each(|home| check_home(findings, home))
    }

    fn note(&self) -> &'static str {
        "sessions may run ccsend with no prompt. One that prompts for other commands still does for --as, and for --file or --attach with a \
             hidden file or one outside its directory. Restart running sessions to arm them"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("2.1.358")
    }
}

fn is_in_home(machine: &Machine) -> bool {
    std::env::current_dir().is_ok_and(|here| here == machine.home)
}

fn call_hook(site: &Site<'_>) -> Entry {
    let mut hook = Entry::hook("PreToolUse", &format!("{} hook claude call", quote(&site.ccmail)));
    hook.value["matcher"] = "Bash|Monitor".into();
    hook
}

/// These stand in for that hook, where the user has turned hooks off.
fn ask_rules() -> Vec<Entry> {
    patterns_beyond_mail().iter().map(|command| Entry::add("permissions.ask", format!("Bash({command})"))).collect()
}

/// The home that is in use, and any other that has sessions.
fn homes_to_set_up(machine: &Machine) -> Vec<PathBuf> {
    let current = AGENT.home(machine);
    account_homes(machine).iter().filter(|home| **home == current || home.join("projects").is_dir()).cloned().collect()
}

fn check_home(findings: &mut Findings, home: &Path) -> Result<()> {
    let path = home.join("settings.json");
    let (settings, file) = (read_settings(&path)?, path.display());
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
        (None, true) => {
            findings.note(format!("{file} starts sessions in bypassPermissions, so their mail is held"), ACCEPT_COMMAND)
        }
        _ => {}
    }
    let days = settings["cleanupPeriodDays"].as_u64().unwrap_or(DEFAULT_CLEANUP_DAYS);
    let what = format!("{} deletes transcripts after {}", home.display(), count(days as usize, "day"));
    if days > DEFAULT_CLEANUP_DAYS {
        findings.ok(what)
    } else {
        findings.note(what, format!("to keep them longer, raise cleanupPeriodDays in {file}"))
    }
    Ok(())
}
