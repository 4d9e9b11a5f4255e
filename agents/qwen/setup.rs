//! What Qwen Code needs installed.

use std::path::{Path, PathBuf};

use engine::addressee::Obstacle;
use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site};
use engine::setup::record::{Content, read_settings};
use engine::wording::quote;
use serde_json::{Value, json};
use session_core::{Machine, path_variable};
use sha2::{Digest, Sha256};

use super::{AGENT, Qwen};
use crate::common::{allow_rules, is_wide_rule};
use crate::qwen::mode::Mode;
use crate::qwen::policy::{Policy, system_files};
use crate::switches::{Layers, NO_HOOKS, Variables, here, is_false, is_on};

/// The mode of a client whose settings name none.
const DEFAULT_MODE: &str = "auto";

/// The events that run `ccarm`. `SessionStart` finds the session. The other two report the session's mode, and replace
/// a watcher that has died.
const HOOKS: [&str; 3] = ["SessionStart", "UserPromptSubmit", "Stop"];

/// The commands that the `PreToolUse` hook may stop: a send, and any ccmail command that acts as another session.
///
/// Other commands skip the hook, because after any `PreToolUse` hook a client that is short of CPU can lose the output
/// of a quick command. A hook takes only one rule, so each rule gets its own hook.
const STOPPABLE_COMMANDS: [&str; 2] = ["Bash(*ccsend*)", "Bash(*cc*--as*)"];

impl Installer for Qwen {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let hook = format!("{} --via qwen", quote(&site.ccarm));
        let mut entries = HOOKS.map(|event| Entry::hook(event, &hook)).to_vec();
        let guard = format!("{} hook qwen call", quote(&site.ccmail));
        let [on_request, mut before_call] =
            ["PermissionRequest", "PreToolUse"].map(|event| Entry::hook(event, &guard).for_tools("run_shell_command"));
        let unfiltered = before_call.value["hooks"][0].take();
        before_call.value["hooks"] = Value::from_iter(STOPPABLE_COMMANDS.map(|rule| {
            let mut hook = unfiltered.clone();
            hook["if"] = rule.into();
            hook
        }));
        entries.extend([on_request, before_call]);
        // These two hooks show when any tool's dialog opens and closes.
        entries.extend(["PostToolBatch", "Notification"].map(|event| Entry::hook(event, &guard)));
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
        let own_layers = Layers::read([system.clone(), path.clone(), defaults.clone()]);
        let layers = Layers::read([system, here().join(".qwen/settings.json"), path.clone(), defaults]);
        // The client takes any value that JavaScript counts as true.
        layers.check(findings, "disableAllHooks", |value| !(is_false(value) || value == 0 || value == ""), NO_HOOKS);
        layers.check(findings, "general.chatRecording", is_false, "turns transcripts off, so no mail is confirmed");
        // A project's settings cannot change the sandbox or disable single hooks, so both checks use `own_layers`.
        own_layers.check(findings, "tools.executionSandbox", Value::is_object, NO_HOOKS);
        let settings = read_settings(&path)?;
        check_single_hooks(&path, &settings, &own_layers, findings);
        let variables = Variables { layers: Some(&layers), env_files: &[home.join(".env"), here().join(".env")] };
        for name in ["QWEN_CODE_SAFE_MODE", "QWEN_CODE_SIMPLE"] {
            variables.check(findings, name, is_on, NO_HOOKS);
        }
        if home != AGENT.home(machine) {
            return Ok(());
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
        Some("0.35.1")
    }
}

/// Reports each of ccmail's hooks in `settings` that is turned off, by `"enabled": false` or by `hooks.disabled`.
fn check_single_hooks(path: &Path, settings: &Value, layers: &Layers, findings: &mut Findings) {
    let disabled: Vec<&Value> = layers.all("hooks.disabled").flat_map(|(_, list)| items(list)).collect();
    for (event, group, hook) in all_hooks(settings) {
        let command = hook["command"].as_str().unwrap_or_default();
        if !command.contains(" --via qwen ") && !command.contains(" hook qwen call ") {
            continue;
        }
        let (key, what) = (hook_key(event, group, command), format!("ccmail's {event} hook is turned off"));
        if is_false(&hook["enabled"]) {
            findings.fault(what, format!("remove its \"enabled\": false from {}", path.display()));
        } else if disabled.iter().any(|&entry| *entry == key || *entry == hook["name"]) {
            findings.fault(what, format!("qwen hooks enable {}", quote(&key)));
        }
    }
}

/// Each hook in `settings`, as `(event, group, hook)`.
fn all_hooks(settings: &Value) -> impl Iterator<Item = (&String, &Value, &Value)> {
    let events = settings["hooks"].as_object().into_iter().flatten();
    let groups = events.flat_map(|(event, groups)| items(groups).map(move |group| (event, group)));
    groups.flat_map(|(event, group)| items(&group["hooks"]).map(move |hook| (event, group, hook)))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The key by which the client identifies a hook that has no name.
fn hook_key(event: &str, group: &Value, command: &str) -> String {
    let matcher = group["matcher"].as_str().filter(|matcher| !matcher.is_empty()).unwrap_or("*");
    let digest = Sha256::digest(format!(r#"{{"type":"command","command":{}}}"#, json!(command)));
    format!("v1:{event}:{matcher}:{digest:.16x}")
}
