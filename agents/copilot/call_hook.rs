//! Copilot CLI's preToolUse hook. The hook's `allow` outranks `--deny-tool`, so the hook grants nothing to a client
//! that was started with that flag.

use engine::autonomy::Autonomy;
use engine::context::Context;
use engine::delivering::call_hook::{CallHook, tool_call};
use engine::guarding::guard::{Action, ToolCall, Verdict};
use engine::powers::driving::autonomy;
use engine::powers::start::values_of;
use serde_json::{Value, json};
use session_core::json::Object;

use super::{AGENT, Copilot, POWER_FLAGS};

impl CallHook for Copilot {
    fn call(&self, payload: &Object<'_>) -> Option<ToolCall> {
        let command = Action::Shell(payload.get("toolArgs").main_argument());
        let call = tool_call(payload, command)?;
        if payload.word("toolName") == "bash" { Some(call) } else { None }
    }

    fn reply(&self, context: &Context, _payload: &Object<'_>, call: &ToolCall, verdict: Verdict) -> Option<Value> {
        let prompts = || {
            let session = context.finder.session(Some(AGENT), &call.session);
            session.is_none_or(|session| autonomy(context, &session) != Autonomy::Unattended)
        };
        let denies_nothing = || {
            let arguments = context.client_arguments(AGENT);
            arguments.is_some_and(|arguments| values_of(POWER_FLAGS, &arguments, "--deny-tool").is_empty())
        };
        let (decision, why) = match verdict {
            Verdict::Deny(why) => ("deny", why),
            Verdict::Ask(why) | Verdict::AskByRule(why) if prompts() => ("ask", why),
            Verdict::Grant if denies_nothing() => ("allow", "this only handles mail".to_owned()),
            _ => return None,
        };
        Some(json!({"permissionDecision": decision, "permissionDecisionReason": format!("ccmail: {why}")}))
    }
}
