//! Qwen Code's session hook, which records the client's session and mode and starts the watcher.
//!
//! Even an async hook has a time limit, so the watcher is a separate process.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use engine::addressing::forwarding::{OpenReason, note_opened};
use engine::autonomy::Autonomy;
use engine::context::Context;
use engine::delivering::payload::Payload;
use engine::delivering::plan::{Integration, OnlyOne, Plan, Planned, WatchRequest};
use engine::failure::{Failure, Result};
use engine::observer::Warning;
use engine::powers::start::Start;
use engine::replacement::FollowedClient;
use mailbox_core::internal::{Endpoint, Rank};
use serde::Deserialize;
use session_core::process::{self, Process};
use session_core::{Ownership, variable};

use super::AGENT;
use crate::qwen::channel::PeerSocket;
use crate::qwen::mode::{Mode, ModeRecord};
use crate::qwen::registry::RegistryEntry;

/// The variable that gives the watcher its client's pid. Once the hook exits, the watcher no longer descends from the
/// client.
const CLIENT_VARIABLE: &str = "CCMAIL_QWEN_PID";

#[derive(Deserialize)]
struct HookInput {
    session_id: Endpoint,
    transcript_path: Option<PathBuf>,
    /// Why a session starts.
    source: Option<String>,
    permission_mode: Option<String>,
}

pub(crate) struct ViaHook;

impl Integration for ViaHook {
    fn name(&self) -> &'static str {
        "qwen"
    }

    /// With no id in `request`, this process is the hook. With an id, this process is the watcher that the hook
    /// started.
    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        match &request.id {
            Some(session) => plan_watcher(context, request, session),
            None => run_hook(context).map(|()| None),
        }
    }
}

fn run_hook(context: &Context) -> Result<()> {
    let input: HookInput = Payload::read_as()?;
    let owner =
        context.finder.nearest_process(AGENT).ok_or_else(|| Failure::no("this hook was not started by Qwen Code"))?;
    let autonomy = (input.permission_mode.as_deref() == Some("yolo")).then_some(Autonomy::Unattended);
    let start =
        Start { autonomy, ..Start::from_arguments(context, AGENT, &process::arguments(owner.pid).unwrap_or_default()) };
    if let Err(failure) = start.save(context, input.session_id.as_str()) {
        context.warn(Warning::Recovered(failure));
    }
    if RegistryEntry::of_terminal(context.machine(), owner.pid).is_none() {
        return Ok(());
    }
    ModeRecord::of(context.machine(), &owner).write(Mode::named(input.permission_mode.as_deref().unwrap_or("")))?;
    let (session, transcript) = (input.session_id.as_str(), input.transcript_path.as_deref());
    let opening = if input.source.as_deref() == Some("clear") { OpenReason::Replaces } else { OpenReason::Resumes };
    note_opened(context, &Ownership { agent: AGENT, session, owner: &owner, transcript, hooked: false }, opening)?;

    let is_unwatched = watcher_lock(context, &owner)?.is_some();
    if is_unwatched {
        let mut watcher = Command::new(std::env::current_exe()?);
        watcher.args([session, "--via", "qwen"]).env(CLIENT_VARIABLE, owner.pid.to_string());
        watcher.current_dir("/").process_group(0);
        watcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    }
    Ok(())
}

fn plan_watcher(context: &Context, request: &WatchRequest, session: &Endpoint) -> Result<Option<Planned>> {
    let pid = variable(CLIENT_VARIABLE).and_then(|pid| pid.parse().ok());
    let pid = pid.ok_or_else(|| Failure::usage("only Qwen Code's hook starts this watcher"))?;
    let Some(owner) = Process::find(pid) else { return Ok(None) };
    let Some(only_one) = watcher_lock(context, &owner)? else { return Ok(None) };
    let channel = Box::new(PeerSocket::new(&context.finder, &owner));
    let plan = Plan {
        hang_up: false,
        owner: Some(owner),
        followed: Some(FollowedClient::Owner { pid }),
        only_one: Some(only_one),
        ..Plan::new(context, session.clone(), Some(AGENT), Rank::Integration, request)
    };
    Ok(Some((plan, channel)))
}

fn watcher_lock(context: &Context, owner: &Process) -> Result<Option<OnlyOne>> {
    OnlyOne::take(context, &format!("qwen-{}-{}", owner.pid, owner.start))
}
