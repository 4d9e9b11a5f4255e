//! Receiving the mail that is sent to a program's own address.

use std::collections::HashMap;
use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::{
    Adoption, ChannelName, Claimed, Consumer, Drain, Endpoint, Error, Gate, Holder, Kind, LINK_PREFIX, Layout, Lease,
    LeaseState, MailReader, Mailbox, Message, MessageId, Parcel, Presence, Rank, ReaderId, ReaderRole, RecordEvent,
    Result, SessionId, SessionMailbox, heartbeat,
};

/// How often a waiting receiver checks the inbox.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long a dropped message waits before coming again. The wait doubles with each repeat, up to `LAST_RETRY`.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3600);
/// How many messages at the front of the backlog are searched for the next one to deliver. Each size is tried in turn,
/// because searching the whole backlog every time would make draining quadratic.
const WINDOWS: [usize; 3] = [16, 512, usize::MAX];

/// Why a message that `receive` has already returned is not returned again yet.
enum Loan {
    /// The program still has the message's [`Incoming`], for as long as this pointer can be upgraded.
    Out(Weak<()>),
    /// The program dropped the message, which comes again at this time.
    Resting(Instant),
}

/// The one reader of an address's mail, from [`Mailbox::receiver`].
/// Senders see a live watcher at the address until the receiver is dropped.
///
/// Each sender's messages first arrive in the order sent. Mail that is held or refused never arrives.
pub struct Receiver {
    drain: Drain,
    reader: MailReader,
    lease: Arc<Lease>,
    loans: HashMap<MessageId, Loan>,
    /// When to next look for inflight files that other readers left, and for events that other processes recorded.
    next_sweep: Instant,
    /// The thread that keeps the lease fresh. Dropping the channel's `Sender` ends the thread.
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

/// A message that has been received. The mailbox keeps the message until the program acknowledges it.
///
/// If the `Incoming` is dropped instead, or the program dies, the message comes again, and [`Incoming::is_redelivered`]
/// is true. A receiver returns a dropped message again after 0.1 s, and waits twice as long each further time, up to an
/// hour. Later mail is delivered meanwhile. A message stops coming again only if its
/// [time to live](crate::Outgoing::time_to_live) has passed.
#[must_use = "a message that is not acknowledged comes again"]
pub struct Incoming {
    session_mailbox: SessionMailbox,
    message: Message,
    sender: Option<SessionId>,
    parcel: Box<Parcel>,
    _loan: Arc<()>,
}

impl Mailbox {
    /// Starts receiving the mail of `address`, as `ccarm ADDRESS --json` does. The new receiver takes over from any
    /// earlier receiver or `ccarm --json` at the address.
    ///
    /// The address has to be the program's own, since only an agent's own watcher knows the inbound policy of the
    /// agent's user. To differ from every agent's id, the address has to be made of lower-case letters, digits and `-`,
    /// and must not be a UUID, whole or shortened.
    pub fn receiver(&self, address: &SessionId) -> Result<Receiver> {
        self.check_in_place()?;
        let endpoint = Endpoint::from(address.clone());
        self.check_is_own(&endpoint)?;
        let (session_mailbox, token) = (self.for_session(&endpoint), ReaderId::random());
        let taken = || Error::Taken { session: address.clone() };
        let holder = Holder {
            is_inside: false,
            has_client: false,
            token: token.clone(),
            rank: Rank::Manual,
            channel: ChannelName::Json,
            receipts: false,
            needs_no_proof: true,
            pid: std::process::id(),
        };
        let lease = Arc::new(session_mailbox.lease_file().arm(&holder)?.ok_or_else(taken)?);
        let heartbeat = keep_fresh(Arc::clone(&lease))
            .map_err(|source| Error::Io { path: session_mailbox.lease_file().path(), source })?;
        let consumer = Consumer { by: token.clone(), collects: false, ..Consumer::of_command() };
        Ok(Receiver {
            reader: MailReader::new(session_mailbox.clone(), Gate::Unknown, ReaderRole::Channel, consumer),
            drain: Drain::new(session_mailbox, token),
            lease,
            loans: HashMap::new(),
            next_sweep: Instant::now(),
            heartbeat: Some(heartbeat),
        })
    }

