//! The session behind an address: the receipts in the session's transcript, and the user's inbound policy.

use std::time::{Duration, Instant};

use log::debug;
use mailbox_core::State;
use mailbox_core::evidence::Receipt;
use mailbox_core::internal::{Endpoint, Form, Gate, Holder, Manner, Message, Push, Rank, RecordEvent, SessionMailbox};
use mailbox_core::time::{Millis, now};
use session_core::process::{Inspection, Process};
use session_core::{Activity, Agent, Client, Cursor, Detail, Liveness, Session, Status, TornEntry};

use crate::addressee::{Addressee, BypassCheck, Obstacle};
use crate::autonomy::{ACCEPT_KEY, Autonomy, has_chosen};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::powers::driving;
use crate::receipts::tracker::ReceiptTracker;
use crate::waiting::poll;

/// Allows for a reply whose timestamp is a little earlier than the moment when the reply was written.
const CLOCK_SLACK_MS: u64 = 2000;
/// How long a command waits for a client that is rewriting its registry entry.
pub const REWRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// A full search for a session reads every session's registry entry. The next search waits this many times as long as
/// the last search took, so a watcher's share of time on searches stays the same however many sessions there are.
const REST_PER_SEARCH: u32 = 100_000;
const MIN_SEARCH_REST: Duration = Duration::from_secs(20);

/// Whether this process runs inside the session. Inside, the environment shows how the session's client was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vantage {
    Inside,
    Outside,
}

pub struct Recipient {
    context: Context,
    id: Endpoint,
    agent: Option<Agent>,
    /// The session as of the last [`Recipient::reload`]. `None` for a script's address.
    pub session: Option<Session>,
    torn_entry: Option<TornEntry>,
    /// When the next full search is due. Until then, a reload reads only the files in which the session was last found.
    search_at: Instant,
    /// Whether the last reload was a full search.
    pub has_searched: bool,
    pub tracker: ReceiptTracker,
    /// How far the tracker has read the transcript, and the time from which the tracker has seen every event.
    reading: Option<(Cursor, Millis)>,
}

impl Recipient {
    /// Reads nothing until a method needs the data. Giving `agent` makes each lookup cheaper.
    pub fn new(context: &Context, id: &Endpoint, agent: Option<Agent>) -> Recipient {
        Recipient {
            context: context.clone(),
            id: id.clone(),
            agent,
            session: None,
            torn_entry: None,
            search_at: Instant::now(),
            has_searched: false,
            tracker: ReceiptTracker::default(),
            reading: None,
        }
    }

    /// Finds the session's transcript and clients afresh. A transcript moves when its session enters a worktree.
    pub fn reload(&mut self) -> Option<&Session> {
        let (finder, started) = (&self.context.finder, Instant::now());
        let revisited = match &self.session {
            Some(session) if started < self.search_at => finder.revisit(session),
            _ => None,
        };
        self.has_searched = revisited.is_none();
        if self.has_searched {
            (self.session, self.torn_entry) = finder.look_up(self.agent, self.id.as_str());
            self.search_at = started + (started.elapsed() * REST_PER_SEARCH).max(MIN_SEARCH_REST);
        } else {
            self.session = revisited;
            self.torn_entry = None;
        }
        self.agent = self.agent.or(self.session.as_ref().map(|session| session.agent));
        self.session.as_ref()
    }

    /// Makes the next reload a full search, which also finds a new client or a new transcript.
    pub fn search_next_time(&mut self) {
        self.search_at = Instant::now();
    }

    /// The entry in an agent's registry of running clients that is half written, and may be this session's client's.
    /// While there is one, the user's inbound policy is not fully known, because it depends partly on the client.
    pub fn hidden_by(&self) -> Option<&TornEntry> {
        // Before a session's first prompt, only the registry entry shows which agent the session belongs to. So if the
        // agent is unknown, any id that is a UUID may be the entry's.
        let may_be_its = |torn: &&TornEntry| self.agent.map_or(self.id.is_uuid(), |agent| agent == torn.agent);
        self.torn_entry.as_ref().filter(|torn| may_be_its(torn) && self.clients().is_empty())
    }

    /// As [`Recipient::reload`], waiting up to `timeout` until it is known whether the session has a client.
    pub fn reload_with_client(&mut self, timeout: Duration) -> Result<()> {
        self.reload();
        if self.hidden_by().is_some() && !timeout.is_zero() {
            poll(timeout, || {
                self.context.finder.forget_lookups();
                self.reload();
                Ok(self.hidden_by().is_none())
            })?;
        }
        self.hidden_by().map_or(Ok(()), |torn| Err(unknown_policy(&self.id, torn)))
    }

    pub fn agent(&self) -> Option<Agent> {
        self.agent
    }

    pub fn status(&self) -> Status {
        self.session.as_ref().map_or(Status::Unknown, |session| session.status)
    }

    pub fn clients(&self) -> &[Client] {
        self.session.as_ref().map_or(&[], |session| &session.clients)
    }

