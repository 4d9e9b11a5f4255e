//! The session behind an address: its transcript as a source of receipts, and its user's inbound policy.

use mailbox_core::time::{Millis, now};
use mailbox_core::{Event, Form, Kind, Message, SessionId, Slot, State, text};
use session_core::claude::{self, Inbound};
use session_core::{Agent, Client, Cursor, Detail, Liveness, Machine, Roster, Session, Status};

use crate::failure::Result;
use crate::receipts::{Ledger, Receipt};
use crate::world::World;

/// Allows for a reply that is stamped a little before it was written.
const CLOCK_SLACK_MS: u64 = 2000;

/// What the recipient's user lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    Hold,
    Refuse,
}

impl Gate {
    /// Whether the recipient's own commands must not print this message to it.
    pub fn withholds(self, message: &Message) -> bool {
        let stopped = matches!(message.status.state, State::Held | State::Refused | State::Cancelled | State::Expired);
        stopped || (self != Gate::Open && message.status.exposures == 0)
    }
}

pub struct Recipient {
    machine: Machine,
    id: SessionId,
    agent: Option<Agent>,
    /// As of the last [`Recipient::look`]. A script's address has none.
    pub session: Option<Session>,
    pub ledger: Ledger,
    /// Where the ledger has read to, and the time from which it misses nothing.
    reading: Option<(Cursor, Millis)>,
}

impl Recipient {
    /// Nothing is read until it is needed. Knowing the agent makes each look cheaper.
    pub fn new(world: &World, id: &SessionId, agent: Option<Agent>) -> Recipient {
        Recipient {
            machine: world.machine.clone(),
            id: id.clone(),
            agent,
            session: None,
            ledger: Ledger::default(),
            reading: None,
        }
    }

    /// Finds the session's transcript and clients afresh. A transcript moves when its session enters a worktree.
    pub fn look(&mut self) -> Option<&Session> {
        self.session = Roster::session(&self.machine, self.agent, self.id.as_str());
        self.agent = self.agent.or(self.session.as_ref().map(|session| session.agent));
        self.session.as_ref()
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

    /// The client with this key, if it may still run.
    pub fn client(&self, key: &str) -> Option<&Client> {
        self.clients().iter().find(|client| client.key == key && client.liveness != Liveness::Dead)
    }

    /// Whether a transcript could confirm mail. `inside` is whether this process runs in the session.
    pub fn can_confirm(&self, inside: bool) -> bool {
        self.session.as_ref().is_some_and(|session| {
            session.agent.confirms()
                && (!inside || session.agent != Agent::Claude || claude::saves_transcript(session.clients.first()))
        })
    }

    /// Applies the user's policy. `unasked` is for channels that the user did not arm by hand, which would otherwise
    /// skip the client's own hold on a session that bypasses permissions.
    pub fn gate(&self, client: Option<&Client>, unasked: bool) -> Gate {
        if self.agent != Some(Agent::Claude) {
            return Gate::Open;
        }
        let (client, transcript) =
            (client.or(self.clients().first()), self.session.as_ref().and_then(Session::transcript));
        let policy = claude::Policy::read(&self.machine, client);
        match policy.inbound() {
            Inbound::Refuse => Gate::Refuse,
            Inbound::Hold => Gate::Hold,
            Inbound::Unset if unasked && policy.may_bypass(client, transcript) => Gate::Hold,
            Inbound::Unset | Inbound::Accept => Gate::Open,
        }
    }

    /// Brings the ledger up to date with all that the transcript has gained since `since`.
    pub fn read_transcript(&mut self, since: Millis) -> Result<()> {
        self.look();
        let Some(source) = self.session.as_ref().and_then(Session::transcript) else { return Ok(()) };
        let (mut cursor, since) = match self.reading.take() {
            Some((cursor, covered)) if covered <= since && source.continues(&cursor) => (cursor, covered),
            _ => {
                self.ledger = Ledger::default();
                (source.cursor_before(since.saturating_sub(CLOCK_SLACK_MS))?, since)
            }
        };
        if !source.is_read(&cursor) {
            source.read(&mut cursor, Detail::Full, &mut |event| self.ledger.add(&event))?;
        }
        self.reading = Some((cursor, since));
        Ok(())
    }

    /// Frees the ledger, when no message is waiting for a receipt.
    pub fn rest(&mut self) {
        if self.reading.take().is_some() {
            self.ledger = Ledger::default();
        }
    }

    /// Records what has become true of `messages`: deadlines that have passed, and receipts.
    pub fn settle(&mut self, slot: &Slot, messages: &mut [Message]) -> Result<()> {
        messages.iter_mut().for_each(|message| expire(slot, message));
        let open = |message: &Message| !message.status.is_final() && message.status.state != State::Held;
        let Some(since) = messages.iter().filter(|message| open(message)).map(|message| message.envelope.sent_at).min()
        else {
            return Ok(());
        };
        self.read_transcript(since.min(now()))?;
        for message in messages.iter_mut().filter(|message| open(message)) {
            let news = self.ledger.take_news(message.id());
            let read = |body: Vec<u8>| self.ledger.receipt(message.id(), &text::decode(&body));
            let receipt = if news { slot.body(&message.envelope).ok().and_then(read) } else { None };
            let digest = message.status.push.as_ref().map(|push| push.form.clone());
            let digest = digest.filter(|form| matches!(form, Form::Digest(id) if self.ledger.saw_digest(id)));
            match receipt.or(digest.map(Receipt::Previewed)) {
                Some(Receipt::Seen) => {
                    slot.observe(message, Event::Seen);
                    self.ledger.forget(message.id());
                }
                Some(Receipt::Previewed(form))
                    if message.status.state != State::Previewed
                        || (form == Form::Preview && !message.status.preview_seen) =>
                {
                    slot.observe(message, Event::Previewed { form });
                }
                Some(Receipt::Previewed(_)) | None => {}
            }
        }
        Ok(())
    }
}

/// Ends a message whose deadline has passed. One that a channel may have had is not withdrawn, only no longer pushed.
pub fn expire(slot: &Slot, message: &mut Message) {
    let status = &message.status;
    if message.is_overdue() && !status.is_final() {
        if status.exposures == 0 {
            slot.observe(message, Event::Expired);
        } else if message.envelope.kind == Kind::Ping {
            slot.observe(message, Event::Dropped);
        }
    }
}
