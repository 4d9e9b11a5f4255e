//! What Qwen Code needs installed.

use std::path::PathBuf;

use engine::addressee::Obstacle;
use engine::failure::Result;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use session_core::Machine;

use super::{AGENT, Qwen};
use crate::common::{allow_rules, is_wide_rule, report_hooks_off};
use crate::qwen::mode::Mode;
use crate::qwen::policy::Policy;

/// The mode of a client whose settings name none.
const DEFAULT_MODE: &str = "auto";

/// The first finds the session. The others report its mode, and replace a watcher that has died.
const HOOKS: [&str; 3] = ["SessionStart", "UserPromptSubmit", "Stop"];
impl Installer for Qwen {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let hook = format!("{} --via qwen", quote(&site.ccarm));
        let mut entries = HOOKS.map(|event| Entry::hook(event, &hook)).to_vec();
        let guard = format!("{} hook qwen call", quote(&site.ccmail));
        entries.extend(
            ["PermissionRequest", "PreToolUse"].map(|event| Entry::hook(event, &guard).for_tools("run_shell_command")),
        );
        entries.extend(allow_rules().chain(accepted));
        site.with_shared_skills([(AGENT.home(site.machine).join("settings.json"), Content::Entries(entries))])
    }

    fn is_retired(&self, key: &str, value: &str) -> bool {
        is_wide_rule(key, value)
    }

    fn offers(&self) -> Vec<Offer> {
        vec![Offer {
            explanation: "Mail to a Qwen Code session in auto, auto-edit or yolo mode is held, since that session could act on it with no prompt, \
                and auto is its default. Setting agents.crossSessionInbound to \"accept\" delivers it, and does the same for Qwen Code's own messages.",
            file: Some("settings.json"),
            entries: vec![Entry::set("agents.crossSessionInbound", "accept")],
            ..Offer::accept_in_bypass()
        }]
    }

    fn check(&self, machine: &Machine, _files: FileState, findings: &mut Findings) -> Result<()> {
        let path = AGENT.home(machine).join("settings.json");
        let settings = read_settings(&path)?;
        if settings["disableAllHooks"] == true {
            report_hooks_off(findings, &path, "disableAllHooks");
        }
        if settings["general"]["chatRecording"] == false {
            let what = format!("{} turns transcripts off, so no mail is confirmed", path.display());
            findings.fault(what, "remove general.chatRecording");
        }
        let mode = settings["tools"]["approvalMode"].as_str().unwrap_or(DEFAULT_MODE);
        if let Some(Obstacle { why, lift, .. }) = Policy::read(machine, None).obstacle(Mode::named(mode)) {
            findings.note(format!("a new Qwen Code session gets no mail: {why}"), lift);
        }
        Ok(())
    }

    fn note(&self) -> &'static str {
        "with no prompt, a session may send text and its project's files, and read its own mail. Your own rules still hold. \
         Restart running sessions to arm them"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.24.4")
    }
}
