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
        "it asks before ccsend, ccmail and ccarm until you approve them there. A session is reachable from its first prompt"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("1.0.102")
    }
}
