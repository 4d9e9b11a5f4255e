//! Turning `ccarm`'s arguments and environment into a plan: whose mail to deliver, over which channel, and until when.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mailbox_core::filesystem::retry_creation;
use mailbox_core::frame::MAX_EVENT_UNITS;
use mailbox_core::internal::{Endpoint, Rank, ReaderId};
use mailbox_core::time::{Millis, now};
use session_core::process::Process;
use session_core::{Agent, Client, Finder, Liveness, Reader, StateEntry};

use crate::addressing::actor::{Actor, Claim};
use crate::addressing::forwarding;
use crate::context::Context;
use crate::delivering::channel::{Channel, Style};
use crate::delivering::stdout_channel::StdoutChannel;
use crate::delivering::waking;
use crate::failure::{Failure, Result};
use crate::receipts::recipient::{REWRITE_TIMEOUT, Recipient, Vantage, unknown_policy};
use crate::replacement::{FollowedClient, Origin, Resumption};
use crate::waiting::poll;

/// Paced frames that fit a Monitor tool, which has the tightest limits of any stream that an agent reads.
pub const MONITOR: Style = Style::Frames { units: MAX_EVENT_UNITS, paced: true };

/// A client may record `/clear` this long before the client reports its new session id.
const CLEAR_LEAD_MS: Millis = 2000;

/// What `ccarm` was asked for.
#[derive(Clone, Debug, Default)]
pub struct WatchRequest {
    pub id: Option<Endpoint>,
    pub once: bool,
    pub timeout: Option<Duration>,
    /// Take the mail of a running agent session that is not the caller.
    pub force: bool,
    pub json: bool,
    /// Set after an upgrade in place. The earlier program in this process has already done the watcher's start-up work.
    pub resumed: Option<Resumption>,
}

impl WatchRequest {
    /// After an upgrade in place, the request with the earlier program's current session and remaining timeout.
    /// Otherwise, the request unchanged.
    #[must_use]
    pub fn resumed_if_replaced(self) -> WatchRequest {
        let Some(resumed) = Resumption::of_this_process() else { return self };
        let id = Some(resumed.endpoint.clone());
        WatchRequest { id, timeout: resumed.timeout, force: true, resumed: Some(resumed), ..self }
    }
}

/// One value of `ccarm --via`: a way in which an agent starts a watcher by itself.
pub trait Integration: Sync {
    fn name(&self) -> &'static str;

    /// The plan and the channel, or `None` if there is nothing for this process to watch.
    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>>;
}

pub type Planned = (Plan, Box<dyn Channel>);

pub struct Plan {
    pub session: Endpoint,
    pub agent: Option<Agent>,
    pub rank: Rank,
    pub receipts: bool,
    pub once: bool,
    pub deadline: Option<Instant>,
    /// Whether the watcher's output goes to the session's own agent, and not to a person or a script.
    pub inside: bool,
    /// Whether the watcher ends when the reader of standard output goes away.
    pub hang_up: bool,
    /// Whether the client shows its user the first line of each event.
    pub has_headline: bool,
    /// How long to hold the lease before delivering, to let a better channel take over.
    pub head_start: Duration,
    /// The agent's process. The watcher ends when that process ends.
    pub owner: Option<Process>,
    /// The client to follow from one session id to the next.
    pub followed: Option<FollowedClient>,
    pub trail: Trail,
    /// A lock against duplicate watchers, held for as long as this watcher runs.
    pub only_one: Option<OnlyOne>,
    pub resumed: Option<Resumption>,
    pub finder: Finder,
}

/// The sessions that the followed client has recently left.
pub struct Trail {
    /// When the followed client was last seen with the session open.
    seen_at: Millis,
    /// The client's changes of session, oldest first.
    departures: Vec<Departure>,
}

/// A client's change from one session to another. Kept until the forward is made, or is known not to be needed.
struct Departure {
    from: Endpoint,
    to: Endpoint,
    after: Millis,
    noticed: Instant,
    /// Whether `/clear` is known to have caused the change of session.
    is_clear: bool,
}

/// The followed client is rewriting its registry entry.
pub(super) struct MidWrite;

/// Which session the followed client has open, compared with the watcher's session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Following {
    Same,
    Moved,
    /// The client has no conversation open, and so takes no mail.
    Dormant,
}

impl Plan {
    /// The usual plan of a watcher that an agent starts by itself: it serves the session that it runs in, and gets
    /// receipts.
    pub fn new(context: &Context, session: Endpoint, agent: Option<Agent>, rank: Rank, request: &WatchRequest) -> Plan {
        Plan {
            session,
            agent,
            rank,
            receipts: true,
            once: request.once,
            deadline: request.timeout.map(|timeout| Instant::now() + timeout),
            inside: true,
            hang_up: true,
            has_headline: false,
            head_start: Duration::ZERO,
            owner: None,
            followed: None,
            trail: Trail { seen_at: now(), departures: Vec::new() },
            only_one: None,
            resumed: request.resumed.clone(),
            finder: context.finder.clone(),
        }
    }

