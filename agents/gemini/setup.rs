//! What Gemini CLI needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use serde_json::Value;
use session_core::{Machine, path_variable};

use super::{Gemini, policy};
use crate::switches::{Layers, NO_HOOKS, Variables, here, is_false};

#[cfg(target_os = "macos")]
const SYSTEM_SETTINGS: &str = "/Library/Application Support/GeminiCli/settings.json";
#[cfg(not(target_os = "macos"))]
const SYSTEM_SETTINGS: &str = "/etc/gemini-cli/settings.json";

impl Installer for Gemini {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let moments =
            [("SessionStart", "start"), ("BeforeAgent", "prompt"), ("AfterTool", "step"), ("AfterAgent", "stop")];
        let hooks =
            moments.map(|(event, moment)| Entry::hook(event, &format!("{} hook gemini {moment}", quote(&site.ccmail))));
        let call = format!("{} hook gemini call", quote(&site.ccmail));
        let at_calls =
            [Entry::hook("BeforeTool", &call).for_tools("run_shell_command"), Entry::hook("Notification", &call)];
        let home = &site.home;
        site.with_shared_skills([
            (home.join("settings.json"), Content::Entries(hooks.into_iter().chain(at_calls).chain(accepted).collect())),
            (home.join(policy::FILE), Content::Whole(policy::ours())),
        ])
    }

    fn offers(&self) -> Vec<Offer> {
        vec![Offer::accept_in_bypass(), idle_wake_offer()]
    }

    fn check(&self, _machine: &Machine, home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        let system = path_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or_else(|| SYSTEM_SETTINGS.into());
        let defaults = path_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH");
        let defaults = defaults.unwrap_or_else(|| system.with_file_name("system-defaults.json"));
        let layers = Layers::read([system, here().join(".gemini/settings.json"), home.join("settings.json"), defaults]);
        layers.check(
            findings,
            "hooksConfig.enabled",
            |value| is_false(value) || value == "false" || value == 0,
            NO_HOOKS,
        );
        for (path, disabled) in layers.all("hooksConfig.disabled") {
            if disabled.to_string().contains(" hook gemini ") {
                findings.fault(
                    format!("{} turns some of ccmail's hooks off", path.display()),
                    "remove them from hooksConfig.disabled",
                );
            }
        }
        let variables = Variables { layers: None, env_files: &[home.join(".env")] };
        let no_trust = "leaves no folder trusted, which turns hooks off";
        variables.check(findings, "GEMINI_RESTRICTED_MODE", |value| value == "true", no_trust);
        variables.check(findings, "GEMINI_CLI_TRUST_WORKSPACE", |value| value == "false", no_trust);
        if layers.all("security.folderTrust.enabled").next().is_none_or(|(_, value)| !is_false(value)) {
            check_trust(home, findings);
        }
        Ok(())
    }

    fn note(&self) -> &'static str {
        "with no prompt, a session may send text and its project's files, and read its own mail. Your own rules still hold. Restart running sessions"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.72.0")
    }
}

/// Reports a current folder that is marked as untrusted, where Gemini runs no hook. A folder with no rule is fine,
/// because Gemini asks about such a folder.
fn check_trust(home: &Path, findings: &mut Findings) {
    let path = path_variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH").unwrap_or_else(|| home.join("trustedFolders.json"));
    let (rules, here) = (read_settings(&path).unwrap_or_default(), here());
    let covers_here = |(folder, level): &(&String, &Value)| {
        let folder = Path::new(folder);
        here.starts_with(if *level == "TRUST_PARENT" { folder.parent().unwrap_or(folder) } else { folder })
    };
    let rule = rules.as_object().into_iter().flatten().filter(covers_here).max_by_key(|(folder, _)| folder.len());
    if let Some((folder, _)) = rule.filter(|(_, level)| *level == "DO_NOT_TRUST") {
        let what =
            format!("{} does not trust {folder}, which turns hooks off there, so no mail arrives", path.display());
        findings.fault(what, "in Gemini CLI, run /permissions");
    }
}

pub(super) fn idle_wake_offer() -> Offer {
    Offer {
        flag: "--gemini-idle-wake",
        explanation: "An idle Gemini CLI session gets its mail only at its next turn. Waking it needs Gemini's experimental model steering, \
                which gives the output of every background command the user's authority.",
        file: Some("settings.json"),
        is_proposed: true,
        entries: vec![
            Entry::set("tools.shell.backgroundCompletionBehavior", "inject"),
            Entry::set("experimental.modelSteering", true),
        ],
    }
}
