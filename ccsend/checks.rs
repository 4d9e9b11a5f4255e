//! `--self`, `--ping` and `--arm`: can this session be reached, and if not, what to run.

use std::time::Duration;

use ccmail::address::{self, Actor, Purpose};
use ccmail::awaiting::{explain, poll};
use ccmail::cli::ccsend::Args;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, warn};
use ccmail::post::Author;
use ccmail::reach;
use ccmail::recipient::Recipient;
use ccmail::world::World;
use mailbox_core::{Draft, Envelope, Event, Kind, Presence, SessionId, State, time};
use serde_json::json;
use session_core::{Agent, Roster};

const PING_TIMEOUT: Duration = Duration::from_secs(8);

fn verdict(args: &Args, word: &str, reason: &str, exit: Exit) -> Result<Exit> {
    let mut out = Out::default();
    // The exit code is the answer, whether or not anyone reads the words.
    let _ = if args.json {
        out.json(&json!({"verdict": word, "reason": reason}))
    } else {
        out.line(format!("{word}: {reason}"))
    };
    Ok(exit)
}

fn cannot_tell(args: &Args, failure: &Failure) -> Result<Exit> {
    verdict(args, "CANNOT TELL", &failure.message, Exit::CannotTell)
        .inspect(|_| failure.hints.iter().for_each(|hint| warn(format!("  {hint}"))))
}

fn own_presence(world: &World, args: &Args) -> Result<(Actor, Presence)> {
    let actor = Actor::require(world, args.actor.as_ref())?;
    let presence =
        world.mailbox()?.map(|mailbox| mailbox.slot(&actor.id).presence_by(mailbox_core::patience())).transpose()?;
    match presence.unwrap_or(Presence::Absent) {
        unreadable @ Presence::Unreadable => Err(Failure::cannot_tell(reach::explain(&unreadable))),
        presence => Ok((actor, presence)),
    }
}

fn deaf(args: &Args, word: &str, actor: &Actor, presence: &Presence) -> Result<Exit> {
    let exit = verdict(args, word, &format!("{}: {}", actor.id.short(), reach::explain(presence)), Exit::No);
    warn(format!("  {}", arming(actor.session.as_ref().map(|caller| caller.agent), &actor.id)));
    exit
}

pub fn own(world: &World, args: &Args) -> Result<Exit> {
    match own_presence(world, args) {
        Ok((actor, live @ Presence::Live(_))) => {
            verdict(args, "FRESH LEASE", &format!("{}: {}", actor.id.short(), reach::explain(&live)), Exit::Done)
        }
        Ok((actor, presence)) => deaf(args, "NO LEASE", &actor, &presence),
        Err(failure) => cannot_tell(args, &failure),
    }
}

pub fn ping(world: &World, args: &Args) -> Result<Exit> {
    let (actor, holder) = match own_presence(world, args) {
        Ok((actor, Presence::Live(holder))) => (actor, holder),
        Ok((actor, presence)) => return deaf(args, "NO WATCHER", &actor, &presence),
        Err(failure) => return cannot_tell(args, &failure),
    };
    let (slot, timeout) = (world.create_mailbox()?.slot(&actor.id), args.timeout.unwrap_or(PING_TIMEOUT));
    let (sender, id) = (Author::new(world, Some(&actor), Some("ping")).sender, mailbox_core::MessageId::random());
    let body = format!("ping {id}");
    let expires_at = Some(time::now() + timeout.as_millis() as u64);
    let envelope = Envelope {
        id: id.clone(),
        kind: Kind::Ping,
        expires_at,
        ..Envelope::new(actor.id.clone(), sender, body.as_bytes())
    };
    let mut ping = slot.send(Draft { envelope, body: body.as_bytes(), key: None, allowance: None })?.message;

    let drained = |status: &mailbox_core::Status| status.handovers + status.notices > 0;
    poll(timeout, || {
        slot.refresh(&mut ping)?;
        Ok(drained(&ping.status) || ping.status.state != State::Queued || !matches!(slot.glance()?, Presence::Live(_)))
    })?;
    slot.refresh(&mut ping)?;
    if !drained(&ping.status) {
        let why = if matches!(ping.status.state, State::Held | State::Refused) {
            explain(&ping)
        } else {
            "nothing took it from the watcher".to_owned()
        };
        slot.observe(&mut ping, Event::Dropped);
        return verdict(args, "NOT DRAINED", &format!("token {id}: {why}"), Exit::No);
    }
    verdict(args, "DRAINED", &format!("token {id} was taken from the watcher"), Exit::Done)?;
    if !args.wait {
        return Ok(Exit::Done);
    }
    if !holder.receipts {
        return verdict(args, "NOT RECEIVED", "no transcript can show what this watcher hands over", Exit::Unmet);
    }
    let mut recipient = Recipient::new(world, &actor.id, actor.session.map(|caller| caller.agent));
    let received = poll(timeout, || {
        Ok(recipient.read_transcript(ping.envelope.sent_at).is_ok() && recipient.ledger.was_taken(&id))
    })?;
    if received {
        verdict(args, "RECEIVED", &format!("the transcript shows that the client took token {id}"), Exit::Done)
    } else {
        verdict(args, "NOT RECEIVED", &format!("the transcript does not show token {id}"), Exit::Unmet)
    }
}

pub fn arm(world: &World, args: &Args) -> Result<Exit> {
    let query = args.session.as_deref().unwrap_or_default();
    let target = address::resolve(world, query, Purpose::Send { sender: None })?;
    let agent = Roster::session(&world.machine, None, target.id.as_str()).map(|session| session.agent);
    let how = arming(agent.or(target.id.is_uuid().then_some(Agent::Claude)), &target.id);
    let mut out = Out::default();
    if args.json {
        out.json(&json!({"id": target.id, "agent": agent, "arm": how}))
    } else {
        out.line(format!("{target}: {how}"))
    }?;
    Ok(Exit::Done)
}

/// How a session arms itself.
fn arming(agent: Option<Agent>, id: &SessionId) -> String {
    match agent {
        Some(Agent::Claude) => format!(
            "in that session, run /arm-inbox, or give the Monitor tool the command: ccarm {id}. To arm every session: ccmail setup"
        ),
        Some(agent @ (Agent::Codex | Agent::Pi | Agent::Opencode)) => {
            format!("run ccmail setup {agent}, restart the session, and give it a prompt")
        }
        Some(Agent::Gemini | Agent::Copilot | Agent::Cursor) => {
            "in that session, run as a background command, and again after each wake: ccarm --once".to_owned()
        }
        None => format!("listen with: ccarm {id}"),
    }
}
