//! What Qwen Code needs installed.

use std::path::PathBuf;

use engine::addressee::Obstacle;
use engine::failure::Result;
use engine::sending::permission::patterns_beyond_mail;
use engine::setup::doctor::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use session_core::Machine;

use super::{AGENT, Qwen};
use crate::common::report_hooks_off;
use crate::qwen::mode::Mode;
use crate::qwen::policy::Policy;

/// The mode of a client whose settings name none.
const DEFAULT_MODE: &str = "auto";

/// The first finds the session. The others report its mode, and replace a watcher that has died.
const HOOKS: [&str; 3] = ["SessionStart", "UserPromptSubmit", "Stop"];
const ALLOW: [&str; 9] = [
    "ccsend *",
    "ccmail inbox",
    "ccmail inbox --after *",
    "ccmail show *",
    "ccmail status *",
    "ccmail wait *",
    "ccmail watch *",
    "ccmail whoami",
    "ccread --overlap",
];

impl Installer for Qwen {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let hook = format!("{} --via qwen", quote(&site.ccarm));
        let mut entries = HOOKS.map(|event| Entry::hook(event, &hook)).to_vec();
        entries.extend(ALLOW.map(|command| Entry::add("permissions.allow", format!("Bash({command})"))));
        entries.extend(
            patterns_beyond_mail().iter().map(|command| Entry::add("permissions.ask", format!("Bash({command})"))),
        );
        entries.extend(accepted);
        site.with_shared_skills([(AGENT.home(site.machine).join("settings.json"), Content::Entries(entries))])
    }

    fn offer(&self) -> Option<Offer> {
        Some(Offer {
            flag: "--accept-in-bypass",
            explanation: "Mail to a Qwen Code session in auto, auto-edit or yolo mode is held, since that session could act on it with no prompt, \
                and auto is its default. Setting agents.crossSessionInbound to \"accept\" delivers it, and does the same for Qwen Code's own messages.",
            file: "settings.json",
            entries: vec![Entry::set("agents.crossSessionInbound", "accept")],
        })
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
        "sessions may run ccsend and read their mail with no prompt. --file and --attach prompt only for a path that starts with / . ~ or $. \
             Restart running sessions to arm them"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("0.24.4")
    }
}
