//! Codex's hooks, and how Codex starts a watcher. The SessionStart hook has to return, so the hook starts the watcher
//! as a detached process, outside the sandbox.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use engine::context::Context;
use engine::delivering::call_hook::{CallHook, finished_caller};
use engine::delivering::payload::Payload;
use engine::delivering::plan::{Integration, OnlyOne, Plan, Planned, WatchRequest};
use engine::delivering::reports::StatusNews;
use engine::failure::{Failure, Result};
use engine::observer::Warning;
use engine::powers::driving::last_mode;
use mailbox_core::internal::{Endpoint, Rank};
use serde::{Deserialize, Serialize};
use session_core::json::Object;
use session_core::{Found, Status, variable};

use super::{AGENT, Codex, successor, transcript};
use crate::codex::channel::{CodexChannel, PROGRAM_VARIABLE};

/// Codex's sandbox decides what a command may do, so the PreToolUse hook only stops a mistyped command.
impl CallHook for Codex {
    fn rider(&self, payload: &Object<'_>) -> Option<Endpoint> {
        finished_caller(payload)
    }

    fn status_news(&self, payload: &Object<'_>) -> Option<StatusNews> {
        let subject = || format!("{} {}", payload.word("tool_name"), payload.get("tool_input").main_argument());
        // If a reviewing model decides on permissions instead of the user, the hook runs but no dialog opens.
        let asks_user = || {
            let mut found = Found::default();
            found.add(&Codex, "", payload.string("transcript_path").into(), Status::Unknown);
            found.sources.first().and_then(|(source, _)| last_mode(source)).as_deref() != Some(transcript::REVIEWED)
        };
        match payload.word("hook_event_name") {
            "PermissionRequest" if asks_user() => {
                let thread = payload.get("agent_id").or(payload.get("session_id")).word();
                let command_variable = Some((AGENT.facts().id_variable, thread.to_owned()));
                Some(StatusNews::DialogOpened { subject: subject(), command_variable })
            }
            "PostToolUse" => Some(StatusNews::DialogClosed(Some(subject()))),
            _ => None,
        }
    }
}

/// The variable that passes a [`Cause`] to the watcher.
const CAUSE_VARIABLE: &str = "CCMAIL_CODEX_CAUSE";

/// Why a watcher is started.
#[derive(Serialize, Deserialize)]
pub(super) enum Cause {
    Start,
    Clear,
    /// The daemon has unloaded the thread, and may be about to restart. The string identifies that run of the daemon.
    Restart(String),
}

pub(crate) struct ViaHook;

impl Integration for ViaHook {
    fn name(&self) -> &'static str {
        "codex"
    }

    /// With no id in `request`, this process is the hook. With an id, this process is the watcher that the hook
    /// started.
    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        let Some(thread) = request.id.clone() else {
            start_watcher(context, &Payload::read()?)?;
            return Ok(None);
        };
        match variable(CAUSE_VARIABLE).and_then(|cause| serde_json::from_str(&cause).ok()) {
            _ if request.resumed.is_some() => {}
            Some(Cause::Clear) => {
                successor::inherit(context, &thread)
                    .unwrap_or_else(|failure| context.warn(Warning::Recovered(failure)));
            }
            Some(Cause::Restart(run)) if !successor::await_restart(context.machine(), thread.as_str(), &run) => {
                return Ok(None);
            }
            _ => {}
        }
        let Some(only_one) = OnlyOne::take(context, &format!("codex-{thread}"))? else { return Ok(None) };
        let channel = Box::new(CodexChannel::new(context.machine(), thread.as_str()));
        let plan = Plan::new(context, thread, Some(AGENT), Rank::Integration, request);
        Ok(Some((Plan { hang_up: false, only_one: Some(only_one), ..plan }, channel)))
    }
}

fn start_watcher(context: &Context, payload: &Payload) -> Result<()> {
    let started_by = context.client_arguments(AGENT).unwrap_or_default();
    // A one-shot run gets no watcher, and so no extra turn.
    if started_by.iter().skip(1).take_while(|word| *word != "--").any(|word| word == "exec" || word == "e") {
        return Ok(());
    }
    let cause = if payload.source.as_deref() == Some("clear") { Cause::Clear } else { Cause::Start };
    spawn_watcher(payload.session.as_str(), &cause, started_by.first().filter(|program| program.starts_with('/')))
}

/// Starts a detached watcher. `program` is Codex's executable, or `None` to pass on this process's own setting.
pub(super) fn spawn_watcher(thread: &str, cause: &Cause, program: Option<&String>) -> Result<()> {
    // Run the `ccarm` beside this executable's path, because an upgrade deletes this process's own executable.
    let mut watcher = Command::new(std::env::current_exe()?.with_file_name("ccarm"));
    watcher.envs(program.map(|program| (PROGRAM_VARIABLE, program)));
    watcher.env(CAUSE_VARIABLE, serde_json::to_string(cause).map_err(Failure::no)?);
    watcher.args([thread, "--via", "codex"]).current_dir("/").process_group(0);
    watcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(())
}
