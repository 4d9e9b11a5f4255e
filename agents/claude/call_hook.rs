//! The PreToolUse hook rules on a call: an `ask` rule prompts even in bypassPermissions, and an `allow` rule misses some
//! here-documents. The PostToolBatch hook offers the ride: unlike PostToolUse, it also follows a call that failed.

use std::path::Path;
use std::time::Duration;

use engine::delivering::call_hook::CallHook;
use engine::sending::permission::{Scope, scope};
use serde_json::{Value, json};

use super::Claude;
use super::policy::BYPASS;

impl CallHook for Claude {
    /// A monitor's lines are gathered for 200 ms before they are queued, and for longer by a busy client.
    fn uptake(&self) -> Option<Duration> {
        Some(Duration::from_secs(2))
    }

    fn decide(&self, payload: &Value) -> Option<Value> {
        if !matches!(payload["tool_name"].as_str(), Some("Bash" | "Monitor")) {
            return None;
        }
        let (input, directory) = (&payload["tool_input"], Path::new(payload["cwd"].as_str().unwrap_or(".")));
        let (decision, reason) = match scope(input["command"].as_str()?, directory) {
            _ if payload["permission_mode"] == BYPASS => return None,
            Scope::BeyondMail => ("ask", "this acts as another session, or mails a hidden or outside file"),
            Scope::OnlyMail if input["dangerouslyDisableSandbox"] != true => ("allow", "this only sends mail"),
            Scope::OnlyMail | Scope::Other => return None,
        };
        let reason = format!("ccmail: {reason}");
        let output =
            json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
        Some(json!({"hookSpecificOutput": output}))
    }
}
