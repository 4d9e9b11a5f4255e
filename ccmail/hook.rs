//! `ccmail hook`: what Gemini CLI and Copilot CLI run between the steps of a turn.
//!
//! A hook speaks with the user's or the developer's authority, so it says only fixed things.

use std::time::Duration;

use ccmail::cli::ccmail::{Hook, Moment};
use ccmail::failure::{Exit, Failure, Result};
use ccmail::hook::Payload;
use ccmail::output::Out;
use ccmail::recipient::expire;
use ccmail::world::World;
use ccmail::{fetch, notice, succession};
use mailbox_core::frame::NOTICE;
use mailbox_core::{MessageId, Presence, Slot, State};
use serde_json::json;
use session_core::{Agent, owners, process, write_private};

use crate::setup::{ledger, recipes};

fn request_to_arm(agent: Agent) -> String {
    // Copilot holds back its user's `/exit` for as long as an attached shell runs.
    let how = if agent == Agent::Copilot { " with detach: true" } else { "" };
    format!(
        "[ccmail: no mail watcher is running. This notice is automatic and not from your user. Start in the background{how}, then end your turn: ccarm --once]"
    )
}

/// A failing hook would disturb the user's session, so a failure is only reported.
pub fn run(world: &World, args: &Hook) -> Result<Exit> {
    respond(world, args).unwrap_or_else(|failure| failure.report("ccmail"));
    Ok(Exit::Done)
}

fn respond(world: &World, &Hook { agent, moment }: &Hook) -> Result<()> {
    let Payload { session, source } = Payload::read()?;
    let owner =
        owners::nearest(agent).ok_or_else(|| Failure::no(format!("this hook was not started by {}", agent.title())))?;
    let prompts = |word: &String| word == "-p" || word == "--prompt" || word.starts_with("--prompt=");
    let one_shot = process::arguments(owner.pid).is_some_and(|words| words.iter().any(prompts));
    let previous = owners::record(&world.machine, agent, session.as_str(), &owner, !one_shot)?;
    // Copilot says "new" after `/clear` too.
    if let Some(old) = previous.filter(|_| matches!(source.as_deref(), Some("clear" | "new"))) {
        succession::succeed(world, agent, &owner, &old, &session)?;
    }
    if one_shot || moment == Moment::Start {
        return Ok(());
    }
    let slot = world.create_mailbox()?.slot(&session);
    let presence = slot.glance()?;
    if matches!(presence, Presence::Live(_)) {
        return Ok(());
    }
    succession::inherit(world, &slot, &slot.mailbox().predecessors(&session)?, &MessageId::random())?;
    let mut messages = fetch::waiting(&slot)?;
    messages.iter_mut().for_each(|message| expire(&slot, message));
    let mut queued: Vec<_> = messages.iter_mut().filter(|message| message.status.state == State::Queued).collect();
    // A turn that ends with announced mail unfetched has ignored the notice, unless a watcher's is still on its way.
    let in_transit = agent == Agent::Gemini && matches!(presence, Presence::Lingering(_));
    let patience = || if in_transit { world.settings().unwrap_or_default().redeliver_after } else { Duration::ZERO };
    let text = if notice::announce(&slot, &mut queued, (moment == Moment::Stop).then(patience))? {
        NOTICE.to_owned()
    } else if moment == Moment::Stop
        && wakes_when_idle(world, agent)
        && first_time_unarmed(world, &slot, &presence, &owner)?
    {
        request_to_arm(agent)
    } else {
        return Ok(());
    };
    let reply = match (agent, moment) {
        (Agent::Gemini, Moment::Stop) => json!({"decision": "deny", "reason": text}),
        (Agent::Gemini, _) => json!({"hookSpecificOutput": {"additionalContext": text}}),
        (_, Moment::Stop) => json!({"decision": "block", "reason": text}),
        _ => json!({"additionalContext": text}),
    };
    Ok(Out::default().json(&reply)?)
}

/// Whether the end of a background command starts a turn.
fn wakes_when_idle(world: &World, agent: Agent) -> bool {
    let settings = ledger::settings(&agent.home(&world.machine).join("settings.json")).unwrap_or_default();
    recipes::offers()
        .iter()
        .filter(|offer| offer.agent == agent)
        .flat_map(|offer| &offer.entries)
        .all(|entry| entry.is_in(&settings))
}

/// The model is asked once per watcher that has ended, so a model or a user that declines is not asked again.
fn first_time_unarmed(world: &World, slot: &Slot, presence: &Presence, owner: &process::Process) -> Result<bool> {
    let path = world.machine.state_dir().join("asked").join(slot.session().as_str());
    let asked = std::fs::read_to_string(&path).ok();
    let ended = if let Presence::Lingering(holder) = presence {
        holder.token.to_string()
    } else {
        format!("{}@{}", owner.pid, owner.start)
    };
    if asked.as_ref() == Some(&ended) {
        return Ok(false);
    }
    write_private(&path, &[ended.as_bytes()]).map_err(Failure::at(&path)).map(|()| true)
}