    /// What the new program needs to know after an upgrade in place.
    pub fn resumption(&self, token: ReaderId) -> Resumption {
        let timeout = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let origin = Origin { inside: self.inside, owner: self.owner.clone(), followed: self.followed.clone() };
        Resumption::new(self.session.clone(), token, timeout, Some(origin))
    }

    /// After an upgrade in place, the plan with the client that the old program served. Otherwise, the plan unchanged.
    #[must_use]
    pub fn with_earlier_client(self) -> Plan {
        match self.resumed.as_ref().and_then(|resumed| resumed.origin.clone()) {
            Some(Origin { inside, owner, followed }) => Plan { inside, owner, followed, ..self },
            None => self,
        }
    }

    fn reader(&self) -> Option<&'static dyn Reader> {
        self.finder.reader(self.agent?)
    }

    pub fn registry_entry(&self) -> Option<PathBuf> {
        match self.followed.as_ref()? {
            FollowedClient::Registry { home, pid } => self.reader()?.registry_path(home, *pid),
            FollowedClient::Owner { .. } | FollowedClient::Shared => None,
        }
    }

    /// The followed client, as it describes itself now.
    pub fn client(&self) -> Option<Client> {
        self.read_client().ok().flatten()
    }

    /// As [`Plan::client`], but tells two cases apart: `Ok(None)` if the client is absent, and `Err` if the client's
    /// entry, and so its policy, cannot be read just now.
    pub(super) fn read_client(&self) -> std::result::Result<Option<Client>, MidWrite> {
        match self.followed.as_ref().zip(self.reader()) {
            Some((FollowedClient::Registry { home, pid }, reader)) => match reader.registry_entry(home, *pid) {
                Err(error) if error.is_torn() => Err(MidWrite),
                entry => Ok(entry.ok().flatten().filter(|client| client.liveness != Liveness::Dead)),
            },
            Some((FollowedClient::Owner { pid }, _)) => Ok(self.finder.owned_by(*pid)),
            Some((FollowedClient::Shared, _)) | None => Ok(None),
        }
    }

    /// Switches the plan to the session that the client has open now, as after `/clear` or `/resume`.
    pub fn follow(&mut self) -> Following {
        let looked_at = now();
        let Some(client) = self.client() else { return Following::Same };
        let after = std::mem::replace(&mut self.trail.seen_at, looked_at);
        match client.session.parse().ok().filter(|now| *now != self.session) {
            _ if client.dormant => Following::Dormant,
            Some(now) => {
                let from = std::mem::replace(&mut self.session, now);
                let (departures, to) = (&mut self.trail.departures, self.session.clone());
                departures.retain(|earlier| earlier.is_clear && earlier.from != to);
                departures.push(Departure { from, to, after, noticed: Instant::now(), is_clear: false });
                Following::Moved
            }
            None => Following::Same,
        }
    }

    /// After `/clear`, starts forwarding mail from the old id to the new id, if no hook has done so.
    pub fn forward_if_cleared(&mut self, context: &Context) -> Result<()> {
        if self.trail.departures.is_empty() {
            return Ok(());
        }
        let Some(client) = self.client() else { return Ok(()) };
        let departures = &mut self.trail.departures;
        if let Some(last) = departures.last_mut().filter(|last| !last.is_clear && client.session == last.to.as_str()) {
            let since = last.after.saturating_sub(CLEAR_LEAD_MS);
            match context.finder.reader(client.agent).and_then(|reader| reader.has_cleared_since(&client, since)) {
                Some(true) => last.is_clear = true,
                Some(false) => {
                    departures.pop();
                }
                None => {}
            }
        }
        // If the client has a hook, give the hook time to forward first. Only a hook is told of every change of
        // session, and of the reason.
        let has_hook = || client.pid.is_some_and(|pid| context.finder.owned_by(pid).is_some());
        while let Some(first) = departures.first()
            && first.is_clear
            && (first.noticed.elapsed() >= forwarding::CHANGEOVER || !has_hook())
        {
            let mailbox = context.create_mailbox()?;
            if mailbox.forward_of(&first.from)?.is_none()
                && mailbox.for_session(&first.to).forwards().predecessors()?.is_empty()
            {
                forwarding::forward(context, client.agent, client.pid, &first.from, &first.to)?;
            }
            departures.remove(0);
        }
        Ok(())
    }

    /// Whether the client has left a session whose mail may still need a forward.
    pub fn has_pending_forward(&self) -> bool {
        !self.trail.departures.is_empty()
    }

    pub fn is_orphaned(&self) -> bool {
        let is_closed = matches!(self.followed, Some(FollowedClient::Shared))
            && self.reader().is_some_and(|reader| reader.has_closed(&self.finder.machine, self.session.as_str()));
        is_closed || self.owner.as_ref().is_some_and(Process::has_ended)
    }
}

