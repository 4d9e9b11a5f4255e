//! What Gemini CLI needs installed.

use std::path::PathBuf;

use engine::failure::Result;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use session_core::Machine;

use super::{AGENT, Gemini, policy};
use crate::common::report_hooks_off;

impl Installer for Gemini {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let moments =
            [("SessionStart", "start"), ("BeforeAgent", "prompt"), ("AfterTool", "step"), ("AfterAgent", "stop")];
        let hooks =
            moments.map(|(event, moment)| Entry::hook(event, &format!("{} hook gemini {moment}", quote(&site.ccmail))));
        let guard = Entry::hook("BeforeTool", &format!("{} hook gemini call", quote(&site.ccmail)))
            .for_tools("run_shell_command");
        let home = AGENT.home(site.machine);
        site.with_shared_skills([
            (home.join("settings.json"), Content::Entries(hooks.into_iter().chain([guard]).chain(accepted).collect())),
            (policy::path(site.machine), Content::Whole(policy::ours())),
        ])
    }

    fn offers(&self) -> Vec<Offer> {
        vec![Offer::accept_in_bypass(), idle_wake_offer()]
    }

    fn check(&self, machine: &Machine, _files: FileState, findings: &mut Findings) -> Result<()> {
        let path = AGENT.home(machine).join("settings.json");
        if read_settings(&path)?["hooksConfig"]["enabled"] == false {
            report_hooks_off(findings, &path, "hooksConfig.enabled");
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
