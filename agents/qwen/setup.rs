//! What Qwen Code needs installed.

use std::path::{Path, PathBuf};

use engine::addressee::Obstacle;
use engine::failure::Result;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use session_core::{Machine, path_variable};

use super::{AGENT, Qwen};
use crate::common::{allow_rules, is_wide_rule};
use crate::qwen::mode::Mode;
use crate::qwen::policy::{Policy, system_files};
use crate::switches::{Layers, NO_HOOKS, Variables, here, is_false, is_on};

/// The mode of a client whose settings name none.
const DEFAULT_MODE: &str = "auto";

/// The first finds the session. The others report its mode, and replace a watcher that has died.
const HOOKS: [&str; 3] = ["SessionStart", "UserPromptSubmit", "Stop"];
impl Installer for Qwen {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let hook = format!("{} --via qwen", quote(&site.ccarm));
        let mut entries = HOOKS.map(|event| Entry::hook(event, &hook)).to_vec();
        let guard = format!("{} hook qwen call", quote(&site.ccmail));
        entries.push(Entry::hook("PermissionRequest", &guard).for_tools("run_shell_command"));
        // These also show when any tool's dialog opens and closes.
        entries.extend(["PreToolUse", "PostToolBatch", "Notification"].map(|event| Entry::hook(event, &guard)));
        entries.extend(allow_rules().chain(accepted));
        site.with_shared_skills([(site.home.join("settings.json"), Content::Entries(entries))])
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

    fn check(&self, machine: &Machine, home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        let (path, (system, defaults)) = (home.join("settings.json"), system_files(path_variable));
        let layers = Layers::read([system, here().join(".qwen/settings.json"), path.clone(), defaults]);
        // The client takes any value that JavaScript counts as true.
        layers.check(findings, "disableAllHooks", |value| !(is_false(value) || value == 0 || value == ""), NO_HOOKS);
        layers.check(findings, "general.chatRecording", is_false, "turns transcripts off, so no mail is confirmed");
        let variables = Variables { layers: Some(&layers), env_files: &[home.join(".env"), here().join(".env")] };
        for name in ["QWEN_CODE_SAFE_MODE", "QWEN_CODE_SIMPLE"] {
            variables.check(findings, name, is_on, NO_HOOKS);
        }
        if home != AGENT.home(machine) {
            return Ok(());
        }
        let settings = read_settings(&path)?;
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