    fn check_is_own(&self, address: &Endpoint) -> Result<()> {
        let (text, session_mailbox) = (address.as_str(), self.for_session(address));
        let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        if !is_plain || address.is_uuid() || text.starts_with(LINK_PREFIX) {
            let what = "address for a program (a-z 0-9 -, and no UUID)";
            return Err(Error::BadId { what, text: text.to_owned() });
        }
        let serves_agent = match session_mailbox.lease_file().presence()? {
            Presence::Live(other)
            | Presence::Lingering(other)
            | Presence::Wedged(other, _)
            | Presence::Unread(other) => other.receipts || other.rank != Rank::Manual,
            _ => session_mailbox.forwards().forwarded_at().is_some(),
        };
        let is_short_id = self.sessions()?.iter().any(|session| session.is_uuid() && session.short() == text);
        if serves_agent || is_short_id { Err(Error::Taken { session: address.to_session_id() }) } else { Ok(()) }
    }
}

fn keep_fresh(lease: Arc<Lease>) -> std::io::Result<(mpsc::Sender<()>, JoinHandle<()>)> {
    let (stop, stopped) = mpsc::channel();
    let beat = move || {
        while stopped.recv_timeout(heartbeat()) == Err(RecvTimeoutError::Timeout) {
            // This thread has nobody to report a failure to. If the lease goes stale, senders will report that.
            let _ = lease.beat();
        }
    };
    Ok((stop, std::thread::Builder::new().name("mailbox heartbeat".to_owned()).spawn(beat)?))
}

impl Receiver {
    /// The next message, or `None` if none has come within `timeout`. Mail that was sent with `ccsend --no-wake` comes
    /// only ahead of other mail.
    ///
    /// After [`Error::Taken`] or [`Error::Gone`], this receiver is of no more use. After [`Error::BodyLost`], the lost
    /// message is skipped, and the next call continues with the following message.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Incoming>> {
        let started = Instant::now();
        loop {
            if let Some(incoming) = self.try_receive()? {
                return Ok(Some(incoming));
            }
            let Some(left) = timeout.checked_sub(started.elapsed()) else { return Ok(None) };
            std::thread::sleep(left.min(POLL_INTERVAL));
        }
    }

    fn try_receive(&mut self) -> Result<Option<Incoming>> {
        self.check_lease()?;
        self.collect()?;
        self.check_lease()?;
        self.review_loans()?;
        if !self.drain.messages().1.iter().any(|message| message.wakes() && !self.loans.contains_key(message.id())) {
            return Ok(None);
        }
        for window in WINDOWS {
            let incoming = self.claim_among_first(window)?;
            if incoming.is_some() || self.drain.messages().1.len() <= window {
                return Ok(incoming);
            }
        }
        Ok(None)
    }

