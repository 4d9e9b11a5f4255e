//! Moving a message to another session, under the same id.

use crate::record::moved_record;
use crate::{Endpoint, Envelope, Message, RecordEvent, Result, Sender, SessionMailbox, State};

/// Who takes over mail that moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveTarget {
    /// The same client, under a new id. What it has queued may still reach the model.
    SameClient,
    /// Another session, in the place of one that has stopped.
    OtherSession,
    /// The holder of the message's name. What the earlier holder may have been shown stays with that one.
    NameHolder,
}

/// Moves messages out of one session's mailbox.
pub struct Moves<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn moves(&self) -> Moves<'_> {
        Moves { own: self }
    }
}

impl Moves<'_> {
    /// The messages that could move: those that are not final, and those whose move a crash cut short.
    pub fn movable(&self) -> Result<Vec<Message>> {
        let is_half_moved = |message: &Message| message.status.moved_to.is_some() && !message.status.copied;
        self.own.inbox().unreleased(|message| !message.status.is_final() || is_half_moved(message))
    }

    /// Moves a message to the holder of its name, if that is another session. The caller keeps the names steady.
    pub fn pass_to_holder(&self, message: &mut Message) -> Result<()> {
        match self.own.mailbox.new_holder(message)? {
            Some(holder) => self.move_to(message, &holder, MoveTarget::NameHolder).map(drop),
            None => Ok(()),
        }
    }

    /// Moves a message to another session, under the same id. False means that it was no longer free to move.
    pub fn move_to(&self, message: &mut Message, to: &Endpoint, target: MoveTarget) -> Result<bool> {
        // No new conversation has had the preview that the old one had.
        let starts_over = match message.status.state {
            State::Previewed => target != MoveTarget::NameHolder,
            State::Handed | State::Unconfirmed => target == MoveTarget::OtherSession,
            _ => false,
        };
        if starts_over && !message.status.is_final() {
            self.own.records().append(message, RecordEvent::Requeued)?;
        }
        let moved = RecordEvent::Moved { to: to.clone(), if_unshown: target == MoveTarget::NameHolder };
        if !message.status.is_final() && self.own.records().append(message, moved)? {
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
        if self.own.mailbox.for_session(&to).records().read(message.id())?.is_some_and(has_arrived) {
            return self.own.records().append(message, RecordEvent::Copied).map(drop);
        }
        self.copy_out(message, &to)
    }

    fn copy_out(&self, message: &mut Message, to: &Endpoint) -> Result<()> {
        let envelope = Envelope {
            to: to.clone(),
            formerly_to: Some(self.own.session.clone()),
            moves: message.envelope.moves.saturating_add(1),
            spooled_ns: None,
            // A plain line only borrows its number from the line before it, and takes one of its own where it arrives.
            seq: if message.envelope.from == Sender::unidentified() { 0 } else { message.envelope.seq },
            ..message.envelope.clone()
        };
        let record = moved_record(&self.own.records().bytes(message.id())?, &envelope, self.own.clock().now());
        self.own.mailbox.for_session(to).intake().take_in(envelope, self.own, &record)?;
        self.own.records().append(message, RecordEvent::Copied).map(drop)
    }
}
