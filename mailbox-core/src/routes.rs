//! Addresses that lead to another session: forwards and names, and moving mail along them.

use std::fs::File;
use std::time::Duration;

use crate::error::optional;
use crate::filesystem::sync_data;
use crate::record::moved_record;
use crate::{Envelope, Mailbox, Message, RecordEvent, Result, Sender, SessionId, SessionMailbox, State};

/// The longest chain of forwards or moves that is followed.
pub const MAX_FORWARDS: usize = 1000;
/// In a session's spool folder: the session whose mail is forwarded to it.
const FORMERLY: &str = "formerly";
const NAMES_LOCK: &str = ".lock";
/// How long a command waits for a name to finish changing hands.
const NAMES_TIMEOUT: Duration = Duration::from_secs(10);

/// Who takes over mail that moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heir {
    /// The same client, under a new id. What it has queued may still reach the model.
    SameClient,
    /// Another session, in the place of one that has stopped.
    OtherSession,
    /// The holder of the message's name. What the earlier holder may have been shown stays with that one.
    NameHolder,
}

fn may_hold(holder: &SessionId, name: &SessionId) -> bool {
    !holder.is_link() && !name.is_human()
}

#[doc(hidden)]
impl Mailbox {
    /// Sends `old`'s later mail to `new`, until `old` is resumed.
    pub fn forward(&self, old: &SessionId, new: &SessionId) -> Result<()> {
        let (from, to) = (self.for_session(old), self.for_session(new));
        to.in_spool(|spool| spool.replace(FORMERLY, old.as_str().as_bytes()))?;
        to.succeed(&from, None)?;
        self.root.replace(&from.name("forward"), new.as_str().as_bytes())?;
        let _one_at_a_time = self.lock_names()?;
        // A name stays with the conversation that goes on, even if `old` is resumed later.
        for (name, _) in self.names()?.iter().filter(|(_, holder)| holder == old) {
            self.set_name(name, Some(new))?;
        }
        Ok(())
    }

    /// The session that `session`'s mail is forwarded to, which may forward it again.
    pub fn forward_of(&self, session: &SessionId) -> Result<Option<SessionId>> {
        // No route leads to another host. Only a sandbox would write one, to have others' mail carried there.
        Ok(self.root.read_id(&self.for_session(session).name("forward"))?.filter(|next: &SessionId| !next.is_link()))
    }

    /// Where mail for `session` goes today.
    pub fn destination(&self, session: &SessionId) -> Result<SessionId> {
        let mut current = session.clone();
        for _ in 0..MAX_FORWARDS {
            match self.forward_of(&current)? {
                Some(next) if next != *session => current = next,
                _ => break,
            }
        }
        Ok(current)
    }

    /// The session that holds `@name`. None holds `@human`, whatever an earlier release has stored.
    pub fn holder_of(&self, name: &SessionId) -> Result<Option<SessionId>> {
        let Some(names) = optional(self.root.child("names"))? else { return Ok(None) };
        Ok(names.read_id(name.as_str())?.filter(|holder| may_hold(holder, name)))
    }

    /// Makes "see who holds it, then take it" one step.
    pub fn lock_names(&self) -> Result<File> {
        self.root.make_child("names")?.lock(NAMES_LOCK, NAMES_TIMEOUT)
    }

    /// Waits up to `timeout` until no name is changing hands, and keeps it so while the result lives.
    pub fn steady_names(&self, timeout: Duration) -> Option<File> {
        self.root.child("names").and_then(|names| names.lock_shared(NAMES_LOCK, timeout)).ok()
    }

    /// The session that holds the name that `message` was sent to, if that is not the one that has the message.
    ///
    /// Mail to a name belongs to whoever holds the name, until a channel has had it. A name's mail moves before the name
    /// does, so the answer is acted on only under [`Mailbox::steady_names`].
    pub fn new_holder(&self, message: &Message) -> Result<Option<SessionId>> {
        let Envelope { name, to, .. } = &message.envelope;
        let Some(name) = name.as_ref().filter(|_| message.status.is_withdrawable()) else { return Ok(None) };
        let Some(holder) = self.holder_of(name)?.filter(|holder| holder != to) else { return Ok(None) };
        let holder = self.destination(&holder)?;
        Ok((holder != self.destination(to)?).then_some(holder))
    }

    /// Takes a message that has just been sent after its name, if that changed hands during the send.
    pub fn follow_name(&self, message: &mut Message) -> Result<()> {
        if message.envelope.name.is_none() {
            return Ok(());
        }
        // Waiting here keeps this sender's next message from reaching the new holder first.
        let _steady = self.steady_names(NAMES_TIMEOUT);
        if self.new_holder(message)?.is_some() {
            let session_mailbox = self.for_session(&message.envelope.to);
            session_mailbox.refresh(message)?;
            session_mailbox.pass_to_holder(message)?;
            self.catch_up(message)?;
        }
        Ok(())
    }

    /// Gives `@name` to `session`, or frees it.
    pub fn set_name(&self, name: &SessionId, session: Option<&SessionId>) -> Result<()> {
        let names = self.root.make_child("names")?;
        match session {
            Some(session) => drop(names.replace_with(name.as_str(), session.as_str().as_bytes(), sync_data)?),
            None => names.remove(name.as_str())?,
        }
        names.sync()
    }

