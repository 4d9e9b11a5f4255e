//! Gemini CLI's BeforeTool hook, which stops or asks about some calls that the rules of `policy.rs` would allow. The
//! hook is not told the approval mode.

use engine::autonomy::{ACCEPT_KEY, Autonomy, has_chosen};
use engine::context::Context;
use engine::delivering::call_hook::{CallHook, shell_call};
use engine::delivering::reports::StatusNews;
use engine::guarding::files::FileRules;
use engine::guarding::guard::{Action, ToolCall, Verdict};
use engine::powers::driving::has_confined_mail;
use engine::powers::start::Start;
use engine::shell::grants::names_a_guarded_flag;
use engine::shell::syntax;
use serde_json::{Value, json};
use session_core::json::Object;
use session_core::{Identity, identify};

use super::policy::{self, CONFINED_MARK};
use super::{AGENT, Gemini};

impl CallHook for Gemini {
    fn call(&self, payload: &Object<'_>) -> Option<ToolCall> {
        let call = shell_call(payload)?;
        Some(ToolCall { directory: call.directory.join(payload.child("tool_input").string("dir_path")), ..call })
    }

    fn file_rules(&self, context: &Context, call: &ToolCall) -> FileRules {
        policy::file_rules(context, call)
    }

    fn reply(&self, context: &Context, _payload: &Object<'_>, call: &ToolCall, verdict: Verdict) -> Option<Value> {
        let prompts =
            || Start::of(context, &call.session).and_then(|start| start.autonomy) != Some(Autonomy::Unattended);
        let allowed = || match &call.action {
            Action::Shell(script) => policy::allowed_prefixes(context, call, script),
            Action::Read(_) => Vec::new(),
        };
        match verdict {
            Verdict::Deny(why) => Some(json!({"decision": "deny", "reason": format!("ccmail: {why}")})),
            Verdict::AskByRule(why) => Some(ask(&why)),
            Verdict::Ask(why) if prompts() && !allowed().iter().any(|prefix| names_a_guarded_flag(prefix)) => {
                Some(ask(&why))
            }
            Verdict::Decline if prompts() && allowed().is_empty() => {
                Some(ask("this goes beyond the session's own mail and repository"))
            }
            Verdict::Grant | Verdict::Pass => mark_fetch(context, call, &prompts),
            Verdict::Ask(_) | Verdict::Decline => None,
        }
    }

    fn status_news(&self, payload: &Object<'_>) -> Option<StatusNews> {
        if payload.word("notification_type") != "ToolPermission" {
            // Gemini asks about one call at a time, so the next call's hook shows that the last dialog has closed.
            return (payload.word("hook_event_name") == "BeforeTool").then_some(StatusNews::DialogClosed(None));
        }
        let command_variable = AGENT.facts().marker_variable.map(|name| (name, "1".to_owned()));
        Some(StatusNews::DialogOpened { subject: payload.child("details").string("command"), command_variable })
    }

    fn has_been_skipped(&self, context: &Context) -> bool {
        let is_inside = AGENT.facts().marker_variable.and_then(session_core::variable).is_some();
        is_inside
            && policy::path(context.machine()).exists()
            && matches!(identify(&context.finder), Identity::CannotTell { .. })
    }

    fn reply_in_doubt(&self) -> Option<Value> {
        Some(ask("this call could not be read"))
    }
}

fn ask(why: &str) -> Value {
    json!({"decision": "ask", "systemMessage": format!("ccmail: {why}")})
}

/// Appends [`CONFINED_MARK`] to a command that would show mail from a sandboxed or prompting session, so that Gemini's
/// policy asks first in YOLO mode, where that mail could lead to actions with no prompt. A client that started with
/// prompts may be in YOLO mode now, and only the policy can tell.
fn mark_fetch(context: &Context, call: &ToolCall, prompts: &dyn Fn() -> bool) -> Option<Value> {
    let Action::Shell(script) = &call.action else { return None };
    let commands = syntax::scan(script).commands;
    let fetch = commands.iter().find(|one| {
        one.program() == "ccmail" && one.words.get(1).is_some_and(|word| word == "inbox" || word == "show")
    })?;
    let is_risk = prompts()
        && !has_chosen(context.machine(), AGENT, ACCEPT_KEY)
        && has_confined_mail(context, &call.session).unwrap_or(true);
    let plain = fetch.words.join(" ");
    match script.trim() {
        _ if !is_risk => None,
        alone if alone == plain && alone.ends_with(CONFINED_MARK) => None,
        alone if alone == plain => {
            Some(json!({"hookSpecificOutput": {"tool_input": {"command": plain + CONFINED_MARK}}}))
        }
        _ => Some(ask("this shows mail from a sandboxed or prompting session")),
    }
}