    /// The client with this key, unless the client is known to be dead.
    pub fn client(&self, key: &str) -> Option<&Client> {
        self.clients().iter().find(|client| client.key == key && client.liveness != Liveness::Dead)
    }

    /// Whether the client with this key is known to have left the session.
    ///
    /// Absence alone is not proof. A client cannot be seen while it rewrites its registry entry, and neither can a
    /// session that has no transcript yet.
    pub fn has_lost(&self, key: &str) -> bool {
        let pid = key.split_once('@').and_then(|(pid, _)| pid.parse().ok());
        let may_run = || pid.is_some_and(|pid| Process::inspect(pid) != Inspection::Gone);
        let is_unclear = self.torn_entry.is_some() || (self.session.is_some() && self.status() == Status::Unknown);
        self.client(key).is_none() && !(is_unclear && may_run())
    }

    fn addressee(&self) -> Option<&'static dyn Addressee> {
        self.context.addressee(self.agent?)
    }

    /// Whether the session has a transcript that can give receipts.
    pub fn can_confirm(&self, vantage: Vantage) -> bool {
        let Some((session, addressee)) = self.session.as_ref().zip(self.addressee()) else { return false };
        session.agent.confirms() && (vantage == Vantage::Outside || addressee.saves_transcript(session.clients.first()))
    }

    /// Whether the session is waiting for a subagent. The subagent would get whatever a hook or a command printed now.
    pub fn is_delegating(&mut self) -> bool {
        let tools = self.agent.map_or(&[][..], |agent| agent.facts().subagent_tools);
        if tools.is_empty() {
            return false;
        }
        let activity = self.reload().and_then(Session::transcript).and_then(|source| Activity::briefly(source).ok());
        activity.is_some_and(|activity| activity.open_calls.iter().any(|call| tools.contains(&call.name.as_str())))
    }

    /// The user's inbound policy. A session that may bypass permissions takes only the mail that the session asks for.
    pub fn gate(&self, client: Option<&Client>) -> Gate {
        self.gate_with(client, BypassCheck::Read(self.session.as_ref().and_then(Session::transcript)))
    }

    /// As [`Recipient::gate`], but assumes that the session may bypass permissions, which saves reading the transcript.
    pub fn cautious_gate(&self, client: Option<&Client>) -> Gate {
        self.gate_with(client, BypassCheck::Assume)
    }

    /// Whether the session, as of the last reload, is shown only proven mail and the answers to its own questions.
    ///
    /// `reader` is the client that would get the mail. That client's powers count even if the client has just switched
    /// to another session.
    pub fn needs_proof(&self, reader: Option<&Client>) -> bool {
        match (&self.session, self.addressee()) {
            (Some(session), _) => {
                let needs_proof = |session: &Session| driving::needs_proof(&self.context, session);
                let other = reader.filter(|reader| session.clients.first().is_none_or(|first| first.key != reader.key));
                needs_proof(session)
                    || other
                        .is_some_and(|other| needs_proof(&Session { clients: vec![other.clone()], ..session.clone() }))
            }
            // The session was not found, so it may be acting with no permission prompt.
            (None, Some(addressee)) => {
                !addressee.stays_confined() && !has_chosen(self.context.machine(), addressee.agent(), ACCEPT_KEY)
            }
            (None, None) => false,
        }
    }

    /// What keeps a confined sender's mail from the session, as of the last reload.
    pub fn obstacle_to_confined(&self) -> Option<Obstacle> {
        let agent = self.agent?;
        if self.needs_proof(None) { Some(driving::obstacle(agent)) } else { None }
    }

    /// Whether mail to the session needs no proof, both now and for as long as the session's client runs.
    pub fn needs_no_proof(&self) -> bool {
        match (&self.session, self.addressee()) {
            (Some(session), Some(addressee)) => {
                addressee.stays_confined() && driving::autonomy(&self.context, session) == Autonomy::Confined
            }
            _ => self.agent.is_none() && !self.id.is_uuid(),
        }
    }

    /// Reloads the session, and returns what blocks mail that the session has not asked for. `None` also if no client
    /// is visible, since only the session's watcher can tell then.
    pub fn obstacle(&mut self) -> Option<Obstacle> {
        self.reload();
        let (session, addressee) = self.session.as_ref().zip(self.addressee())?;
        let client = session.clients.first()?;
        let obstacle = addressee.obstacle(self.context.machine(), Some(client), session.transcript())?;
        (obstacle.gate != Gate::AskedOnly || client.process.is_some()).then_some(obstacle)
    }

    /// As [`Recipient::obstacle`], for the watcher that holds the lease. Mail through a watcher that was started by
    /// hand counts as asked for.
    pub fn obstacle_to(&mut self, watcher: &Holder) -> Option<Obstacle> {
        let obstacle = watcher.receipts.then(|| self.obstacle()).flatten()?;
        (obstacle.gate != Gate::AskedOnly || watcher.rank != Rank::Manual).then_some(obstacle)
    }

    fn gate_with(&self, client: Option<&Client>, bypass: BypassCheck<'_>) -> Gate {
        let client = client.or(self.clients().first());
        self.addressee().map_or(Gate::Open, |addressee| addressee.gate(self.context.machine(), client, bypass))
    }

    /// Brings the tracker up to date with all that the transcript has gained since `since`.
    pub fn read_transcript(&mut self, since: Millis) -> Result<()> {
        self.reload();
        let Some(source) = self.session.as_ref().and_then(Session::transcript) else { return Ok(()) };
        let (mut cursor, since) = match self.reading.take() {
            Some((cursor, covered)) if covered <= since && source.continues(&cursor) => (cursor, covered),
            _ => {
                self.tracker = ReceiptTracker::default();
                (source.cursor_before(since.saturating_sub(CLOCK_SLACK_MS))?, since)
            }
        };
        if !source.is_read(&cursor) {
            source.read(&mut cursor, Detail::Full, &mut |event| self.tracker.add(&event))?;
        }
        self.reading = Some((cursor, since));
        Ok(())
    }

    /// Whether the transcript, as far as it has been read, shows the end of a turn after `time`.
    pub fn turn_ended_since(&self, time: Millis) -> bool {
        // If `time` is in the future, the clock has stepped back since. Any turn end that is not in the future may then
        // be later than `time`.
        self.tracker.activity.turn_ended_at.is_some_and(|ended| ended >= time || (time > now() && ended <= now()))
    }

    /// Frees the tracker's memory. Call this when no message is waiting for a receipt.
    pub fn forget_transcript(&mut self) {
        if self.reading.take().is_some() {
            self.tracker = ReceiptTracker::default();
        }
    }

    /// Records the receipts that the transcript shows for `messages`, and then expires the overdue messages.
    pub fn record_receipts(&mut self, session_mailbox: &SessionMailbox, messages: &mut [Message]) -> Result<()> {
        let recorded = self.apply_transcript(session_mailbox, messages);
        for message in messages {
            session_mailbox.records().expire(message);
        }
        recorded
    }

    fn apply_transcript(&mut self, session_mailbox: &SessionMailbox, messages: &mut [Message]) -> Result<()> {
        let open = |message: &Message| {
            !message.status.is_final() && (message.status.state != State::Held || message.status.may_have_gone_out())
        };
        let sent = || messages.iter().filter(|message| open(message)).map(|message| message.envelope.sent_at);
        let Some(earliest) = sent().min() else { return Ok(()) };
        // If the clock has stepped back, read the whole transcript, since timestamps no longer show what came after a
        // message.
        let stepped_back = sent().any(|at| at > now() + CLOCK_SLACK_MS);
        self.read_transcript(if stepped_back { 0 } else { earliest.min(now()) })?;
        for message in messages.iter_mut().filter(|message| open(message)) {
            let id = message.id().clone();
            let lacks_push = |message: &Message| !message.status.may_have_gone_out();
            // The record seems to lack a push that the transcript shows. Reread it first, since this copy may be stale.
            if lacks_push(message)
                && self.tracker.was_taken(&id)
                && session_mailbox.records().refresh(message).is_ok()
                && lacks_push(message)
            {
                // The transcript shows a push that the record has lost or never had. Record the push, so that the
                // message can no longer be withdrawn.
                session_mailbox.records().observe(message, RecordEvent::Pushed(Push::new(Manner::Glimpse)));
            }
            if let Some(printed_at) = message.status.printed_at
                && message.envelope.re.is_some()
            {
                self.tracker.attribute_bare_answers(&id, printed_at);
            }
            let is_news = self.tracker.take_news(&id);
            let receipt = is_news
                .then(|| session_mailbox.records().receipt(message, self.tracker.sightings(&id)).ok()?)
                .flatten();
            match (receipt, message.status.push.as_ref().map(|push| push.form.clone())) {
                (Some(Receipt::Whole), _) => {
                    debug!("the transcript of {} shows {id}", self.id);
                    session_mailbox.records().observe(message, RecordEvent::Seen);
                    self.tracker.forget(&id);
                }
                (Some(Receipt::Preview), _)
                    if message.status.state != State::Previewed || !message.status.preview_seen =>
                {
                    session_mailbox.records().observe(message, RecordEvent::Previewed { form: Form::Preview });
                }
                (None, Some(Form::Digest(digest)))
                    if message.status.state != State::Previewed && self.tracker.saw_digest(&digest) =>
                {
                    session_mailbox.records().observe(message, RecordEvent::Previewed { form: Form::Digest(digest) });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The error for a session whose client may be the owner of the half-written registry entry `torn`.
pub fn unknown_policy(session: &Endpoint, torn: &TornEntry) -> Failure {
    let (id, agent, path) = (session.short(), torn.agent.title(), torn.path.display());
    Failure::cannot_tell(format!(
        "cannot tell the inbound policy of {id}: a {agent} client may have it open, and its {path} is half written"
    ))
    .hint("the mail is kept. Try again after that client's next turn, and check that the disk has room")
}
