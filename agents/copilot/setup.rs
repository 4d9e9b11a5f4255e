//! What Copilot CLI needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::{Content, read_settings};
use serde_json::Value;
use session_core::Machine;

use super::Copilot;
use crate::switches::{Layers, NO_HOOKS, is_true, top_of_here};

/// A project's settings files, highest precedence first. Copilot reads Claude Code's files too.
const PROJECT_SETTINGS: [&str; 4] = [
    ".github/copilot/settings.local.json",
    ".github/copilot/settings.json",
    ".claude/settings.local.json",
    ".claude/settings.json",
];

impl Installer for Copilot {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([(site.home.join("hooks/ccmail.json"), site.fill(include_str!("files/hooks.json")))])
    }

    fn check(&self, _machine: &Machine, home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        let project = Layers::read_strict(PROJECT_SETTINGS.map(|name| top_of_here().join(name)));
        project.check(findings, "disableAllHooks", is_true, "turns Copilot's hooks off here, so no mail arrives");
        let managed = Layers::read([PathBuf::from("/etc/github-copilot/managed-settings.json")]);
        let covers_hooks =
            |kinds: &Value| is_true(kinds) || kinds.as_array().is_some_and(|list| list.contains(&"hooks".into()));
        managed.check(findings, "allowManagedHooksOnly", is_true, NO_HOOKS);
        managed.check(findings, "strictPluginOnlyCustomization", covers_hooks, NO_HOOKS);

        let path = home.join("settings.json");
        let (settings, file) = (read_settings(&path)?, path.display());
        if settings["disableAllHooks"] == true {
            findings.note(
                format!("{file} turns hooks off. The tested version still runs ccmail's"),
                "remove disableAllHooks",
            );
        }
        // Each entry of `disabledHooks` is a hash, and only the client knows which hook a hash stands for.
        if settings["disabledHooks"].as_array().is_some_and(|list| !list.is_empty()) {
            findings.note(
                format!("{file} disables some hooks, which may be ccmail's"),
                "remove ccmail's from disabledHooks",
            );
        }
        Ok(())
    }

    fn note(&self) -> &'static str {
        "with no prompt, a session may send text and its project's files, and read its own mail. It is reachable from its first prompt, \
         at whose end its model is asked to start a watcher"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("1.0.102")
    }
}
