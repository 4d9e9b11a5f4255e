//! Qwen Code's hooks on tool calls: PermissionRequest runs in place of a dialog, and PreToolUse runs before any call.
//!
//! PermissionRequest grants calls, but must not answer a dialog that one of the user's own rules has asked for.
//! PreToolUse only denies a call or makes the client ask.

use engine::context::Context;
use engine::delivering::call_hook::{CallHook, decision, shell_call};
use engine::delivering::reports::StatusNews;
use engine::guarding::files::{Anchors, FileRules};
use engine::guarding::guard::{Action, ToolCall, Verdict};
use engine::powers::start::values_of;
use engine::shell::syntax;
use serde_json::{Value, json};
use session_core::json::Object;

use super::policy::Policy;
use super::{AGENT, POWER_FLAGS, Qwen};
use crate::common::{add_ignore_file, add_read_rules, allow_rules, allows_a_flag, rules_for};

const READ_TOOLS: [&str; 3] = ["Read", "ReadFile", "read_file"];
const SHELL_TOOLS: [&str; 4] = ["Bash", "Shell", "ShellTool", "run_shell_command"];

impl CallHook for Qwen {
    fn call(&self, payload: &Object<'_>) -> Option<ToolCall> {
        let call = shell_call(payload)?;
        if !matches!(payload.word("tool_name"), "" | "run_shell_command") {
            return None;
        }
        Some(ToolCall { directory: call.directory.join(payload.child("tool_input").string("directory")), ..call })
    }

    /// A request that is cancelled before its reply leaves no record, so only `idle_prompt` shows that the turn ended.
    fn status_news(&self, payload: &Object<'_>) -> Option<StatusNews> {
        match (payload.word("hook_event_name"), payload.word("notification_type")) {
            (_, "permission_prompt") => {
                let command_variable = Some(("QWEN_CODE", "1".to_owned()));
                Some(StatusNews::DialogOpened { subject: String::new(), command_variable })
            }
            (_, "idle_prompt") => Some(StatusNews::Idle),
            ("PostToolBatch", _) => Some(StatusNews::DialogClosed(None)),
            _ => None,
        }
    }

    fn file_rules(&self, context: &Context, call: &ToolCall) -> FileRules {
        let mut rules = FileRules::default();
        let anchors =
            Anchors { home: &context.machine().home, working: &[&call.start, &call.directory], settings: None };
        for permissions in policy(context, call).permissions() {
            add_read_rules(&mut rules, permissions, &READ_TOOLS, &anchors);
        }
        let arguments = context.client_arguments(AGENT);
        let excluded = values_of(POWER_FLAGS, &arguments.unwrap_or_default(), "--exclude-tools").join(",");
        add_read_rules(&mut rules, Some(&json!({"deny": Vec::from_iter(excluded.split(','))})), &READ_TOOLS, &anchors);
        add_ignore_file(&mut rules, &call.start, ".qwenignore");
        rules
    }

    fn reply(&self, context: &Context, payload: &Object<'_>, call: &ToolCall, verdict: Verdict) -> Option<Value> {
        let mode = payload.word("permission_mode");
        let answer = |decision: Value| json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}});
        // Ask only about a call that would run with no prompt, so that the user never gets two dialogs for one call.
        let ran_unasked = || matches!(mode, "auto" | "yolo") || may_have_rule(context, call, "allow");
        let is_meant = || policy(context, call).permissions().flatten().any(|rules| allows_a_flag(rules, &SHELL_TOOLS));
        match (payload.word("hook_event_name"), verdict) {
            ("PermissionRequest", Verdict::Deny(why)) => {
                Some(answer(json!({"behavior": "deny", "message": format!("ccmail: {why}")})))
            }
            ("PermissionRequest", Verdict::Grant) if mode != "plan" && !may_have_rule(context, call, "ask") => {
                Some(answer(json!({"behavior": "allow"})))
            }
            ("PreToolUse", Verdict::Deny(why)) => Some(decision("deny", &why)),
            ("PreToolUse", Verdict::AskByRule(why)) if ran_unasked() => Some(decision("ask", &why)),
            ("PreToolUse", Verdict::Ask(why)) if mode != "yolo" && ran_unasked() && !is_meant() => {
                Some(decision("ask", &why))
            }
            _ => None,
        }
    }
}

fn policy(context: &Context, call: &ToolCall) -> Policy {
    let session = context.finder.session(Some(AGENT), &call.session);
    Policy::read(context.machine(), session.as_ref().and_then(|session| session.clients.first()))
}

/// Whether one of the user's shell rules in `list` may cover any command of `call`. Only the part of a rule before its
/// first wildcard or quote is compared.
fn may_have_rule(context: &Context, call: &ToolCall, list: &str) -> bool {
    let Action::Shell(script) = &call.action else { return false };
    let commands: Vec<String> = syntax::scan(script).commands.iter().map(|command| command.words.join(" ")).collect();
    let is_ours = |pattern: &str| list == "allow" && allow_rules().any(|rule| rule.value == format!("Bash({pattern})"));
    let covers = |pattern: Option<&str>| {
        pattern.is_none_or(|pattern| {
            let start = pattern.split(['*', '"', '\'']).next().unwrap_or_default().trim_end_matches([':', ' ']);
            !is_ours(pattern) && commands.iter().any(|command| command.starts_with(start))
        })
    };
    policy(context, call)
        .permissions()
        .any(|permissions| permissions.is_none_or(|rules| rules_for(&rules[list], &SHELL_TOOLS).any(covers)))
}
