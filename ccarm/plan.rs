//! From the command line and the surroundings to a plan: whose mail, over which channel, and until when.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ccmail::address::Actor;
use ccmail::cli::ccarm::{Args, Via};
use ccmail::failure::{Failure, Result};
use ccmail::hook::Payload;
use ccmail::recipient::Recipient;
use ccmail::succession::succeed;
use ccmail::world::{World, address_of};
use mailbox_core::frame::MAX_EVENT_UNITS;
use mailbox_core::{Rank, SessionId};
use session_core::process::{self, Process};
use session_core::{Agent, Client, Liveness, Machine, claude, owners};

use crate::channel::codex::{self, Codex};
use crate::channel::socket::Socket;
use crate::channel::stdout::Stdout;
use crate::channel::{Channel, Style};

const MONITOR: Style = Style::Frames { units: MAX_EVENT_UNITS, paced: true };

pub struct Plan {
    pub session: SessionId,
    pub agent: Option<Agent>,
    pub rank: Rank,
    pub receipts: bool,
    pub once: bool,
    pub deadline: Option<Instant>,
    /// Whether the session's own agent consumes the channel.
    pub inside: bool,
    /// Whether the end of standard output's reader is the end of the watcher.
    pub hang_up: bool,
    /// How long to hold the lease before delivering, to let a better channel take over.
    pub head_start: Duration,
    /// The agent's process. The watcher ends with it.
    owner: Option<Process>,
    /// The client to follow from one session id to the next.
    followed: Option<Followed>,
    _only_one: Option<OnlyOne>,
}

enum Followed {
    /// A Claude Code home, and the pid of an entry in its registry.
    Registry(PathBuf, u32),
    /// A process whose session ccmail's hooks record.
    Owner(Box<Machine>, u32),
}

impl Plan {
    fn new(session: SessionId, agent: Option<Agent>, rank: Rank, args: &Args) -> Plan {
        Plan {
            session,
            agent,
            rank,
            receipts: true,
            once: args.once,
            deadline: args.timeout.map(|timeout| Instant::now() + timeout),
            inside: true,
            hang_up: true,
            head_start: Duration::ZERO,
            owner: None,
            followed: None,
            _only_one: None,
        }
    }

    pub fn registry_entry(&self) -> Option<PathBuf> {
        match self.followed.as_ref()? {
            Followed::Registry(home, pid) => Some(claude::entry_path(home, *pid)),
            Followed::Owner(..) => None,
        }
    }

    /// The followed client, as it describes itself now.
    pub fn client(&self) -> Option<Client> {
        match self.followed.as_ref()? {
            Followed::Registry(home, pid) => {
                claude::entry(home, *pid).ok().flatten().filter(|client| client.liveness != Liveness::Dead)
            }
            Followed::Owner(machine, pid) => owners::session_of(machine, *pid),
        }
    }

    /// Catches up with `/clear` and `/resume`, and says whether the session is another one now.
    pub fn follow(&mut self) -> bool {
        let moved = self.client().and_then(|client| client.session.parse().ok()).filter(|now| *now != self.session);
        moved.map(|now| self.session = now).is_some()
    }

    pub fn is_orphaned(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| !owner.is_running())
    }
}

type Planned = Option<(Plan, Box<dyn Channel>)>;

/// The plan, or `None` if there is nothing for this process to watch.
pub fn make(world: &World, args: &Args) -> Result<Planned> {
    match args.via {
        None => by_hand(world, args),
        Some(Via::Monitor) => {
            let plan = for_claude(world, args, address_of(&world.session_caller()?.id)?, Rank::Integration);
            Ok(Some((plan, Box::new(Stdout::new("plugin monitor", MONITOR)?))))
        }
        Some(Via::Socket) => by_socket(world, args),
        Some(Via::Codex) => for_codex(world, args),
        Some(Via::Pi) => by_extension(world, args, Agent::Pi),
        Some(Via::Opencode) => by_extension(world, args, Agent::Opencode),
    }
}

fn by_hand(world: &World, args: &Args) -> Result<Planned> {
    let actor = Actor::require(world, args.id.as_ref())?;
    let agent = actor.session.as_ref().map(|caller| caller.agent);
    let mut recipient = Recipient::new(world, &actor.id, agent);
    // A caller that cannot be told from its variables may still be this session, which is what it claims.
    let inside = actor.is_caller || world.candidates().contains(&actor.id);
    if agent.is_some() && recipient.look().is_some_and(|session| session.status.is_running()) && !inside && !args.force
    {
        return Err(Failure::no(format!(
            "{} is a running agent session, and this would take its mail",
            actor.id.short()
        ))
        .hint(format!("to watch its mail: ccmail log {} --follow. To take it anyway, add --force", actor.id.short())));
    }
    let (name, style) = match (args.json, args.once) {
        (true, _) => ("json", Style::Json),
        // Gemini CLI gives a background command's output the user's authority.
        _ if inside && agent == Some(Agent::Gemini) => ("once", Style::Notice),
        (_, true) if inside => ("once", Style::Collected),
        (_, true) => ("once", Style::Frames { units: 48 << 10, paced: false }),
        _ => ("stdout", MONITOR),
    };
    let client = actor.session.and_then(|caller| caller.client).filter(|_| inside);
    let followed = |client: &Client| match &client.home {
        Some(home) if client.agent == Agent::Claude => Some(Followed::Registry(home.clone(), client.pid?)),
        _ => client.pid.filter(|_| client.hooked).map(|pid| Followed::Owner(Box::new(world.machine.clone()), pid)),
    };
    let plan = Plan {
        receipts: !args.json && recipient.can_confirm(inside),
        inside,
        followed: client.as_ref().and_then(followed),
        owner: client.and_then(|client| client.process),
        ..Plan::new(actor.id, agent, Rank::Hand, args)
    };
    Ok(Some((plan, Box::new(Stdout::new(name, style)?))))
}

