//! Addresses that lead to another session: forwards and names, and moving mail along them.

use std::fs::File;

use crate::error::optional;
use crate::slot::moved_record;
use crate::{Envelope, Event, Mailbox, Message, Result, SessionId, Slot};

/// The longest chain of forwards or moves that is followed.
pub(crate) const MAX_FORWARDS: usize = 1000;
/// In a session's spool folder: the session whose mail is forwarded to it.
const FORMERLY: &str = "formerly";

impl Mailbox {
    /// Sends `old`'s later mail to `new`, until `old` is armed again.
    pub fn forward(&self, old: &SessionId, new: &SessionId) -> Result<()> {
        self.slot(new).make_spool()?.replace(FORMERLY, old.as_str().as_bytes())?;
        self.slot(new).inherit_keys(&self.slot(old), |_| true)?;
        // A name stays with the conversation that goes on, even if `old` is resumed later.
        self.names()?
            .iter()
            .filter(|(_, holder)| holder == old)
            .try_for_each(|(name, _)| self.set_name(name, Some(new)))?;
        self.root.replace(&self.slot(old).name("forward"), new.as_str().as_bytes()).map(drop)
    }

    fn forward_of(&self, session: &SessionId) -> Result<Option<SessionId>> {
        self.root.read_id(&self.slot(session).name("forward"))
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

    /// The sessions whose mail is forwarded to `session`, the latest first.
    pub fn predecessors(&self, session: &SessionId) -> Result<Vec<SessionId>> {
        let mut chain = vec![session.clone()];
        while let Some(current) = chain.last().filter(|_| chain.len() < MAX_FORWARDS) {
            let slot = self.slot(current);
            match slot.spool()?.map(|spool| spool.read_id(FORMERLY)).transpose()?.flatten() {
                Some(old) if self.forward_of(&old)?.as_ref() == Some(current) && !chain.contains(&old) => {
                    chain.push(old)
                }
                _ => break,
            }
        }
        Ok(chain.split_off(1))
    }

    /// The session that holds `@name`.
    pub fn holder_of(&self, name: &SessionId) -> Result<Option<SessionId>> {
        let Some(names) = optional(self.root.child("names"))? else { return Ok(None) };
        names.read_id(name.as_str())
    }

    /// Makes "see who holds it, then take it" one step.
    pub fn lock_names(&self) -> Result<File> {
        self.root.make_child("names")?.lock(".lock", std::time::Duration::from_secs(10))
    }

    /// Gives `@name` to `session`, or frees it.
    pub fn set_name(&self, name: &SessionId, session: Option<&SessionId>) -> Result<()> {
        let names = self.root.make_child("names")?;
        match session {
            Some(session) => drop(names.replace_with(name.as_str(), session.as_str().as_bytes(), File::sync_data)?),
            None => names.remove(name.as_str())?,
        }
        names.sync()
    }

    /// Every name, with its holder.
    pub fn names(&self) -> Result<Vec<(SessionId, SessionId)>> {
        let Some(dir) = optional(self.root.child("names"))? else { return Ok(Vec::new()) };
        let mut names = Vec::new();
        for name in dir.list("")?.iter().filter_map(|name| name.parse().ok()) {
            names.extend(self.holder_of(&name)?.map(|holder| (name, holder)));
        }
        names.sort();
        Ok(names)
    }
}

impl Slot {
    /// Whether its forward is so new that its watcher may not have followed yet.
    pub fn was_just_forwarded(&self) -> bool {
        self.root().modified(&self.name("forward")).is_some_and(|at| crate::time::since(at) < 2 * crate::HEARTBEAT)
    }

    /// Moves a message that is not final to another session, under the same id.
    pub fn move_to(&self, message: &mut Message, to: &SessionId) -> Result<()> {
        // The new conversation has not had the preview that the old one had.
        if message.status.state == crate::State::Previewed {
            self.record(message, Event::Requeued)?;
        }
        self.record(message, Event::Moved { to: to.clone() })?;
        self.finish_move(message)
    }

    /// Copies a moved message to its new session unless it is there. The old line is released only after this.
    pub(crate) fn finish_move(&self, message: &Message) -> Result<()> {
        let Some(to) = &message.status.moved_to else { return Ok(()) };
        let target = self.mailbox.slot(to);
        let arrived = match target.recorded(message.id())? {
            Some(there) if there.status.moved_to.is_some() => there.status.changed_at >= message.status.changed_at,
            Some(there) => there.status.is_final() || target.unreleased()?.iter().any(|m| m.id() == message.id()),
            None => false,
        };
        if arrived {
            return Ok(());
        }
        let envelope = Envelope { to: to.clone(), formerly_to: Some(self.session.clone()), ..message.envelope.clone() };
        let record = moved_record(&self.record_bytes(message.id())?, &envelope);
        target.take_in(envelope, &self.body(&message.envelope)?, &record)
    }
}
