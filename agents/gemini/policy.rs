//! Gemini CLI's policy files: the file that set-up writes, and the user's rules on reading files.
//!
//! In Gemini CLI, a hook cannot allow a call. So set-up's rules allow the literal forms of the commands in [`GRANTS`],
//! and the hook asks about anything further that those rules would let through. With hooks off, the caller's session is
//! unknown. `ccsend` then needs `--as`, which the rules ask about, and the commands that could show or withdraw another
//! session's mail refuse to run.

use std::path::{Path, PathBuf};

use engine::context::Context;
use engine::guarding::files::{FileRules, Restriction};
use engine::guarding::guard::ToolCall;
use engine::powers::start::values_of;
use engine::setup::record::read_settings;
use engine::shell::grants::{GRANTS, Grant, Operands};
use serde_json::Value;
use session_core::Machine;

use super::{AGENT, POWER_FLAGS};
use crate::common::add_ignore_file;

#[cfg(target_os = "macos")]
const ADMIN_POLICIES: &str = "/Library/Application Support/GeminiCli/policies";
#[cfg(not(target_os = "macos"))]
const ADMIN_POLICIES: &str = "/etc/gemini-cli/policies";

/// The suffix that the hook adds to a command that would show mail from a sandboxed or prompting session. The suffix
/// does not change what the command does, but a policy rule matches it and asks the user in YOLO mode.
pub(super) const CONFINED_MARK: &str = " --";

/// Unquoted words in which the shell expands nothing. A pattern is matched against the command as a JSON string.
const PLAIN: &str = r"[\w @.,:=/+%-]*";
/// An optional further single-quoted string, perhaps after an escaped apostrophe, as in the `\''s'` of `'it'\''s'`.
const STRETCH: &str = r"((\\\\'|)'[^'\x00]*'|)";
const PROMPTING: &str = r#"["default", "autoEdit", "plan"]"#;