fn for_claude(world: &World, args: &Args, session: SessionId, rank: Rank) -> Plan {
    let owner = owners::nearest(Agent::Claude);
    let followed = owner.as_ref().map(|owner| Followed::Registry(Agent::Claude.home(&world.machine), owner.pid));
    let plan = Plan { owner, followed, ..Plan::new(session, Some(Agent::Claude), rank, args) };
    // At start-up the client may not have written its registry entry yet.
    if plan.followed.is_some() {
        let _ = ccmail::awaiting::poll(Duration::from_secs(2), || Ok(plan.client().is_some()));
    }
    Plan { receipts: claude::saves_transcript(plan.client().as_ref()), ..plan }
}

/// Runs as the SessionStart hook, which fires again on `/clear`, `/resume` and `/compact`.
fn by_socket(world: &World, args: &Args) -> Result<Planned> {
    let payload = Payload::read()?;
    let mut plan = for_claude(world, args, payload.session.clone(), Rank::Fallback);
    let Some(owner) = plan.owner.clone().filter(|_| !claude::is_one_shot(plan.client().as_ref())) else {
        return Ok(None);
    };
    let previous = owners::record(&world.machine, Agent::Claude, payload.session.as_str(), &owner, false)?;
    if let Some(old) = previous.filter(|_| payload.source.as_deref() == Some("clear")) {
        succeed(world, Agent::Claude, &owner, &old, &payload.session)?;
    }
    plan._only_one = OnlyOne::take(world, &format!("socket-{}-{}", owner.pid, owner.start))?;
    if claude::starts_monitors() {
        plan.head_start = Duration::from_secs(3);
    }
    Ok(Socket::from_env()
        .filter(|_| plan._only_one.is_some())
        .map(|socket| (plan, Box::new(socket) as Box<dyn Channel>)))
}

/// With no id this is the SessionStart hook, which has to return. It starts the real watcher, outside the sandbox.
fn for_codex(world: &World, args: &Args) -> Result<Planned> {
    let Some(thread) = args.id.clone() else {
        let (payload, mut watcher) = (Payload::read()?, Command::new(std::env::current_exe()?));
        let started_by =
            owners::nearest(Agent::Codex).and_then(|codex| process::arguments(codex.pid)).unwrap_or_default();
        // A one-shot run gets no watcher, and so no extra turn.
        if started_by.iter().skip(1).take_while(|word| *word != "--").any(|word| word == "exec" || word == "e") {
            return Ok(None);
        }
        watcher.envs(
            started_by
                .first()
                .filter(|program| program.starts_with('/'))
                .map(|program| (codex::PROGRAM_VARIABLE, program)),
        );
        watcher.args([payload.session.as_str(), "--via", "codex"]).current_dir("/").process_group(0);
        watcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        return Ok(None);
    };
    let Some(only_one) = OnlyOne::take(world, &format!("codex-{thread}"))? else { return Ok(None) };
    let channel = Box::new(Codex::new(&world.machine, thread.as_str()));
    Ok(Some((
        Plan {
            hang_up: false,
            _only_one: Some(only_one),
            ..Plan::new(thread, Some(Agent::Codex), Rank::Integration, args)
        },
        channel,
    )))
}

/// pi and opencode can only give an extension's text to the model as a user message.
fn by_extension(world: &World, args: &Args, agent: Agent) -> Result<Planned> {
    let session = args.id.clone().ok_or_else(|| Failure::usage("an extension has to give the session's id"))?;
    let owner = process::ancestors().next();
    if let Some(owner) = &owner {
        let previous = owners::record(&world.machine, agent, session.as_str(), owner, false)?;
        // pi's extension sets this after `/new`, and not after a switch to another session.
        if let Some(old) = previous.filter(|_| std::env::var("CCMAIL_SESSION_START").is_ok_and(|why| why == "new")) {
            succeed(world, agent, owner, &old, &session)?;
        }
    }
    Ok(Some((
        Plan { owner, ..Plan::new(session, Some(agent), Rank::Integration, args) },
        Box::new(Stdout::new("extension", Style::Notice)?),
    )))
}

/// Keeps a hook that fires again from piling up watchers.
struct OnlyOne {
    path: PathBuf,
    _lock: File,
}

impl OnlyOne {
    fn take(world: &World, name: &str) -> Result<Option<OnlyOne>> {
        use std::os::unix::fs::DirBuilderExt;
        let folder = world.machine.state_dir().join("watchers");
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::at(&folder))?;
        let path = folder.join(name);
        let lock = File::options().create(true).append(true).open(&path).map_err(Failure::at(&path))?;
        Ok(lock.try_lock().is_ok().then(|| OnlyOne { path, _lock: lock }))
    }
}

impl Drop for OnlyOne {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