/// The plan of a watcher that a model, a person or a script has started.
pub fn by_hand(context: &Context, request: &WatchRequest) -> Result<Planned> {
    let actor = actor_with_client(context, request.id.clone().map(Claim::Address).as_ref())?;
    let agent = actor.session.as_ref().map(|caller| caller.agent);
    let mut recipient = Recipient::new(context, &actor.id, agent);
    // If the environment fits several sessions and the claimed session is one of them, believe the claim.
    let inside = match request.resumed.as_ref().and_then(|resumed| resumed.origin.as_ref()) {
        Some(origin) => origin.inside,
        None => actor.is_caller || context.candidates().contains(&actor.id),
    };
    let may_take_mail = inside || request.force;
    if agent.is_some() && may_take_mail {
        recipient.reload();
    } else if agent.is_some() {
        recipient.reload_with_client(REWRITE_TIMEOUT)?;
    }
    if recipient.status().is_running() && !may_take_mail {
        return Err(Failure::no(format!(
            "{} is a running agent session, and this would take its mail",
            actor.id.short()
        ))
        .hint(format!("to watch its mail: ccmail log {} --follow. To take it anyway, add --force", actor.id.short())));
    }
    let addressee = agent.and_then(|agent| context.addressee(agent));
    if let Some(addressee) = addressee
        && inside
        && !request.once
        && !request.force
    {
        waking::require_reader(context, addressee, &actor.id)?;
    }
    let (name, style) = match (request.json, request.once) {
        (true, _) => ("json", Style::Json),
        _ if inside && addressee.is_some_and(|addressee| addressee.trusts_background_output()) => {
            ("once", Style::Notice)
        }
        (_, true) if inside => ("once", Style::Collected),
        (_, true) => ("once", Style::Frames { units: 48 << 10, paced: false }),
        _ => ("stdout", MONITOR),
    };
    let client = if inside { actor.session.and_then(|caller| caller.client) } else { None };
    let followed = |client: &Client| {
        let pid = client.pid?;
        match &client.home {
            Some(home) if client.agent.facts().has_registry => {
                Some(FollowedClient::Registry { home: home.clone(), pid })
            }
            _ if client.agent.facts().shares_process => Some(FollowedClient::Shared),
            _ => client.hooked.then_some(FollowedClient::Owner { pid }),
        }
    };
    let plan = Plan {
        receipts: !request.json && recipient.can_confirm(if inside { Vantage::Inside } else { Vantage::Outside }),
        inside,
        has_headline: inside && style == MONITOR,
        followed: client.as_ref().and_then(followed),
        owner: client.and_then(|client| client.process),
        ..Plan::new(context, actor.id, agent, Rank::Manual, request)
    };
    Ok((plan, Box::new(StdoutChannel::new(name, style)?)))
}

/// As [`Actor::require`], but waits while the client's registry entry is half written. A watcher that missed its client
/// at the start would never follow the client, or end with the client.
fn actor_with_client(context: &Context, claimed: Option<&Claim>) -> Result<Actor> {
    let torn_entry = |actor: &Actor| actor.session.as_ref()?.torn_entry.clone();
    let mut actor = Actor::require(context, claimed)?;
    poll(REWRITE_TIMEOUT, || {
        if torn_entry(&actor).is_some() {
            actor = Actor::require(context, claimed)?;
        }
        Ok(torn_entry(&actor).is_none())
    })?;
    match torn_entry(&actor) {
        Some(torn) => Err(unknown_policy(&actor.id, &torn)),
        None => Ok(actor),
    }
}

/// A lock that keeps a hook that fires repeatedly from starting more and more watchers.
pub struct OnlyOne {
    path: PathBuf,
    _lock: File,
}

impl OnlyOne {
    pub fn take(context: &Context, name: &str) -> Result<Option<OnlyOne>> {
        use std::os::unix::fs::DirBuilderExt;
        let folder = context.machine().state_path(StateEntry::WatcherLocks);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::at(&folder))?;
        let path = folder.join(name);
        let lock =
            retry_creation(|| File::options().create(true).append(true).open(&path)).map_err(Failure::at(&path))?;
        Ok(lock.try_lock().is_ok().then(|| OnlyOne { path, _lock: lock }))
    }
}

impl Drop for OnlyOne {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
