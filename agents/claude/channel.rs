//! The two ways in which Claude Code starts a watcher: from its SessionStart hook, and on request as a plugin monitor.

use std::time::Duration;

use engine::addressing::forwarding::{OpenReason, follow_transcript, note_opened};
use engine::autonomy::has_chosen;
use engine::context::{Context, address_of};
use engine::delivering::payload::Payload;
use engine::delivering::plan::{Integration, MONITOR, OnlyOne, Plan, Planned, WatchRequest};
use engine::delivering::stdout_channel::StdoutChannel;
use engine::failure::Result;
use engine::observer::Warning;
use engine::powers::start::Start;
use engine::replacement::FollowedClient;
use engine::waiting::poll;
use mailbox_core::internal::{Endpoint, Rank};
use session_core::{Client, Ownership, Reader};

use super::policy::{self, Policy};
use super::setup::MONITOR_KEY;
use super::{AGENT, Claude};
use crate::claude::socket::Socket;

/// How long the socket's watcher waits in a client that also starts monitors, so that the monitor, which is the better
/// channel, can take over.
const MONITOR_HEAD_START: Duration = Duration::from_secs(3);

pub(crate) struct ViaMonitor;

impl Integration for ViaMonitor {
    fn name(&self) -> &'static str {
        "monitor"
    }

    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        let session = match &request.resumed {
            Some(resumed) => resumed.endpoint.clone(),
            None => address_of(&context.session_caller()?.id)?,
        };
        let (plan, _) = following_client(context, request, session, Rank::Integration);
        Ok(Some((Plan { has_headline: true, ..plan }, Box::new(StdoutChannel::new("plugin monitor", MONITOR)?))))
    }
}

/// The watcher that the SessionStart hook runs. The hook fires again on `/clear`, `/resume` and `/compact`.
pub(crate) struct ViaSocket;

impl Integration for ViaSocket {
    fn name(&self) -> &'static str {
        "socket"
    }

    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        if let Some(resumed) = &request.resumed {
            return on_socket(context, following_client(context, request, resumed.endpoint.clone(), Rank::Fallback).0);
        }
        let Payload { session, source, .. } = Payload::read()?;
        let (mut plan, client) = following_client(context, request, session.clone(), Rank::Fallback);
        let started_with = policy::arguments(client.as_ref());
        if let Some(words) = started_with
            && let Err(failure) = Start::from_arguments(context, AGENT, &words).save(context, session.as_str())
        {
            context.warn(Warning::Recovered(failure));
        }
        let Some(owner) = plan.owner.clone() else { return Ok(None) };
        if policy::is_one_shot(client.as_ref()) {
            return Ok(None);
        }
        let opening = match source.as_deref() {
            Some("clear") => OpenReason::Replaces,
            // Only this hook proves that a cleared id is open again. A registry entry with that id may just be stale.
            Some("resume") => OpenReason::Resumes,
            _ => OpenReason::Other,
        };
        note_opened(
            context,
            &Ownership { agent: AGENT, session: session.as_str(), owner: &owner, transcript: None, hooked: false },
            opening,
        )?;
        if let Some(old) = client.and_then(|client| Claude.moved_from(&client)) {
            // The session had the id `old` before it moved to the background. Forward that id once its transcript names
            // the new one, which may take a moment while the old client exits. If the wait runs out, the next send to
            // the old id starts the forward.
            let (mailbox, old) = (context.create_mailbox()?, address_of(&old)?);
            poll(MONITOR_HEAD_START, || follow_transcript(context, &mailbox, &old))?;
        }
        if policy::starts_monitors() && has_chosen(context.machine(), AGENT, MONITOR_KEY) {
            plan.head_start = MONITOR_HEAD_START;
        }
        on_socket(context, plan)
    }
}

/// Pairs `plan` with its client's socket. `None` if there is no socket, or another watcher of that client has it.
fn on_socket(context: &Context, mut plan: Plan) -> Result<Option<Planned>> {
    let Some(owner) = &plan.owner else { return Ok(None) };
    plan.only_one = OnlyOne::take(context, &format!("socket-{}-{}", owner.pid, owner.start))?;
    match Socket::from_env() {
        Some(socket) if plan.only_one.is_some() => Ok(Some((plan, Box::new(socket)))),
        _ => Ok(None),
    }
}

/// Plans a watcher that follows the client that started this process from one session id to the next, and that ends
/// when the client does.
///
/// The client is returned too, because a second read of its registry entry might find the entry half written.
fn following_client(
    context: &Context,
    request: &WatchRequest,
    session: Endpoint,
    rank: Rank,
) -> (Plan, Option<Client>) {
    let (owner, home) = (context.finder.nearest_process(AGENT), AGENT.home(context.machine()));
    let followed = owner.as_ref().map(|owner| FollowedClient::Registry { home, pid: owner.pid });
    let plan = Plan { owner, followed, ..Plan::new(context, session, Some(AGENT), rank, request) };
    // At start-up the client may not have written its registry entry yet.
    let (mut own, unregistered) =
        (None, plan.owner.clone().map(|owner| policy::unregistered(plan.session.as_str(), Some(owner), None)));
    if plan.followed.is_some() {
        let _ = poll(Duration::from_secs(2), || {
            own = plan.client();
            Ok(own.is_some())
        });
    }
    let own = own.or(unregistered);
    let client = own.clone().or_else(|| context.finder.session(Some(AGENT), plan.session.as_str())?.clients.pop());
    Policy::read(context.machine(), client.as_ref()).note_start();
    (Plan { receipts: policy::saves_transcript(own.as_ref()), ..plan }, own)
}
