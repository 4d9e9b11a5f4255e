//! Claude Code's hooks on tool calls.
//!
//! The PreToolUse hook lets a call run with no prompt, so the client prompts if hooks are off. The user's own `deny`
//! and `ask` rules outrank the hook. The PostToolBatch hook lets quiet mail join the turn. PostToolUse is not used for
//! that, because PostToolUse does not run after a failed call.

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

    /// Allows two seconds for the client to queue a watcher's output. The client gathers a monitor's lines for 200 ms
    /// before queueing them, and a busy client takes longer.
    fn uptake(&self) -> Option<Duration> {
        Some(Duration::from_secs(2))
    }
}
