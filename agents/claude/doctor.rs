//! `ccmail doctor`'s checks for Claude Code settings that stop mail.

use std::path::Path;

use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::record::read_settings;
use engine::wording::count;
use serde_json::{Value, json};

use super::policy::{ACCEPT_COMMAND, BYPASS, Layer, managed_files, project_files, project_layers};
use crate::switches::{Layers, NO_HOOKS, Variables, here, is_false, is_on, is_true, strict_json_error};

/// After how many days a client deletes a transcript, unless `cleanupPeriodDays` says otherwise.
const DEFAULT_CLEANUP_DAYS: u64 = 30;
const NO_PLUGIN: &str = "turns the plugin off, so no mail arrives";
/// Each of these variables stops the plugin's hooks.
const RESTRICTIONS: [&str; 4] =
    ["CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_RESTRICTED", "CLAUDE_CODE_RESTRICT_PERSONAL_CONFIG"];

pub(super) fn check_home(findings: &mut Findings, home: &Path) -> Result<()> {
    let path = home.join("settings.json");
    let (settings, file) = (read_settings(&path)?, path.display());
    if let Some(error) = strict_json_error(&path).or_else(|| invalid_value(&settings)) {
        let what = format!("Claude Code skips all of {file}, with ccmail's rules and its guard: {error}");
        findings.fault(what, "correct that. It allows no comment and no trailing comma");
    }
    check_switches(findings, &path);
    for rule in settings["permissions"]["deny"].as_array().into_iter().flatten().filter_map(|rule| rule.as_str()) {
        if ["Bash(ccsend *)", "Bash(ccsend:*)", "Bash(ccmail *)", "Bash(ccmail:*)"].contains(&rule) {
            findings.fault(format!("{file} denies {rule}"), "remove that rule from permissions.deny");
        }
    }
    match (settings["crossSessionInbound"].as_str(), settings["permissions"]["defaultMode"] == BYPASS) {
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
    let other_layers = managed_files().into_iter().map(|path| Layer::read(&path)).chain(project_layers(&here(), &path));
    for obstacle in other_layers.filter_map(|layer| layer.obstacle()) {
        findings.note(format!("{}, so sessions here get no mail", obstacle.why), obstacle.lift);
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

/// Describes the first setting of the wrong type. Claude Code ignores a whole file for one invalid value.
///
/// Only the most used keys, and the keys that ccmail reads or advises on, are checked.
fn invalid_value(settings: &Value) -> Option<String> {
    let is_valid = |key: &str, value: &Value| match key {
        "cleanupPeriodDays" => value.as_u64().is_some_and(|days| days > 0),
        "disableAllHooks" | "includeCoAuthoredBy" | "alwaysThinkingEnabled" | "enableAllProjectMcpServers" => {
            value.is_boolean()
        }
        "model" | "outputStyle" | "apiKeyHelper" => value.is_string(),
        "permissions" | "env" | "sandbox" | "statusLine" | "enabledPlugins" => value.is_object(),
        _ => true,
    };
    let (key, value) = settings.as_object()?.iter().find(|(key, value)| !is_valid(key, value))?;
    Some(format!("{key} cannot be {value}"))
}

fn check_switches(findings: &mut Findings, users: &Path) {
    let project = project_files(&here()).into_iter().filter(|path| path != users);
    let all = Layers::read_strict(managed_files().into_iter().chain(project).chain([users.to_owned()]));
    all.check(findings, "disableAllHooks", is_true, NO_HOOKS);
    all.check(findings, "enabledPlugins.ccmail@skills-dir", is_false, NO_PLUGIN);
    let no_transcripts = "turns transcripts off, so no mail is confirmed";
    Variables { layers: Some(&all), env_files: &[] }.check(
        findings,
        "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
        is_on,
        no_transcripts,
    );

    // A project's settings cannot set the variables below, so the project's files are left out.
    let own = Layers::read_strict(managed_files().into_iter().chain([users.to_owned()]));
    let variables = Variables { layers: Some(&own), env_files: &[] };
    for name in RESTRICTIONS {
        variables.check(findings, name, is_on, NO_PLUGIN);
    }
    variables.check(findings, "CLAUDE_CODE_HARBOR_KITE", |value| value == "0", "turns the inbox socket off");

    let managed = Layers::read_strict(managed_files());
    let holds = |list: &Value, item: Value| list.as_array().is_some_and(|list| list.contains(&item));
    let has_ours = |list: &Value| holds(list, json!({"source": "skills-dir"}));
    let covers_ours = |kinds: &Value| is_true(kinds) || holds(kinds, json!("skills")) || holds(kinds, json!("hooks"));
    managed.check(findings, "allowManagedHooksOnly", is_true, NO_HOOKS);
    managed.check(findings, "strictKnownMarketplaces", |list| !has_ours(list), NO_PLUGIN);
    managed.check(findings, "blockedMarketplaces", has_ours, NO_PLUGIN);
    managed.check(findings, "strictPluginOnlyCustomization", covers_ours, NO_PLUGIN);
}
