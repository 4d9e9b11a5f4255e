//! How Codex starts a watcher. Its SessionStart hook has to return, so that starts the real one, outside the sandbox.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use engine::context::Context;
use engine::delivering::call_hook::{CallHook, finished_caller};
use engine::delivering::payload::Payload;
use engine::delivering::plan::{Integration, OnlyOne, Plan, Planned, WatchRequest};
use engine::failure::Result;
use mailbox_core::SessionId;
use mailbox_core::internal::Rank;
use session_core::json::Object;

use super::{AGENT, Codex};
use crate::codex::channel::{CodexChannel, PROGRAM_VARIABLE};

/// Its sandbox decides what a command may do, so its PreToolUse hook only stops a slip.
impl CallHook for Codex {
    fn rider(&self, payload: &Object<'_>) -> Option<SessionId> {
        finished_caller(payload)
    }
}

pub(crate) struct ViaHook;

impl Integration for ViaHook {
    fn name(&self) -> &'static str {
        "codex"
    }

    /// With no id, this process is the hook. With one, it is the watcher that the hook started.
    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        let Some(thread) = request.id.clone() else {
            start_watcher(context, &Payload::read()?.session)?;
            return Ok(None);
        };
        let Some(only_one) = OnlyOne::take(context, &format!("codex-{thread}"))? else { return Ok(None) };
        let channel = Box::new(CodexChannel::new(context.machine(), thread.as_str()));
        let plan = Plan::new(thread, Some(AGENT), Rank::Integration, request);
        Ok(Some((Plan { hang_up: false, only_one: Some(only_one), ..plan }, channel)))
    }
}

fn start_watcher(context: &Context, thread: &SessionId) -> Result<()> {
    let started_by = context.client_arguments(AGENT).unwrap_or_default();
    // A one-shot run gets no watcher, and so no extra turn.
    if started_by.iter().skip(1).take_while(|word| *word != "--").any(|word| word == "exec" || word == "e") {
        return Ok(());
    }
    let mut watcher = Command::new(std::env::current_exe()?);
    if let Some(program) = started_by.first().filter(|program| program.starts_with('/')) {
        watcher.env(PROGRAM_VARIABLE, program);
    }
    watcher.args([thread.as_str(), "--via", "codex"]).current_dir("/").process_group(0);
    watcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(())
}