    /// Finds out which messages the program has acknowledged or dropped. The program may do either on any thread.
    fn review_loans(&mut self) -> Result<()> {
        let (session_mailbox, messages) = self.drain.messages();
        let now = Instant::now();
        for (id, loan) in &mut self.loans {
            if matches!(loan, Loan::Out(incoming) if incoming.strong_count() == 0) {
                let mut pause = Duration::ZERO;
                if let Some(message) = messages.iter_mut().find(|message| message.id() == id) {
                    session_mailbox.records().refresh(message)?;
                    if !message.status.is_final() {
                        let repeats = message.status.exposures.saturating_sub(1);
                        pause = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(repeats)).min(LAST_RETRY);
                    }
                }
                *loan = Loan::Resting(now + pause);
            }
        }
        self.loans.retain(|_, loan| !matches!(loan, Loan::Resting(until) if *until <= now));
        Ok(())
    }

    fn claim_among_first(&mut self, window: usize) -> Result<Option<Incoming>> {
        let (session_mailbox, messages) = self.drain.messages();
        let window = window.min(messages.len());
        for message in self.reader.admit_all(&mut messages[..window])?.0 {
            if self.loans.contains_key(message.id()) {
                continue;
            }
            let parcel = match self.reader.take(message, Layout::Bare) {
                Ok(Claimed::Yes(parcel)) => parcel,
                Ok(Claimed::No(_)) => continue,
                Err(error @ (Error::BodyLost { .. } | Error::Untrusted { .. })) => {
                    session_mailbox.records().append(message, RecordEvent::Unconfirmed)?;
                    return Err(error);
                }
                Err(error) => return Err(error),
            };
            // A ping only tests that a reader is alive, so the ping is acknowledged here and the program never sees it.
            if message.envelope.kind == Kind::Ping {
                parcel.ticket.taken(session_mailbox, message)?;
                continue;
            }
            let loan = Arc::new(());
            self.loans.insert(message.id().clone(), Loan::Out(Arc::downgrade(&loan)));
            return Ok(Some(Incoming {
                session_mailbox: session_mailbox.clone(),
                message: message.clone(),
                sender: message.envelope.from.id.as_ref().map(Endpoint::to_session_id),
                parcel,
                _loan: loan,
            }));
        }
        Ok(None)
    }

    fn check_lease(&self) -> Result<()> {
        let session_mailbox = self.drain.session_mailbox();
        session_mailbox.mailbox().check_in_place()?;
        match self.lease.state() {
            LeaseState::Held => Ok(()),
            LeaseState::Superseded => Err(Error::Taken { session: session_mailbox.session().to_session_id() }),
            LeaseState::Deleted => Err(Error::Gone { path: session_mailbox.lease_file().path() }),
        }
    }

    /// Claims new mail. Once per heartbeat, also adopts the inflight files that earlier readers left, and deletes the
    /// inflight files whose messages are all final.
    fn collect(&mut self) -> Result<()> {
        if Instant::now() < self.next_sweep {
            return self.drain.collect(Adoption::IfDisturbed).map(drop);
        }
        self.next_sweep = Instant::now() + heartbeat();
        self.drain.collect(Adoption::Always)?;
        let (session_mailbox, messages) = self.drain.messages();
        for message in messages {
            session_mailbox.records().refresh(message)?;
            session_mailbox.records().requeue_unread_digest(message, None)?;
        }
        // Discard the warnings about damaged lines. Each such line is kept in the spool, where
        // `ccmail doctor` finds it.
        self.drain.reports();
        self.drain.release()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // The heartbeat thread shares the lease, so the lease is given up only once the thread has ended too.
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Incoming {
    /// The message's id, which a reply names.
    pub fn id(&self) -> &MessageId {
        self.message.id()
    }

    /// The body as text, without a byte-order mark and with LF line ends.
    /// The text is untrusted, and may hold control characters.
    pub fn text(&self) -> &str {
        &self.parcel.text
    }

    /// The body as it was sent, byte for byte.
    pub fn bytes(&self) -> &[u8] {
        self.parcel.bytes()
    }

    /// The paths of the files that were attached to the message. The files are deleted with the message.
    pub fn attachments(&self) -> Vec<std::path::PathBuf> {
        self.parcel.envelope.attached_paths(&self.parcel.path).into_iter().map(|(_, path)| path).collect()
    }

    /// The address that replies go to, if the sender gave one.
    /// The address is only the sender's claim, and is not verified.
    pub fn sender(&self) -> Option<&SessionId> {
        self.sender.as_ref()
    }

    /// The name that the sender gave for itself, which may be empty.
    pub fn label(&self) -> &str {
        &self.message.envelope.from.label
    }

    /// The id of the earlier message that this message replies to.
    pub fn replies_to(&self) -> Option<&MessageId> {
        self.message.envelope.re.as_ref()
    }

    /// Whether a reader of this address may have received the message before.
    pub fn is_redelivered(&self) -> bool {
        self.parcel.repeat
    }

    /// Says that the program is done with the message.
    /// The message becomes [`State::Handed`](crate::State::Handed), and does not come again.
    pub fn acknowledge(mut self) -> Result<()> {
        self.parcel.ticket.taken(&self.session_mailbox, &mut self.message)
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("address", &self.drain.session_mailbox().session().to_session_id())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("id", self.id()).field("sender", &self.sender()).finish_non_exhaustive()
    }
}
