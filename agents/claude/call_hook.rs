//! The PreToolUse hook is what lets a call go unasked, so with hooks off the client asks. The user's own `deny` and `ask`
//! rules outrank it. The PostToolBatch hook offers the ride: unlike PostToolUse, it also follows a call that failed.

use std::time::Duration;

use engine::context::Context;
use engine::delivering::call_hook::{CallHook, decision, finished_caller, shell_call, tool_call};
use engine::guarding::files::FileRules;
use engine::guarding::guard::{Action, ToolCall, Verdict};
use mailbox_core::internal::Endpoint;
use serde_json::Value;
use session_core::json::Object;
use session_core::path_variable;

use super::policy::BYPASS;
use super::{Claude, rules};

impl CallHook for Claude {
    fn call(&self, payload: &Object<'_>) -> Option<ToolCall> {
        let call = match payload.word("tool_name") {
            _ if payload.word("hook_event_name").starts_with("Post") => return None,
            "Bash" | "Monitor" => shell_call(payload)?,
            "Read" => tool_call(payload, Action::Read(payload.child("tool_input").string("file_path").into()))?,
            _ => return None,
        };
        Some(ToolCall { start: path_variable("CLAUDE_PROJECT_DIR").unwrap_or(call.start), ..call })
    }

    fn file_rules(&self, context: &Context, call: &ToolCall) -> FileRules {
        rules::on_reading(context, call)
    }

    fn reply(&self, context: &Context, payload: &Object<'_>, call: &ToolCall, verdict: Verdict) -> Option<Value> {
        let leaves_sandbox = payload.child("tool_input").get("dangerouslyDisableSandbox").is_true();
        match verdict {
            Verdict::Deny(why) => Some(decision("deny", &why)),
            Verdict::AskByRule(why) => Some(decision("ask", &why)),
            _ if payload.word("permission_mode") == BYPASS => None,
            Verdict::Ask(_) if rules::allow_a_flag(context, call) => None,
            Verdict::Ask(why) => Some(decision("ask", &why)),
            Verdict::Grant if !leaves_sandbox => Some(decision("allow", "this only handles mail")),
            Verdict::Grant | Verdict::Pass | Verdict::Decline => None,
        }
    }

    fn rider(&self, payload: &Object<'_>) -> Option<Endpoint> {
        finished_caller(payload)
    }

    /// A monitor's lines are gathered for 200 ms before they are queued, and for longer by a busy client.
    fn uptake(&self) -> Option<Duration> {
        Some(Duration::from_secs(2))
    }
}