    /// Every name, with its holder.
    pub fn names(&self) -> Result<Vec<(SessionId, SessionId)>> {
        let Some(dir) = optional(self.root.child("names"))? else { return Ok(Vec::new()) };
        let mut names = Vec::new();
        for name in dir.list("")?.iter().filter_map(|name| name.parse::<SessionId>().ok()) {
            names.extend(
                dir.read_id(name.as_str())?.filter(|holder| may_hold(holder, &name)).map(|holder| (name, holder)),
            );
        }
        names.sort();
        Ok(names)
    }
}

impl SessionMailbox {
    /// When its mail began to be forwarded, if it is.
    pub fn forwarded_at(&self) -> Option<crate::time::Millis> {
        self.root().modified(&self.name("forward"))
    }

    /// The sessions whose mail is forwarded to this one, the latest first.
    pub fn predecessors(&self) -> Result<Vec<SessionId>> {
        let (mut chain, mut next) = (Vec::new(), self.predecessor()?);
        while let Some(old) =
            next.filter(|old| *old != self.session && !chain.contains(old) && chain.len() < MAX_FORWARDS)
        {
            next = self.mailbox.for_session(&old).predecessor()?;
            chain.push(old);
        }
        Ok(chain)
    }

    /// Its present id, and then those from before `/clear`. Whatever was left under any of them is this session's.
    pub fn ids(&self) -> Vec<SessionMailbox> {
        let earlier = self.predecessors().unwrap_or_default();
        std::iter::once(self.clone()).chain(earlier.iter().map(|old| self.mailbox.for_session(old))).collect()
    }

    fn predecessor(&self) -> Result<Option<SessionId>> {
        let Some(old) = self.spool()?.map(|spool| spool.read_id(FORMERLY)).transpose()?.flatten() else {
            return Ok(None);
        };
        Ok((self.mailbox.forward_of(&old)?.as_ref() == Some(&self.session)).then_some(old))
    }

    /// Takes back the forward of a session that has been resumed.
    pub fn stop_forwarding(&self) -> Result<()> {
        self.root().remove(&self.name("forward"))
    }

    /// Prepares to be sent the mail that went to `old`: all of it, or that to one `name`.
    pub fn succeed(&self, old: &SessionMailbox, name: Option<&SessionId>) -> Result<()> {
        self.inherit_keys(old, name)?;
        self.continue_sequence_of(old)
    }

    /// The messages that could move: those that are not final, and those whose move a crash cut short.
    pub fn movable(&self) -> Result<Vec<Message>> {
        let is_half_moved = |message: &Message| message.status.moved_to.is_some() && !message.status.copied;
        self.unreleased(|message| !message.status.is_final() || is_half_moved(message))
    }

    /// Moves a message to the holder of its name, if that is another session. The caller keeps the names steady.
    pub fn pass_to_holder(&self, message: &mut Message) -> Result<()> {
        match self.mailbox.new_holder(message)? {
            Some(holder) => self.move_to(message, &holder, Heir::NameHolder).map(drop),
            None => Ok(()),
        }
    }

    /// Moves a message to another session, under the same id. False means that it was no longer free to move.
    pub fn move_to(&self, message: &mut Message, to: &SessionId, heir: Heir) -> Result<bool> {
        // No new conversation has had the preview that the old one had.
        let starts_over = match message.status.state {
            State::Previewed => heir != Heir::NameHolder,
            State::Handed | State::Unconfirmed => heir == Heir::OtherSession,
            _ => false,
        };
        if starts_over && !message.status.is_final() {
            self.record(message, RecordEvent::Requeued)?;
        }
        let moved = RecordEvent::Moved { to: to.clone(), if_unshown: heir == Heir::NameHolder };
        if !message.status.is_final() && self.record(message, moved)? {
            self.copy_out(message, to)?;
            return Ok(true);
        }
        self.finish_move(message).map(|()| false)
    }

    /// Finishes a move that another process began. The old line is released only after this.
    pub(crate) fn finish_move(&self, message: &mut Message) -> Result<()> {
        let Some(to) = message.status.moved_to.clone().filter(|_| !message.status.copied) else { return Ok(()) };
        // A record there that is still open may have no line yet. A second line is cheaper than the search for a first.
        let has_arrived = |there: Message| match (there.envelope.moves, message.envelope.moves) {
            _ if there.status.moved_to.is_none() => there.status.is_final(),
            // Format 1 does not count moves.
            (0, 0) => there.status.changed_at >= message.status.changed_at,
            (theirs, ours) => theirs > ours,
        };
        if self.mailbox.for_session(&to).recorded(message.id())?.is_some_and(has_arrived) {
            return self.record(message, RecordEvent::Copied).map(drop);
        }
        self.copy_out(message, &to)
    }

    fn copy_out(&self, message: &mut Message, to: &SessionId) -> Result<()> {
        let envelope = Envelope {
            to: to.clone(),
            formerly_to: Some(self.session.clone()),
            moves: message.envelope.moves.saturating_add(1),
            spooled_ns: None,
            // A plain line only borrows its number from the line before it, and takes one of its own where it arrives.
            seq: if message.envelope.from == Sender::unidentified() { 0 } else { message.envelope.seq },
            ..message.envelope.clone()
        };
        let record = moved_record(&self.record_bytes(message.id())?, &envelope);
        self.mailbox.for_session(to).take_in(envelope, self, &record)?;
        self.record(message, RecordEvent::Copied).map(drop)
    }
}
