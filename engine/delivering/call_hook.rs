//! A hook that runs at each tool call. Before the call it rules on it, and after the call it offers quiet mail a ride.

use std::time::Duration;

use mailbox_core::SessionId;
use serde_json::Value;
use session_core::AgentPart;

/// What an agent's folder implements if such a hook runs `ccmail hook AGENT call`.
pub trait CallHook: AgentPart {
    /// The hook's output for the call in `payload`, or `None` to leave it to the agent's rules.
    fn decide(&self, _payload: &Value) -> Option<Value> {
        None
    }

    /// The session whose own model is about to be given the call's result. A subagent's call has none.
    ///
    /// Nor has a call that is yet to run. Its user may refuse or interrupt it, and what was pushed would start a turn.
    fn rider(&self, payload: &Value) -> Option<SessionId> {
        let is_ride = payload["agent_id"].is_null() && payload["hook_event_name"] != "PreToolUse";
        payload["session_id"].as_str().filter(|_| is_ride)?.parse().ok()
    }

    /// How long the client may take to queue what a watcher has written, if it does not do so at once.
    fn uptake(&self) -> Option<Duration> {
        None
    }
}
