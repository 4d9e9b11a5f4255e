//! What Copilot CLI needs installed.

use std::path::PathBuf;

use engine::failure::Result;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::{Content, read_settings};
use session_core::Machine;

use super::{AGENT, Copilot};
use crate::common::report_hooks_off;

impl Installer for Copilot {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([(
            AGENT.home(site.machine).join("hooks/ccmail.json"),
            site.fill(include_str!("files/hooks.json")),
        )])
    }

    fn check(&self, machine: &Machine, _files: FileState, findings: &mut Findings) -> Result<()> {
        let path = AGENT.home(machine).join("settings.json");
        if read_settings(&path)?["disableAllHooks"] == true {
            report_hooks_off(findings, &path, "disableAllHooks");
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