/// The text of set-up's policy file. The rules have the lowest priorities, so that the user's rules outrank them.
pub(super) fn ours() -> String {
    // Matches an optional quoted word that is not a flag. Repeats are spelled out, because Gemini refuses a pattern
    // that repeats a group. Gemini also refuses a pattern of 2,048 characters.
    let quoted = format!(r#"( '[^'\x00-][^'\x00]*'{}| \\"[^"$`\\\x00-][^"$`\\\x00]*\\"|)"#, STRETCH.repeat(4));
    let words = format!("{PLAIN}{}", format!("{quoted}{PLAIN}").repeat(3));
    let allowed = |grant: &Grant| match (grant.marker, grant.operands) {
        (Some(marker), _) => format!("{}{PLAIN} {marker}{words}\"", grant.command),
        (None, Operands::None) if !grant.flags.contains('=') => format!("{}( --json|)\"", grant.command),
        (None, Operands::None) => {
            let flags: Vec<String> = grant.flags.split(' ').map(|flag| flag.replace('=', r"[ =][\w.]+")).collect();
            format!("{}{}\"", grant.command, format!("( {}| --json|{CONFINED_MARK}|)", flags.join("| ")).repeat(3))
        }
        (None, _) => format!("{}( {words}|{quoted}{words})\"", grant.command),
    };
    let rule = |pattern: &str, decision: &str, priority: u8, modes: &str, more: &str| {
        let pattern = Value::from(pattern);
        format!(
            "\n[[rule]]\ntoolName = \"run_shell_command\"\ncommandRegex = {pattern}\ndecision = \"{decision}\"\npriority = {priority}\nmodes = {modes}\n{more}"
        )
    };
    let heredoc = format!("ccsend {PLAIN}<<'EOF'");
    let mut text = "# Written by `ccmail setup`. Its BeforeTool hook narrows these rules.\n".to_owned();
    text.extend(GRANTS.iter().map(|grant| rule(&allowed(grant), "allow", 0, PROMPTING, "")));
    text += "\n# The text of a quoted heredoc is only text, whatever it looks like.";
    text += &rule(
        &format!(r"{heredoc}\\n"),
        "allow",
        0,
        PROMPTING,
        "allowRedirection = true\nallowCommandSubstitution = true\n",
    );
    text += "\n# A command that follows the heredoc must not share in that.";
    text += &rule(&format!(r#"{heredoc}.*\\nEOF\\n[^"]"#), "ask_user", 1, PROMPTING, "");
    text += "\n# Acting as another session, and reading another folder of transcripts.";
    text += &rule(&format!("cc(send|mail|read){words}{quoted}{PLAIN} --(as|root)[ =]"), "ask_user", 1, PROMPTING, "");
    text += "\n# Ctrl+Y leaves no record. So the hook marks a command that would show a confined session's mail.";
    text + &rule(&format!("ccmail (inbox|show){PLAIN}{CONFINED_MARK}\""), "ask_user", 0, r#"["yolo"]"#, "")
}

/// Each rule of each policy file. `None` stands for a file that cannot be understood.
fn all_rules(context: &Context, call: &ToolCall) -> Vec<Option<Value>> {
    let client = context.client_arguments(AGENT);
    let given = values_of(POWER_FLAGS, &client.unwrap_or_default(), "--policy").join(",");
    let usual =
        [AGENT.home(context.machine()).join("policies"), call.start.join(".gemini/policies"), ADMIN_POLICIES.into()];
    let mut rules = Vec::new();
    for place in
        usual.into_iter().chain(given.split(',').filter(|path| !path.is_empty()).map(|path| call.start.join(path)))
    {
        let inside = place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let files: Vec<PathBuf> = inside.chain([place.clone()]).collect();
        for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "toml")) {
            match read_settings(file) {
                Ok(policy) => rules.extend(policy["rule"].as_array().into_iter().flatten().cloned().map(Some)),
                Err(_) => rules.push(None),
            }
        }
    }
    rules
}

/// The `commandPrefix` of each of the user's rules that allows `script`.
pub(super) fn allowed_prefixes(context: &Context, call: &ToolCall, script: &str) -> Vec<String> {
    let allowing = all_rules(context, call).into_iter().flatten().filter(|rule| rule["decision"] == "allow");
    let prefixes = allowing.flat_map(|rule| match &rule["commandPrefix"] {
        Value::Array(several) => several.clone(),
        one => vec![one.clone()],
    });
    prefixes
        .filter_map(|prefix| prefix.as_str().filter(|prefix| script.starts_with(prefix)).map(str::to_owned))
        .collect()
}

/// The path of set-up's policy file, relative to a home.
pub(super) const FILE: &str = "policies/ccmail.toml";

pub(super) fn path(machine: &Machine) -> PathBuf {
    AGENT.home(machine).join(FILE)
}

pub(super) fn file_rules(context: &Context, call: &ToolCall) -> FileRules {
    let mut rules = FileRules::default();
    for rule in all_rules(context, call) {
        match rule {
            Some(rule) => add_rule(&mut rules, &rule),
            None => rules.add_everything(Restriction::Ask),
        }
    }
    add_ignore_file(&mut rules, &call.start, ".geminiignore");
    rules
}

fn add_rule(rules: &mut FileRules, rule: &Value) {
    let reads = |tool: &Value| tool == "read_file" || (tool == "*" && rule["mcpName"].is_null());
    let tools = &rule["toolName"];
    // Treat a `deny` rule like an `ask` rule, because the rule may be for another mode or be outranked.
    if rule["decision"] == "allow" || !(reads(tools) || tools.as_array().is_some_and(|tools| tools.iter().any(reads))) {
        return;
    }
    match rule["argsPattern"].as_str() {
        Some(pattern) => rules.add_regex(pattern, as_arguments, Restriction::Ask),
        None => rules.add_everything(Restriction::Ask),
    }
}

/// The arguments of every `read_file` call that could mean `path`. A model may give the path as absolute, or relative
/// to any folder above the file.
fn as_arguments(path: &Path) -> String {
    let relative = path.ancestors().skip(1).filter_map(|folder| path.strip_prefix(folder).ok());
    let spell = |path: &Path| format!("{{\0\"file_path\":{}\0}}\n", Value::from(path.to_string_lossy()));
    [path].into_iter().chain(relative).map(spell).collect()
}
