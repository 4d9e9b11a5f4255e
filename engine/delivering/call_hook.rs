//! The hook that runs at each tool call. Before a call, the hook asks the guard (`guarding/`) whether the call may run
//! with no prompt. After a call, the hook lets quiet mail join the turn.

use std::path::PathBuf;
use std::time::Duration;

use mailbox_core::internal::Endpoint;
use serde_json::{Value, json};
use session_core::json::Object;
use session_core::{AgentPart, is_valid_id};

use crate::context::Context;
use crate::delivering::reports::StatusNews;
use crate::failure::{Failure, Result};
use crate::guarding::files::FileRules;
use crate::guarding::guard::{self, Action, ToolCall, Verdict};
use crate::next_step::NextStep;
use crate::observer::Warning;

/// What an agent's folder implements if the agent runs `ccmail hook AGENT call` at each tool call.
///
/// The default methods suit the payload and reply formats that most agents share. They can deny a call, and never
/// approve one.
pub trait CallHook: AgentPart {
    /// The tool call in `payload`, if the call has yet to run and is of a kind that the guard judges.
    fn call(&self, payload: &Object<'_>) -> Option<ToolCall> {
        let call = shell_call(payload)?;
        if payload.word("hook_event_name") == "PreToolUse" { Some(call) } else { None }
    }

    /// The user's rules on reading files.
    fn file_rules(&self, _context: &Context, _call: &ToolCall) -> FileRules {
        FileRules::default()
    }

    /// The hook's output, or `None` to leave the call to the agent's rules.
    fn reply(&self, _context: &Context, _payload: &Object<'_>, _call: &ToolCall, verdict: Verdict) -> Option<Value> {
        let Verdict::Deny(why) = verdict else { return None };
        Some(decision("deny", &why))
    }

    /// Whether the running command may have been allowed by a rule that `ccmail setup` installed, without this hook
    /// having checked the command.
    fn has_been_skipped(&self, _context: &Context) -> bool {
        false
    }

    /// The hook's output when the payload cannot be parsed. Needed only for an agent whose rules would otherwise let
    /// the call run.
    fn reply_in_doubt(&self) -> Option<Value> {
        None
    }

    /// What `payload` shows about the client's status that the transcript does not show.
    fn status_news(&self, payload: &Object<'_>) -> Option<StatusNews> {
        StatusNews::of_extension(payload)
    }

    /// The session whose main model is about to get the call's result, if quiet mail can join that model request.
    fn rider(&self, _payload: &Object<'_>) -> Option<Endpoint> {
        None
    }

    /// How long the client may take to queue a watcher's output. `None` if the client queues the output at once.
    fn uptake(&self) -> Option<Duration> {
        None
    }
}

/// Builds the tool call for `action`, from a payload with `session_id` and `cwd`.
pub fn tool_call(payload: &Object<'_>, action: Action) -> Option<ToolCall> {
    let session = payload.get("session_id").or(payload.get("sessionId")).word();
    let session = if is_valid_id(session) { session.to_owned() } else { String::new() };
    let directory = std::path::absolute(PathBuf::from(".").join(payload.string("cwd"))).ok()?;
    Some(ToolCall { session, action, start: directory.clone(), directory })
}

/// The shell command in a payload with `tool_input.command`.
pub fn shell_call(payload: &Object<'_>) -> Option<ToolCall> {
    let command = Some(payload.child("tool_input").get("command")).filter(|command| command.is_string())?;
    tool_call(payload, Action::Shell(command.string().into_owned()))
}

/// The reply to a `PreToolUse` event.
pub fn decision(decision: &str, why: &str) -> Value {
    let reason = format!("ccmail: {why}");
    json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}})
}

/// The session whose tool call has just ended. `None` for a subagent's call.
///
/// Also `None` for a call that has yet to run. The user may refuse or interrupt such a call, and the pushed mail would
/// then start a new turn.
pub fn finished_caller(payload: &Object<'_>) -> Option<Endpoint> {
    let is_yet_to_run = matches!(payload.word("hook_event_name"), "PreToolUse" | "PermissionRequest");
    let is_ride = !payload.get("agent_id").is_present() && !is_yet_to_run;
    if is_ride { payload.word("session_id").parse().ok() } else { None }
}

/// Does the hook's work for `input`, and returns the hook's output, if any.
pub fn respond(context: &Context, hook: &dyn CallHook, input: &[u8]) -> Result<Option<Value>> {
    let text = String::from_utf8_lossy(input);
    // Only the fields that are used get decoded, so half a surrogate pair or deep nesting in another field does no
    // harm.
    let payload: Object<'_> = match serde_json::from_str(&text) {
        Ok(payload) => payload,
        Err(error) => return hook.reply_in_doubt().map(Some).ok_or_else(|| not_a_payload(&error)),
    };
    if let Some(session) = hook.rider(&payload)
        && let Err(failure) = super::ride::offer(context, hook, &session)
    {
        context.warn(Warning::Recovered(failure));
    }
    if let Some(news) = hook.status_news(&payload)
        && let Err(failure) = news.record(context, hook.agent(), &payload)
    {
        context.warn(Warning::Recovered(failure));
    }
    let Some(call) = hook.call(&payload) else { return Ok(None) };
    let verdict = guard::rule(context, &call, &|| hook.file_rules(context, &call));
    Ok(hook.reply(context, &payload, &call, verdict))
}

/// Fails if the agent has skipped its call hook. For some commands, only that hook checks that the operands are the
/// session's own.
pub fn require_guard(context: &Context, hooks: &[&dyn CallHook]) -> Result<()> {
    let Some(hook) = hooks.iter().find(|hook| hook.has_been_skipped(context)) else { return Ok(()) };
    Err(Failure::no(format!("ccmail's hooks have not run in this {} session", hook.agent().title()))
        .next("its user can see why with", NextStep::RunDoctor))
}

pub(super) fn not_a_payload(error: &serde_json::Error) -> Failure {
    Failure::no(format!("this runs as an agent's hook, and its input is no hook payload: {error}"))
}
