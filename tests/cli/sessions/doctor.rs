//! The settings and variables that turn ccmail's way in off.

use crate::util::*;

/// Each agent, a file under the home or a variable, its content, and what `doctor` then says.
#[rustfmt::skip]
const SWITCHES: &[(&str, &str, &str, &str)] = &[
    ("claude", ".claude/settings.json", "{\"model\": \"opus\",}", "skips all of"),
    ("claude", ".claude/settings.json", "{ // mine\n}", "skips all of"),
    ("claude", ".claude/settings.json", r#"{"cleanupPeriodDays": 0}"#, "cleanupPeriodDays cannot be 0"),
    ("claude", ".claude/settings.json", r#"{"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}"#, "unset CLAUDE_CODE_SAFE_MODE"),
    ("claude", "proj/.claude/settings.json", r#"{"enabledPlugins": {"ccmail@skills-dir": false}}"#, "turns the plugin off"),
    ("claude", "CLAUDE_CODE_SIMPLE", "true", "unset CLAUDE_CODE_SIMPLE"),
    ("codex", ".codex/config.toml", "[features]\nhooks = false", "remove features.hooks"),
    ("codex", "proj/.codex/config.toml", "features.codex_hooks = false", "remove features.codex_hooks"),
    ("codex", ".codex/hooks.json", "\u{feff}{}", "byte-order mark"),
    ("codex", ".codex/hooks.json", r#"{"$schema": "x"}"#, "the key $schema"),
    ("codex", ".codex/config.toml", "hooks.state.'hooks.json:session_start:0:0'.enabled = false", "told to disable"),
    ("pi", ".pi/agent/settings.json", r#"{"extensions": ["-extensions/ccmail.js"]}"#, "extension off"),
    ("pi", ".pi/agent/settings.json", r#"{"extensions": ["!*.js"]}"#, "extension off"),
    ("pi", ".pi/agent/extensions/.gitignore", "*.js", "extension off"),
    ("pi", ".pi/agent/extensions/index.ts", "", "extension off"),
    ("opencode", "OPENCODE_PURE", "1", "turns plugins off"),
    ("kilo", "KILO_DB", ":memory:", "no mail is confirmed"),
    ("gemini", "proj/.gemini/settings.json", r#"{"hooksConfig": {"enabled": "false"}}"#, "remove hooksConfig.enabled"),
    ("gemini", ".gemini/settings.json", r#"{"hooksConfig": {"disabled": ["ccmail hook gemini stop"]}}"#, "hooksConfig.disabled"),
    ("gemini", ".gemini/trustedFolders.json", r#"{"/": "DO_NOT_TRUST"}"#, "does not trust /"),
    ("gemini", ".gemini/.env", "export GEMINI_RESTRICTED_MODE='true'\r\n", "no folder trusted"),
    ("copilot", "proj/.claude/settings.json", r#"{"disableAllHooks": true}"#, "turns Copilot's hooks off"),
    ("qwen", "proj/.qwen/settings.json", r#"{"disableAllHooks": "false"}"#, "remove disableAllHooks"),
    ("qwen", ".qwen/.env", "QWEN_CODE_SAFE_MODE=yes", "unset QWEN_CODE_SAFE_MODE"),
];

fn doctor_with(agent: &str, switches: &[(&str, &str)]) -> Ran {
    let home = Home::new();
    home.write("proj/README", "");
    let mut doctor = home.cmd("ccmail doctor");
    for &(place, content) in switches {
        if place.contains('/') {
            home.write(place, content);
        } else {
            doctor.env(place, content);
        }
    }
    home.run(&format!("ccmail setup {agent} --yes")).ok();
    doctor.env("PATH", bin_dir()).current_dir(home.path("proj")).run()
}

#[test]
fn an_agent_with_a_switch_in_the_way_is_not_called_set_up() {
    let is_missed = |(agent, place, content, finding): &&(&str, &str, &str, &str)| {
        let doctor = doctor_with(agent, &[(place, content)]);
        !(doctor.code == 1 && doctor.out.contains(finding) && doctor.out.contains("a setting is in the way"))
    };
    assert_eq!(Vec::from_iter(SWITCHES.iter().filter(is_missed)), Vec::<&(_, _, _, _)>::new());
}

#[test]
fn a_switch_that_a_weightier_setting_undoes_is_no_fault() {
    let hooks = |are_off: bool| format!(r#"{{"disableAllHooks": {are_off}}}"#);
    let layers = [(".claude/settings.json", &*hooks(true)), ("proj/.claude/settings.local.json", &hooks(false))];
    doctor_with("claude", &layers).ok().says("Claude Code is set up");
    let settings = r#"{"extensions": ["!*.js", "+extensions/ccmail.js"]}"#;
    doctor_with("pi", &[(".pi/agent/settings.json", settings)]).ok().says("pi is set up");
}

#[test]
fn set_up_names_a_switch_at_once() {
    let home = Home::new();
    home.write(".codex/config.toml", "[features]\nhooks = false\n");
    home.run("ccmail setup codex --yes").ok().says("config.toml turns hooks off");
}

#[test]
fn an_error_in_the_settings_names_its_line() {
    let home = Home::new();
    for line in ["notify_after = 45s", "keep_for = 'soon'", "keepfor = 1", "rate_messages = 'x'", "[notify]"] {
        home.settings(&format!("# mine\r\n\r\n{line}\r\n"));
        home.run("ccmail gc --dry-run").exits(1).says("config.toml: line 3: ");
    }
}

#[test]
fn a_projects_setting_that_withholds_mail_is_named_with_no_session_running() {
    let refusal = ("proj/.claude/settings.local.json", r#"{"crossSessionInbound": "refuse"}"#);
    doctor_with("claude", &[refusal]).says("settings.local.json sets crossSessionInbound to \"refuse\"");
    doctor_with("claude", &[("proj/.claude/settings.json", "{\"model")]).says("settings.json cannot be read");
}
